"""How fast does the product's loop train, data feeding included, beside stock code on the same machine?

Each contender has a process of its own. They warm up and compile side by side, and are then timed one at a time.
"""

import argparse
import os
import resource
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from threading import Barrier, Lock
from typing import Any

import torch

from benchmarks.table import Row, cpu_description, print_rows, row
from benchmarks.training_cases import CPU_CASES, GPU_CASES, OURS, Setting
from pipeline.commands.options import DATA_HELP, whole_number
from pipeline.display.messages import say
from trainables.data.dataset import prepare_dataset
from trainables.data.sources import SQUAD, find_source

ROUNDS = 3
STEPS_PER_ROUND = 32
"""One pool of sorted batches, so that every round holds short ones and long ones."""
BASELINE_SECONDS = 45
"""A baseline's batches are not sorted, so its round may end early."""
QUICK_QUESTIONS = 4000


def measure(case: str, who: str, setting: Setting, steps: int, ready: Barrier, alone: Lock) -> dict[str, Any]:
    on_gpu = torch.cuda.is_available()

    def speed_over(count: int) -> float:
        before, taken = time.perf_counter(), 0
        while taken < count and (who == OURS or on_gpu or time.perf_counter() - before < BASELINE_SECONDS):
            contender.take_step()
            taken += 1
        if on_gpu:
            torch.cuda.synchronize()
        return taken * contender.batch_size / (time.perf_counter() - before)

    try:
        chosen = (GPU_CASES if on_gpu else CPU_CASES)[case]
        contender = chosen.build(who, setting)
        speed_over(chosen.warm_up_steps)
    finally:
        ready.wait()
    with alone:
        say(f"Timing {case}: {who}")
        speed_over(2)
        speeds = [speed_over(steps) for _ in range(ROUNDS)]
    speed, flops = statistics.median(speeds), contender.flops_per_example
    peak = torch.cuda.max_memory_allocated() if on_gpu else 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {"speed": speed, "rounds": speeds, "tflops": flops and flops * speed / 1e12, "gb": peak / 1e9}


def run_cases(names: list[str], setting: Setting, steps: int) -> list[Row]:
    cases, context = GPU_CASES if torch.cuda.is_available() else CPU_CASES, get_context("spawn")
    contenders = [(name, who) for name in names for who in (OURS, *cases[name].targets)]
    with context.Manager() as manager, ProcessPoolExecutor(len(contenders), context) as pool:
        ready, alone = manager.Barrier(len(contenders)), manager.Lock()
        futures = {each: pool.submit(measure, *each, setting, steps, ready, alone) for each in contenders}
        measured = {each: future.result() for each, future in futures.items()}
    say(f"Timed {', '.join(names)}")
    return [
        _row(f"{name}, against {who}", measured[name, OURS], measured[name, who], target)
        for name in names
        for who, target in cases[name].targets.items()
    ]


def _row(case: str, ours: dict[str, Any], baseline: dict[str, Any], target: float | None) -> Row:
    sides = {"ours": ours, "baseline": baseline}
    more = {f"{side}_{key}": each[key] for side, each in sides.items() for key in ("rounds", "tflops", "gb")}
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else cpu_description()
    more["hardware"] = f"{device}, torch {torch.__version__}"
    return row(case, ours["speed"], baseline["speed"], "examples/s", target, **more)


def main() -> None:
    cases = GPU_CASES if torch.cuda.is_available() else CPU_CASES
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default=os.environ.get("SPANTUNE_DATA") or SQUAD, help=DATA_HELP)
    parser.add_argument("--model", default="albert/albert-base-v2", help="ALBERT-base, or a local copy")
    parser.add_argument("--case", action="append", choices=cases, help="default: all")
    parser.add_argument("--cache", type=Path, help="a search's STORAGE/cache, to spare encoding the data again")
    parser.add_argument("--at-once", type=whole_number(1), default=1, help="cases that warm up side by side")
    parser.add_argument("--quick", action="store_true", help="fewer steps, on a cut of the data")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    names, rows = options.case or list(cases), []
    with tempfile.TemporaryDirectory() as scratch:
        cache = options.cache or Path(scratch)
        dataset = prepare_dataset(find_source(options.data), QUICK_QUESTIONS if options.quick else None, cache)
        steps = 2 if options.quick and not torch.cuda.is_available() else STEPS_PER_ROUND
        for first in range(0, len(names), options.at_once):
            rows += run_cases(names[first : first + options.at_once], Setting(dataset, cache, options.model), steps)
    print_rows(rows, options.json, extra=("ours_tflops", "ours_gb"))


if __name__ == "__main__":
    main()
