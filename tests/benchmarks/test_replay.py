"""The replay of learning curves counts as its definition says, and promotion earns its place on them."""

import json
import math
import random
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks import replay, scaling, search
from benchmarks.recording import CURVES, GRIDS
from benchmarks.replay import Curves


@pytest.fixture
def folder(tmp_path):
    chance = random.Random(0)
    finals = [chance.random() for _ in range(60)]
    runs = [{"point": {"rate": 2.0**n}, "scores": [x * s for s in range(1, 51)]} for n, x in enumerate(finals)]
    (tmp_path / "task.json").write_text(json.dumps({"family": "made", "runs": runs}))
    return tmp_path


def test_the_command_gives_a_row_for_each_case(folder, monkeypatch, capsys):
    options = ["--curves", str(folder), "--family=made", "--budget=3", "--searches=3", "--workers=1", "--json"]
    monkeypatch.setattr(sys, "argv", ["search", *options])
    search.main()
    speedups = {(row["policy"], row["has_default"]): row["speedup"] for row in json.loads(capsys.readouterr().out)}
    assert speedups.keys() == {(policy, default) for policy in replay.POLICIES for default in (False, True)}
    assert speedups["ours", False] > speedups["stopping", False]


def test_random_search_has_a_speedup_of_one(folder, monkeypatch):
    def at_random(curves, seed, default, budget):
        runs = random.Random(seed).sample(range(len(curves.runs)), 10)
        return [replay.Finished(run, spent) for spent, run in enumerate(runs, start=1)]

    monkeypatch.setitem(replay.POLICIES, "random", at_random)
    rows = search.measure([Curves.read(folder / "task.json")], "random", False, [3, 5], 3000)
    assert [row["speedup"] for row in rows] == pytest.approx([1, 1], abs=0.07)


def test_a_default_is_always_finished_and_the_budget_is_kept(folder):
    curves = Curves.read(folder / "task.json")
    worst = int(curves.ranks.argmax())
    finished = list(replay.ours(curves, 0, worst, 4))
    assert finished[0].run == worst
    assert len(finished) > 1
    assert 3 < finished[-1].spent <= 4


def test_a_rung_between_two_recorded_steps_lies_in_its_place_on_average():
    curves = Curves("made", [0.1, 0.3, 0.45, 1.0], [])
    steps = [curves.steps([0.1, 0.35], seed) for seed in range(1000)]
    assert {tuple(each) for each in steps} == {(0, 1, 3), (0, 2, 3)}
    assert sum(curves.shares[each[1]] for each in steps) / len(steps) == pytest.approx(0.35, abs=0.01)


@pytest.mark.parametrize("grid", GRIDS)
def test_the_recorded_grids_are_the_declared_ones(grid):
    assert json.loads((CURVES / f"{grid}.json").read_text())["axes"] == GRIDS[grid].axes


def test_the_guard_rescues_the_bidaf_grid_from_a_rung_that_ranks_backwards(monkeypatch):
    tasks = [replay.from_share(Curves.read_grid(CURVES / "second.json"), search.TOO_EARLY)]
    (guarded,) = search.measure(tasks, "ours", False, [5], 12)
    monkeypatch.setattr("pipeline.scheduling.promotion.EARLY_SHARE", 0)
    (unguarded,) = search.measure(tasks, "ours", False, [5], 12)
    assert guarded["speedup"] > 3 * unguarded["speedup"]


def test_many_workers_share_the_work_and_none_beats_the_time_of_one_training(folder):
    curves = Curves.read(folder / "task.json")
    one, four, many = (replay.promotion(curves, 0, 7, math.inf, workers) for workers in (1, 4, 64))
    assert one.now == pytest.approx(one.work)
    assert four.work / 4 <= four.now < one.now / 3
    assert many.now == pytest.approx(1)
    assert all(curves.ranks.argmin() in [each.run for each in trials.finished] for trials in (one, four, many))


def test_the_scaling_command_compares_each_number_of_workers_with_one(folder, monkeypatch, capsys):
    options = ["--curves", str(folder), "--family=made", "--workers=4", "--trials=60", "--searches=3", "--json"]
    monkeypatch.setattr(sys, "argv", ["scaling", *options])
    monkeypatch.setattr(scaling, "ProcessPoolExecutor", lambda *_: ThreadPoolExecutor(1))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    scaling.main()
    one, four = json.loads(capsys.readouterr().out)
    assert (one["of_linear"], one["busy"], four["workers"]) == (1, pytest.approx(1), 4)
    assert 0.5 < four["of_linear"] == one["time"] / (4 * four["time"]) < 1
    assert one["rank"] == four["rank"] == 1
