"""Our own split: its shares, and what it keeps together."""

from collections import Counter

import pytest

from tests.support.data_writers import table
from tests.support.helpers import qa, squad, write_json
from tests.trainables.datasets.test_tools import CASES
from trainables.core.errors import InputError
from trainables.datasets.dataset import dataset_keys, prepare_dataset, read_splits
from trainables.datasets.options import ReadOptions
from trainables.datasets.sources import find_source


def source_of(tmp_path, rows, columns=(), **options):
    rows = [(context, "Q", context.split()[0], *more) for context, *more in rows]
    (tmp_path / "d.csv").write_text(table(rows, ("context", "question", "answer", *columns)))
    return find_source(str(tmp_path / "d.csv"), ReadOptions.parse(**options))


def most_splits_with_one(splits, key):
    seen = Counter(each for split in splits.values() for each in {key(context.text) for context in split.contexts})
    return max(seen.values())


def test_equal_contexts_in_separate_entries_stay_together():
    splits = find_source(str(CASES / "one-entry-a-question.json")).read()
    assert list(splits) == ["train", "dev"]
    assert most_splits_with_one(splits, str) == 1


def test_contexts_are_equal_whatever_their_spacing_and_case(tmp_path):
    rows = [(text,) for n in range(20) for text in (f"text {n}", f"Text  {n} ")]
    assert most_splits_with_one(source_of(tmp_path, rows).read(), lambda text: text.split()[1]) == 1


@pytest.mark.parametrize("column", ["document", "Document ID", "document_title", "Filename", "URL", "title"])
@pytest.mark.parametrize("other", [None, "same", "each its own"])
def test_the_contexts_of_a_document_stay_together(tmp_path, column, other):
    rows = [(f"d{d} part{p}", f"d{d}", "T" if other == "same" else f"{d}.{p}") for d in range(20) for p in range(3)]
    second = "unrelated" if other is None else "document" if column == "title" else "title"
    splits = source_of(tmp_path, rows, (column, second)).read()
    assert [len(split.questions) for split in splits.values()] == [48, 12]
    assert most_splits_with_one(splits, lambda text: text.split()[0]) == 1


def test_titles_that_share_a_context_stay_together(tmp_path):
    rows = [(f"g{n // 2} {text}", f"t{n}") for n in range(40) for text in ("shared", f"own{n}")]
    assert most_splits_with_one(source_of(tmp_path, rows, ["title"]).read(), lambda text: text.split()[0]) == 1


@pytest.mark.parametrize(
    ("shares", "expected"),
    [
        (None, {"train": 80, "dev": 20}),
        ("80,10,10", {"train": 80, "dev": 10, "test": 10}),
        ("50,20,30", {"train": 50, "dev": 20, "test": 30}),
        ("0.71,0.29", {"train": 71, "dev": 29}),
        ("0.2,99.6,0.2", {"train": 1, "dev": 98, "test": 1}),
    ],
)
def test_the_shares_can_be_set(tmp_path, shares, expected):
    source = source_of(tmp_path, [(f"text {n}",) for n in range(100)], shares=shares)
    prepare_dataset(find_source(source.label), None, tmp_path / "cache")  # other shares are other data
    counts = prepare_dataset(source, None, tmp_path / "cache").counts()
    assert {name: each["questions"] for name, each in counts.items()} == expected


@pytest.mark.parametrize(("questions", "expected"), [(999, [800, 199]), (1000, [800, 100, 100])])
def test_only_a_large_file_gets_a_test_split(tmp_path, questions, expected):
    splits = source_of(tmp_path, [(f"text {n}",) for n in range(questions)]).read()
    assert [len(split.questions) for split in splits.values()] == expected


def test_shares_are_refused_for_data_with_its_own_dev_split(tmp_path):
    for name in ("train", "dev"):
        write_json(tmp_path / f"{name}.json", squad((name, name, [qa("a", name)])))
    with pytest.raises(InputError, match="Drop --shares"):
        find_source(str(tmp_path), ReadOptions.parse(shares="80,20"))


def test_an_older_runs_data_is_divided_and_scored_as_it_was():
    source = find_source(str(CASES / "one-entry-a-question.json"))
    today, *_, oldest = (read_splits(source, None, key, with_test=True) for key in dataset_keys(source, None))
    assert (most_splits_with_one(today, str), today["dev"].segmentation) == (1, "unicode")
    assert (most_splits_with_one(oldest, str), oldest["dev"].segmentation) == (3, "basic")


def folder_of(tmp_path, columns=(), **splits):
    for name, rows in splits.items():
        rows = [(context, question, context.split()[0], *more) for context, question, *more in rows]
        (tmp_path / f"{name}.csv").write_text(table(rows, ("context", "question", "answer", *columns)))
    return find_source(str(tmp_path))


def asked(split):
    return [question.text for question in split.questions]


def test_a_question_that_stands_in_several_splits_stays_in_the_last(tmp_path, cli):
    train = [("red fox", "Which one?"), ("red fox", "Own?"), ("blue jay", "Which one?"), ("old owl", "Tested?")]
    dev = [("Red  fox", "which one"), ("old owl", "Tested?")]
    source = folder_of(tmp_path, train=train, dev=dev, test=[("old owl", "Tested?")])
    splits = source.read()
    assert [asked(split) for split in splits.values()] == [["Own?", "Which one?"], ["which one"], ["Tested?"]]
    assert splits["train"].contexts[1].text == "blue jay"
    assert asked(source.read_one("dev")) == ["which one"]
    assert "left out here, as another split asks them of the same context: 2" in cli("data", tmp_path)[1]


def test_a_test_split_that_repeats_dev_is_no_test_split(tmp_path):
    same = [("blue jay", "Which?")]
    assert list(folder_of(tmp_path, train=[("red fox", "Which?")], dev=same, test=same).read()) == ["train", "dev"]


def test_a_train_split_that_repeats_dev_is_refused(tmp_path):
    with pytest.raises(InputError, match="every training question is in dev or test too"):
        folder_of(tmp_path, train=[("red fox", "Which?")], dev=[("red fox", "Which?")]).read()


def test_no_dev_question_of_subjqa_is_trained_on(shared_data):
    splits = find_source(str(shared_data / "subjqa")).read()
    train, dev, test = ({(q.text, s.contexts[q.context].text) for q in s.questions} for s in splits.values())
    assert not train & (dev | test)
    assert [len(splits[name].questions) for name in ("dev", "test")] == [218, 591]


@pytest.mark.parametrize(("column", "value", "articles"), [("document", "{}", 1), ("title", "same", 3)])
def test_the_stored_articles_are_those_that_an_interval_must_go_by(tmp_path, column, value, articles):
    splits = {name: [(f"{name} {n}", "Q", value.format(name)) for n in range(3)] for name in ("train", "dev")}
    dataset = prepare_dataset(folder_of(tmp_path, [column], **splits), None, tmp_path / "cache")
    assert len({context.article for context in dataset.split("dev").contexts}) == articles


def test_predict_gets_the_splits_of_a_search_although_a_row_is_skipped_for_its_answer(tmp_path):
    rows = [f"The pier has {n} lamps.,How many?,{n}" for n in range(100)]
    rows[7] = "It has [] lamps.,How many?,[]"
    (tmp_path / "all.csv").write_text("\n".join(["context,question,answer", *rows]))
    source = find_source(str(tmp_path / "all.csv"))
    searched = source.read()
    assert sum(len(split.questions) for split in searched.values()) == 99
    assert source.read_one("dev", with_answers=False).questions == searched["dev"].questions
