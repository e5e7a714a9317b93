"""Paper 1's four claims, tried with its own switches: the `paper` scale of `electra`, made smaller with --set.

Each variant is pretrained once and finetuned with two seeds, to show how far seeds alone differ.
"""

import argparse
import json
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from benchmarks.jobs import reports_of
from pipeline.cli.options import DATA_HELP, whole_number
from search_spaces.loading import load_search
from search_spaces.schema import Search
from trainables.core.cores import granted_cores
from trainables.core.job import Job
from trainables.core.stage import TrialContext, TrialFolder
from trainables.datasets.dataset import Dataset, prepare_dataset
from trainables.datasets.sources import find_source

MLM = {"objective": "mlm", "mask_rate": 0.15, "learning_rate": 4e-4}
VARIANTS: dict[str, dict[str, Any]] = {
    "ELECTRA-style, 5k": {},
    "ELECTRA-style, 50k": {"vocab_size": 50_000},
    "MLM, 5k": MLM,
    "MLM, 5k, post-norm": MLM | {"norm": "post"},
}
AUGMENTED = "ELECTRA-style, 5k"
NO_ANSWER_WEIGHT = 1.5
SEEDS = (0, 1)
SHOWN = ("f1", "f1_unfitted", "forced_f1", "f1_area")


def measure(variant: str, search: Search, dataset: Dataset, cache: Path, scratch: Path, threads: int) -> list[Any]:
    import torch

    torch.set_num_threads(threads)
    folder = Path(tempfile.mkdtemp(dir=scratch))
    parent = TrialContext(dataset, cache, TrialFolder(folder / "pretrained"), {}, (), 0)
    last = list(Job("pretrain", search.phases["pretrain"].config | VARIANTS[variant], parent).run())[-1]
    if last.kind != "complete":
        return [{"case": variant, "state": last.kind, "error": last.error}]
    rows = []
    for samples in (0, 2) if variant == AUGMENTED else (0,):
        config = search.phases["finetune"].config | {"augment_samples": samples, "no_answer_weight": NO_ANSWER_WEIGHT}
        for seed in SEEDS:
            child = TrialFolder(folder / f"{samples}-{seed}")
            trial = TrialContext(dataset, cache, child, {"encoder": parent.folder.model}, (), seed)
            metrics = reports_of(Job("finetune", config, trial))[-1].metrics
            case = f"{variant}, augmented" if samples else variant
            losses = {"dev_mlm_loss": last.metrics["dev_mlm_loss"]}
            rows.append(
                {"case": case, "state": "complete", "seed": seed} | losses | {key: metrics[key] for key in SHOWN}
            )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help=DATA_HELP)
    parser.add_argument("--set", action="append", default=[], dest="settings", metavar="[PHASE.]KEY=VALUE")
    parser.add_argument("--cache", type=Path, help="a search's STORAGE/cache, to spare encoding the data again")
    parser.add_argument("--workers", type=whole_number(1), default=len(VARIANTS), help="variants that run at once")
    options = parser.parse_args()
    search, threads = (
        load_search("electra", "paper", options.settings),
        max(1, granted_cores() // options.workers),
    )
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(options.workers, get_context("spawn")) as pool:
        cache = options.cache or Path(scratch) / "cache"
        dataset = prepare_dataset(find_source(options.data), search.max_questions, cache)
        task = partial(measure, search=search, dataset=dataset, cache=cache, scratch=Path(scratch), threads=threads)
        for rows in pool.map(task, VARIANTS):
            print(*map(json.dumps, rows), sep="\n", flush=True)


if __name__ == "__main__":
    main()
