"""Real searches through Ray, Optuna and MLflow, each in a process of its own."""

import json
import os
import pty
import re
import signal
import sys
import urllib.request
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import optuna
import pytest

from pipeline.store.runs import Home
from pipeline.store.study import read_phases
from tests.support.helpers import (
    STATUS,
    TINY_MODEL,
    assert_mlflow_matches,
    finish,
    leaderboard,
    mlflow_runs,
    start,
    wait_until,
)
from tests.support.stand_in_torch import stand_in
from tests.support.toy_stage import CLIMBER, write_search
from tests.support.watching import Watch

pytestmark = pytest.mark.slow
TOLD = {"complete": "COMPLETE", "pruned": "PRUNED"}


@pytest.fixture(scope="module")
def electra(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a folder")
    arguments = ("electra", "--scale", "smoke", "--data", "sample", "--trials", 6)
    # It ends as a user's would, so that anything printed during Python's exit shows here.
    process = start(*arguments, module="pipeline.search", cwd=folder, env={"COLLECT_AT_EXIT": "1"})
    watch = Watch(process)
    wait_until(lambda: watch.look() or process.poll() is not None, seconds=600)
    out, err = finish(process)
    home = folder / "spantune-runs"
    return SimpleNamespace(folder=folder, home=home, out=out, err=err, watch=watch, rows=leaderboard(home))


def watched_scratch(watch):
    return next(Path(command.split()[-1]) for command in watch.commands if "execution/reaper.py" in command)


def test_both_phases_run_and_trial_0_finishes(electra):
    assert [row["phase"] for row in electra.rows] == ["pretrain"] * 6 + ["finetune"] * 6
    assert {row["state"] for row in electra.rows} == {"complete", "pruned"}
    assert [row["state"] for row in electra.rows if row["trial"] == 0] == ["complete", "complete"]
    assert len({row["params"]["vocab_size"] for row in electra.rows[:6]}) > 1


def test_the_study_the_terminal_and_mlflow_agree(electra):
    client, runs = mlflow_runs(electra.home)
    by_id = {run.info.run_id: run for run in runs}
    storage = f"sqlite:///{electra.home}/runs/electra/study.db"
    lines = [line.split() for line in electra.out.splitlines() if re.match(r" *\d+ +(winner|complete|pruned)", line)]
    assert len(runs) == len(lines) == 12
    for row, line in zip(electra.rows, lines, strict=True):
        run, metrics = by_id[row["mlflow_run_id"]], row["metrics"]
        study = optuna.load_study(study_name=run.data.tags["spantune.trial"].split("/")[0], storage=storage)
        trial = study.trials[row["trial"]]
        assert (trial.state.name, trial.params) == (TOLD[row["state"]], row["params"])
        prefix = "" if row["state"] == "complete" else "probe_rung_" if row["phase"] == "pretrain" else "rung_"
        assert trial.value == run.data.metrics[f"{prefix}f1_area" if prefix else "score"]
        assert (run.info.status, run.data.tags["state"]) == (STATUS[row["state"]], row["state"])
        assert metrics == {name: run.data.metrics.get(prefix + name, run.data.metrics.get(name)) for name in metrics}
        assert {key: str(value) for key, value in row["params"].items()}.items() <= run.data.params.items()
        assert "mlflow.parentRunId" not in run.data.tags
        assert len(client.get_metric_history(run.info.run_id, "train_loss")) > 1
        assert [line[0], line[1].rstrip("*").replace("winner", "complete")] == [str(row["trial"]), row["state"]]
        scores = [f"{metrics[name]:.2f}" for name in ("f1", "em", "avna")]
        assert (line[2:5] == scores) == (row["state"] == "complete")


def test_only_the_winner_sees_the_test_split(electra):
    tested = [run.info.run_id for run in mlflow_runs(electra.home)[1] if "test_f1" in run.data.metrics]
    assert tested == [electra.rows[6]["mlflow_run_id"]]


def test_the_output_is_ours_alone_and_ends_with_the_verdict(electra):
    ours = r"\[\d+:\d\d\] |Run '|  (train|dev|test): |warning: .* end of its range|note: |Of \d+ training answers"
    others = [line for line in electra.err.splitlines() if not re.match(ours, line)]
    assert [re.fullmatch(r"Workers for '(\w+)': .* \(.+, \w\w\d\d\)\.", line)[1] for line in others] == [
        "pretrain",
        "finetune",
    ], others
    assert electra.out.startswith("Run 'electra'")
    for expected in (
        f"finetune-{electra.rows[6]['trial']} (",
        "(trial 0), on dev:",
        "abstaining (",
        "Verdict",
        "ui electra",
    ):
        assert expected in electra.out.partition("Winner")[2]


def test_ray_stays_on_loopback_and_leaves_nothing(electra):
    assert any("raylet" in command for command in electra.watch.commands)
    assert not any("dashboard/dashboard.py" in command for command in electra.watch.commands)
    electra.watch.assert_loopback_only()
    assert wait_until(electra.watch.all_gone, seconds=30)
    assert [path.name for path in electra.folder.iterdir()] == ["spantune-runs"]
    assert not list(electra.home.rglob("checkpoint.safetensors"))
    assert not watched_scratch(electra.watch).exists()


def test_the_ui_serves_the_leaderboard_and_stops_cleanly(electra, free_port):
    not_under_nohup = partial(signal.signal, signal.SIGHUP, signal.SIG_DFL)
    process = start("ui", "electra", "--home", electra.home, "--port", free_port, preexec_fn=not_under_nohup)
    watch = Watch(process)
    try:
        address = process.stdout.readline()
        experiment = re.search(r"/experiments/(\d+)/runs", address)[1]
        api = f"http://127.0.0.1:{free_port}/api/2.0/mlflow/experiments/get?experiment_id={experiment}"
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(api) as response:
            tags = {tag["key"]: tag["value"] for tag in json.load(response)["experiment"]["tags"]}
        view = json.loads(tags["mlflow.sharedViewState." + address.strip().partition("viewStateShareKey=")[2]])
        assert view["selectedColumns"][1:4] == ["metrics.`dev_f1`", "metrics.`dev_em`", "metrics.`dev_avna`"]
        client, order = mlflow_runs(electra.home)[0], [view["orderByKey"]]
        shown = [run.info.run_id for run in client.search_runs([experiment], view["searchFilter"], order_by=order)]
        assert shown == [row["mlflow_run_id"] for row in electra.rows[6:] + electra.rows[:6]]
        assert "--port" in finish(start("ui", "--home", electra.home, "--port", free_port), status=2)[1]
        watch.look()
    finally:
        process.send_signal(signal.SIGHUP)
    finish(process, status=129)
    watch.assert_loopback_only()
    assert wait_until(watch.all_gone, seconds=30)


def toy_search(folder, *arguments, phase, **options):
    file = write_search(folder / "toy.yaml", one=phase)
    return start("search", file, "--data", "sample", "--home", folder, *arguments, **options)


def test_bad_trials_are_recorded_and_the_search_goes_on(home):
    phase = {"first_rung": None, "space": {"fate": ["raise", "infinite", "memory"]}}
    finish(toy_search(home, "--trials", 12, phase=phase))
    rows = leaderboard(home)
    states = {"fine": "complete", "raise": "failed", "infinite": "diverged", "memory": "failed"}
    assert {(row["params"]["fate"], row["state"]) for row in rows} == set(states.items())
    assert all(row["error"] for row in rows[1:])
    assert_mlflow_matches(home, rows)


def test_a_lost_worker_is_retried_but_not_for_ever(home):
    finish(toy_search(home, "--trials", 3, phase={"space": {"fate": ["die_once", "die"]}}))
    ends = sorted((row["params"]["fate"], row["state"]) for row in leaderboard(home))
    assert ends == [("die", "failed"), ("die_once", "complete"), ("fine", "complete")]


def test_pruned_trials_leave_neither_memory_nor_files_behind(home):
    phase = {"config": {"hoard_megabytes": 100, "quality": 2}, "cpus_per_trial": len(os.sched_getaffinity(0))}
    finish(toy_search(home, "--trials", 24, "--set", "reduction=50", phase=phase))
    rows = leaderboard(home)
    assert sum(row["state"] == "pruned" for row in rows) >= 20
    assert len({row["metrics"]["pid"] for row in rows}) == 1
    before_hoarding = [row["metrics"]["megabytes"] for row in rows]
    assert max(before_hoarding) - min(before_hoarding) < 50
    assert [path.name for path in home.glob("storage/trials/*/one/*")] == ["0"]


def test_a_cuda_error_does_not_reach_the_next_trial_and_pythons_path_may_hold_a_space(tmp_path, home, monkeypatch):
    (tmp_path / "my env").symlink_to(sys.prefix)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "my env/bin" / Path(sys.executable).name))
    finish(toy_search(home, "--trials", 2, phase={"config": {"fate": "cuda"}, "space": {"fate": ["fine"]}}))
    assert [row["state"] for row in leaderboard(home)] == ["complete", "failed"]


def test_a_full_disk_on_a_worker_stops_the_search_cleanly(home):
    phase = {"config": {"gate": str(home / "freed")}, "space": {"fate": ["full_disk"]}}
    err = finish(toy_search(home, "--trials", 2, phase=phase), status=1)[1]
    assert ("error: the disk is full" in err, "Traceback" in err) == (True, False)
    assert {row["trial"]: row["state"] for row in leaderboard(home)}[1] == "running"


def test_workers_are_reused_under_one_live_table(home):
    terminal, theirs = pty.openpty()
    phase = {"space": {"quality": {"low": 0, "high": 1}}}
    process = toy_search(home, "--trials", 20, phase=phase, stderr=theirs, env={"TERM": "xterm"})
    os.close(theirs)
    screen = b""
    with suppress(OSError):  # how a terminal ends
        while chunk := os.read(terminal, 65536):
            screen += chunk
    finish(process)
    assert b"\x1b[2K" in screen
    assert b"of 20 trials ended, best f1" in screen
    assert b"one-1 started" not in screen
    assert len({row["metrics"]["pid"] for row in leaderboard(home)}) <= 10


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_a_stopped_search_resumes_and_extends(home, cli, without_ray, number, status):
    gate = home / "gate"
    phase = {"config": {"gate": str(gate)}, "space": {"quality": {"low": 0.6, "high": 1}}}
    process = toy_search(home, "--trials", 3, phase=phase)
    watch = Watch(process)

    def halfway():
        run = Home(home).open_run("toy")
        states = {(t.state, bool(t.entries)) for t in read_phases(run).get("one", [])} if run else set()
        return states >= {("complete", True), ("running", True)}

    try:
        wait_until(halfway)
        watch.look()
        process.send_signal(number)
        assert "Traceback" not in finish(process, status)[1]
    finally:
        process.kill()
    assert wait_until(watch.all_gone, seconds=30)
    assert not watched_scratch(watch).exists()
    before = {row["trial"]: row for row in leaderboard(home)}
    assert "was interrupted" in cli("leaderboard", "--home", home)[2]
    if number != signal.SIGKILL:
        assert {run.info.status for run in mlflow_runs(home)[1]} <= {"FINISHED", "KILLED", "SCHEDULED"}

    gate.touch()
    if number == signal.SIGTERM:  # It stops a search as SIGINT does, and that one goes on through Ray.
        assert cli("search", home / "toy.yaml", "--data", "sample", "--home", home, "--trials", 5)[0] == 0
    else:
        finish(toy_search(home, "--trials", 5, phase=phase))
    after = {row["trial"]: row for row in leaderboard(home)}
    assert sorted(after) == [0, 1, 2, 3, 4]
    assert after[0]["metrics"] == before[0]["metrics"]
    assert all(after[trial]["params"] == row["params"] for trial, row in before.items())
    assert_mlflow_matches(home, after.values())


def test_trials_get_a_gpu_or_share_one_where_there_is_any(tmp_path):
    meeting = {"meeting": str(tmp_path / "meeting")}
    phases = {"alone": {}, "shared": {"trials_per_gpu": 2, "config": meeting}, "none": {"gpus_per_trial": 0}}
    file = write_search(tmp_path / "toy.yaml", **phases)
    arguments = ("search", file, "--data", "sample", "--home", tmp_path, "--trials", 2)
    finish(start(*arguments, env=stand_in(tmp_path, "H100") | {"CUDA_VISIBLE_DEVICES": "0"}))
    rows = leaderboard(tmp_path)
    assert [row["metrics"]["visible_gpus"] for row in rows] == [1, 1, 1, 1, 0, 0]
    assert [row["device"] for row in rows] == ["NVIDIA H100"] * 4 + ["CPU"] * 2
    assert [len({row["metrics"]["pid"] for row in phase}) for phase in (rows[:2], rows[2:4])] == [1, 2]
    assert Home(tmp_path).find_run(None).record.definition.scale == "gpu"


def test_a_hung_trial_loses_its_worker_and_the_search_goes_on(home):
    phase = CLIMBER | {"space": {"hangs": [False, True], "optimizer": ["adam", "sgd"]}, "stall_minutes": 0.25}
    finish(toy_search(home, "--trials", 4, phase=phase | {"first_rung": None}))
    rows = leaderboard(home)
    assert [row["state"] for row in rows] == ["complete", "complete", "failed", "failed"]
    assert [row["params"]["hangs"] for row in rows] == [False, False, True, True]
    assert_mlflow_matches(home, rows)


def test_hours_end_a_search_of_endless_trials_with_a_winner(home):
    err = finish(toy_search(home, "--trials", 10**6, "--hours", 0.008, phase={}))[1]
    assert "--hours ended 'one'" in err
    rows = leaderboard(home)
    assert (rows[0]["state"], any(row["state"] == "running" for row in rows)) == ("complete", False)


def test_a_killed_race_goes_on_from_its_rungs(home):
    config = TINY_MODEL | {"examples": 10**8, "max_epochs": 10**6, "batch_size": 4, "rung_questions": 4}
    phase = {"stage": "scratch", "trials": "auto", "pruner": "race", "first_rung": 0.05, "config": config}
    phase |= {"space": {"learning_rate": {"low": 1e-3, "high": 1e-2}}}
    process = toy_search(home, "--hours", 0.03, phase=phase)
    watch = Watch(process)

    def trials():
        run = Home(home).open_run("toy")
        return sorted(read_phases(run).get("one", []), key=lambda trial: trial.number) if run else []

    try:
        wait_until(lambda: any(trial.number and trial.rung_entries for trial in trials()))
        watch.look()
    finally:
        process.kill()
    finish(process, status=-9)
    assert wait_until(watch.all_gone, seconds=30)
    before = trials()
    finish(toy_search(home, "--hours", 0.005, phase=phase))
    after = trials()
    assert (after[0].phase.fills_time, after[0].state) == (True, "complete")
    assert {trial.state for trial in after} <= {"complete", "pruned"}
    for old, new in zip(before, after[: len(before)], strict=True):
        assert (new.params, new.entries[: len(old.entries)]) == (old.params, old.entries)
    assert_mlflow_matches(home, leaderboard(home))


def test_two_searches_share_an_empty_home(tmp_path):
    file = write_search(tmp_path / "toy.yaml", one={"trials": 2})
    for process in [start("search", file, "--data", "sample", "--home", tmp_path, "--name", n) for n in "ab"]:
        assert "warning" not in finish(process)[1]
    rows = leaderboard(tmp_path, "a") + leaderboard(tmp_path, "b")
    assert len(rows) == 4
    assert_mlflow_matches(tmp_path, rows)
