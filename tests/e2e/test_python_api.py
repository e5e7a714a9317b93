"""`spantune.search`, as a script, a thread and a caller that has its own Ray use it."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import spantune
from tests.support.exporting import pairs_of
from tests.support.helpers import example, finish, start, wait_until
from tests.support.watching import Watch

TOY = {"phases": {"one": {"stage": "tests.support.toy_stage:Toy", "space": {"quality": {"low": 0.6, "high": 1}}}}}


def test_importing_it_loads_nothing_heavy():
    code = "import spantune, sys; print(*sorted({'mlflow', 'optuna', 'pipeline', 'ray', 'torch'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []


@pytest.mark.slow
def test_the_guides_code_runs_after_ray_was_imported_and_stays_on_loopback(tmp_path, home):
    (tmp_path / "guide.py").write_text("import ray\n" + example("guides/python.md", "python"))
    process = start(module="guide", cwd=tmp_path)
    watch = Watch(process)
    wait_until(lambda: watch.look() or process.poll() is not None, seconds=600)
    out, err = finish(process)
    assert "Verdict: " in out
    assert "Run 'first' at the smoke scale" in err
    assert (tmp_path / "first.html").is_file()
    assert any("raylet" in command for command in watch.commands)
    assert not any("dashboard/dashboard.py" in command for command in watch.commands)
    watch.assert_loopback_only()


@pytest.mark.slow
def test_a_dict_and_a_frame_are_searched_in_a_thread_and_extended_by_a_second_call(home, sample):
    train = sample.split("train")
    frame = pd.DataFrame(pairs_of(train), columns=["question", "context"])
    frame["answer"] = [question.answers[0] if question.answers else None for question in train.questions]
    with ThreadPoolExecutor() as pool:
        first = pool.submit(spantune.search, TOY, frame, home=home, trials=2, set={"fate": "fine"}).result().trials
    run = spantune.search(TOY, frame, home=home, trials=4, set={"fate": "fine"})
    assert len(run.trials) == 4
    assert all(trial in run.trials for trial in first)
    assert run.winner.metrics["f1"] == 60 + max(trial.params["quality"] for trial in run.trials)
    assert list(run.to_dataframe()["data"]) == ["a data frame"] * 4


@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        ({"trials": 0}, ["--trials=0"]),
        ({"hours": -1}, ["--hours=-1"]),
        ({"scale": "huge"}, ["--scale=huge"]),
        ({"set": {"learning_rat": 1}}, ["--set=learning_rat=1"]),
        ({"data": "absent.csv", "refit": np.True_}, ["--data=absent.csv", "--refit"]),
    ],
)
def test_bad_input_raises_the_commands_message_and_stores_nothing(cli, tmp_path, arguments, options):
    with pytest.raises(spantune.InputError) as raised:
        spantune.search("transformer", **{"data": "sample", **arguments})
    assert cli("search", "transformer", "--data=sample", *options)[2] == f"error: {raised.value}\n"
    assert list(tmp_path.iterdir()) == []


def test_a_frames_bad_row_is_named(tmp_path):
    frame = pd.DataFrame({"context": ["Ada wrote it."] * 2, "question": "Who?", "answer": "Ada", "start": [0, 0.5]})
    with pytest.raises(spantune.InputError, match=r"^a data frame, row 2: 'answer_start' is"):
        spantune.search("transformer", frame, home=tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupt_or_the_callers_death_ends_the_search_and_loses_nothing(tmp_path, home, number):
    gate = tmp_path / "gate"
    arguments = {"data": "sample", "home": str(home), "trials": 2, "set": {"gate": str(gate)}}
    (tmp_path / "caller.py").write_text(f"import spantune\nspantune.search({TOY}, **{arguments})")
    process = start(module="caller", cwd=tmp_path, preexec_fn=lambda: signal.signal(2, signal.default_int_handler))
    watch = Watch(process)

    def is_halfway():
        trials = spantune.open_run(home=home).trials if (home / "runs/search/run.json").exists() else []
        return [trial.state for trial in trials] == ["complete", "running"]

    try:
        wait_until(is_halfway)
        watch.look()
        os.kill(process.pid, number)
        finish(process, -number)
    finally:
        process.kill()
    assert wait_until(watch.all_gone, seconds=60)
    before = spantune.open_run(home=home)
    assert before.verdict is None
    params = {trial.number: trial.params for trial in before.trials}
    gate.touch()
    after = spantune.search(TOY, **arguments).trials
    assert {trial.number: trial.params for trial in after if trial.state == "complete"} == params
