"""Answers as people type them: where they stand, and when they mean that there is none."""

import json

import numpy as np
import pytest

from tests.support.data_writers import table
from tests.support.helpers import qa, squad, write_json
from tests.trainables.datasets.test_tools import CASES, HEADER, scores, spans
from trainables.datasets.examples import describe_notes
from trainables.datasets.readers.reading import read_split


@pytest.fixture
def read(tmp_path):
    def read(*rows, header=HEADER):
        (tmp_path / "d.csv").write_text(table(rows, header), "utf-8")
        return read_split(tmp_path / "d.csv")

    return read


def marked(split):
    """The first question's context with its span in brackets."""
    question, text = split.questions[0], split.contexts[0].text
    start, end = question.start, question.end
    return f"{text[:start]}[{text[start:end]}]{text[end:]}" if question.trainable else text


@pytest.mark.parametrize(
    ("expected", "answer"),
    [
        ("It was built in 1912", "12"),
        ("It is impossible", "possible"),
        ("It moves 2.5 litres", "5"),
        ("It moves 2.5 litres", "5 litres"),
        ("Its rate is [2.2].9 The next", "2.2"),
        ("It leaves at 9:30", "30"),
        ("The twenty-five hens", "five"),
        ("There is no gate", "no"),
        ("[No], it is locked", "no"),
        ("It is [12]km long", "12"),
        ("Two [red fox]es ran", "red fox"),
        ("A [Paris]-based firm", "Paris"),
        ("A Paris-based firm left [Paris]", "Paris"),
        ("It ran 1990-[1995]", "1995"),
        ("Of 5% and $5 and -5, [5] is least", "5"),
        ("Of 1 200 sheep [200] were sold", "200"),
        ("Twenty-five hens. [Five] eggs", "five"),
        ("ذهب ب[القطار]", "القطار"),
        ("东京有[三]座桥", "三"),
    ],
)
def test_an_answer_with_no_offset_is_placed_only_where_it_is_a_word(read, expected, answer):
    assert marked(read([expected.replace("[", "").replace("]", ""), "Q", answer])) == expected


def test_a_number_is_the_one_that_stands_alone():
    split = read_split(CASES / "num-in-num.csv")
    after = [split.contexts[q.context].text[q.start :] for q in split.questions[3:]]
    assert after == ["5 valves.", "200 were sold.", "five eggs."]


def test_an_offset_that_is_wrong_does_not_lead_into_a_word(read):
    assert marked(read(["Owls have large eyes", "Q", "yes", 0], header=[*HEADER, "start"])) == "Owls have large eyes"


def test_of_several_occurrences_the_question_chooses(read):
    split = read(["The frost ends in March. Oats are sown in March. March is wet.", "When are oats sown?", "March"])
    assert marked(split) == "The frost ends in March. Oats are sown in [March]. March is wet."


def test_yes_or_no_questions_are_left_out_and_named(cli):
    printed = cli("data", CASES / "yes-no.csv")[1]
    assert "yes or no questions, which no span answers, left out of training: 2" in printed
    assert "'row-1': 'yes' answers a yes or no question" in printed
    assert "'row-2': 'red' is in the context only as a part of another word or number" in printed
    assert json.loads(cli("data", CASES / "yes-no.csv", "--json")[1])["left_out_ids"] == ["row-0", "row-1", "row-2"]


def test_an_answer_with_other_quotes_dashes_or_stops_is_placed_and_scored_as_the_context_has_it(cli):
    split, predicted = read_split(CASES / "curly.csv"), json.loads((CASES / "curly-pred.json").read_text("utf-8"))
    assert [each.strip('"').replace("\xa0", " ") for each in spans(split)] == list(predicted.values())
    assert scores(cli, CASES / "curly.csv", CASES / "curly-pred.json")[0]["em"] == 100


@pytest.mark.parametrize(
    ("expected", "answer"),
    [
        ("The [\ufb01rst] one", "first"),
        ("A [water\u00admill] there", "watermill"),
        ("Sold to [Voss & Sons] then", "Voss &amp; Sons"),
        ("It is named [Otter] now", "\u201cOtter.\u201d"),
        ("他住在[北京]附近", "北京。"),
        ("A cafe\u0301 there", "cafe"),
    ],
)
def test_other_spellings_of_an_answer(read, expected, answer):
    assert marked(read([expected.replace("[", "").replace("]", ""), "Q", answer])) == expected


def test_a_dash_means_no_answer(read):
    split = read_split(CASES / "dash-as-no-answer.csv")
    assert (spans(split)[:3], split.notes) == ([None, None, "Hana Voss"], {"no_answer_words:-": 2})
    rows = [["well-known", "Q", "-", 4], ["The sign - is a minus", "Q", "-", 9], ["well-known", "R", "-", "-"]]
    assert spans(read(*rows, header=[*HEADER, "start"])) == [None, "-", None]


@pytest.mark.parametrize(
    "word", ["n.a.", "--", "\u2014", "?", "Unknown", "not mentioned", "NULL", "nan", "[No answer]"]
)
def test_a_word_that_its_contexts_lack_means_no_answer(read, word):
    split = read(["A financial firm", "Q", word], [f"Its name is {word} so far", "Q", word], ["A fox", "Q", "fox"])
    assert spans(split) == [None, None, "fox"]
    (note,) = describe_notes(split.counts())
    assert note.endswith(f"'{word.lower().strip('[]').removesuffix('.')}', read as no answer: 2")


def test_a_word_that_may_be_meant_either_way_is_skipped_and_named(cli):
    assert spans(read_split(CASES / "none-in-context.csv")) == ["Hana Voss", "carp", "at ten"]
    printed = cli("data", CASES / "none-in-context.csv")[1]
    for word in ("none", "no answer", "null", "na"):
        assert f"questions skipped, as their answer '{word}' may mean no answer" in printed
    assert "row 5: the answer 'none' may mean no answer" in printed


def test_such_a_word_is_text_where_the_file_shows_that(read, tmp_path):
    asked = ["The author is unknown", "Who wrote it?", "unknown"]
    assert spans(read(asked, ["x", "Q", "x"])) == ["unknown", "x"]
    assert spans(read(asked, ["x", "Q", ""])) == spans(read(asked, ["x", "Q", "N/A"])) == ["unknown", None]
    assert spans(read([*asked[:2], "Unknown", "false"], header=[*HEADER, "is_impossible"])) == ["unknown"]
    assert spans(read_split(write_json(tmp_path / "d.json", squad(("T", asked[0], [qa(1, "unknown", 14)]))))) == [
        "unknown"
    ]


def test_empty_brackets_mean_no_answer_in_a_column_of_lists(read):
    assert spans(read(["x = []", "Q", "[]"], ["y = 1", "Q", "['1']"])) == [None, "1"]
    split = read(["x = []", "Q", "[]"], ["y = 1", "Q", "1"])
    assert (spans(split), split.notes) == (["1"], {"doubtful_answers:[]": 1})


@pytest.mark.parametrize(
    "cells",
    [
        ({"text": [np.str_("f(np.e)")], "answer_start": [np.int32(12)]}, ""),
        ([np.str_("f(np.e)")], [np.int64(12)]),
    ],
)
def test_lists_of_numpys_scalars_are_read_as_they_print(read, cells):
    split = read(["f(np.e) and f(np.e)", "Q", *map(str, cells)], header=[*HEADER, "answer_start"])
    assert marked(split) == "f(np.e) and [f(np.e)]"
