"""A trial's figures as MLflow's points. They bear the study's own times, as MLflow stores an identical point once."""

from collections.abc import Iterable

from mlflow.entities import Metric

from pipeline.store.runs import Run
from pipeline.store.trials import Entry, TrialRecord
from pipeline.tracking.names import as_key


def points_of(entries: Iterable[Entry]) -> list[Metric]:
    return [
        Metric(as_key(name), value, millis(entry.time), entry.report.examples)
        for entry in entries
        for name, value in entry.report.metrics.items()
    ]


def points_on_test(run: Run, trial: TrialRecord) -> list[Metric]:
    scores = run.record.test_scores.get(trial.key, {})
    return [Metric(as_key(f"test_{name}"), value, end_of(trial), trial.examples) for name, value in scores.items()]


def end_of(trial: TrialRecord) -> int:
    return millis(trial.entries[-1].time if trial.entries else trial.started)


def millis(seconds: float) -> int:
    return int(seconds * 1000)
