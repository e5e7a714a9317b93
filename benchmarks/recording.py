"""Records the learning curves of a grid of short, real training runs, for `benchmarks.search` to replay."""

import argparse
import json
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.jobs import reports_of
from benchmarks.table import cpu_description
from pipeline.cli.options import DATA_HELP
from pipeline.cli.terminal import say
from pipeline.formatting import settings
from search_spaces.loading import load_search
from trainables.core.hardware import granted_cores
from trainables.core.job import Job
from trainables.core.stage import TrialContext, TrialFolder
from trainables.datasets.dataset import Dataset, prepare_dataset
from trainables.datasets.sources import find_source

CURVES = Path(__file__).with_name("curves")
SHARES = (0.05, 0.1, 0.15, 0.2, 0.3, 0.45, 0.6, 0.8)
"""The shares of a run at which it is scored. They cover the rungs of several ways to set ASHA up."""
KEPT = ("f1", "f1_area", "train_loss")


class Grid(NamedTuple):
    """A built-in search with some fixed settings, and the values to try for each of the others."""

    search: str
    settings: list[str]
    axes: dict[str, list[Any]]


GRIDS = {
    "first": Grid(
        "transformer",
        ["examples=16000", "keep_best=false"],
        {"learning_rate": [5e-4, 2e-3, 8e-3, 3.2e-2], "layers": [1, 2, 3], "batch_size": [16, 32, 64]},
    ),
    "second": Grid(
        "bidaf",
        [
            *("examples=10000", "keep_best=false", "vectors=learned", "optimizer=adam", "focus_length=48"),
            *("batch_size=16", "characters=false", "crop_length=128"),
        ],
        {"learning_rate": [5e-4, 2e-3, 8e-3, 3.2e-2], "dropout": [0.0, 0.15, 0.3], "width": [16, 32]},
    ),
}


def record(point: dict[str, Any], grid: Grid, dataset: Dataset, cache: Path) -> dict[str, Any]:
    """Trains one point of the grid on one thread, and returns its scores at each rung and its CPU times."""
    import torch

    torch.set_num_threads(1)
    (phase,) = load_search(grid.search, "cpu", grid.settings).phases.values()
    total = phase.config["examples"]
    with tempfile.TemporaryDirectory() as folder:
        trial = TrialContext(dataset, cache, TrialFolder(Path(folder)), {}, tuple(round(s * total) for s in SHARES), 0)
        reports = reports_of(Job(phase.stage, phase.config | point, trial))
    # Reports come at equal steps, so what a rung takes beyond the usual report is its evaluation.
    usual = statistics.median(report.seconds for report in reports if report.kind == "progress")
    evaluated = [report for report in reports if report.kind != "progress"]
    say(f"{settings(point)}: f1_area {reports[-1].metrics['f1_area']:.2f}")
    return {
        "point": point,
        "training_seconds": round(usual * len(reports), 2),
        "rung_seconds": round(statistics.median(report.seconds for report in evaluated[:-1]) - usual, 2),
        "finish_seconds": round(reports[-1].seconds - usual, 2),
        **{name: [round(report.metrics[name], 3) for report in evaluated] for name in KEPT},
    }


def main() -> None:
    """Trains every point of a grid, and writes the curves to benchmarks/curves."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("grid", choices=GRIDS)
    parser.add_argument("--data", required=True, help=DATA_HELP)
    options = parser.parse_args()
    grid = GRIDS[options.grid]
    points = [dict(zip(grid.axes, values, strict=True)) for values in product(*grid.axes.values())]
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(granted_cores(), get_context("spawn")) as pool:
        cache = Path(scratch)
        dataset = prepare_dataset(find_source(options.data), None, cache)
        runs = list(pool.map(partial(record, grid=grid, dataset=dataset, cache=cache), points))
    about = json.dumps({**grid._asdict(), "hardware": cpu_description(), "shares": [*SHARES, 1.0]})
    lines = ",\n".join(map(json.dumps, runs))
    (CURVES / f"{options.grid}.json").write_text(f'{about[:-1]}, "runs": [\n{lines}\n]}}\n')


if __name__ == "__main__":
    main()
