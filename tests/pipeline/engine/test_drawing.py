"""A signal while a trial's settings are drawn and stored must not make any view show others."""

from dataclasses import replace

import pytest
from optuna.storages import _CachedStorage

from pipeline.engine.sampler import Sampler
from pipeline.errors import Interrupted
from pipeline.execution.executor import run_in_process
from pipeline.execution.launch import carry_out
from pipeline.store.study import open_studies, read_phases
from pipeline.store.tracker import Tracker
from pipeline.tracking.experiment import Experiment
from pipeline.tracking.mirror import catch_up
from tests.support.helpers import mlflow_runs

SPACE = {"space": {"quality": {"low": 0.6, "high": 1}, "batch_size": {"low": 1, "high": 16}}}


def shown_by_mlflow(home):
    return {int(run.data.tags["trial"]): float(run.data.params["quality"]) for run in mlflow_runs(home)[1]}


@pytest.mark.parametrize(
    ("owner", "step", "calls_before"),
    [(Sampler, "propose", 0), (_CachedStorage, "set_trial_param", 0), (_CachedStorage, "set_trial_param", 1)],
)
def test_a_signal_inside_ask_shows_no_setting_that_was_not_drawn(plan_of, home, monkeypatch, owner, step, calls_before):
    run, calls, real = carry_out(plan_of(1, one=SPACE), run_in_process), [], getattr(owner, step)

    def interrupted(*arguments):
        calls.append(arguments)
        if len(calls) > calls_before:
            raise Interrupted
        return real(*arguments)

    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(owner, step, interrupted)
        carry_out(plan_of(2, one=SPACE), run_in_process)
    catch_up(run)
    between = {trial.number: trial.params for trial in read_phases(run)["one"]}

    trials = read_phases(carry_out(plan_of(2, one=SPACE), run_in_process))["one"]
    assert between.items() <= {trial.number: trial.params for trial in trials}.items()
    assert shown_by_mlflow(home) == {trial.number: trial.metrics["f1_area"] for trial in trials}
    assert sorted(trial.number for trial in trials) == [0, 1]


def test_settings_that_mlflow_holds_wrongly_are_put_right(plan_of, home):
    run = carry_out(plan_of(1, one=SPACE), run_in_process)
    trial = open_studies(run)["one"].trials[0]
    Experiment(run, Tracker.of(run)).write(replace(trial, number=1, state="running", entries=()))
    assert shown_by_mlflow(home)[1] == 0.5
    trials = read_phases(carry_out(plan_of(2, one=SPACE), run_in_process))["one"]
    assert shown_by_mlflow(home) == {trial.number: trial.params["quality"] for trial in trials}
