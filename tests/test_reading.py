import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.helpers import finish, qa, squad, start, write_json
from trainables.data.dataset import prepare_dataset
from trainables.data.reading import read_split
from trainables.data.sources import find_source
from trainables.errors import InputError

CONTEXT = "The café is red. The fox is red."
DOCUMENT = squad(("T", CONTEXT, [qa("a", "red", 28), qa("b")]))
ROWS = [
    {"id": name, "title": "T", "context": CONTEXT, "question": "What?", "answers": answers}
    for name, answers in (("a", {"text": ["red"], "answer_start": [28]}), ("b", {"text": [], "answer_start": []}))
]


def test_every_format_gives_the_same_split(tmp_path):
    plain = read_split(write_json(tmp_path / "plain.json", DOCUMENT))
    assert [(q.id, q.answers, q.start, q.end) for q in plain.questions] == [("a", ("red",), 28, 31), ("b", (), -1, -1)]
    text = json.dumps(DOCUMENT, ensure_ascii=False)
    (tmp_path / "packed.json.gz").write_bytes(gzip.compress(text.encode()))
    (tmp_path / "marked.json").write_text(text, encoding="utf-8-sig")
    (tmp_path / "wide.json").write_text(text, encoding="utf-16")
    write_json(tmp_path / "rows.json", {"data": ROWS})
    pq.write_table(pa.Table.from_pylist(ROWS), tmp_path / "rows.parquet")
    assert all(read_split(path) == plain for path in tmp_path.iterdir())


def test_offsets_are_repaired_and_answers_that_are_nowhere_are_counted(tmp_path):
    questions = [qa("off", "red", 26), qa("spaced", " fox  is", 20), qa("absent", "blue", 3), qa("bare", "is")]
    split = read_split(write_json(tmp_path / "d.json", squad(("T", CONTEXT, questions))))
    assert [(q.start, q.end) for q in split.questions] == [(28, 31), (21, 27), (-1, -1), (9, 11)]
    assert split.counts() == {"questions": 4, "unanswerable": 0, "repaired": 2, "left_out": 1}


def test_spacing_in_questions_cannot_leak_the_label(tmp_path):
    path = write_json(tmp_path / "d.json", squad(("T", "x", [qa("a", question=" Why  not? ")])))
    assert read_split(path).questions[0].text == "Why not?"


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"", "the file is empty"),
        (b'{"data": [\n}', "line 2, column 1"),
        (b'{"data": "caf\xe9"}', "Save the file as UTF-8"),
        (gzip.compress(b"{}" * 99)[:-9], "broken gzip"),
        (b"PAR1 and no more", "broken parquet"),
        (b"[" * 100_000, "not usable as JSON"),
        ({"version": 2}, "no 'data' list"),
        ({"data": []}, "holds no questions"),
        ({"data": [{"paragraphs": [{"qas": []}]}]}, "data[0].paragraphs[0]: 'context' is missing"),
        (squad(("T", "x", [{"id": 1, "question": "Q"}])), "qas[0]: 'answers' is missing"),
        (squad(("T", "x", [qa(1), qa(1)])), "qas[1]: the id '1' is used twice"),
        (squad(("T", "x", [qa(1, "x", "soon")])), "answers[0]: 'answer_start' is 'soon'"),
        (squad(("T", "x", [qa(1, "x", 0) | {"is_impossible": True}])), "'is_impossible' is true"),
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
    articles = [(f"T{size}", "x", [qa(f"{size}-{n}") for n in range(size)]) for size in (3, 40, 2)]
    splits = find_source(str(write_json(tmp_path / "d.json", squad(*articles)))).read()
    assert len(splits["train"].questions) == 40


def test_a_folder_needs_one_train_and_one_dev_file(tmp_path):
    write_json(tmp_path / "train-v2.0.json", DOCUMENT)
    write_json(tmp_path / "devices.json", {})
    with pytest.raises(InputError, match="no dev file"):
        find_source(str(tmp_path))
    write_json(tmp_path / "validation.json", DOCUMENT)
    assert list(find_source(str(tmp_path)).read()) == ["train", "dev"]
    write_json(tmp_path / "dev.json", DOCUMENT)
    with pytest.raises(InputError, match=r"both dev\.json and validation\.json"):
        find_source(str(tmp_path))


def test_the_cache_follows_content_and_returns_what_was_read(tmp_path):
    for name in ("train", "dev"):
        write_json(tmp_path / f"{name}.json", DOCUMENT)
    source = find_source(str(tmp_path))
    first = prepare_dataset(source, None, tmp_path / "cache")
    assert first.split("dev") == source.read()["dev"]
    assert prepare_dataset(source, None, tmp_path / "cache") == first
    write_json(tmp_path / "dev.json", squad(("T", "other", [qa("c")])))
    assert prepare_dataset(source, None, tmp_path / "cache").split("dev").questions[0].id == "c"


def test_the_data_command_counts_a_real_annotation_export(cli, shared_data):
    counts = json.loads(cli("data", shared_data / "wild" / "covid-qa.haystack.json", "--json")[1])
    assert (counts["questions"], counts["unanswerable"], counts["left_out"]) == (36, 0, 0)


def test_an_ascii_locale_still_gets_its_output(tmp_path):
    path = write_json(tmp_path / "d.json", squad(("T", "x", [qa("é", "absent", 0)])))
    assert "'\\xe9'" in finish(start("data", path, env={"PYTHONIOENCODING": "ascii"}))[0]
