"""What does each part of the recipe add? Trains `transformer`'s trial 0 with one change at a time, on a thread each."""

import argparse
import json
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from benchmarks.jobs import reports_of
from pipeline.cli.options import DATA_HELP, whole_number
from search_spaces.loading import load_search
from trainables.core.cores import granted_cores
from trainables.core.job import Job
from trainables.core.stage import TrialContext, TrialFolder
from trainables.datasets.dataset import Dataset, prepare_dataset
from trainables.datasets.sources import find_source
from trainables.stages.finetune import FinetuneConfig
from trainables.stages.pretrain import PretrainConfig

PRETRAINING = {"block_length": 128, "batch_size": 16, "learning_rate": 6e-3, "probe_examples": 1}
ELECTRA = {"objective": "all_tokens", "samples": 1, "all_tokens_weight": 1}
NEW_PARTS = ("overlap_features", "alignment", "answerability_head")
# `length` scales the examples, so that a slower variant takes about the recipe's time.
VARIANTS: dict[str, dict[str, Any]] = {
    "the recipe": {},
    "the recipe, another seed": {"seed": 1},
    **{f"no {key}": {key: False} for key in NEW_PARTS},
    "none of those three": dict.fromkeys(NEW_PARTS, False),
    "whole contexts": {"focus_length": None, "length": 0.33},
    "no convolution": {"convolution_width": 0},
    "adamw": {"optimizer": "adamw", "learning_rate": 2e-3},
    "weight averaging": {"average_decay": 0.99},
    "a third of the time on MLM": {"length": 0.67, "pretrain": {"objective": "mlm", "length": 0.15}},
    "a third of the time ELECTRA-style": {"length": 0.67, "pretrain": ELECTRA | {"length": 0.055}},
}
SHOWN = ("f1", "forced_f1", "f1_area")


def measure(variant: str, recipe: dict[str, Any], dataset: Dataset, cache: Path) -> dict[str, Any]:
    import torch

    torch.set_num_threads(1)
    changes = dict(VARIANTS[variant])
    seed, pretraining, seconds = changes.pop("seed", 0), changes.pop("pretrain", None), 0.0

    def run(stage: str, changes: dict[str, Any], keys: Any, inputs: dict[str, Path]) -> Any:
        nonlocal seconds
        config = recipe | changes | {"examples": round(recipe["examples"] * changes.get("length", 1))}
        trial = TrialContext(dataset, cache, TrialFolder(Path(folder) / stage), inputs, (), seed)
        reports = reports_of(
            Job(stage, {key: value for key, value in config.items() if key in keys}, trial), time.process_time
        )
        seconds += sum(report.seconds for report in reports[1:-1]) * len(reports) / (len(reports) - 2)  # training alone
        return reports[-1]

    with tempfile.TemporaryDirectory() as folder:
        if pretraining:
            run("pretrain", PRETRAINING | pretraining, PretrainConfig.model_fields, {})
            last = run("finetune", changes, FinetuneConfig.model_fields, {"encoder": Path(folder) / "pretrain/model"})
        else:
            last = run("scratch", changes, recipe, {})
    return {"case": variant, "examples": last.examples, "seconds": seconds} | {key: last.metrics[key] for key in SHOWN}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help=DATA_HELP)
    parser.add_argument("--set", action="append", default=[], dest="settings", metavar="KEY=VALUE")
    parser.add_argument("--variant", action="append", choices=VARIANTS, help="default: all")
    parser.add_argument("--cache", type=Path, help="a search's STORAGE/cache, to spare encoding the data again")
    parser.add_argument("--workers", type=whole_number(1), default=granted_cores(), help="variants that run at once")
    options = parser.parse_args()
    search = load_search("transformer", "cpu", options.settings)
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(options.workers, get_context("spawn")) as pool:
        cache = options.cache or Path(scratch)
        dataset = prepare_dataset(find_source(options.data), search.max_questions, cache)
        task = partial(measure, recipe=search.phases["scratch"].config, dataset=dataset, cache=cache)
        for result in pool.map(task, options.variant or VARIANTS):
            print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
