"""Runs `search shrink` for a latency, and times the export that it ships beside a reader in plain `transformers`.

The two are timed in turn on the same dev questions, one at a time on one thread. With `--recipe`, the obvious way to a
faster model gets the same time: it only drops layers of tinyroberta, and then distils.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from benchmarks.supervisor import run_measured
from benchmarks.table import cpu_description, cpu_name
from pipeline.errors import SearchFailed
from pipeline.plan.machine import VISIBLE
from pipeline.store.runs import Home
from trainables.datasets.sources import find_source
from trainables.stages.shrink import DISTILLED_READER

REFERENCE = "deepset/roberta-base-squad2"
TIMED_QUESTIONS = 100
RECIPE_SLACK = 1.5
"""The recipe may miss the budget by this factor, as whole layers seldom meet it."""
RECIPE = "heads=1 feed_forward=1 token_pruning=0 vocabulary=1000000 focus_length=null fit_focus=false"
"""The settings that leave a student nothing but fewer layers. Those are still chosen and fitted as any student's."""

Answer = Callable[[str, str], object]


def time_in_turn(readers: Mapping[str, Answer], pairs: Sequence[tuple[str, str]]) -> dict[str, list[float]]:
    """Returns the milliseconds that each reader takes for each question."""
    times: dict[str, list[float]] = {name: [] for name in readers}
    for pair in (pairs[0], *pairs):  # The first only warms up.
        for name, answer in readers.items():
            began = time.perf_counter()
            answer(*pair)
            times[name].append(1000 * (time.perf_counter() - began))
    return {name: each[1:] for name, each in times.items()}


def _spantune(home: Home, log: Path, *words: str) -> str:
    """Runs a command with all cores, and says what it took."""
    environment = {key: value for key, value in os.environ.items() if key != "OMP_NUM_THREADS"} | {VISIBLE: ""}
    command = [sys.executable, "-m", "pipeline", *words, f"--home={home.path}"]
    usage = run_measured(command, environment, log.with_suffix(".out"), log)
    if usage.status != 0:
        raise SearchFailed(f"`{words[0]}` gave no figures. See {log}.")
    return f"{usage.seconds / 60:.1f} minutes and {usage.gigabytes:.1f} GB"


def _report(home: Home, name: str, reference: Answer, pairs: Sequence[tuple[str, str]]) -> None:
    """Exports a run's winner, and prints its scores, its size and its speed."""
    from pipeline.store.winner import run_winner
    from pipeline.views.front import student_shape
    from spantune import Answerer
    from trainables.inference.finishing import measure_cost

    run = home.find_run(name)
    best, verdict = run_winner(run), run.record.verdict
    assert best and verdict and verdict.speed
    if best.is_start:
        raise SearchFailed(f"{best.name} won, which is no student. Pass a lower --max-latency.")
    with tempfile.TemporaryDirectory() as scratch:
        export = Path(scratch, "export")
        _spantune(home, home.path / f"{name}-export.log", "export", name, str(export), "--int8")
        times = time_in_turn({"plain": reference, "ours": Answerer(export).answer}, pairs)
        cost = measure_cost(export, run.dataset.split("dev"), threads=1)
    teacher, plain, ours = verdict.speed.teacher, statistics.fmean(times["plain"]), statistics.fmean(times["ours"])
    print(f"  {best.name}: {student_shape(best)}")
    print(f"  {teacher.split} F1 {teacher.student_f1:.2f}, and its teacher in int8 {teacher.rival_f1:.2f}")
    print(f"  {cost['megabytes']:.1f} MB, and {cost['latency_ms']:.1f} ms for a question of the median length")
    print(f"  {plain / ours:.1f} times as fast: {ours:.1f} ms against {plain:.1f} ms, in the mean", flush=True)


def main() -> None:
    """Runs the search, and prints what it ships."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.shrink", description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--max-latency", type=float, required=True, metavar="MS")
    parser.add_argument("--hours", required=True)
    parser.add_argument("--teacher", default=REFERENCE, help="as for --set teacher, so run:NAME is in --home")
    parser.add_argument("--home", type=Path, required=True, help="gets the runs and their logs")
    parser.add_argument("--name", default="shrink")
    parser.add_argument("--recipe", metavar="LAYERS", help="train the obvious recipe, with this many layers")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="as for `search`")
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"

    from benchmarks.plain_reader import PlainReader

    home, plain = Home(options.home.resolve()), PlainReader(REFERENCE, "float32", 1)
    if options.name in home.run_names():
        parser.error(f"the run '{options.name}' exists, and would take too little time. Pass another --name.")
    home.path.mkdir(parents=True, exist_ok=True)
    dev = find_source(options.data).read()["dev"].cut(TIMED_QUESTIONS)
    pairs = [(each.text, dev.contexts[each.context].text) for each in dev.questions]

    def reference(question: str, context: str) -> object:
        return plain([(question, context)])

    budget = options.max_latency
    words = [f"--data={options.data}", f"--hours={options.hours}", f"--name={options.name}", "--scale=cpu"]
    words += [f"--storage={home.default_storage}", "--tracking-uri=home", f"--set=teacher={options.teacher}"]
    words += [f"--set={setting}" for setting in options.set]
    if options.recipe:  # A budget that it meets anyway leaves its layers whole, and has it train for all of the time.
        words = [
            "train",
            "shrink",
            *words,
            f"--max-latency={RECIPE_SLACK * budget:g}",
            f"--set=layers={options.recipe}",
        ]
        words += [f"--set={setting}" for setting in (f"model={DISTILLED_READER}", *RECIPE.split())]
    else:
        words = ["search", "shrink", *words, f"--max-latency={budget}", "--address=local"]
    print(f"{cpu_name()}, {cpu_description()}: a budget of {budget} ms", flush=True)
    try:
        print(f"`{words[0]} shrink` took {_spantune(home, home.path / f'{options.name}.log', *words)}")
        _report(home, options.name, reference, pairs)
    except SearchFailed as error:
        parser.exit(1, f"error: {error}\n")


if __name__ == "__main__":
    main()
