"""Kills the driver, workers and the tracker of real searches at seeded random moments, and counts the damage.

After a driver's death the same command is given again. Each kind of stored file is also truncated, zeroed and
deleted under the commands that read it. The exit status is 1 unless every count of damage is zero.
"""

import argparse
import itertools
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.faults.audit import changed_results, lost_trials, mlflow_faults, trials_of
from benchmarks.faults.damage import FAULTS, measure_damage
from benchmarks.faults.processes import START_MARK, TrackingServer, adopt_orphans, busy_workers, end_leftovers, start
from benchmarks.table import cpu_description
from pipeline.cli import build_parser
from pipeline.cli.options import request_from
from pipeline.plan.planning import make_plan
from pipeline.store.runs import Home
from pipeline.store.tracker import Tracker
from pipeline.store.trials import TrialRecord

SEARCHES = (
    ["transformer", "--set=examples=1600", "--set=dropout=0.1", "--set=first_rung=0.2", "--trials=12"],
    ["electra", "--set=pretrain.examples=960", "--set=finetune.examples=1600", "--trials=6"],
)
COMMON = ["--scale=smoke", "--data=sample", "--set=max_epochs=100", "--set=cpus_per_trial=1", "--set=gpus_per_trial=0"]
VICTIMS = {"driver SIGKILL": 4, "driver SIGTERM": 1, "driver SIGINT": 1, "worker": 3, "tracker": 3}
"""What can be killed, with the weight by which each is drawn."""
MOST_SECONDS_APART, MOST_SECONDS_TO_FINISH = 25, 900
DAMAGE = (
    "lost_trials",
    "changed_results",
    "duplicate_runs",
    "stale_runs",
    "wrong_parameters",
    "leftover_processes",
    "failed_commands",
)


class Kill(NamedTuple):
    """One planned kill."""

    victim: str
    seconds: float
    """How long searches run between the kill before it and this one."""


class Search:
    """A real search in a process of its own, with the counts of what was killed and what was damaged."""

    def __init__(self, arguments: list[str], name: str, home: Home, server: TrackingServer) -> None:
        self._name, self._home, self._server, self._log = name, home, server, home.path / f"{name}.log"
        self._command = ["search", *arguments, *COMMON, f"--name={name}", f"--home={home.path}", "--address=local"]
        self._command.append(f"--tracking-uri={server.address}")
        self._seen: list[TrialRecord] = []
        self.counts: Counter[str] = Counter(searches=1)
        self._driver = start(["pipeline", *self._command], self._log)

    def suffer(self, kills: list[Kill]) -> None:
        """Carries out the kills at their times, and takes them off the list, until the search ends.

        A worker or a tracker that is not there at that moment is waited for.
        """
        since = time.monotonic()
        while kills and self._driver.poll() is None:
            if time.monotonic() >= since + kills[0].seconds and self._strike(kills[0].victim):
                self.counts[f"kills of {kills.pop(0).victim}"] += 1
                since = time.monotonic()
            time.sleep(0.05)
        if kills:  # The wait goes on in the next search, or one that is longer than any search would never end.
            kills[0] = kills[0]._replace(seconds=kills[0].seconds - (time.monotonic() - since))

    def finish(self) -> None:
        """Lets the search end, and counts the damage."""
        self._await(self._driver, 0)
        self.counts["leftover_processes"] += end_leftovers(self._server)
        self._server.wait()
        if "MLflow is behind" in self._log.read_text(errors="replace").rpartition(START_MARK)[2]:
            self.counts["searches_caught_up_by_ui"] += 1  # as that warning advises
            ui = start(["pipeline", "ui", self._name, f"--home={self._home.path}", "--no-browser"], self._log)
            self._await(ui, 0)
        self._audit()

    def _strike(self, victim: str) -> bool:
        workers = busy_workers(self._driver)
        if (victim == "worker" and not workers) or (victim == "tracker" and not self._server.answers()):
            return False
        self._seen += trials_of(self._home.open_run(self._name))
        if victim == "worker":
            try:
                workers[self.counts.total() % len(workers)].kill()
            except psutil.NoSuchProcess:
                return False
        elif victim == "tracker":
            self._server.kill()
            self._server.start()  # which leaves it down for as long as it takes to start
        else:
            self._driver.send_signal(number := signal.Signals[victim.split()[1]])
            self._await(self._driver, 0, -number, 128 + number)
            self.counts["leftover_processes"] += end_leftovers(self._server)
            self._driver = start(["pipeline", *self._command], self._log)
        return True

    def _await(self, process: subprocess.Popen[bytes], *expected: int) -> None:
        if (status := process.wait(MOST_SECONDS_TO_FINISH)) not in expected:
            print(f"{self._name} ended with status {status}, not one of {expected}", file=sys.stderr)
            self.counts["failed_commands"] += 1

    def _audit(self) -> None:
        plan, run = make_plan(request_from(build_parser().parse_args(self._command))), self._home.find_run(self._name)
        final, interrupted = trials_of(run), {trial.key for trial in self._seen if trial.state == "running"}
        self.counts.update(
            mlflow_faults(run, Tracker(self._server.address)),
            trials=len(final),
            trials_running_at_a_kill=len(interrupted),
            trials_paused_at_a_kill=len({trial.key for trial in self._seen if trial.is_paused}),
            lost_trials=lost_trials(self._seen, final, sum(phase.most_trials for phase in plan.search.phases.values())),
            changed_results=changed_results(plan, interrupted),
        )


def measure(home: Home, kills: list[Kill]) -> Counter[str]:
    """Runs one search after another until all the kills are spent, and returns the sum of their counts."""
    (home.path / "tracker").mkdir()
    counts, server = Counter(dict.fromkeys(DAMAGE, 0)), TrackingServer(home.path / "tracker")
    try:
        for number, arguments in enumerate(itertools.cycle(SEARCHES)):
            server.wait()
            search = Search(arguments, f"{arguments[0]}-{number}", home, server)
            search.suffer(kills)
            search.finish()
            counts.update(search.counts)
            print(f"{len(kills)} kills to go: {dict(search.counts)}", file=sys.stderr)
            if not kills or search.counts["lost_trials"]:  # a search that cannot run would take no kill
                break
    finally:
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                process.kill()
    return counts


def main() -> int:
    """Runs the chosen parts and prints the counts. The runs and their logs are kept only if there was damage."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.faults", description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", choices=("kills", "files"), help="one of the two parts")
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"  # as in a worker, or the unbroken trials would round differently
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    adopt_orphans()
    chance, home = random.Random(options.seed), Home(Path(tempfile.mkdtemp(prefix="faults-")))
    victims = chance.choices(list(VICTIMS), list(VICTIMS.values()), k=options.kills)
    counts: Counter[str] = Counter()
    if options.only != "kills":  # first, as it forks, which is safe only before this process has threads
        counts.update(measure_damage(home.path))
    if options.only != "files":
        counts.update(measure(home, [Kill(victim, chance.uniform(0, MOST_SECONDS_APART)) for victim in victims]))
    print(f"On {cpu_description()}")
    for name, count in counts.items():
        print(f"{name.replace(' ', '_').lower():<28}{count}")
    if any(counts[name] for name in (*DAMAGE, *FAULTS)):
        print(f"The runs and their logs are in {home.path}", file=sys.stderr)
        return 1
    shutil.rmtree(home.path)
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
