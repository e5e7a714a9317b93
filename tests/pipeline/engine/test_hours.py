"""`--hours`, on a clock that only training steps and evaluations move."""

import time
from dataclasses import replace

import pytest
import yaml

from pipeline.cli.progress import Progress
from pipeline.cli.summary import print_results
from pipeline.engine.best_settings import best_search_file
from pipeline.errors import SearchFailed
from pipeline.execution.executor import run_in_process
from pipeline.execution.launch import carry_out
from pipeline.plan.planning import make_plan, store_run
from pipeline.plan.request import SearchRequest
from pipeline.scheduling.costs import RunBudget
from pipeline.store.study import read_phases
from tests.support.helpers import TINY_MODEL
from trainables.core.errors import InputError
from trainables.tasks.span import SpanTask
from trainables.training.loop import Trainer

SPANS = {"config": {"examples": 400, "batch_size": 2}, "space": {"learning_rate": {"low": 1e-3, "high": 1e-2}}}
TWO_PHASES = {
    "one": SPANS | {"stage": "scratch", "config": SPANS["config"] | TINY_MODEL, "time_share": 2},
    "two": SPANS | {"stage": "finetune", "inputs": {"encoder": "one"}},
}


class Clock:
    def __init__(self):
        self.start = self.now = time.time()
        self.rates = []

    @property
    def elapsed(self):
        return self.now - self.start


@pytest.fixture
def clock(monkeypatch):
    clock, take_step, evaluate = Clock(), Trainer.take_step, SpanTask.evaluate

    def slow_step(trainer, *rest):
        clock.now += 1
        losses = take_step(trainer, *rest)
        clock.rates.append(float(trainer.optimizers[0].param_groups[0]["lr"]))
        return losses

    def slow_evaluation(*arguments):
        clock.now += 10
        return evaluate(*arguments)

    for name in ("time", "perf_counter"):
        monkeypatch.setattr(time, name, lambda: clock.now)
    monkeypatch.setattr(Trainer, "take_step", slow_step)
    monkeypatch.setattr(SpanTask, "evaluate", slow_evaluation)
    return clock


def racing(examples):
    config = TINY_MODEL | {"examples": examples, "batch_size": 2, "max_epochs": 1000, "rung_questions": 10**4}
    return SPANS | {"stage": "scratch", "trials": "auto", "pruner": "race", "config": config}


def test_a_race_trains_until_the_time_ends_and_keeps_the_length_that_it_reached(plan_of, clock, capsys):
    run = carry_out(plan_of(None, "--hours", 0.15, one=racing(10**6)), run_in_process)
    assert 0.9 * 540 < clock.elapsed <= 540
    (trial,) = read_phases(run)["one"]
    assert 0.6 * trial.length < trial.examples < trial.length
    assert clock.rates[-1] < 0.05 * max(clock.rates)
    assert yaml.safe_load(best_search_file(run))["phases"]["one"]["config"]["examples"] == trial.examples
    assert [path.name for path in run.trial_folder("one", 0).path.parent.iterdir()] == ["0"]
    print_results(run)
    out, err = capsys.readouterr()
    assert ("cut it short" in out, "100%" in out, "training was short" in err) == (False, True, False)
    ended = clock.now
    carry_out(plan_of(None, "--hours", 0.15, one=racing(10**6)), run_in_process)
    assert clock.now == ended
    with pytest.raises(InputError, match="cannot repeat a race"):
        plan_of(None, "--hours", 0.15, "--confirm", 2, one=racing(10**6))


def test_the_time_left_counts_a_race_that_is_still_to_come(plan_of, clock, capsys):
    short = racing(20) | {"trials": 1, "pruner": "stop"}
    plan = plan_of(None, "--hours", 0.05, one=short, two=racing(10**6))
    carry_out(plan, run_in_process, listen=Progress(plan).listen)
    line = next(line for line in capsys.readouterr().err.splitlines() if "one: 1 of 1 trial ended" in line)
    assert "about 2:" in line  # The first phase takes under one of the three minutes.


def test_a_race_says_when_scoring_left_little_time_to_train(plan_of, clock, capsys):
    carry_out(plan_of(None, "--hours", 0.01, one=racing(10**6)), run_in_process)
    assert "scoring took 0:20 of one-0's" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("can_be_averaged", "most_labels", "trials"), [(1, 1000, 8), (1, 0, "auto"), (0, 1000, "auto")]
)
def test_small_data_gets_few_trials_to_average(plan_of, monkeypatch, can_be_averaged, most_labels, trials):
    monkeypatch.setattr("trainables.stages.scratch.Scratch.can_be_averaged", can_be_averaged)
    monkeypatch.setattr("pipeline.engine.soup.can_be_averaged", lambda *_: False)
    monkeypatch.setattr("pipeline.engine.cross_validation.FEWEST_LABELS", 10**6)
    monkeypatch.setattr("pipeline.engine.cross_validation.MOST_LABELS", most_labels)
    opened = []
    with pytest.raises(SearchFailed, match="stopped early"):
        carry_out(plan_of(None, "--hours", 1, one=racing(40)), opened.append)
    assert opened[0].settings.trials == trials


def test_an_extended_race_tries_its_ensemble_without_a_real_gain(plan_of, clock, jobs, monkeypatch):
    monkeypatch.setattr("pipeline.engine.ensembling.is_collapsed", lambda _: False)
    for trials in (None, 2):
        run = carry_out(plan_of(trials, "--hours", 0.04, one=racing(10**6)), run_in_process)
    assert [trial.state for trial in read_phases(run)["one"]] == ["complete"] * 2
    assert (run.record.verdict.ensemble.is_real, jobs[-1].stage) == (False, "ensemble")


@pytest.mark.parametrize(("hours", "whole", "shortened"), [(0.16, 1, 2), (0.137, 2, 0)])
def test_the_last_two_trials_of_a_soup_share_the_time_that_is_left(
    plan_of, clock, monkeypatch, hours, whole, shortened
):
    monkeypatch.setattr("trainables.stages.scratch.Scratch.can_be_averaged", True)
    monkeypatch.setattr("pipeline.engine.soup.can_be_averaged", lambda *_: False)
    monkeypatch.setattr("pipeline.engine.cross_validation.MOST_LABELS", 0)
    run = carry_out(plan_of(None, "--hours", hours, one=racing(400) | {"first_rung": None}), run_in_process)
    trials = sorted(read_phases(run)["one"], key=lambda trial: trial.number)
    assert [trial.is_cut_short for trial in trials] == [False] * whole + [True] * shortened
    assert 0.85 * 3600 * hours < clock.elapsed <= 3600 * hours


def test_trials_that_end_sooner_by_themselves_do_not_race(plan_of, clock):
    trials = read_phases(carry_out(plan_of(3, "--hours", 1, one=racing(40)), run_in_process))["one"]
    assert (len(trials), trials[0].examples, trials[0].phase.fills_time) == (3, 40, False)


@pytest.mark.parametrize(
    ("options", "pruner"),
    [
        ({}, "race"),
        ({"defaults_only": True}, "race"),
        ({"settings": ("layers=2",)}, "race"),
        ({"settings": ("finetune.examples=99",)}, "promote"),
        ({"settings": ("finetune.dropout= [0, 0.1]",)}, "promote"),
        ({"settings": ("warmup=0.04",)}, "promote"),
        ({"sampler": "random"}, "promote"),
        ({"trials": 7}, "promote"),
        ({"confirm": 2}, "promote"),
        ({"refit": True}, "promote"),
    ],
)
def test_hours_size_a_search_unless_the_user_plans_the_time_and_a_run_keeps_its_sizes(home, options, pruner):
    request = SearchRequest("electra", data="sample", home=home, scale="cpu", hours=1, **options)
    plan = store_run(make_plan(request))
    assert plan.search.phases["finetune"].pruner == pruner
    for hours in (None, 0.01, 9):
        assert make_plan(replace(request, hours=hours)).search == plan.search


@pytest.mark.parametrize("search", ["electra", "albert"])
def test_a_run_says_that_it_keeps_its_sizes(home, capsys, tiny_encoder, search):
    settings = (f"model={tiny_encoder}",) * (search == "albert")
    request = SearchRequest(search, data="sample", home=home, scale="cpu", hours=0.2, settings=settings)
    store_run(make_plan(request))
    for hours, is_told in ((0.25, False), (1, True)):
        make_plan(replace(request, hours=hours))
        assert ("keeps its sizes" in capsys.readouterr().err) == is_told


def test_time_goes_by_the_shares_and_what_is_left_over_passes_on(clock):
    budget = RunBudget(clock.now + 1000, [1, 3, 1])
    assert budget.next_phase().deadline - clock.now == pytest.approx(970 / 5)
    clock.now += 150
    assert budget.next_phase().deadline - clock.now == pytest.approx(820 * 3 / 4)


def test_a_search_ends_within_its_hours_with_fewer_trials(plan_of, clock, capsys):
    run = carry_out(plan_of(20, "--hours", 0.3, **TWO_PHASES), run_in_process)
    assert 0.7 * 1080 < clock.elapsed <= 1080
    first = read_phases(run)["one"]
    assert 3 < len(first) < 20
    assert sum(trial.state == "complete" and not trial.is_cut_short for trial in first) >= 2
    assert f"--hours ended 'one' after {len(first)} of 20 trials" in capsys.readouterr().err
    for trials, is_extended in [(20, False), (21, True)]:
        again = carry_out(plan_of(trials, "--hours", 0.3, **TWO_PHASES), run_in_process)
        assert (len(read_phases(again)["one"]) > len(first)) == is_extended


def test_pretraining_leaves_time_for_its_probe_and_no_more(plan_of, clock):
    probe = {"examples": 4000, "batch_size": 2, "block_length": 16, "probe_examples": 64, "probe_batch_size": 4}
    one = {"stage": "pretrain", "first_rung": None, "space": {}, "config": TINY_MODEL | probe | {"rung_questions": 2}}
    (trial,) = read_phases(carry_out(plan_of(1, "--hours", 0.06, one=one), run_in_process))["one"]
    assert trial.is_cut_short
    assert 180 < clock.elapsed <= 216


def test_a_trial_0_that_was_cut_short_proves_no_gain(plan_of, clock, dev_is_train_folder):
    phase = TWO_PHASES["one"] | {"config": TINY_MODEL | {"examples": 800, "batch_size": 8, "max_epochs": 100}}
    carry_out(plan_of(1, "--data", dev_is_train_folder, "--hours", 0.001, one=phase), run_in_process)
    verdict = carry_out(plan_of(2, "--data", dev_is_train_folder, one=phase), run_in_process).record.verdict
    assert (verdict.default.low > 0, verdict.is_real) == (True, False)


def test_too_little_time_for_one_trial_still_gives_a_cooled_winner(plan_of, clock, capsys):
    run = carry_out(plan_of(5, "--hours", 0.06, **TWO_PHASES), run_in_process)
    assert clock.elapsed <= 216
    for (trial,) in read_phases(run).values():
        assert trial.is_cut_short
        assert run.existing_model(trial.phase.study, 0)
        assert yaml.safe_load(best_search_file(run))["phases"][trial.phase.name]["config"]["examples"] == trial.examples
    assert clock.rates[-1] < 0.15 * max(clock.rates)
    print_results(run)
    assert "--hours cut it short" in capsys.readouterr().out


def test_ample_time_changes_no_result(plan_of):
    one = TWO_PHASES["one"] | {"config": TINY_MODEL | {"examples": 64, "batch_size": 8}}
    plans = (plan_of(1, "--name", name, *hours, one=one) for name, hours in [("a", ()), ("b", ("--hours", 99))])
    free, capped = (read_phases(carry_out(plan, run_in_process))["one"][0].metrics for plan in plans)
    assert free == pytest.approx(capped | {"latency_ms": free["latency_ms"]})


def test_a_stage_that_ignores_its_deadline_is_stopped_once_there_is_a_winner(plan_of, clock, capsys):
    def execute(phase):
        jobs = [phase.next_job() for _ in range(2)]
        clock.now += 4000
        for number, job in jobs:
            for report in job.run():
                phase.record(number, report)

    run = carry_out(plan_of(3, "--hours", 1), execute)
    assert [trial.state for trial in read_phases(run)["one"]] == ["complete", "pruned"]
    assert "6:40 over --hours" in capsys.readouterr().err


@pytest.mark.parametrize("hours", ["0", "-1", "nan", "inf", "2h"])
def test_bad_hours_are_refused(cli, hours):
    status, _, err = cli("search", "electra", f"--hours={hours}")
    assert (status, "not a number of hours" in err) == (2, True)
