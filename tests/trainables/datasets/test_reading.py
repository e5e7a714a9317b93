import gzip
import json

import pytest

from pipeline.formatting import describe_counts
from tests.support.helpers import finish, qa, squad, start, write_json
from trainables.batching.corpus import _open, learn_tokenizer, load_corpus
from trainables.core.checksums import file_fingerprint
from trainables.core.errors import InputError
from trainables.core.files import decode
from trainables.datasets.dataset import prepare_dataset
from trainables.datasets.readers.reading import read_predictions, read_split
from trainables.datasets.sources import find_source
from trainables.tokenization.config import TokenizerConfig

CONTEXT = "The café is red. The fox is red."
DOCUMENT = squad(("T", CONTEXT, [qa("a", "red", 28), qa("b")]))
OTHER = squad(("U", "The owl is grey.", [qa("e", "grey")]))


def test_offsets_are_repaired_and_answers_that_are_nowhere_are_counted(tmp_path):
    questions = [qa("off", "red", 26), qa("spaced", " fox  is", 20), qa("absent", "blue", 3), qa("bare", "is")]
    split = read_split(write_json(tmp_path / "d.json", squad(("T", CONTEXT, questions))))
    assert [(q.start, q.end) for q in split.questions] == [(28, 31), (21, 27), (-1, -1), (9, 11)]
    assert split.counts() == {"questions": 4, "unanswerable": 0, "repaired": 2, "left_out": 1, "one_of_several": 1}


@pytest.mark.parametrize(
    ("context", "answer", "stated", "expected"),
    [
        ("up 3% now", "3 %", 3, (3, 5)),
        ("up 3\n% now", "3%", 1, (3, 6)),
        ("丢了 308分", "308 分", 2, (3, 7)),
        ("in Paris", "paris", None, (3, 8)),
        ("party Art", "art", None, (6, 9)),
        ("a cafe\u0301", "café", 2, (2, 7)),
        ("party art", "art", 2, (6, 9)),
        ("x" * 500 + " fox", "fox", 0, (501, 504)),
        ("x" * 500 + " fox fox", "fox", 0, (-1, -1)),
        ("a tree", "at", None, (-1, -1)),
    ],
    ids=range(10),
)
def test_an_answer_is_repaired_only_where_little_doubt_is_left(tmp_path, context, answer, stated, expected):
    split = read_split(write_json(tmp_path / "d.json", squad(("T", context, [qa("a", answer, stated)]))))
    assert (split.questions[0].start, split.questions[0].end) == expected
    assert split.counts()["left_out" if expected == (-1, -1) else "repaired"] == 1


def test_spacing_in_questions_cannot_leak_the_label(tmp_path):
    path = write_json(tmp_path / "d.json", squad(("T", "x", [qa("a", question=" Why  not? ")])))
    assert read_split(path).questions[0].text == "Why not?"


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"", "the file is empty"),
        (b'{"data": [\n}', "line 2, column 1"),
        (b"PK\x03\x04", "Excel workbook"),
        (b'{"data": [], "data": []}', "the key 'data' is given twice"),
        (b'{"context": "x", "qas": []}\n\n{"context": "x"}', "line 3: 'question' is missing"),
        (gzip.compress(b"{}" * 99)[:-9], "broken gzip"),
        (b"PAR1 and no more", "broken parquet"),
        ({"version": 2}, "no 'data' list"),
        ({"data": []}, "holds no questions"),
        ({"data": [{"paragraphs": [{"qas": [qa(1)]}]}]}, "data[0].paragraphs[0]: 'context' is missing"),
        (squad(("T", "x", [{"id": 1, "question": "Q"}])), "qas[0] (id '1'): 'answers' is missing"),
        (squad(("T", "x", [qa(1, "x", "soon")])), "qas[0] (id '1'): 'answer_start' is 'soon'"),
        (squad(("T", "x", [qa(1, "x", 0) | {"is_impossible": True}])), "'is_impossible' is true"),
        (squad(("T", "x", [qa(1) | {"is_impossible": "False"}])), "'is_impossible' is false"),
        (squad(("T", "x", [qa(1) | {"is_impossible": "maybe"}])), "'is_impossible' is 'maybe'"),
        (squad(("T", "x", [qa(1, "x", 0.5)])), "'answer_start' is 0.5"),
        (squad(("T", "x\ud83d", [qa(1)])), "surrogate"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_file_is_named_with_the_place(tmp_path, content, expected):
    path = tmp_path / "broken.json"
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    with pytest.raises(InputError) as raised:
        read_split(path)
    assert str(raised.value).startswith(str(path))
    assert expected in str(raised.value)


def test_one_file_is_split_by_article():
    splits = find_source("sample").read()
    articles = [{context.article for context in split.contexts} for split in splits.values()]
    assert [len(each) for each in articles] == [8, 1, 1]
    assert len(set.union(*articles)) == 10


def test_a_large_article_is_kept_for_training(tmp_path):
    articles = [(f"T{size}", f"x{size}", [qa(f"{size}-{n}") for n in range(size)]) for size in (3, 40, 2)]
    splits = find_source(str(write_json(tmp_path / "d.json", squad(*articles)))).read()
    assert len(splits["train"].questions) == 40


def test_a_folder_needs_one_train_and_one_dev_file(tmp_path):
    write_json(tmp_path / "train-v2.0.json", DOCUMENT)
    write_json(tmp_path / "devices.json", {})
    with pytest.raises(InputError, match="no dev file"):
        find_source(str(tmp_path))
    write_json(tmp_path / "validation.json", OTHER)
    assert list(find_source(str(tmp_path)).read()) == ["train", "dev"]
    write_json(tmp_path / "dev.json", DOCUMENT)
    with pytest.raises(InputError, match=r"both dev\.json and validation\.json"):
        find_source(str(tmp_path))


def test_a_folder_with_train_in_shards_and_test_takes_dev_from_train(tmp_path):
    for shard in range(2):
        rows = [{"context": f"c{shard}{n}", "question": "Q", "answer": "c"} for n in range(5)]
        write_json(tmp_path / f"train-0000{shard}-of-00002.jsonl", rows)
    (tmp_path / "mine_test.csv").write_text("context,question,answer\nx,Q,x\n")
    source = find_source(str(tmp_path))
    splits = source.read()
    assert {name: len(split.questions) for name, split in splits.items()} == {"train": 9, "dev": 1, "test": 1}
    assert all(source.read_one(name) == split for name, split in splits.items())
    (tmp_path / "train-00001-of-00002.jsonl").unlink()
    with pytest.raises(InputError, match="one of 2 shards"):
        find_source(str(tmp_path))


def test_longer_names_of_splits_are_known_and_other_files_are_listed(cli, tmp_path):
    for name in ("trainset", "development", "testing", "holdout"):
        write_json(tmp_path / f"{name}.json", squad((name, name, [qa("a", name)])))
    _, out, err = cli("data", tmp_path, "--json")
    assert list(json.loads(out)["splits"]) == ["train", "dev", "test"]
    assert err.endswith("its name: 'holdout.json'\n")


def test_questions_alone_can_be_predicted_but_not_trained_on(tmp_path):
    for name in ("train", "dev"):
        write_json(tmp_path / f"{name}.json", DOCUMENT)
    assert [q.id for q in find_source(str(tmp_path)).read_one(None, with_answers=False).questions] == ["a", "b"]
    (tmp_path / "test.csv").write_text("Context,Question\nx,Why?\n\ny,Who?\nx,How?\n")
    asked = [(q.id, q.text) for q in find_source(str(tmp_path)).read_one("test", with_answers=False).questions]
    assert asked == [("row-0", "Why?"), ("row-1", "Who?"), ("row-2", "How?")]
    with pytest.raises(InputError, match=r"test\.csv, row 2: 'answers' is missing"):
        find_source(str(tmp_path)).read()


def test_contexts_that_splits_share_are_warned_of_by_data_and_kept_for_a_search(cli, tmp_path):
    write_json(tmp_path / "train.json", DOCUMENT)
    another = qa("c", "fox", question="Who?")
    write_json(tmp_path / "dev.json", squad(("U", f" {CONTEXT}", [another]), ("V", "other", [qa("d")])))
    warning = "note: contexts that train asks questions of too: 1"
    assert warning in cli("data", tmp_path)[1]
    _, out, err = cli("data", tmp_path, "--json")
    assert (json.loads(out)["shared_contexts"], warning in err) == (1, True)
    assert warning in describe_counts(prepare_dataset(find_source(str(tmp_path)), None, tmp_path / "c").counts()["dev"])


def test_a_file_of_one_title_is_split_by_context_with_a_note(cli, tmp_path):
    path = write_json(tmp_path / "d.json", squad(*(("FAQ", f"c{n}", [qa(n), qa(f"{n}b")]) for n in range(10))))
    contexts = [{context.text for context in split.contexts} for split in find_source(str(path)).read().values()]
    assert ([len(each) for each in contexts], len(set.union(*contexts))) == ([8, 2], 10)
    assert cli("data", path)[1].count("the splits were made by context") == 1


def test_a_file_of_one_context_is_counted_with_a_warning(cli, tmp_path):
    status, out, err = cli("data", write_json(tmp_path / "d.json", DOCUMENT))
    assert (status, out, "holds one context" in err) == (0, "all: 2 questions, 1 unanswerable\n", True)


def test_no_message_passes_on_a_terminal_escape(cli, tmp_path):
    escape = "\x1b[2J"
    once = write_json(tmp_path / f"a{escape}.json", squad(("T", "x", [qa(escape, "absent", 0)])))
    refused = write_json(tmp_path / f"b{escape}.json", squad(("T", "x", [qa(escape, "x", "soon")])))
    (tmp_path / "s.yaml").write_text('"\\e[2J": 1')
    commands = [("data", once), ("data", refused), ("evaluate", once, write_json(tmp_path / "p.json", {}))]
    for command in [*commands, ("train", "s.yaml", "--scale", "cpu")]:
        printed = "".join(cli(*command)[1:])
        assert ("\x1b" in printed, "\\x1b[2J" in printed) == (False, True)


def test_a_cache_in_a_newer_format_is_refused(tmp_path):
    def load():
        dataset = prepare_dataset(find_source("sample"), 8, tmp_path)
        dataset.split("dev")
        return load_corpus(learn_tokenizer(TokenizerConfig(vocab_size=300), dataset, tmp_path), dataset, tmp_path)

    load()
    for pattern in ("data-*/dataset.json", "tokenizer-*/words.json", "encoded-*/words.json"):
        (record,) = tmp_path.glob(pattern)
        listing = record.with_name("cache.json")
        before = {path: path.read_text() for path in (record, listing)}
        write_json(record, json.loads(before[record]) | {"format": 99})
        write_json(listing, json.loads(before[listing]) | {"files": {record.name: file_fingerprint(record)}})
        _open.cache_clear()
        with pytest.raises(InputError, match="Upgrade Spantune"):
            load()
        for path, text in before.items():
            path.write_text(text)


def test_the_cache_follows_content_and_returns_what_was_read(tmp_path):
    write_json(tmp_path / "train.json", DOCUMENT)
    write_json(tmp_path / "dev.json", OTHER)
    source = find_source(str(tmp_path))
    first = prepare_dataset(source, None, tmp_path / "cache")
    assert first.split("dev") == source.read()["dev"]
    assert prepare_dataset(source, None, tmp_path / "cache") == first
    write_json(tmp_path / "dev.json", squad(("T", "other", [qa("c")])))
    assert prepare_dataset(source, None, tmp_path / "cache").split("dev").questions[0].id == "c"


def test_the_data_command_counts_a_real_annotation_export(cli, shared_data):
    counts = json.loads(cli("data", shared_data / "wild" / "covid-qa.haystack.json", "--json")[1])
    assert (counts["questions"], counts["unanswerable"], counts["repaired"], counts["left_out"]) == (36, 0, 5, 0)


def test_an_ascii_locale_still_gets_its_output(tmp_path):
    path = write_json(tmp_path / "d.json", squad(("T", "x", [qa("é", "absent", 0)])))
    assert "'\\xe9'" in finish(start("data", path, env={"PYTHONIOENCODING": "ascii"}))[0]


@pytest.mark.parametrize("content", [["red"], {"a": None}])
def test_a_predictions_file_of_another_shape_is_told_the_right_one(tmp_path, content):
    with pytest.raises(InputError, match=r'\. Predictions are one JSON object of \{"id": "answer"\}'):
        read_predictions(write_json(tmp_path / "p.json", content))


def test_ascii_with_form_feeds_is_no_windows_code_page():
    content = b"Page one is here.\n\x0c" * 3 + b"Long text. " * 900
    assert decode(content, "pages.txt") == (content.decode(), None)
