"""What a run says of its data at the start, its default time limit, and its start from another run."""

import time

import pytest

from pipeline.cli import build_parser
from pipeline.cli.options import request_from
from pipeline.execution.executor import run_in_process
from pipeline.execution.launch import carry_out
from pipeline.plan.advice import advice
from pipeline.plan.planning import make_plan
from pipeline.store.winner import run_winner
from tests.support.helpers import TINY_MODEL
from tests.support.toy_stage import write_search
from trainables.core.errors import InputError

SCRATCH = {"stage": "scratch", "config": TINY_MODEL | {"examples": 16, "batch_size": 8}, "space": {}}


@pytest.fixture
def table(tmp_path):
    rows = "".join(f"Ada wrote book {n}.,Who wrote {n}?,Ada\n" for n in range(1000))
    (tmp_path / "data.csv").write_text(f"context,question,answer\n{rows}")
    return tmp_path / "data.csv"


def test_small_splits_are_named_with_the_width_to_expect(plan_of, table):
    dev, test = advice(plan_of(1, "--data", table))
    assert "dev has 100 questions, too few to tell close trials apart" in dev
    assert "test has 100 questions" in test
    assert "about 12 F1 points wide" in test
    assert list(advice(plan_of(1, "--data", table, "--shares", "60,20,20"))) == []


def test_random_weights_on_little_data_point_to_adapt(plan_of, table):
    assert "`spantune search adapt`" in "".join(advice(plan_of(1, "--data", table, one=SCRATCH)))
    assert "adapt" not in "".join(advice(plan_of(1, one=SCRATCH)))


def test_a_search_may_have_its_own_hours(tmp_path, home):
    def plan(*options):
        arguments = ["search", str(file), "--data=sample", f"--home={home}", *options]
        return make_plan(request_from(build_parser().parse_args(arguments)))

    file = write_search(tmp_path / "toy.yaml", one={})
    assert plan().ends_at is None
    with pytest.raises(InputError, match="needs --hours"):
        plan("--trials=auto")
    file.write_text(f"hours: 2\n{file.read_text()}")
    before = time.time()
    assert before + 7200 <= plan("--trials=auto").ends_at <= time.time() + 7200
    assert plan("--hours=1").ends_at <= time.time() + 3600


def test_options_reach_the_last_phase(plan_of):
    phase = plan_of(2, "--metric=val/loss:min", "--sampler=random").search.phases["one"]
    assert (phase.metric, phase.sampler) == ("val/loss:min", "random")


def test_a_run_starts_from_another_runs_winner_on_other_data(plan_of, all_alike_folder):
    from safetensors.numpy import load_file

    def weights(run):
        best = run_winner(run)
        return load_file(run.existing_model(best.phase.study, best.number) / "model.safetensors")

    first = carry_out(plan_of(1, "--name=first", "--data", all_alike_folder, one=SCRATCH), run_in_process)
    options = ("--seed=1", "--set=model=run:first", "--set=learning_rate=1e-30")
    second = carry_out(plan_of(1, "--name=second", *options, one=SCRATCH), run_in_process)
    before, after = weights(first), weights(second)
    assert all(after[name] == pytest.approx(before[name]) for name in before)

    leaking = plan_of(1, "--name=third", "--data", all_alike_folder, *options, one=SCRATCH)
    assert any("run 'first' trained on the contexts of" in remark for remark in advice(leaking))
    for value, message in [
        ("run:firts", "Did you mean 'first'"),
        ("run:first/two", "has no phase 'two'"),
        ("run:first:best2", "does not name one model"),
    ]:
        with pytest.raises(InputError, match=message):
            plan_of(1, "--name=fourth", f"--set=model={value}", one=SCRATCH)
