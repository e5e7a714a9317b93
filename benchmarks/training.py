"""Times the product's training loop, data feeding included, beside stock code on the same machine.

Each contender has a process of its own. They warm up and compile side by side, and are then timed one at a time.
"""

import argparse
import json
import os
import resource
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path
from threading import Barrier
from typing import Any

import torch

from benchmarks import small
from benchmarks.table import Row, cpu_description, print_rows, row
from benchmarks.training_cases import CPU_CASES, GPU_CASES, OURS, Case, Contender, Setting
from pipeline.cli.options import DATA_HELP, whole_number
from pipeline.cli.terminal import say
from trainables.core.errors import InputError, suggest
from trainables.datasets.dataset import prepare_dataset
from trainables.datasets.sources import SQUAD, find_source

ON_GPU = torch.cuda.is_available()
ROUNDS = 3
STEPS_PER_ROUND = 32
"""A round is one pool of sorted batches, so that every round holds short ones and long ones."""
BASELINE_SECONDS = 45
"""A baseline's batches are not sorted, so its round may end early."""


def cases(is_rehearsal: bool) -> dict[str, Case]:
    """Returns the cases for this machine's device. A rehearsal takes the GPU's cases on a CPU."""
    return GPU_CASES if ON_GPU or is_rehearsal else CPU_CASES


def speed_over(contender: Contender, steps: int, seconds: float = float("inf")) -> float:
    """Trains for so many steps, or until the seconds have passed, and returns the examples a second."""
    before, taken = time.perf_counter(), 0
    while taken < steps and time.perf_counter() - before < seconds:
        contender.take_step()
        taken += 1
    if ON_GPU:
        torch.cuda.synchronize()
    return taken * contender.batch_size / (time.perf_counter() - before)


def measure(
    name: str, who: str, setting: Setting, ready: Barrier, turn: AbstractContextManager[Any], sharers: int
) -> dict[str, Any]:
    """Builds one contender and warms it up, and then times it once all are `ready` and its `turn` has come."""
    try:
        torch.set_num_threads(max(1, torch.get_num_threads() // sharers))
        case = cases(setting.is_small)[name]
        contender = case.build(who, setting)
        speed_over(contender, 0 if setting.is_small else case.warm_up_steps)
    finally:
        ready.wait()
    with turn:
        say(f"Timing {name}: {who}")
        steps = 1 if setting.is_small else STEPS_PER_ROUND
        speed_over(contender, min(2, steps))
        limit = float("inf") if who == OURS else BASELINE_SECONDS
        speeds = [speed_over(contender, steps, limit) for _ in range(ROUNDS)]
    speed, flops = statistics.median(speeds), contender.flops_per_example
    peak = torch.cuda.max_memory_allocated() if ON_GPU else 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {"speed": speed, "rounds": speeds, "tflops": flops and flops * speed / 1e12, "gb": peak / 1e9}


def measure_all(name: str, contenders: list[str], setting: Setting, together: bool = False) -> list[dict[str, Any]]:
    """Times the contenders of a case, each in a process of its own. They take turns unless they run `together`."""
    # A fork spares each contender its imports, but would break CUDA and falsify the figure for memory.
    context: Any = get_context("fork" if setting.is_small and not ON_GPU else "spawn")
    with context.Manager() as manager, ProcessPoolExecutor(len(contenders), context) as pool:
        ready = manager.Barrier(len(contenders))
        turn, sharers = (nullcontext(), len(contenders)) if together else (manager.Lock(), 1)
        futures = [pool.submit(measure, name, who, setting, ready, turn, sharers) for who in contenders]
        return [future.result() for future in futures]


def run_case(name: str, setting: Setting, sharers: int, with_baselines: bool) -> list[Row]:
    """Returns the rows of one case: ours against each baseline, and several trials of ours at once against one."""
    targets = cases(setting.is_small)[name].targets if with_baselines else {}
    ours, *baselines = measure_all(name, [OURS, *targets], setting)
    rows = [
        _row(f"{name}, against {who}", ours, baseline, target)
        for (who, target), baseline in zip(targets.items(), baselines, strict=True)
    ]
    if sharers > 1:
        shared = measure_all(name, [OURS] * sharers, setting, together=True)
        total = {key: shared[0][key] and sum(each[key] for each in shared) for key in ("speed", "tflops", "gb")}
        total["rounds"] = [sum(speeds) for speeds in zip(*(each["rounds"] for each in shared), strict=True)]
        rows.append(_row(f"{name}, {sharers} trials at once against one", total, ours, None))
    return rows


def _row(case: str, ours: dict[str, Any], baseline: dict[str, Any], target: float | None) -> Row:
    sides = {"ours": ours, "baseline": baseline}
    more = {f"{side}_{key}": each[key] for side, each in sides.items() for key in ("rounds", "tflops", "gb")}
    device = torch.cuda.get_device_name() if ON_GPU else cpu_description()
    more["hardware"] = f"{device}, torch {torch.__version__}"
    return row(case, ours["speed"], baseline["speed"], "examples/s", target, **more)


def run(options: argparse.Namespace) -> None:
    """Checks the options, prepares the data, and prints the rows of each case."""
    known = cases(options.rehearse)
    names, rows = options.case or list(known), []
    if unknown := [name for name in names if name not in known]:
        raise InputError(f"no case '{unknown[0]}' on a {'GPU' if ON_GPU else 'CPU'}. {suggest(unknown[0], known)}")
    if options.no_baselines and options.share == 1:
        raise InputError("--no-baselines leaves nothing to compare. Add --share.")
    if options.rehearse:
        torch.compiler.set_stance("force_eager")  # compiling for a CPU takes minutes
        if not options.no_baselines:
            import_module("transformers.modeling_layers")  # once, for all the contenders that are forked
    with tempfile.TemporaryDirectory() as scratch:
        cache = options.cache or Path(scratch)
        dataset = prepare_dataset(find_source(options.data), small.QUESTIONS if options.rehearse else None, cache)
        setting = Setting(dataset, cache, options.model, options.reader, options.rehearse)
        for name in names:
            rows += run_case(name, setting, options.share, not options.no_baselines)
    if options.json:
        print(json.dumps(rows, indent=1))
    else:
        print_rows(rows, extra=("ours_tflops", "ours_gb"))


def main() -> None:
    """Runs the benchmark from the command line. Bad input ends it with status 2."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default=os.environ.get("SPANTUNE_DATA") or SQUAD, help=DATA_HELP)
    parser.add_argument("--model", default="albert/albert-base-v2", help="ALBERT-base, or a local copy")
    parser.add_argument("--reader", default=Setting.reader, help="the RoBERTa-base reader, or a local copy")
    parser.add_argument("--case", action="append", choices=CPU_CASES | GPU_CASES, help="default: all of this device")
    parser.add_argument("--cache", type=Path, help="a search's STORAGE/cache, to spare encoding the data again")
    parser.add_argument("--share", type=whole_number(1), default=1, help="also time this many trials of ours at once")
    parser.add_argument("--no-baselines", action="store_true", help="time only what --share compares")
    parser.add_argument("--rehearse", action="store_true", help="the GPU's cases, so small that they measure nothing")
    parser.add_argument("--json", action="store_true")
    try:
        run(parser.parse_args())
    except InputError as error:
        parser.exit(2, f"error: {error}\n")


if __name__ == "__main__":
    main()
