"""The report's analyses of the winner's answers."""

import shutil

import numpy as np
import pytest

from pipeline.report.analyses import sweep
from pipeline.report.mistakes import excerpt
from pipeline.report.results import load_answers
from tests.support.helpers import qa
from tests.support.report_runs import answered_run, page_of
from trainables.scoring.metrics import summarise

SHORT = "Ada Lovelace wrote notes in 1843."
LONG = "Charles Babbage designed the engine in London, but never built it."
ARTICLES = [
    ("Ada", SHORT, [qa("exact", "1843", 28), qa("partial", "Ada Lovelace", 0), qa("silent")]),
    ("Charles", LONG, [qa("elsewhere", "London", 39), qa("missed", "Charles Babbage", 0), qa("invented")]),
]
ANSWERS = {
    "exact": ("1843", 3),
    "partial": ("Lovelace wrote", 2),
    "silent": ("notes", -2),
    "elsewhere": ("engine", 1),
    "missed": ("Charles Babbage", -1),
    "invented": ("never", 1),
}


@pytest.fixture
def answered(tmp_path):
    return answered_run(tmp_path, ARTICLES, ANSWERS)


def test_the_papers_analyses_match_figures_worked_out_beforehand(answered):
    page = page_of(*answered)
    assert [page.row(name)[0] for name in ("A", "NA", "F1_A", "EM_A")] == ["75.00", "50.00", "50.00", "33.33"]
    assert page.row("6") == ["3", "83.33", "66.67", "100.00"]
    assert page.row("11") == ["3", "0.00", "0.00", "33.33"]
    assert page.row("Answerable") == ["75.00", "75.00", "75.00", "4"]
    assert page.row("Unanswerable") == ["50.00", "50.00", "50.00", "2"]
    assert page.row("Mean")[2] == "62.50"
    assert page.row("Weighted mean")[2] == page.row("Accuracy")[2] == "66.67"
    assert "It answers where its log-odds are above 0.00, for 41.67 F1." in page.text


def test_each_kind_of_wrong_answer_is_marked_in_its_context(answered):
    page = page_of(*answered)
    assert page.tags["article"] == 4
    assert page.text.count(LONG) == 3
    overlap = [("accepted", "Ada "), ("given accepted", "Lovelace"), ("given", " wrote")]
    assert page.marks[page.marks.index(overlap[0]) :][:3] == overlap
    others = {("given", "engine"), ("accepted", "London"), ("withheld accepted", "Charles Babbage"), ("given", "never")}
    assert others <= set(page.marks)
    assert page.text.count("1 16.7%") == 6


def test_the_threshold_curves_agree_with_the_scorer_even_at_ties(answered):
    run, (best,) = answered
    answers, thresholds = load_answers(run, best), np.arange(-3, 4, 0.5)
    for name, curve in sweep(answers, thresholds).items():
        assert list(curve) == pytest.approx([summarise(answers.choices.at(each))[name.lower()] for each in thresholds])


@pytest.mark.parametrize("filler", ["some words ", "没有空格的文字"])
def test_a_very_long_context_is_cut_down_to_what_surrounds_the_answers(filler):
    context = f"{filler * 5000}FIRST{filler * 5000}SECOND{filler * 5000}"
    first, second = context.index("FIRST"), context.index("SECOND")
    pieces = excerpt(context, {"given": (first, first + 5), "accepted": (second, second + 6)})
    assert [piece.text for piece in pieces if piece.marks] == ["…", "FIRST", "…", "SECOND", "…"]
    assert sum(len(piece.text) for piece in pieces) < 800
    assert all(part in context for part in "".join(piece.text for piece in pieces).split("…"))


def test_data_with_no_unanswerable_questions_and_no_spaces(tmp_path):
    texts = ["北京是中国的首都也是一座有三千年历史的古城", "上海是中国最大的城市位于长江入海口也是重要的港口"]
    articles = [(text[:2], text, [qa(text[:2], text[:2], 0)]) for text in texts]
    page = page_of(*answered_run(tmp_path, articles, {"北京": ("北京", 1), "上海": ("长江", 2)}))
    assert "Classifier's report Every dev question has an answer" in page.text
    assert "characters in the context" in page.text
    assert ("given", "长江") in page.marks
    assert "always abstaining" not in page.text.lower()
    assert not any(row[:1] == ["NA"] for row in page.rows)


@pytest.mark.parametrize(
    ("harm", "reason"),
    [
        (lambda spans, cache: shutil.rmtree(cache), "The data is no longer in the run's storage."),
        (lambda spans, cache: spans.unlink(), "dev-spans.npz is gone"),
        (lambda spans, cache: spans.write_bytes(spans.read_bytes()[:200]), "cannot be read"),
        (lambda spans, cache: next(cache.glob("*/dev-questions.parquet")).write_text("?"), "cannot be read"),
    ],
)
def test_lost_files_cost_only_the_sections_that_need_them(answered, harm, reason):
    run, trials = answered
    harm(run.trial_folder("one", 0).dev_spans, run.storage / "cache")
    page = page_of(run, trials)
    assert page.text.count(reason) == 2
    assert (page.row("A")[0], page.row("Accuracy")[2], page.marks) == ("75.00", "66.67", [])


def test_precision_and_calibration_are_drawn_from_the_same_answers(answered):
    text = page_of(*answered).text
    assert "At its threshold it answers 67% of the dev questions, and 50% of those rightly." in text
    assert "This model has no calibration." in text
