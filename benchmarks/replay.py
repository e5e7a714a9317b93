"""Three ways to search, run on recorded curves by one worker. Each yields its trials as they end."""

import json
import random
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import optuna

from pipeline.engine.phase import PhaseRun
from pipeline.execution.embedded_ray import configure
from pipeline.execution.workers import Workers
from pipeline.plan.planning import make_plan
from pipeline.plan.request import SearchRequest
from trainables.extending import Report, Stage, StageConfig, Trial

SCORE = "f1_area"
EXAMPLES = 100
STOCK_REPORTS = 20
Curve = dict[str, Any]


class Ended(NamedTuple):
    curve: Curve
    is_complete: bool
    seconds: float


@dataclass(frozen=True)
class Curves:
    """Each axis is searched as a range of whole numbers, `axis_0` and so on, so that a sampler sees its order."""

    axes: dict[str, list[Any]]
    shares: list[float]
    runs: list[Curve]

    @classmethod
    def read(cls, path: Path) -> "Curves":
        stored = json.loads(path.read_text())
        return cls(stored["axes"], stored["shares"], stored["runs"])

    @property
    def sizes(self) -> dict[str, int]:
        return {f"axis_{number}": len(values) for number, values in enumerate(self.axes.values())}

    def at(self, places: Mapping[str, int]) -> Curve:
        point = {key: values[places[axis]] for axis, (key, values) in zip(self.sizes, self.axes.items(), strict=True)}
        return next(run for run in self.runs if run["point"] == point)

    def value(self, curve: Curve, name: str, share: float) -> float:
        if share not in self.shares:
            raise ValueError(f"no rung was recorded at {share:.0%} of a run, only at {self.shares}")
        return curve[name][self.shares.index(share)]


def ended(curve: Curve, share: float, rungs: int) -> Ended:
    finish = curve["finish_seconds"] if share == 1 else 0
    return Ended(curve, share == 1, share * curve["training_seconds"] + rungs * curve["rung_seconds"] + finish)


class RecordedConfig(StageConfig):
    axis_0: int = 0
    axis_1: int = 0
    axis_2: int = 0


class Recorded(Stage[RecordedConfig]):
    """Gives the search its space. The reports come from the curves."""

    config_type = RecordedConfig
    version = 1
    rank_by = "f1_area"

    def run(self, config: RecordedConfig, trial: Trial) -> Iterator[Report]:
        raise TypeError("recorded curves are replayed, not run")


def ours(curves: Curves, seed: int, settings: list[str]) -> Iterator[Ended]:
    """The product's study, searcher and scheduler. Trial 0 is a random point, as no default is known."""
    configure()
    from pipeline.execution.capacity import Capacity
    from pipeline.execution.tuner import StudyScheduler, StudySearcher
    from pipeline.execution.watchdog import Watchdog

    chance = random.Random(seed)
    written = {
        "stage": "benchmarks.replay:Recorded",
        "config": {"examples": EXAMPLES} | {axis: chance.randrange(size) for axis, size in curves.sizes.items()},
        "space": {axis: {"low": 0, "high": size - 1} for axis, size in curves.sizes.items()},
    }
    with tempfile.TemporaryDirectory() as home:
        text = json.dumps({"phases": {"replay": written | {"trials": len(curves.runs)}}})
        request = SearchRequest(
            "replay", text, "sample", home=Path(home), scale="cpu", seed=seed, settings=tuple(settings)
        )
        plan = make_plan(request)
        phase = PhaseRun(plan, "replay", {}, optuna.storages.InMemoryStorage(), lambda *_: None)
        searcher = StudySearcher(phase, Workers(1, 1, 0), Watchdog(Capacity({})))
        scheduler = StudyScheduler(phase, searcher.numbers)
        trial: Any = SimpleNamespace(trial_id="only")
        while searcher.suggest("only") != searcher.FINISHED and (job := searcher.job_for("only")):
            curve = curves.at(job.config)
            for passed, examples in enumerate((*phase.rungs, EXAMPLES), start=1):
                metrics = {name: curves.value(curve, name, examples / EXAMPLES) for name in ("f1", SCORE)}
                report = Report("complete" if examples == EXAMPLES else "rung", examples, metrics)
                if scheduler.on_trial_result(None, trial, {"report": report}) == scheduler.STOP:
                    searcher.on_trial_complete("only")
                    yield ended(curve, examples / EXAMPLES, min(passed, len(phase.rungs)))
                    break


def stock(curves: Curves, seed: int, metric: str, trials: int) -> Iterator[Ended]:
    """OptunaSearch and ASHAScheduler at their defaults. Of 20 reports, only those at ASHA's rungs cost time."""
    configure()
    from ray import tune
    from ray.tune.schedulers import ASHAScheduler
    from ray.tune.search.optuna import OptunaSearch

    searcher: Any = OptunaSearch(metric=metric, mode="max", seed=seed)
    searcher.set_search_properties(metric, "max", {axis: tune.randint(0, n) for axis, n in curves.sizes.items()})
    asha: Any = ASHAScheduler(metric=metric, mode="max")
    rungs = sorted(rung for rung, _ in asha._brackets[0]._rungs if rung < STOCK_REPORTS)
    for name in map(str, range(trials)):
        curve, trial = curves.at(searcher.suggest(name)), SimpleNamespace(trial_id=name)
        asha.on_trial_add(None, trial)
        for passed, iteration in enumerate((*rungs, STOCK_REPORTS), start=1):
            share = iteration / STOCK_REPORTS
            result = {"training_iteration": iteration, metric: curves.value(curve, metric, share)}
            if share == 1 or asha.on_trial_result(None, trial, result) == asha.STOP:
                searcher.on_trial_complete(name, result)
                yield ended(curve, share, min(passed, len(rungs)))
                break
            searcher.on_trial_result(name, result)


def at_random(curves: Curves, seed: int) -> Iterator[Ended]:
    """No point twice, and no evaluation but the last."""
    return (ended(curve, 1, 0) for curve in random.Random(seed).sample(curves.runs, len(curves.runs)))
