"""What a table of the leaderboard shows of trials that were scored on other questions, or not at all."""

from dataclasses import replace

import pytest

from pipeline.formatting import ordinal
from pipeline.store.trials import Entry, ranked
from pipeline.views.trial_table import TrialTable
from tests.support.report_runs import trials_of, with_metrics
from trainables.core.reports import Report


def cells_of(trials):
    table = TrialTable(trials)
    return {column.name: column.cells for column in table.result_columns(table.rows)}


def added_by_the_run(name, sizes):
    trials = trials_of([({}, number, "complete") for number in range(len(sizes))], phase=name)
    info = replace(trials[0].phase, study=f"{name}-of-0123")
    return [replace(with_metrics(trial, questions=sizes[trial.number]), phase=info) for trial in trials]


def test_only_complete_trials_have_scores_in_the_winners_columns():
    fates = [(0, "complete"), (9, "running"), (8, "running"), (7, "pruned"), (6, "diverged"), (5, "failed")]
    trials = trials_of([({}, *fate) for fate in fates])
    cells = cells_of([replace(trial, is_paused=trial.number == 2) for trial in trials])
    assert cells["state"] == ["complete", "running", "paused", "pruned", "DIVERGED", "FAILED"]
    assert (cells["f1"], cells["f1_area"]) == (["60.00", *[""] * 5], ["40.00", *[""] * 5])
    assert cells["early f1_area"] == ["", "49.00", "48.00", "", "", ""]
    assert cells["early place"] == ["", "", "2nd of 6", "3rd of 6", "", ""]


def test_a_place_is_among_the_trials_that_reached_the_same_rung():
    def goes_on(trial):
        second = Entry(0, Report("rung", 50, {"f1_area": 70.0 - trial.number}))
        return replace(trial, entries=(*trial.entries, second)) if trial.number else trial

    trials = ranked(map(goes_on, trials_of([({}, quality, "pruned") for quality in range(3)])))
    assert cells_of(trials)["early place"] == ["1st of 2", "2nd of 2", "3rd of 3"]


def test_the_floor_is_that_of_the_complete_trials_questions():
    trials = [with_metrics(t, abstain_f1=55.0) for t in trials_of([({}, 0, "running")])]
    assert not any("abstaining" in line for line in TrialTable(trials).explanations())


def test_a_trial_that_is_too_slow_is_neither_pruned_nor_crashed_to_a_reader():
    [trial] = trials_of([({}, 0, "pruned")])
    table = TrialTable([replace(trial, entries=(Entry(0, Report("too_slow", 0, error="it takes 9 ms")),))])
    assert cells_of(table.trials)["state"] == ["too slow"]
    assert [*table.errors(), *table.explanations()] == ["Trial 0 too slow: it takes 9 ms"]


def test_folds_and_a_refit_show_no_scores_and_an_average_names_its_questions():
    folds = cells_of(added_by_the_run("fold", [41, 40]))
    assert (folds["questions"], "f1" in folds) == (["41", "40"], False)
    assert "f1" not in cells_of(added_by_the_run("refit", [39]))
    assert TrialTable(added_by_the_run("average", [200])).basis.endswith("on the 200 questions of train and dev")
    assert TrialTable(added_by_the_run("soup", [39])).basis == "scored on 39 dev questions"


def test_a_phase_of_the_search_file_may_be_called_fold():
    assert cells_of(trials_of([({}, 0, "complete")], phase="fold"))["f1"] == ["60.00"]


@pytest.mark.parametrize("text", ["1st", "2nd", "3rd", "4th", "11th", "12th", "13th", "21st", "111th"])
def test_places_have_their_endings(text):
    assert ordinal(int(text[:-2])) == text
