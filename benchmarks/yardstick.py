"""Sets a search beside its strongest rival: the default settings trained once, on the same cores, in the same time.

The rival is trained afresh for each number of passes, up to the first that no longer fits the time, and dev chooses
among these lengths. Finding the best length is not charged to it.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from benchmarks.supervisor import Usage, run_measured
from benchmarks.table import cpu_description, cpu_name
from pipeline.cli.options import whole_number
from pipeline.errors import SearchFailed
from pipeline.plan.machine import VISIBLE
from pipeline.scheduling.rules import may_fill_time
from pipeline.store.runs import Home, Run
from search_spaces.loading import load_search
from trainables.core.stage import find_stage
from trainables.datasets.sources import find_source

PASSES = (1, 2, 4, 8, 16)
ENDLESS = 10**9
"""A number of examples that leaves the length of a training to its passes and its time."""


@dataclass(frozen=True)
class Result:
    """What one command's winner scored, and what the command took."""

    name: str
    winner: str
    examples: int
    dev_f1: float
    f1: float
    """On the held-out file if one was named, else on test, else on dev."""
    usage: Usage


@dataclass(frozen=True)
class Contest:
    """One search with its data and its time. Every command gets a home of its own below `work`, and an empty cache."""

    search: str
    data: str
    hours: float
    settings: Sequence[str]
    held_out: str | None
    work: Path

    def searched(self, seed: int) -> Result:
        """Runs the search as a user would."""
        return self._measure(f"search-seed-{seed}", ["search", self.search, "--address=local"], seed)

    def trained(self, seed: int, passes: Sequence[float]) -> list[Result]:
        """Trains the defaults for each number of passes, until the time limits the length."""
        name, phase = list(load_search(self.search, "cpu", self.settings, hours=self.hours).phases.items())[-1]
        fixed: dict[str, object] = {"first_rung": "null"}
        if not may_fill_time(phase):  # With a length of its own, the rival would not get the sizes for these hours.
            fixed |= {"examples": ENDLESS, "trial_time_share": 1}
        known = {"first_rung", *find_stage(phase.stage).config_type.model_fields}
        results: list[Result] = []
        for before, count in zip((0, *passes), passes, strict=False):
            changes = [f"--set={name}.{key}={x}" for key, x in (fixed | {"max_epochs": count}).items() if key in known]
            results.append(self._measure(f"{count:g}-passes-seed-{seed}", ["train", self.search], seed, changes))
            if before and results[-1].examples < 0.99 * results[-2].examples * count / before:
                break
        return results

    def _measure(self, name: str, command: Sequence[str], seed: int, changes: Sequence[str] = ()) -> Result:
        home = Home(self.work / name)
        if home.path.exists():
            raise SearchFailed(f"{home.path} exists, and a run that goes on would take too little time. Remove it.")
        home.path.mkdir(parents=True)
        # The environment may name a storage or a tracker, which must not get these runs.
        places = [f"--home={home.path}", f"--storage={home.default_storage}", "--tracking-uri=home", "--name=run"]
        options = ["--scale=cpu", f"--data={self.data}", f"--hours={self.hours}", f"--seed={seed}"]
        options += [f"--set={setting}" for setting in self.settings]
        words, log = [sys.executable, "-m", "pipeline", *command, *places, *options, *changes], home.path / "run.log"
        usage = run_measured(words, os.environ | {VISIBLE: ""}, log.with_suffix(".out"), log)
        if usage.status != 0:
            raise SearchFailed(f"{name} gave no figures. See {log}.")
        return self._read(name, home.find_run("run"), usage)

    def _read(self, name: str, run: Run, usage: Usage) -> Result:
        from pipeline.store.study import read_phases  # These are slow to import.
        from pipeline.store.winner import best_trained, run_winner
        from trainables.inference.answering import predict_split, threshold_of

        best, trained = run_winner(run), best_trained(run, read_phases(run))
        assert best is not None and trained is not None
        scores = run.record.test_scores.get(best.key, best.metrics)
        if self.held_out:
            model = run.existing_model(best.phase.study, best.number)
            questions = find_source(self.held_out).read_one(None)
            assert questions is not None
            scores = predict_split(model, questions).metrics(questions, threshold_of(model))
        return Result(name, best.name, trained.examples, best.metrics["f1"], scores["f1"], usage)


def gain(search: Result, rivals: Sequence[Result]) -> float:
    """Returns the search's lead over the length that is best on dev."""
    return search.f1 - max(rivals, key=lambda rival: rival.dev_f1).f1


def _print(result: Result) -> None:
    usage = f"{result.usage.seconds / 60:5.1f} min {result.usage.gigabytes:4.1f} GB"
    scores = f"dev {result.dev_f1:6.2f}  F1 {result.f1:6.2f}"
    print(f"{result.name:<20}{result.winner:<14}{result.examples:>10,} examples  {scores}  {usage}", flush=True)


def main() -> None:
    """Runs the search and its rival for each seed, and prints their scores."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.yardstick", description=__doc__)
    parser.add_argument("search", help="a built-in search or a file")
    parser.add_argument("--data", required=True)
    parser.add_argument("--hours", type=float, required=True)
    parser.add_argument("--held-out", help="a file to score on, in place of the data's test or dev split")
    parser.add_argument("--seed", action="append", type=whole_number(0), help="may be repeated (default: 0 and 1)")
    parser.add_argument("--passes", action="append", type=float, help="the rival's lengths (default: 1, 2, 4, 8, 16)")
    parser.add_argument("--set", action="append", default=[], dest="settings", help="applies to both sides")
    parser.add_argument("--work", type=Path, help="a folder that keeps the runs (default: a temporary one)")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    hardware, seeds = f"{cpu_name()}, {cpu_description()}", []
    with tempfile.TemporaryDirectory() as scratch:
        work = (options.work or Path(scratch)).resolve()
        contest = Contest(options.search, options.data, options.hours, options.settings, options.held_out, work)
        for seed in options.seed or (0, 1):
            try:
                seeds.append((contest.searched(seed), contest.trained(seed, sorted(set(options.passes or PASSES)))))
            except SearchFailed as error:
                parser.exit(1, f"error: {error}\n")
            for result in () if options.json else (seeds[-1][0], *seeds[-1][1]):
                _print(result)
    mean = statistics.fmean(gain(*each) for each in seeds)
    if options.json:
        rows = [{"search": asdict(search), "rivals": list(map(asdict, rivals))} for search, rivals in seeds]
        print(json.dumps({"hardware": hardware, "gain": mean, "seeds": rows}, indent=1))
    else:
        print(f"The search leads by {mean:+.2f} F1, on {hardware}.")


if __name__ == "__main__":
    main()
