import re

import pytest

from pipeline.engine.verdict import _doubt
from pipeline.store.study import read_phases
from pipeline.store.trials import Entry, PhaseInfo, TrialRecord
from pipeline.views.winner import winner_notes
from tests.support.exporting import LEARNING
from tests.support.helpers import TINY_MODEL
from trainables.core.errors import InputError
from trainables.core.job import Job
from trainables.core.reports import Report

# The defaults learn nothing, and the one other choice learns the data by heart.
HOPELESS = {
    "stage": "scratch",
    "first_rung": None,
    "config": TINY_MODEL | {"examples": 1200, "batch_size": 8, "learning_rate": 1e-9, "max_epochs": 100},
    "space": {"learning_rate": [0.01]},
}


@pytest.mark.slow
def test_a_real_gain_is_called_one_and_confirmed_with_new_seeds(plan_of, many_articles_folder, summary, jobs):
    options = ("--data", many_articles_folder)
    run, text = summary(plan_of(2, *options, one=HOPELESS))
    best, default = (trial.metrics["f1"] for trial in read_phases(run)["one"])
    assert run.record.verdict.default.gain == pytest.approx(best - default)
    assert "Verdict: a real gain over the default settings. On 12 dev questions the winner, one-1, has" in text

    jobs.clear()
    for more in (("--confirm", 1), ("--confirm", 2), ()):
        run, text = summary(plan_of(2, *options, *more, one=HOPELESS))
    assert [(job.config["learning_rate"], job.trial.seed) for job in jobs] == [
        (0.01, 1),
        (1e-9, 1),
        (0.01, 2),
        (1e-9, 2),
    ]
    assert "dev questions the settings of one-1, rerun with 2 new seeds" in text
    assert len(read_phases(run)["one"]) == 2


@pytest.mark.slow
def test_what_was_learned_by_heart_is_no_real_gain_on_test(plan_of, summary):
    run, text = summary(plan_of(2, one=HOPELESS))
    assert re.search(r"Verdict: no real gain over the default settings. On \d+ test questions", text)
    assert run.record.verdict.default.winner_f1 == pytest.approx(next(iter(run.record.test_scores.values()))["f1"])


@pytest.mark.slow
def test_a_rerun_takes_each_side_through_every_phase(plan_of, many_articles_folder, summary, jobs):
    # The first phase stops early, so that the second has something to gain over it.
    two = {"stage": "finetune", "inputs": {"encoder": "one"}, "config": LEARNING | {"batch_size": 8}, "space": {}}
    options = ("--data", many_articles_folder, "--set", "one.examples=64")
    assert "Whether one-1 gained is open" in summary(plan_of(2, *options, one=HOPELESS, two=two))[1]
    jobs.clear()
    assert "rerun with 1 new seed," in summary(plan_of(2, *options, "--confirm", 1, one=HOPELESS, two=two))[1]
    assert [job.trial.inputs["encoder"] for job in jobs[2:]] == [job.trial.folder.model for job in jobs[:2]]


@pytest.mark.slow
def test_a_winner_that_diverges_in_a_rerun_is_no_real_gain(plan_of, many_articles_folder, summary, monkeypatch):
    def unlucky(job):
        yield from [Report("diverged", 0, error="nan")] if job.trial.seed == 2 else run(job)

    run = Job.run
    monkeypatch.setattr(Job, "run", unlucky)
    searched, text = summary(plan_of(2, "--data", many_articles_folder, "--confirm", 2, one=HOPELESS))
    assert (searched.record.verdict.default.low > 0, searched.record.verdict.is_real) == (True, False)
    assert "A rerun of the winner diverged" in text


def test_when_the_defaults_win_there_is_no_gain_and_no_rerun(plan_of, summary, jobs):
    one = HOPELESS | {"config": TINY_MODEL | {"examples": 8}, "space": {"fast_path": ["plain"]}}  # a tie
    assert "over the default settings. Trial 0, which trained" in summary(plan_of(2, "--confirm", 2, one=one))[1]
    assert len(jobs) == 2


def test_confirming_is_refused_where_it_would_show_nothing(plan_of):
    with pytest.raises(InputError, match="--confirm compares answers"):
        plan_of(2, "--confirm", 2)
    both = {"stage": "ensemble", "inputs": {"members": ["one:best2"]}, "space": {}}
    with pytest.raises(InputError, match="would train nothing"):
        plan_of(2, "--confirm", 2, one=HOPELESS, two=both)


@pytest.mark.parametrize(("trials", "is_warned"), [(2, False), (9, True)])
def test_a_search_advises_a_wider_range_only_after_enough_trials(plan_of, summary, trials, is_warned):
    one = {"first_rung": None, "config": {"quality": 0.9}, "space": {"quality": {"low": 0, "high": 0.9}}}
    text = summary(plan_of(trials, one=one))[1]
    assert ("warning: one-0's quality, 0.9, is at the high end of its range (0 to 0.9)" in text) == is_warned
    assert ("warning" in text) == is_warned


@pytest.mark.parametrize("limit", ["passages", "focus_length"])
def test_the_winners_notes_name_its_own_length_and_the_setting_that_lost_answers(limit):
    phase = PhaseInfo("one", "one", "adapt", "f1", {"examples": 100, limit: 8}, [], {})
    ended = Entry(0, Report("complete", 40, {"answers_out_of_focus": 2.0}))
    assert list(winner_notes(TrialRecord(phase, 1, "complete", {"examples_share": 0.6}, 0, (ended,)))) == [
        "--hours cut it short, at 40 of 60 examples.",
        f"The text that it reads misses 2 dev answers. Raise {limit} to read more.",
    ]


@pytest.mark.parametrize(("seconds", "is_fair"), [(100, True), (130, False)])
def test_trial_0_of_a_race_is_a_fair_rival_unless_the_best_had_more_time(seconds, is_fair):
    phase = PhaseInfo("one", "one", "scratch", "f1", {"examples": 100}, [], {}, fills_time=True)
    default, best = (
        TrialRecord(phase, number, "complete", {}, 0, (Entry(0, Report("complete", 60, seconds=spent)),))
        for number, spent in enumerate((100, seconds))
    )
    assert (_doubt([(best, default)], {}, best) is None) == is_fair
