"""A refit's length, and what other runs and `compare` make of a refit or a download that won."""

import json
import time
from dataclasses import replace

import pytest

from pipeline.engine import evaluator
from pipeline.execution.executor import run_in_process
from pipeline.execution.launch import carry_out
from pipeline.store.winner import run_winner
from tests.support.helpers import TINY_MODEL
from trainables.core.errors import InputError

HALF = {
    "stage": "scratch",
    "first_rung": None,
    "config": TINY_MODEL | {"examples": 64, "examples_share": 0.5, "batch_size": 8},
    "space": {},
}


def search(plan):
    return carry_out(plan, run_in_process)


def warnings(cli, home, *arguments):
    status, out, err = cli("compare", *arguments, "--json", "--home", home)
    assert status == 0, err
    return [" ".join(system["warnings"]) for system in json.loads(out)["systems"]]


def test_a_refit_that_ran_out_of_time_is_made_again_with_the_winners_passes(plan_of, capsys, cli, home):
    search(plan_of(1, one=HALF))
    run = search(replace(plan_of(1, "--refit", one=HALF), ends_at=time.time()))
    assert "--hours cut the refit short" in "".join(capsys.readouterr())
    assert run_winner(run).name == "one-0"

    first, second = (run_winner(search(plan_of(1, "--refit", one=HALF))) for _ in range(2))
    train, dev = (run.record.data_counts[name]["questions"] for name in ("train", "dev"))
    assert (first.name, first.examples) == ("refit-0", round(32 * (train + dev) / train))
    assert second.key == first.key

    refit, source = warnings(cli, home, "toy", "run:toy/one", "--split=dev")
    assert f"trained on {dev} questions here" in refit
    assert "was chosen on these questions" in source

    with pytest.raises(InputError, match=f"run 'toy' trained refit-0 on {dev} dev questions"):
        plan_of(1, "--name=next", "--set=model=run:toy", one=HALF)
    assert plan_of(1, "--name=next", "--set=model=run:toy/one", one=HALF).run.name == "next"


@pytest.mark.slow
def test_a_download_that_won_is_what_another_run_takes(
    plan_of, tiny_download, all_alike_folder, monkeypatch, cli, home
):
    reading = {"model": str(tiny_download), "window_length": 256, "stride": 128, "cpu_bf16": False}
    phases = {
        "untrained": {"stage": "untrained", "config": reading, "space": {}},
        "adapt": {
            "stage": "adapt",
            "inputs": {"reader": "untrained"},
            "config": reading | {"model": None, "examples": 8, "learning_rate": 1e-30},
            "space": {},
        },
    }
    told = []
    monkeypatch.setattr(evaluator, "_time", lambda *_: 4000.0)
    monkeypatch.setattr(evaluator, "warn", told.append)
    for _ in range(2):
        run = search(plan_of(1, "--data", all_alike_folder, "--hours=1", **phases))
    assert run_winner(run).name == "untrained-0"
    (warning,) = told
    assert "training will be very short" in warning

    download, trained = warnings(cli, home, "toy", "run:toy/adapt", "--split=train")
    assert "trained on" not in download
    assert "trained on" in trained

    for origin, name in (("run:toy", "toy/untrained-0"), ("run:toy/adapt", "toy/adapt-0")):
        plan = plan_of(1, "--name=next", one=phases["adapt"] | {"inputs": {"reader": origin}})
        assert [parent.name for parents in plan.in_other_runs.values() for parent in parents] == [name]
