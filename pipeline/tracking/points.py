"""A trial's reports as MLflow's metric points, named so that one name never mixes scores on different questions.

| Name | Holds |
|---|---|
| `f1` | What a complete trial ended with, as the terminal and `leaderboard --json` name it |
| `dev_f1` | The same, if that is on all of dev |
| `cv_f1` | The same, if that is cross-validated on train and dev |
| `test_f1` | A winner's score on test |
| `rung_f1` | The curve on the part of dev that rungs score. A pruned or paused trial has only this |
| `probe_f1`, `probe_rung_f1` | What pretraining has in place of `dev_f1` and `rung_f1`: the scores of its probe |
"""

from collections.abc import Iterable, Iterator, Mapping

from mlflow.entities import Metric

from pipeline.store.runs import Run
from pipeline.store.trials import TrialRecord
from pipeline.store.winner import FOLD
from pipeline.tracking.view import as_key, end_of, millis
from pipeline.views.leaderboard import COSTS, SCORES

DEV, CROSS_VALIDATED, TEST, RUNG = "dev_", "cv_", "test_", "rung_"
PROBE, PROBE_RUNG = "probe_", "probe_rung_"


def points_of(trial: TrialRecord, first: int = 0) -> list[Metric]:
    """Returns the points of the reports from `first` on. They bear the study's times, so a repeat is stored once."""
    rung = PROBE_RUNG if trial.phase.stage == "pretrain" else RUNG
    return [
        Metric(as_key(name), value, millis(time), report.examples)
        for time, report in trial.entries[first:]
        for name, value in (_at_end(trial, rung) if report.kind == "complete" else _on_the_way(report.metrics, rung))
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


def _on_the_way(metrics: Mapping[str, float], rung: str) -> Iterator[tuple[str, float]]:
    is_scored = not metrics.keys().isdisjoint(SCORES)
    for name, value in metrics.items():
        yield rung + name if is_scored and not _is_of_training(name) else name, value


def _at_end(trial: TrialRecord, rung: str) -> Iterable[tuple[str, float]]:
    *earlier, (_, last) = trial.entries
    at_rungs = {name: value for entry in earlier for name, value in _on_the_way(entry.report.metrics, rung)}
    points = {name: value for name, value in trial.metrics.items() if rung + name in at_rungs} | last.metrics
    if at_rungs.get(f"{rung}questions", -1) == points.get("questions"):  # The rungs scored all of a small dev split.
        points |= {rung + name: value for name, value in points.items() if rung + name in at_rungs}
    if prefix := _final_prefix(trial):
        points |= {name_on(prefix, name): points[name] for name in (*SCORES, trial.phase.rank_by) if name in points}
    return points.items()


def _final_prefix(trial: TrialRecord) -> str | None:
    """Returns the prefix of a complete trial's scores, or None if they can be set beside no other trial's.

    Each fold has questions of its own, and a refit has only borrowed its scores.
    """
    if trial.phase.study.startswith((f"{FOLD}-of-", "refit-of-")):
        return None
    if trial.phase.study.startswith("average-of-"):
        return CROSS_VALIDATED
    return PROBE if trial.phase.stage == "pretrain" else DEV
