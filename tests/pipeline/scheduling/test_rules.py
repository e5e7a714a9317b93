"""A pruning rule of one class, run through a real phase on a toy stage."""

import statistics

import optuna
import pytest

from pipeline.engine.opening import PhaseOpener
from pipeline.execution.executor import run_in_process
from pipeline.scheduling.scheduler import SCHEDULERS, Decision, Scheduler, Stopping
from tests.support.toy_stage import CLIMBER, write_search
from trainables.core.errors import InputError

RANDOM = CLIMBER | {"sampler": "random", "first_rung": 0.5}


@pytest.fixture(autouse=True)
def only_the_built_in_rules_stay():
    built_in = set(SCHEDULERS)
    yield
    for name in SCHEDULERS.keys() - built_in:
        del SCHEDULERS[name]


def searched(plan):
    run_in_process(phase := PhaseOpener(plan, optuna.storages.InMemoryStorage()).open_searched("one", {}))
    return list(phase.study.trials.values())


def test_a_cutoff_is_a_rule_and_the_dry_run_describes_it(plan_of, cli, tmp_path):
    class Mean(Stopping):
        name = "mean"
        pass_share = 0.5

        def cutoff(self, earlier):
            return statistics.fmean(earlier)

    trials = searched(plan_of(12, "--set=pruner=mean", one=RANDOM))
    qualities = [trial.params["quality"] for trial in trials]
    expected = ["pruned" if qualities[n] < statistics.fmean(qualities[:n]) else "complete" for n in range(1, 12)]
    assert [trial.state for trial in trials[1:]] == expected
    assert set(expected) == {"pruned", "complete"}
    search = write_search(tmp_path / "mean.yaml", one=RANDOM | {"pruner": "mean", "reduction": 5})
    assert "each passing 1 in 2\n" in cli("search", search, "--data=sample", "--dry-run")[1]


def test_a_decide_is_a_rule(plan_of):
    class Even(Scheduler):
        name = "even"

        def decide(self, trials, limits):
            paused = [trial.number for trial in trials if trial.status == "paused"]
            return Decision([n for n in paused if n % 2 == 0], [n for n in paused if n % 2], limits.new_trials)

    states = [trial.state for trial in searched(plan_of(5, "--set=pruner=even", one=RANDOM))]
    assert states == ["complete", "pruned", "complete", "pruned", "complete"]


def test_a_rule_that_breaks_the_contract_is_told_so(plan_of):
    class Idle(Scheduler):
        name = "idle"

        def decide(self, trials, limits):
            return Decision([], [], limits.new_trials)

    with pytest.raises(AssertionError, match="'idle' must promote or prune trial 1"):
        searched(plan_of(2, "--set=pruner=idle", one=RANDOM))
    for attributes in ({}, {"name": "stop"}):
        with pytest.raises(TypeError, match="needs a `name`"):
            type("Rule", (Stopping,), attributes)


def test_an_unknown_rule_is_refused(plan_of):
    with pytest.raises(InputError, match=r"unknown pruner 'promot'.*promote"):
        plan_of(2, "--set=pruner=promot")
