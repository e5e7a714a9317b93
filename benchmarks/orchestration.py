"""What does a search cost beyond its training, with MLflow on, beside the stock wiring on the same Ray?

Trials only report. The clock runs from the first trial's start until MLflow holds everything. MLflow's tables, which
a home makes once, are in place for both sides.
"""

import argparse
import json
import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.idle_stage import idle_metrics, note_start
from benchmarks.table import Row, cpu_description, print_rows, row
from pipeline.execution.embedded_ray import embedded_ray
from pipeline.execution.launch import carry_out
from pipeline.plan.planning import make_plan
from pipeline.plan.request import SearchRequest

FEW_TRIALS, MANY_TRIALS = 20, 200
PACE_TRIALS = 40
"""Enough for several of MLflow's batches. The first 20 are left out, as half of them are drawn without TPE."""
CASES = ("trial", "report", "growth")
REPORTING_TRIALS, REPORTS = 4, 100
RunSearch = Callable[[Path, int, int], None]


class Timing(NamedTuple):
    starts: list[float]
    end: float

    def milliseconds_for_each(self, count: int) -> float:
        return 1000 * (self.end - self.starts[0]) / count

    def pace(self, last: int) -> float:
        """Milliseconds from one start to the next, over the trials up to this one."""
        return 1000 * (self.starts[last - 1] - self.starts[last - 1 - PACE_TRIALS]) / PACE_TRIALS


def ours(folder: Path, trials: int, reports: int) -> None:
    from pipeline.execution.tuner import tune_phase

    phase = {
        "stage": "benchmarks.idle_stage:Idle",
        "first_rung": None,
        "config": {"examples": reports, "log": str(folder / "starts")},
        "space": {"quality": {"low": 0, "high": 1}},
    }
    request = SearchRequest("idle", json.dumps({"phases": {"idle": phase}}), "sample", home=folder, trials=trials)
    carry_out(make_plan(request), partial(tune_phase, scratch=folder))


def stock(folder: Path, trials: int, reports: int, reuse_actors: bool) -> None:
    """As Ray's docs wire it. ASHA is asked at every report, and its grace period lets every trial finish."""
    from ray import tune
    from ray.air.integrations.mlflow import MLflowLoggerCallback
    from ray.tune.schedulers import ASHAScheduler
    from ray.tune.search.optuna import OptunaSearch

    def idle(config: dict[str, Any]) -> None:
        note_start(str(folder / "starts"))
        for _ in range(reports):
            tune.report(idle_metrics(config["quality"]))

    asha = ASHAScheduler(max_t=reports + 1, grace_period=reports + 1)
    searching = {"search_alg": OptunaSearch(), "scheduler": asha, "num_samples": trials, "reuse_actors": reuse_actors}
    tracking = MLflowLoggerCallback(f"sqlite:///{folder}/mlflow.db", experiment_name=folder.name)
    results = tune.Tuner(
        idle,
        param_space={"quality": tune.uniform(0, 1)},
        tune_config=tune.TuneConfig(metric="f1_area", mode="max", **searching),  # type: ignore[arg-type]
        run_config=tune.RunConfig(storage_path=str(folder), callbacks=[tracking], verbose=0),
    ).fit()
    if results.errors:
        raise results.errors[0]


def timed(search: RunSearch, scratch: Path, trials: int, reports: int) -> Timing:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    shutil.copy(scratch / "mlflow.db", folder)
    search(folder, trials, reports)
    end, starts = time.time(), sorted(map(float, (folder / "starts").read_text().split()))
    if len(starts) != trials:
        raise RuntimeError(f"{len(starts)} of {trials} trials ran")
    return Timing(starts, end)


def measure(scratch: Path, rounds: int, cases: list[str]) -> list[Row]:
    from mlflow import MlflowClient

    MlflowClient(f"sqlite:///{scratch}/mlflow.db").search_experiments()

    def median(search: RunSearch, trials: int, reports: int) -> float:
        timings = (timed(search, scratch, trials, reports) for _ in range(rounds))
        return statistics.median(timing.milliseconds_for_each(trials * reports) for timing in timings)

    default, reusing = (partial(stock, reuse_actors=reuse) for reuse in (False, True))
    rows = []
    for case, trials, reports, target in (("trial", FEW_TRIALS, 1, 15), ("report", REPORTING_TRIALS, REPORTS, 5)):
        if case in cases:
            own, usual, reused = (median(search, trials, reports) for search in (ours, default, reusing))
            rows.append(row(f"A {case}, against stock defaults", own, usual, "ms", target))
            rows.append(row(f"A {case}, against stock with reuse_actors", own, reused, "ms"))
    if "growth" in cases:
        long_runs = [timed(ours, scratch, MANY_TRIALS, 1) for _ in range(rounds)]
        whole = statistics.median(each.milliseconds_for_each(MANY_TRIALS) for each in long_runs)
        ends = (FEW_TRIALS + PACE_TRIALS, MANY_TRIALS)
        early, late = (statistics.median(each.pace(last) for each in long_runs) for last in ends)
        rows.append(
            row(f"A trial of {MANY_TRIALS}, against one of {FEW_TRIALS}", whole, median(ours, FEW_TRIALS, 1), "ms", 1)
        )
        rows.append(row(f"The pace up to trial {ends[1]}, against up to trial {ends[0]}", late, early, "ms", 1))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", action="append", choices=CASES, help="default: all")
    parser.add_argument("--quick", action="store_true", help="one round in place of three")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    os.environ["PYTHONPATH"] = os.pathsep.join([str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")])
    with embedded_ray(gpus=0) as scratch, chdir(scratch):  # stock MLflow makes ./mlruns
        rows = measure(scratch, 1 if options.quick else 3, options.case or list(CASES))
    print_rows([each | {"hardware": cpu_description()} for each in rows], options.json)


if __name__ == "__main__":
    main()
