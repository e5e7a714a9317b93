"""Measures how much sooner a search reaches a given score on more workers, by simulation.

It replays recorded learning curves through the product's sampler and scheduler, with `--trials auto` and ever longer
time limits. A score is given as the rank of the winner among a task's runs, from 1 for the best, as the geometric mean
over many searches. The time to that score is interpolated between the two limits on either side of it. Time is counted
in full trainings, so no number of workers takes less than 1.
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
from numpy.typing import NDArray

from benchmarks.replay import Curves, good_default, promotion
from benchmarks.search import read_families
from pipeline.cli.options import whole_number
from trainables.core.hardware import granted_cores

WORKERS = (1, 4, 16, 64)
RANKS = (3.0, 2.0, 1.3)
SHORTEST_LIMIT = 1.1
"""The scheduler starts a trial only if it has this long for it."""
WORK = (1, 2, 4, 8, 12, 16, 24, 32, 48, 64)
"""Each limit is the shortest one, and the time that all workers together need for this many more trainings."""
RESAMPLES = 200

Searches = NDArray[np.float64]
"""For each limit and each search: its time, the logarithm of its winner's rank, and the workers' busy share."""


def one_search(tasks: Sequence[Curves], workers: int, limit: float, seed: int) -> tuple[float, float, float]:
    """Replays a search whose trial 0 is a good default, and returns its row of `Searches`."""
    curves = tasks[seed % len(tasks)]
    trials = promotion(curves, seed, good_default(curves, seed), limit, workers)
    rank = min((curves.ranks[each.run] for each in trials.finished if each.spent <= limit), default=len(curves.runs))
    return trials.now, math.log(rank + 1), trials.work / (workers * trials.now)


def climb(pool: Executor, tasks: Sequence[Curves], workers: int, searches: int, rank: float) -> Searches:
    """Replays searches with longer and longer limits, until they are clearly better than this rank."""
    rows = []
    for work in WORK:
        replay = partial(one_search, tasks, workers, SHORTEST_LIMIT + work / workers)
        rows.append(np.array(list(pool.map(replay, range(searches), chunksize=len(tasks)))))
        if rows[-1][:, 1].mean() + rows[-1][:, 1].std() / math.sqrt(searches) <= math.log(rank):
            break
    return np.array(rows)


def at_rank(searches: Searches, rank: float) -> tuple[float, float]:
    """Returns the time and the busy share at which the searches first reach this rank, or NaN if they never do."""
    times, ranks, busy = searches.mean(axis=1).T
    if not (reached := ranks <= math.log(rank)).any():
        return math.nan, math.nan
    after = int(reached.argmax())
    pair = [after, max(0, after - 1)]
    time, share = (np.interp(math.log(rank), ranks[pair], each[pair]) for each in (np.log(times), busy))
    return math.exp(time), float(share)


def rows_of(by_workers: dict[int, Searches], rank: float) -> list[dict[str, Any]]:
    """Returns a row for each number of workers. Its standard error comes from resampling the searches."""
    alone = by_workers[1]
    draws = np.random.default_rng(0).integers(alone.shape[1], size=(RESAMPLES, alone.shape[1]))
    rows = []
    for workers, searches in by_workers.items():
        time, busy = at_rank(searches, rank)
        resampled = [at_rank(alone[:, draw], rank)[0] / at_rank(searches[:, draw], rank)[0] for draw in draws]
        known = [speedup for speedup in resampled if not math.isnan(speedup)]
        speedup, error = at_rank(alone, rank)[0] / time, float(np.std(known)) if known else math.nan
        rows.append(
            {"rank": rank, "workers": workers, "time": time, "speedup": speedup, "standard_error": error, "busy": busy}
        )
    return rows


def main() -> None:
    """Replays one family of curves, and prints the time to each score on each number of workers."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("--curves", type=Path, required=True, help="a folder of JSON files of curves")
    parser.add_argument("--family", default="taskset", help="default: taskset")
    parser.add_argument("--workers", action="append", type=whole_number(1), help="default: 4, 16 and 64, beside 1")
    parser.add_argument("--rank", action="append", type=float, help="default: 3, 2 and 1.3")
    parser.add_argument("--searches", type=whole_number(1), default=96, help="for each limit (default: 96)")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if not any(options.curves.glob("*.json*")):
        parser.error(f"{options.curves} is not a folder that holds .json or .json.gz files")
    if options.family not in (families := read_families(options.curves)):
        parser.error(f"no family is named {options.family}. Choose from: {'; '.join(families)}")
    if min(ranks := options.rank or RANKS) < 1:
        parser.error("the best rank is 1")
    os.environ["OMP_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(granted_cores(), get_context("spawn")) as pool:
        by_workers = {
            workers: climb(pool, families[options.family], workers, options.searches, min(ranks))
            for workers in sorted({1, *(options.workers or WORKERS)})
        }
    rows = [row for rank in ranks for row in rows_of(by_workers, rank)]
    if options.json:
        print(json.dumps(rows, indent=1))
        return
    print("Rank  Workers   Time       Speedup  Of linear  Busy")
    for row in rows:
        figures = "{rank:>4}{workers:>9}{time:>7.2f}{speedup:>8.1f} ± {standard_error:.1f}".format(**row)
        print(f"{figures}{row['speedup'] / row['workers']:>11.0%}{row['busy']:>6.0%}")


if __name__ == "__main__":
    main()
