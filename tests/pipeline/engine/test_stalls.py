"""Trials and scoring that hang, and those that are only slow."""

import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import psutil
import pytest

from pipeline.engine import failures
from pipeline.execution import in_process
from pipeline.scheduling.costs import PhaseBudget
from pipeline.store.trials import Entry, TrialRecord
from tests.pipeline.engine.test_study import open_phase
from tests.support.toy_stage import CLIMBER, Climber, write_search
from trainables.core import heartbeat
from trainables.core.cache import cached, lock_of
from trainables.core.reports import Report
from trainables.core.stage import TrialFolder

DONE = Report("complete", 1000, {"f1": 60, "f1_area": 1, "abstain_f1": 50}, seconds=200)
HANGS = CLIMBER | {"space": {"hangs": [False, True]}, "trials": 2}


@pytest.fixture
def world(monkeypatch):
    world = SimpleNamespace(now=0.0, is_computing=False)
    monkeypatch.setattr(failures, "time", SimpleNamespace(time=lambda: world.now))
    monkeypatch.setattr(failures, "last_beat", lambda folder: world.now if world.is_computing else None)

    def minutes_until_ended(phase, most=600):
        for step in range(1, 6 * most):
            world.now += 10
            if phase.end_hung_trials():
                return step // 6
        return None

    world.minutes_until_ended = minutes_until_ended
    return world


@pytest.mark.parametrize(
    ("limit", "is_computing", "has_winner", "minutes"),
    [
        ("auto", False, False, 15),
        ("auto", True, False, None),
        ("auto", True, True, 20 * 200 // 60),
        (3, True, False, 3),
        (40, False, True, 40),
        (None, False, True, None),
    ],
)
def test_when_a_silent_trial_is_ended(plan_of, world, capsys, limit, is_computing, has_winner, minutes):
    phase, world.is_computing = open_phase(plan_of(2, one=HANGS | {"stall_minutes": limit})), is_computing
    if has_winner:
        phase.record(phase.next_job()[0], DONE)
    number = phase.next_job()[0]
    assert world.minutes_until_ended(phase) == minutes
    assert phase.study.trials[number].state == ("failed" if minutes else "running")
    assert capsys.readouterr().err.count("has reported nothing for 15:00") == (minutes != 3)


def test_a_machine_that_slept_has_no_hung_trial(plan_of, world):
    phase = open_phase(plan_of(2, one=HANGS))
    phase.next_job()
    world.now += 8 * 3600
    assert world.minutes_until_ended(phase) == 15


@pytest.mark.parametrize(("is_computing", "is_ended"), [(True, False), (False, True)])
def test_hours_wait_for_a_first_winner_only_while_it_computes(world, is_computing, is_ended):
    silences, world.is_computing = failures.StallMonitor([], "auto"), is_computing
    silences.hear(0)
    for world.now in range(0, 120, 10):
        silences.look(0, None)
    assert bool(silences.why_late(0, PhaseBudget(0, 30), has_winner=False, heeds_deadline=True)) == is_ended


def test_a_stage_that_waits_for_other_machines_has_its_grace_after_the_deadline(world):
    silences, late = failures.StallMonitor([], "auto"), []
    silences.hear(0)
    for world.now in range(0, 400, 10):
        silences.look(0, None)
        late += [world.now] * bool(silences.why_late(0, PhaseBudget(0, 120), has_winner=False, heeds_deadline=False))
    assert late[0] == 250


def compute_in_a_child(_folder, done):
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as child:
        done.wait()
        child.kill()


def wait_for_a_lock(folder, done):
    is_held = threading.Event()

    def hold():
        with lock_of(folder / "tokens"):
            is_held.set()
            done.wait()

    threading.Thread(target=hold).start()
    is_held.wait()
    cached(folder / "tokens", lambda _: None)


def wait(_folder, done):
    done.wait()


@pytest.mark.parametrize(("work", "beats"), [(compute_in_a_child, True), (wait_for_a_lock, True), (wait, False)])
def test_a_heartbeat_shows_computing_and_waiting_for_the_cache(tmp_path, monkeypatch, work, beats):
    folder, done, seen, measure = TrialFolder(tmp_path / "trial"), threading.Event(), [], heartbeat._cpu_seconds

    def look_and_measure(others):
        seen.append(heartbeat.last_beat(folder))
        if len(set(seen)) > 3 or len(seen) > (100 if beats else 8):
            done.set()
        times = os.times()
        return measure(others) - times.user - times.system  # what the test itself computes does not count

    monkeypatch.setattr(heartbeat, "SECONDS_BETWEEN_BEATS", 0.1)
    monkeypatch.setattr(heartbeat, "BUSY_SHARE", 0.25)
    monkeypatch.setattr(heartbeat, "_cpu_seconds", look_and_measure)
    with heartbeat.beating(folder):
        work(tmp_path, done)
    assert (len(set(seen)) > 3, heartbeat.last_beat(folder)) == (beats, None)


def test_the_children_of_an_idle_ray_are_not_taken_for_work_that_computes():
    code = "import sys, time\nwhile time.process_time() < 0.3: pass\nprint(flush=True); sys.stdin.read()"
    shell = ["sh", "-c", '"$0" -Sc "$1"; true', sys.executable, code]
    with subprocess.Popen(shell, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        without, whole = heartbeat._cpu_seconds({psutil.Process(child.pid)}), heartbeat._cpu_seconds(())
    assert whole - without > 0.25


@pytest.mark.parametrize(
    ("limit", "is_computing", "has_winner", "test_to_dev", "minutes"),
    [
        ("auto", False, False, 3, 15),
        ("auto", True, False, 1, None),
        ("auto", True, True, 1, 20 * 200 // 60),
        ("auto", True, True, 3, 3 * 20 * 200 // 60),
        (3, True, False, 0, 3),
        (3, True, False, 2, 6),
        (None, False, True, 1, None),
    ],
)
def test_when_scoring_is_ended(plan_of, world, monkeypatch, limit, is_computing, has_winner, test_to_dev, minutes):
    plan, world.is_computing = plan_of(1, one={"stall_minutes": limit}), is_computing
    plan.run.record.data_counts |= {"dev": {"questions": 50}, "test": {"questions": 50 * test_to_dev}}
    winner = TrialRecord(None, 0, "complete", {}, 0, (Entry(0, DONE),))
    monkeypatch.setattr(failures, "read_phases", lambda run: {"one": [winner] * has_winner})
    assert world.minutes_until_ended(SimpleNamespace(end_hung_trials=failures.WorkMonitor(plan).why_hung)) == minutes


def test_scoring_on_test_that_hangs_is_ended_and_the_same_command_goes_on(
    cli, tmp_path, home, without_ray, monkeypatch
):
    search = ("search", write_search(tmp_path / "toy.yaml", one=CLIMBER), "--data", "sample", "--trials", 1)
    monkeypatch.setattr(Climber, "score", lambda *_: time.sleep(120))
    status, _, err = cli(*search, "--set", "stall_minutes=0.02")
    assert (status, "error: scoring or timing a model hung: it had reported nothing" in err) == (1, True)
    monkeypatch.setattr(Climber, "score", lambda *_: {"f1": 77.0})
    status, out, err = cli(*search, "--set", "stall_minutes=0.02")
    assert (status, "F1 77.00" in out, "one-0 started" in err) == (0, True, False)


def test_a_hang_that_heeds_no_signal_ends_the_process(monkeypatch, capsys):
    statuses = queue.Queue()
    monkeypatch.setattr(in_process, "os", SimpleNamespace(_exit=statuses.put))
    monkeypatch.setattr(in_process, "SECONDS_BETWEEN_LOOKS", 0.001)
    monkeypatch.setattr(signal, "pthread_kill", lambda *_: None)
    with in_process.interrupted_for(lambda: "it hangs"):
        assert statuses.get(timeout=120) == 1
    assert "hangs inside a library" in capsys.readouterr().err


def test_a_hung_trial_in_this_process_is_ended_and_the_limit_may_change(cli, tmp_path, home, without_ray):
    search = ("search", write_search(tmp_path / "toy.yaml", one=HANGS), "--data", "sample")
    for limit in (0.02, 99):
        assert cli(*search, "--set", f"stall_minutes={limit}")[0] == 0
        rows = json.loads(cli("leaderboard", "--json")[1])
        assert [row["state"] for row in rows] == ["complete", "failed"]
    assert "reported nothing" in rows[1]["error"]
