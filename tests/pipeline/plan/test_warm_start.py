import pytest

from pipeline.execution.executor import run_in_process
from pipeline.execution.launch import carry_out
from pipeline.store.study import read_phases
from trainables.core.errors import InputError


def by_number(run):
    return sorted(read_phases(run)["one"], key=lambda trial: trial.number)


@pytest.fixture
def earlier(plan_of):
    space = {"quality": {"low": 0.6, "high": 1}, "batch_size": [40, 50]}
    return read_phases(carry_out(plan_of(6, "--name", "old", one={"space": space}), run_in_process))["one"]


def test_the_best_come_after_the_defaults_also_after_a_restart(plan_of, earlier):
    carry_out(plan_of(2, "--warm-start", "old"), run_in_process)
    qualities = [trial.params["quality"] for trial in by_number(carry_out(plan_of(4), run_in_process))]
    assert qualities == [0.5, *(trial.params["quality"] for trial in earlier[:3])]


def test_values_are_brought_into_the_new_space(plan_of, earlier):
    space = {"quality": {"low": 0, "high": 0.55}, "batch_size": [8, 32], "warmup": [0.01, 0.04]}
    run = carry_out(plan_of(3, "--warm-start", "old", one={"space": space}), run_in_process)
    _, warmed, proposed = (trial.params for trial in by_number(run))
    assert warmed == {"quality": 0.55, "batch_size": 32, "warmup": 0.04} != proposed


def test_at_another_scale_the_place_in_the_range_carries_over(plan_of, earlier):
    space = {"quality": {"low": 0.001, "high": 0.1, "log": True}}
    run = carry_out(plan_of(2, "--warm-start", "old", "--scale", "gpu", one={"space": space}), run_in_process)
    place = (earlier[0].params["quality"] - 0.6) / 0.4
    assert by_number(run)[1].params["quality"] == pytest.approx(0.001 * 100**place)


def test_a_run_that_cannot_help_is_refused(plan_of, earlier):
    with pytest.raises(InputError, match="no run is named 'odl'"):
        plan_of(2, "--warm-start", "odl")
    with pytest.raises(InputError, match="Name a run of the same stages"):
        plan_of(2, "--warm-start", "old", one={"stage": "scratch", "space": {}})
    carry_out(plan_of(1), run_in_process)
    with pytest.raises(InputError, match="began without --warm-start old"):
        plan_of(2, "--warm-start", "old")
