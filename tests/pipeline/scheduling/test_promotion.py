"""Promotion through a real phase and its study, with workers and a clock that the test plays."""

import heapq
import itertools
import time

import optuna
import pytest

from pipeline.engine.opening import PhaseOpener
from pipeline.engine.sampler import best_first
from pipeline.execution.executor import run_in_process
from pipeline.scheduling.costs import CostModel, PhaseBudget
from pipeline.scheduling.promotion import Promotion
from pipeline.scheduling.scheduler import Limits, TrialProgress
from pipeline.store.study import PhaseStudy
from pipeline.store.trials import best_complete
from search_spaces.loading import load_search
from search_spaces.schema import Phase
from tests.support.toy_stage import CLIMBER, Climber, write_search
from trainables.core.reports import Report

RANDOM = CLIMBER | {"sampler": "random"}


class Clock:
    """A trial of 1,000 examples takes 100 seconds."""

    now = 0.0


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    for name in ("time", "perf_counter"):
        monkeypatch.setattr(time, name, lambda: clock.now)
    monkeypatch.setattr(Climber, "train", lambda _, examples: setattr(clock, "now", clock.now + examples / 10))
    return clock


def open_phase(plan, storage=None, seconds=None):
    budget = seconds and PhaseBudget(time.time(), time.time() + seconds)
    return PhaseOpener(plan, storage or optuna.storages.InMemoryStorage()).open_searched("one", {}, budget)


def play(phase, clock, workers, after_each=lambda: None):
    """Runs the phase on several workers at once. Returns the share of their time that they were busy."""
    phase.set_workers(workers)
    due, order, busy = [], itertools.count(), 0.0

    def step(number, reports):
        began = clock.now
        report = next(reports)
        heapq.heappush(due, (clock.now, next(order), number, reports, report))
        clock.now = began

    while True:
        while len(due) < workers and phase.waiting:
            number, job = phase.next_job()
            step(number, job.run())
        if not due:
            return busy / (workers * clock.now)
        clock.now, _, number, reports, report = heapq.heappop(due)
        busy += report.seconds
        phase.record(number, report)
        if phase.has_worker(number):
            step(number, reports)
        after_each()


def qualities(phase, state=None):
    trials = phase.study.trials.values()
    return sorted((t.params["quality"] for t in trials if state in (None, t.state)), reverse=True)


def test_the_best_finish_and_so_does_trial_0_for_a_fraction_of_the_time(plan_of, clock):
    phase = open_phase(plan_of(28, one=RANDOM | {"config": {"quality": 0.001}}))
    play(phase, clock, workers=1)
    assert phase.stops == (41, 123, 369, 1000)
    assert best_complete(phase.study.trials.values()).params["quality"] == qualities(phase)[0]
    assert phase.study.trials[0].state == "complete"
    assert {trial.state for trial in phase.study.trials.values()} == {"complete", "pruned"}
    assert clock.now < 6 * 100


def test_only_trials_that_can_still_be_promoted_keep_a_checkpoint(plan_of, clock):
    plan = plan_of(31, one=RANDOM | {"first_rung": 0.2, "reduction": 5})
    phase, counts = open_phase(plan), []
    folder = plan.run.trial_folder("one", 0).path.parent
    play(phase, clock, 1, lambda: counts.append(len(list(folder.glob("*/checkpoint*")))))
    assert 1 < max(counts) <= 30 / 5 + 2
    assert not list(folder.glob("*/checkpoint*"))


def test_a_restart_after_any_report_ends_as_an_unbroken_search_does(plan_of, clock):
    unbroken = open_phase(plan_of(9, "--name=unbroken", one=CLIMBER))
    run_in_process(unbroken)
    plan, storage, saw_paused = plan_of(9, one=CLIMBER), optuna.storages.InMemoryStorage(), False
    while (phase := open_phase(plan, storage)).set_workers(1) or phase.waiting:
        number, job = phase.next_job()
        next(report for report in job.run() if phase.record(number, report))
        read = PhaseStudy(optuna.load_study(study_name="one", storage=storage)).trials.values()
        saw_paused |= any(trial.is_paused and trial.state == "running" for trial in read)
    assert saw_paused
    assert [(t.params, t.state, t.examples) for t in phase.study.trials.values()] == [
        (t.params, t.state, t.examples) for t in unbroken.study.trials.values()
    ]


def test_a_rung_that_ranks_backwards_holds_no_trial_back(plan_of, clock):
    phase = open_phase(plan_of(16, one=RANDOM | {"config": {"misleads_until": 100}}))
    play(phase, clock, workers=2)
    assert qualities(phase, "complete")[0] == qualities(phase)[0]


def test_the_next_best_takes_the_place_of_a_trial_that_diverges(plan_of, clock):
    one = CLIMBER | {"config": {"diverges_above": 0.8}, "space": {"quality": [0.5, 0.1, 0.7, 0.9]}, "first_rung": 0.3}
    play(phase := open_phase(plan_of(4, one=one)), clock, workers=1)
    assert (qualities(phase, "diverged"), qualities(phase, "complete")) == ([0.9], [0.7, 0.5])


@pytest.mark.parametrize(("workers", "seconds", "fewest"), [(1, 500, 20), (2, 190, 5), (12, 200, 40)])
def test_auto_fills_the_time_and_ends_with_the_best_finished(plan_of, clock, workers, seconds, fewest):
    phase = open_phase(plan_of(None, "--hours=1", one=RANDOM | {"trials": "auto"}), seconds=seconds)
    busy = play(phase, clock, workers)
    assert 0.75 * seconds < clock.now <= seconds
    assert busy > 0.75
    assert len(phase.study.trials) >= fewest
    assert qualities(phase, "complete")[0] == qualities(phase)[0]
    assert phase.is_out_of_time


def test_many_workers_save_their_last_promotions_for_the_end_of_a_phase(plan_of, clock):
    phase = open_phase(plan_of(100, one=RANDOM))
    unstarted_at_finals = []

    def note_finalists():
        trials = list(phase.study.trials.values())
        if any(trial.examples > phase.stops[-2] for trial in trials[1:]):
            unstarted_at_finals.append(100 - len(trials))

    busy = play(phase, clock, 8, note_finalists)
    assert set(unstarted_at_finals) == {0}
    assert busy > 0.9
    assert qualities(phase, "complete")[0] == qualities(phase)[0]


@pytest.mark.parametrize(("running", "promoted"), [(0, [1]), (4, [])])
def test_no_promotion_is_saved_for_workers_that_have_not_come(running, promoted):
    trials = [TrialProgress(number, "paused", (-number,)) for number in range(1, 11)]
    trials += [TrialProgress(number, "running") for number in range(11, 11 + running)]
    decision = Promotion([0.3], 3).decide(trials, Limits(6 - running, workers=5))
    assert decision.new_trials
    assert decision.promote == promoted


def test_with_time_for_a_handful_of_long_trials_both_workers_finish_one(plan_of, clock):
    phase = open_phase(plan_of(8, one=RANDOM | {"first_rung": 0.25, "reduction": 4}), seconds=195)
    play(phase, clock, workers=2)
    assert clock.now <= 195
    assert len(phase.study.trials) >= 4
    assert len(qualities(phase, "complete")) == 3


def test_a_second_finisher_is_not_promoted_where_it_would_double_the_time(plan_of, clock):
    phase = open_phase(plan_of(5, one=RANDOM | {"first_rung": 0.08, "reduction": 10}))
    play(phase, clock, workers=2)
    assert clock.now == pytest.approx(4 * 8 + 92)


@pytest.mark.parametrize(
    ("earliest", "warmup", "rungs"),
    [(0, 0, (41, 123, 369)), (0.15, 0, (150, 450)), (0.2, 0, (200,)), (2, 0, (370,)), (0.05, 0.1, (123, 369))],
)
def test_dear_scoring_delays_the_first_rung_only_as_far_as_it_must(earliest, warmup, rungs):
    assert Phase(stage="scratch", config={"warmup": warmup}).rungs(1000, earliest) == rungs


@pytest.mark.parametrize(
    ("new_trials", "seconds", "pace", "promoted"),
    [(9, 90, 1.0, [2]), (9, 60, 1.0, []), (9, 90, 1.4, []), (0, 90, 1.0, [])],
)
def test_time_too_short_for_a_new_trial_finishes_the_runner_up(new_trials, seconds, pace, promoted):
    trials = [
        TrialProgress(1, "ended", (3.0,), 4.0),
        TrialProgress(2, "paused", (2.0,), pace=pace),
        TrialProgress(3, "ended", (1.0,)),
    ]
    decision = Promotion([0.3], 3).decide(trials, Limits(new_trials, 1, CostModel([30, 70]), seconds))
    assert (decision.promote, decision.prune, decision.new_trials) == (promoted, [] if promoted else [2], 0)


def test_a_stage_that_cannot_resume_and_an_old_run_keep_the_stopping_rule(plan_of, tmp_path):
    phase = open_phase(plan_of(3))
    examples = phase.stops[-1]
    assert (phase.scheduler.name, phase.stops) == ("stop", (examples // 4, 3 * examples // 4, examples))
    begun = {"one": {"config": {}, "first_rung": 0.25, "reduction": 3}}
    old = load_search(str(write_search(tmp_path / "old.yaml", one=CLIMBER)), "cpu", begun_with=begun).phases["one"]
    assert (old.pruner, old.first_rung) == ("stop", 0.25)


def test_the_sampler_ranks_a_trial_that_diverged_after_a_rung_last():
    trials = [
        TrialProgress(0, "diverged", (9.0,)),
        TrialProgress(1, "paused", (1.0,)),
        TrialProgress(2, "ended", (5.0, 6.0)),
        TrialProgress(3, "ended", (4.0, 7.0), 8.0),
        TrialProgress(4, "failed"),
    ]
    assert best_first(trials) == [3, 2, 1, 0]


def test_a_hung_trial_is_recorded_after_the_deadline_and_not_adopted_again(plan_of, clock):
    plan, storage = plan_of(2, one=CLIMBER | {"space": {"hangs": [False, True]}}), optuna.storages.InMemoryStorage()
    phase = open_phase(plan, storage, seconds=200)
    phase.next_job(), phase.next_job()
    phase.record(0, Report("complete", 1000, {"f1": 60, "f1_area": 1, "abstain_f1": 50}, seconds=20))
    clock.now = 199
    assert phase.end_hung_trials() == set()
    clock.now = 220
    assert phase.end_hung_trials() == {1}
    assert "reported nothing for 3:40" in phase.study.trials[1].error
    assert open_phase(plan, storage).waiting == 0


def test_the_time_left_falls_while_only_trial_0_reports(plan_of, clock):
    phase = open_phase(plan_of(1, one=RANDOM))
    phase.next_job()
    phase.record(0, Report("progress", 10, seconds=5))
    left = []
    for examples in (20, 30, 40):
        clock.now += 5
        phase.record(0, Report("progress", examples, seconds=5))
        left.append(phase.seconds_left())
    assert phase.scheduler.name == "promote"
    assert left == pytest.approx([490, 485, 480], abs=0.5)
