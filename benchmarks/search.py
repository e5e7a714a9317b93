"""Measures how much better than random search a search is that may spend 3, 5 or 10 full trainings.

It replays recorded learning curves through the product's sampler and scheduler, and through Ray's stock wiring. With r
the mean of (rank + 1) / (runs + 1) of the run that a search returns, random search needs 1 / r - 1 runs to do as well.
The speedup is that number over the budget.
"""

import argparse
import json
import math
import os
import statistics
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from benchmarks.replay import POLICIES, Curves, from_share, relative_ranks
from pipeline.cli.options import whole_number
from trainables.core.hardware import granted_cores

GRIDS = Path(__file__).with_name("curves")
BUDGETS = (3, 5, 10)
TOO_EARLY = 0.05
"""At this share of a run, the BiDAF grid's scores rank its runs backwards."""


def read_families(folder: Path | None) -> dict[str, list[Curves]]:
    """Reads a folder's tasks by their family, and adds our own grids, with automatic rungs and with too early a one."""
    files = sorted(path for path in folder.iterdir() if path.name.endswith((".json", ".json.gz"))) if folder else []
    grids = [Curves.read_grid(path) for path in sorted(GRIDS.glob("*.json"))]
    families = defaultdict(list)
    for curves in (*map(Curves.read, files), *grids, *(from_share(grid, TOO_EARLY) for grid in grids)):
        families[curves.family].append(curves)
    return families


def measure(
    tasks: Sequence[Curves], policy: str, has_default: bool, budgets: Sequence[int], searches: int
) -> list[dict[str, Any]]:
    """Replays searches with one policy, and returns a row for each budget.

    The family's tasks share the searches evenly.
    """
    seeds = range(len(tasks) * math.ceil(searches / len(tasks)))
    ranks = [relative_ranks(tasks[seed % len(tasks)], policy, seed, has_default, budgets) for seed in seeds]
    rows = []
    for budget, each in zip(budgets, zip(*ranks, strict=True), strict=True):
        mean = statistics.fmean(each)
        error = statistics.pstdev(each) / math.sqrt(len(each)) / mean**2 / budget
        figures = {"speedup": (1 / mean - 1) / budget, "standard_error": error, "searches": len(each)}
        rows.append(
            {"family": tasks[0].family, "policy": policy, "budget": budget, "has_default": has_default} | figures
        )
    return rows


def print_table(rows: Sequence[dict[str, Any]]) -> None:
    """Prints the speedups, with a line for each family and policy and a column for each budget."""
    lines = defaultdict(list)
    for row in rows:
        start = f"{row['family']:<40}{'a default' if row['has_default'] else 'no default':<12}{row['policy']:<10}"
        lines[start].append(f"{row['speedup']:>10.1f} ± {row['standard_error']:.1f}")
    print(
        f"{'Speedup over random search, at a budget of':<62}",
        *(f"{x:>16}" for x in sorted({r["budget"] for r in rows})),
    )
    for start, cells in lines.items():
        print(start, *cells)


def main() -> None:
    """Replays the chosen families with the chosen policies, and prints the speedups."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.search", description=__doc__)
    parser.add_argument("--curves", type=Path, help="a folder of JSON files of curves, beside our own two grids")
    parser.add_argument("--family", action="append", help="default: all")
    parser.add_argument("--policy", action="append", choices=POLICIES, help="default: all")
    parser.add_argument("--budget", action="append", type=whole_number(1), help="default: 3, 5 and 10")
    parser.add_argument("--searches", type=whole_number(1), default=120, help="for each row (default: 120)")
    parser.add_argument("--workers", type=whole_number(1), default=granted_cores())
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if options.curves and not any(options.curves.glob("*.json*")):
        parser.error(f"{options.curves} is not a folder that holds .json or .json.gz files")
    families = read_families(options.curves)
    if unknown := set(options.family or ()) - families.keys():
        parser.error(f"no family is named {', '.join(unknown)}. Choose from: {'; '.join(families)}")
    cases = product(options.family or families, (False, True), options.policy or POLICIES)
    budgets = sorted(set(options.budget or BUDGETS))
    os.environ["OMP_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(options.workers, get_context("spawn")) as pool:
        measured = [
            pool.submit(measure, families[family], policy, has_default, budgets, options.searches)
            for family, has_default, policy in cases
        ]
        rows = [row for each in measured for row in each.result()]
    if options.json:
        print(json.dumps(rows, indent=1))
    else:
        print_table(rows)


if __name__ == "__main__":
    main()
