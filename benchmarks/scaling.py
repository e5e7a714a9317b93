"""Measures how much sooner a search reaches a given score on more workers, by simulation.

It replays recorded learning curves through the product's sampler and scheduler. The number of trials sets the score,
which is given as the winner's rank among a task's runs, from 1 for the best. Each row has its own rank, which shows
whether more workers cost any of it. Time is counted in full trainings, so no number of workers takes less than 1.
"""

import argparse
import json
import math
import os
from collections.abc import Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.replay import Curves, good_default, promotion
from benchmarks.search import read_families
from pipeline.cli.options import whole_number
from trainables.core.hardware import granted_cores

WORKERS = (1, 4, 16, 64)
TRIALS = (64, 128, 256)
LINE = "{trials:>6}{workers:>9}{time:>8.2f}{of_linear:>11.0%}{busy:>6.0%}{rank:>6.2f} ± {standard_error:.2f}"


def one_search(tasks: Sequence[Curves], trials: int, workers: int, seed: int) -> tuple[float, float, float]:
    """Replays a search whose trial 0 is a good default. Returns its time, its work and its winner's rank."""
    curves = tasks[seed % len(tasks)]
    replayed = promotion(curves, seed, good_default(curves, seed), math.inf, workers, min(trials, len(curves.runs)))
    return replayed.now, replayed.work, 1 + min(curves.ranks[each.run] for each in replayed.finished)


def measure(pool: Executor, tasks: Sequence[Curves], trials: int, workers: int, searches: int) -> dict[str, Any]:
    """Returns the mean time of many searches, the workers' busy share, and the geometric mean of the winners' ranks."""
    times, work, ranks = np.array(list(pool.map(partial(one_search, tasks, trials, workers), range(searches)))).T
    rank = math.exp(np.log(ranks).mean())
    return {
        "trials": trials,
        "workers": workers,
        "time": times.mean(),
        "busy": work.sum() / (workers * times.sum()),
        "rank": rank,
        "standard_error": rank * np.log(ranks).std() / math.sqrt(searches),
    }


def main() -> None:
    """Replays one family of curves, and prints a row for each number of trials and of workers."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("--curves", type=Path, required=True, help="a folder of JSON files of curves")
    parser.add_argument("--family", default="taskset", help="default: taskset")
    parser.add_argument("--workers", action="append", type=whole_number(1), help="default: 4, 16 and 64, beside 1")
    parser.add_argument("--trials", action="append", type=whole_number(1), help="default: 64, 128 and 256")
    parser.add_argument("--searches", type=whole_number(1), default=96, help="for each row (default: 96)")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if not any(options.curves.glob("*.json*")):
        parser.error(f"{options.curves} is not a folder that holds .json or .json.gz files")
    if options.family not in (families := read_families(options.curves)):
        parser.error(f"no family is named {options.family}. Choose from: {'; '.join(families)}")
    os.environ["OMP_NUM_THREADS"] = "1"
    tasks, counts, rows = families[options.family], sorted({1, *(options.workers or WORKERS)}), []
    with ProcessPoolExecutor(granted_cores(), get_context("spawn")) as pool:
        for trials in options.trials or TRIALS:
            measured = [measure(pool, tasks, trials, workers, options.searches) for workers in counts]
            rows += [row | {"of_linear": measured[0]["time"] / row["time"] / row["workers"]} for row in measured]
    if options.json:
        print(json.dumps(rows, indent=1))
        return
    print("Trials  Workers    Time  Of linear  Busy         Rank")
    for row in rows:
        print(LINE.format(**row))


if __name__ == "__main__":
    main()
