"""Trials that hang, and trials that are only slow."""

import json
import os
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest

from pipeline.engine import failures
from pipeline.scheduling.costs import PhaseBudget
from tests.pipeline.engine.test_study import open_phase
from tests.support.toy_stage import CLIMBER, write_search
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


@pytest.mark.parametrize(
    ("work", "beats"), [(compute_in_a_child, True), (wait_for_a_lock, True), (lambda _, done: done.wait(), False)]
)
def test_a_heartbeat_shows_computing_and_waiting_for_the_cache(tmp_path, monkeypatch, work, beats):
    folder, done, seen, measure = TrialFolder(tmp_path / "trial"), threading.Event(), [], heartbeat._cpu_seconds

    def look_and_measure():
        seen.append(heartbeat.last_beat(folder))
        if len(set(seen)) > 3 or len(seen) > (100 if beats else 8):
            done.set()
        times = os.times()
        return measure() - times.user - times.system  # what the test itself computes does not count

    monkeypatch.setattr(heartbeat, "SECONDS_BETWEEN_BEATS", 0.1)
    monkeypatch.setattr(heartbeat, "BUSY_SHARE", 0.25)
    monkeypatch.setattr(heartbeat, "_cpu_seconds", look_and_measure)
    with heartbeat.beating(folder):
        work(tmp_path, done)
    assert (len(set(seen)) > 3, heartbeat.last_beat(folder)) == (beats, None)


def test_a_hung_trial_in_this_process_is_ended_and_the_limit_may_change(cli, tmp_path, home, without_ray):
    search = ("search", write_search(tmp_path / "toy.yaml", one=HANGS), "--data", "sample")
    for limit in (0.02, 99):
        assert cli(*search, "--set", f"stall_minutes={limit}")[0] == 0
        rows = json.loads(cli("leaderboard", "--json")[1])
        assert [row["state"] for row in rows] == ["complete", "failed"]
    assert "reported nothing" in rows[1]["error"]
