"""No curve of the report joins scores that are on different questions."""

from dataclasses import replace

import pytest
from matplotlib.figure import Figure

from pipeline.report import search
from pipeline.store.trials import Entry
from tests.support.helpers import qa
from tests.support.report_runs import answered_run, results_of
from trainables.core.reports import Report
from trainables.datasets.examples import fixed_subset

QUESTIONS, AT_RUNGS = 8, 3


@pytest.fixture
def lines_of(monkeypatch):
    """The points of each line that a chart draws in the colour of the best trial."""

    def lines(make, phase):
        axes = Figure().add_subplot()
        monkeypatch.setattr(search, "chart", lambda _x, _y, draw: draw(axes))
        note = make(phase).note
        best = [line.get_xydata().tolist() for line in axes.lines if line.get_color() == search.COLOURS["winner"]]
        return [[point for point in line if point[1] == point[1]] for line in best], note

    return lines


@pytest.fixture
def pruning(tmp_path):
    """A run whose best trial is right only on the questions that rungs score, and a trial that was pruned there."""
    right = fixed_subset(QUESTIONS, AT_RUNGS)
    questions = [qa(f"q{at}", "cat", 4, f"Who is {at}?") for at in range(QUESTIONS)]
    answers = {f"q{at}": ("cat" if at in right else "mat", 1.0) for at in range(QUESTIONS)}
    run, [best] = answered_run(tmp_path, [("Cats", "The cat sat on a mat.", questions)], answers)
    rung = Entry(0.0, Report("rung", 25, {"f1": 90.0, "f1_area": 45.0, "questions": float(AT_RUNGS)}, 1.0))
    last = Entry(1.0, replace(best.entries[0].report, examples=100, seconds=1.0))
    best = replace(best, entries=(rung, last))
    return run, [best, replace(best, number=1, state="pruned", entries=(rung,))]


def test_a_learning_curve_ends_on_the_questions_of_its_rungs(pruning, lines_of):
    run, trials = pruning
    [[first, last]], note = lines_of(search.learning_curves, results_of(run, trials).phases[0])
    assert (first, last[0]) == ([25, 45], 100)
    assert trials[0].metrics["f1_area"] < 45 < last[1]
    assert "Every point is on the same 3 dev questions." in note


def test_without_saved_spans_a_learning_curve_ends_at_its_last_rung(pruning, lines_of):
    run, trials = pruning
    run.trial_folder("one", 0).dev_spans.unlink()
    lines, note = lines_of(search.learning_curves, results_of(run, trials).phases[0])
    assert lines == [[[25, 45]]]
    assert "is left out" in note


def test_the_best_score_against_compute_has_only_scores_on_all_of_dev(pruning, lines_of):
    run, trials = pruning
    lines, _ = lines_of(search.score_against_compute, results_of(run, trials).phases[0])
    assert {score for line in lines for _, score in line} == {37.5}
