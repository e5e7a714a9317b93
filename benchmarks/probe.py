"""Does the probe order pretraining configurations as a finetune five times longer does?

Runs the `electra` search's own stages on a few variants of its trial 0, some of them bad on purpose.
"""

import argparse
import json
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import combinations
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from benchmarks.jobs import reports_of
from pipeline.cli.options import DATA_HELP
from pipeline.plan.machine import count_gpus
from search_spaces.loading import load_search
from search_spaces.schema import SCALES, Phase
from trainables.batching.config import WindowConfig
from trainables.core.cores import granted_cores
from trainables.core.job import Job
from trainables.core.stage import TrialContext, TrialFolder
from trainables.datasets.dataset import Dataset, prepare_dataset
from trainables.datasets.sources import find_source
from trainables.stages.pretrain import PretrainConfig

LONGER = 5
VARIANTS: dict[str, dict[str, Any]] = {
    "bad: bytes only": {"vocab_size": 260},  # the slowest, so it starts first
    "trial 0": {},
    "trial 0, another seed": {"seed": 1},
    "vocabulary 4,000": {"vocab_size": 4000},
    "paper's loss weight, 16": {"all_tokens_weight": 16},
    "rate 1e-6, so no pretraining": {"learning_rate": 1e-6},
    "bad: rate 0.1": {"learning_rate": 0.1},
    "95% masked": {"mask_rate": 0.95},
}
PREDICTORS = ("first_rung", "probe", "negative_mlm_loss", "longer_again")


def measure(case: str, phase: Phase, dataset: Dataset, scratch: Path, threads: int) -> dict[str, Any]:
    import torch

    torch.set_num_threads(threads)
    changes = dict(VARIANTS[case])
    seed, cache, folder = changes.pop("seed", 0), scratch / "cache", Path(tempfile.mkdtemp(dir=scratch))
    config = PretrainConfig(**phase.config | changes)
    pretrained = TrialContext(
        dataset, cache, TrialFolder(folder / "pretrained"), {}, phase.rungs(config.examples)[:1], seed
    )
    reports = reports_of(Job("pretrain", config.model_dump(), pretrained))

    longer = config.probe.model_dump() | config.part(WindowConfig).model_dump()
    longer |= {"examples": LONGER * config.probe_examples, "dropout": config.dropout}
    # Twice, because no predictor can agree with the longer finetune better than it agrees with itself.
    inputs = {"encoder": pretrained.folder.model}
    result, again = (
        reports_of(Job("finetune", longer, TrialContext(dataset, cache, TrialFolder(folder / str(n)), inputs, (), n)))[
            -1
        ].metrics
        for n in (seed, seed + 100)
    )
    usual = statistics.median(report.seconds for report in reports if report.kind == "progress")
    probing = sum(report.seconds - usual for report in reports if report.kind != "progress")
    return {
        "case": case,
        "probe_time_share": probing / (probing + usual * len(reports)),
        "first_rung": next(report for report in reports if report.kind == "rung").metrics["f1_area"],
        "probe": reports[-1].metrics["f1_area"],
        "negative_mlm_loss": -reports[-1].metrics["dev_mlm_loss"],
        "longer": result["f1_area"],
        "longer_again": again["f1_area"],
    }


def pairs_in_order(rows: list[dict[str, Any]], predictor: str, least_gap: float) -> tuple[int, int]:
    """Of the pairs that the longer finetune sets this far apart: how many the predictor orders alike, of how many."""
    pairs = [(a, b) for a, b in combinations(rows, 2) if abs(a["longer"] - b["longer"]) >= least_gap]
    return sum((a[predictor] - b[predictor]) * (a["longer"] - b["longer"]) > 0 for a, b in pairs), len(pairs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help=DATA_HELP)
    parser.add_argument("--scale", choices=SCALES, default=("gpu" if count_gpus() else "cpu"))
    parser.add_argument("--set", action="append", default=[], dest="settings", metavar="KEY=VALUE")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    search, cores = load_search("electra", options.scale, options.settings), granted_cores()
    workers = 1 if count_gpus() else min(cores, len(VARIANTS))
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(workers, get_context("spawn")) as pool:
        dataset = prepare_dataset(find_source(options.data), search.max_questions, Path(scratch) / "cache")
        task = partial(
            measure, phase=search.phases["pretrain"], dataset=dataset, scratch=Path(scratch), threads=cores // workers
        )
        rows = sorted(pool.map(task, VARIANTS), key=lambda row: -row["longer"])
    if options.json:
        print(json.dumps(rows, indent=1))
        return
    columns = [*PREDICTORS, "longer", "probe_time_share"]
    print(f"{'case':<36}" + "".join(f"{column:>19}" for column in columns))
    for row in rows:
        print(f"{row['case']:<36}" + "".join(f"{row[column]:>19.2f}" for column in columns))
    for gap in (0.0, 0.5, 1.0):
        counts = ("{} of {}".format(*pairs_in_order(rows, predictor, gap)) for predictor in PREDICTORS)
        print(f"{f'pairs in order, {gap} or more apart':<36}" + "".join(f"{count:>19}" for count in counts))


if __name__ == "__main__":
    main()
