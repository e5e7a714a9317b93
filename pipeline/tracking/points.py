"""A trial's reports as MLflow's metric points, named so that one name never mixes scores on different questions.

| Name | Holds |
|---|---|
| `f1` | What a complete trial ended with, as the terminal and `leaderboard --json` name it |
| `dev_f1` | The same, if that is on all of dev |
| `cv_f1` | The same, if that is cross-validated on train and dev |
| `test_f1` | A winner's score on test |
| `rung_f1` | The curve on the part of dev that rungs score. A pruned or paused trial has only this |
"""

from collections.abc import Iterable, Iterator, Mapping

from mlflow.entities import Metric

from pipeline.store.runs import Run
from pipeline.store.trials import TrialRecord
from pipeline.store.winner import FOLD
from pipeline.tracking.view import as_key, end_of, millis
from pipeline.views.leaderboard import COSTS, SCORES

DEV, CROSS_VALIDATED, TEST, RUNG = "dev_", "cv_", "test_", "rung_"


def points_of(trial: TrialRecord, first: int = 0) -> list[Metric]:
    """Returns the points of the reports from `first` on. They bear the study's times, so a repeat is stored once."""
    return [
        Metric(as_key(name), value, millis(time), report.examples)
        for time, report in trial.entries[first:]
        for name, value in (_at_end(trial) if report.kind == "complete" else _on_the_way(report.metrics))
    ]


def points_on_test(run: Run, trial: TrialRecord) -> list[Metric]:
    """Returns the trial's test scores as points. Only a trial that has been the winner has any."""
    scores = run.record.test_scores.get(trial.key, {})
    return [Metric(as_key(TEST + name), value, end_of(trial), trial.examples) for name, value in scores.items()]


def name_on(prefix: str, name: str) -> str:
    """Returns the name of a score on the questions that `prefix` stands for. A loss or a cost keeps its name."""
    return name if name in COSTS or _is_of_training(name) else prefix + name


def _is_of_training(name: str) -> bool:
    """Tells whether a metric follows training itself, and so does not depend on the questions that were scored."""
    return name.startswith("train_") or name.endswith("loss")


def _on_the_way(metrics: Mapping[str, float]) -> Iterator[tuple[str, float]]:
    is_scored = not metrics.keys().isdisjoint(SCORES)
    for name, value in metrics.items():
        yield RUNG + name if is_scored and not _is_of_training(name) else name, value


def _at_end(trial: TrialRecord) -> Iterable[tuple[str, float]]:
    *earlier, (_, last) = trial.entries
    at_rungs = {name: value for entry in earlier for name, value in _on_the_way(entry.report.metrics)}
    points = {name: value for name, value in trial.metrics.items() if RUNG + name in at_rungs} | last.metrics
    if at_rungs.get(f"{RUNG}questions", -1) == points.get("questions"):  # The rungs scored all of a small dev split.
        points |= {RUNG + name: value for name, value in points.items() if RUNG + name in at_rungs}
    if not trial.phase.study.startswith(f"{FOLD}-of-"):  # Each fold has questions of its own.
        prefix = CROSS_VALIDATED if trial.phase.study.startswith("average-of-") else DEV
        points |= {name_on(prefix, name): points[name] for name in (*SCORES, trial.phase.rank_by) if name in points}
    return points.items()
