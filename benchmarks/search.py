"""How much compute does a search need to finish one of a grid's best runs, beside random search and the stock wiring?

It replays the curves of `benchmarks.recording`. Compute is counted in average full runs of the grid.
"""

import argparse
import math
import statistics
from collections.abc import Iterable
from typing import Any

from scipy.stats import spearmanr

from benchmarks import replay
from benchmarks.recording import CURVES, GRIDS
from benchmarks.replay import SCORE, Curves, Ended
from benchmarks.table import Row, print_rows, row
from pipeline.cli.options import whole_number
from search_spaces.loading import load_search

BEST_SHARE = 0.05
STOCK_TRIALS_PER_POINT = 3
"""It tries points twice, so it gets more trials than the grid has points."""


def compute_to_reach(trials: Iterable[Ended], score: float) -> float:
    """Infinite if the search never gets there."""
    spent = 0.0
    for trial in trials:
        spent += trial.seconds
        if trial.is_complete and trial.curve[SCORE][-1] >= score:
            return spent
    return math.inf


def rank_agreement(first: list[float], second: list[float]) -> float | None:
    """Spearman's. None where all of one side tie."""
    return float(spearmanr(first, second).statistic) if len(set(first)) > 1 < len(set(second)) else None


def measure(name: str, curves: Curves, seeds: int, settings: list[str]) -> list[Row]:
    best_first = sorted(curves.runs, key=lambda curve: -curve[SCORE][-1])
    score = best_first[math.ceil(BEST_SHARE * len(best_first)) - 1][SCORE][-1]
    full_run = statistics.fmean(replay.ended(curve, 1, 0).seconds for curve in curves.runs)
    searches = [list(replay.ours(curves, seed, settings)) for seed in range(seeds)]
    trials = STOCK_TRIALS_PER_POINT * len(curves.runs)
    baselines = {
        "random search": (5, (replay.at_random(curves, seed) for seed in range(seeds))),
        "stock on f1_area": (2, (replay.stock(curves, seed, SCORE, trials) for seed in range(seeds))),
        "stock on f1": (2, (replay.stock(curves, seed, "f1", trials) for seed in range(seeds))),
    }

    def summary(each_seed: Iterable[Iterable[Ended]]) -> tuple[float, float]:
        needed = [compute_to_reach(search, score) / full_run for search in each_seed]
        return statistics.median(needed), statistics.fmean(map(math.isfinite, needed))

    ours, reached = summary(searches)
    fates = [trial.is_complete for search in searches for trial in search if trial.curve is best_first[0]]
    shared = {"ours_reached": reached, "best_pruned": 1 - statistics.fmean(fates), "score": score, "seeds": seeds}
    rows = []
    for baseline, (target, each_seed) in baselines.items():
        theirs, they_reached = summary(each_seed)
        more = shared | {"base_reached": they_reached, "hardware": "recorded curves"}
        rows.append(row(f"The {name} grid, against {baseline}", ours, theirs, "full runs", target, **more))
    return rows


def predictors(curves: Curves, share: float) -> dict[str, Any]:
    """How each figure at this share of a run ranks the runs, against their final scores."""
    signs = {"f1_area": 1, "f1": 1, "train_loss": -1}
    return {
        f"{name} for the final {final}": rank_agreement(
            [sign * curves.value(curve, name, share) for curve in curves.runs],
            [curve[final][-1] for curve in curves.runs],
        )
        for final in ("f1_area", "f1")
        for name, sign in signs.items()
    }


def main() -> None:
    shipped = load_search("transformer", "cpu").phases["scratch"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--grid", action="append", choices=GRIDS, help="default: both")
    parser.add_argument("--seeds", type=whole_number(1), default=100)
    parser.add_argument("--first-rung", type=float, default=shipped.first_rung)
    parser.add_argument("--reduction", type=whole_number(2), default=shipped.reduction)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    settings, rows, agreements = [f"first_rung={options.first_rung}", f"reduction={options.reduction}"], [], {}
    for name in options.grid or GRIDS:
        curves = Curves.read(CURVES / f"{name}.json")
        agreements[name] = predictors(curves, options.first_rung)
        rows += [each | {"first_rung": agreements[name]} for each in measure(name, curves, options.seeds, settings)]
    print_rows(rows, options.json, extra=("ours_reached", "base_reached", "best_pruned"))
    for name, agreement in () if options.json else agreements.items():
        print(f"\nSpearman's rho at the first rung, on the {name} grid")
        print("\n".join(f"  {key}: {'all tie' if rho is None else f'{rho:.2f}'}" for key, rho in agreement.items()))


if __name__ == "__main__":
    main()
