"""Drives a trainer from rung to rung, with reports, evaluations, checkpoints and an optional deadline."""

import math
import time
from collections.abc import Callable, Iterator
from typing import Literal

from trainables.core.reports import RankBy, Report, ranking_score
from trainables.core.stage import TrialContext
from trainables.training.checkpoint import History, load_checkpoint, load_trained_weights, save_checkpoint, trace_of
from trainables.training.config import TrainingConfig
from trainables.training.loop import Trainer

Metrics = dict[str, float]

PROGRESS_REPORTS = 20
SMOOTHING_DECAY = 0.9
CHECKPOINT_SECONDS = 300
"""The time after which a progress report saves a checkpoint too, for rungs that lie far apart."""

MEASURE_AFTER = 0.25
"""The share of its time after which a trial that has not been evaluated yet measures what an evaluation costs."""
COOLDOWN_SHARE = 0.3
"""The share of a trial's training time over which a deadline brings the learning rate down to zero."""
SAFETY_FACTOR = 1.25
"""The factor on the time that is reserved for the final evaluation and for saving."""


def train_by_rungs(
    trainer: Trainer,
    config: TrainingConfig,
    trial: TrialContext,
    rank_by: RankBy,
    evaluate: Callable[[], Metrics],
    finish: Callable[[], Metrics],
    finish_cost: float = 1.0,
) -> Iterator[Report]:
    """Trains from the trial's checkpoint, if there is one, and yields its reports up to the complete one.

    `evaluate` scores the current weights on the rungs' subset of dev. `finish` scores them on all of dev and saves the
    model, which takes `finish_cost` times as long.

    After a restart, the reports up to the checkpoint come again, because the driver may have missed the last.
    """
    history = load_checkpoint(trial.folder.checkpoint, trainer)
    yield from tuple(history.reports)
    limit = TimeLimit(trial.deadline, evaluate, max(1.0, finish_cost), history.evaluation_seconds)
    reached = history.reports[-1].examples if history.reports else 0
    total, every = config.examples, config.evaluate_every
    evaluations = {*trial.rungs, *(range(every, total, every) if every else ())}
    progress = {total * number // PROGRESS_REPORTS for number in range(1, PROGRESS_REPORTS)}
    saved_at = time.monotonic()
    for examples in sorted(point for point in evaluations | progress | {total} if reached < point <= total):
        metrics = {f"train_{name}": x for name, x in trainer.train_until(examples, limit.learning_rate_cap).items()}
        seen = min(examples, trainer.step * config.batch_size)
        if examples == total or seen < examples or (examples in evaluations and not limit.allows_evaluation):
            break
        if examples in evaluations:
            with trainer.averaged():
                metrics |= _with_smoothed(limit.evaluate(), history)
                if config.keep_best:
                    history.remember_if_best(trainer.model, ranking_score(metrics, rank_by), examples)
        kind: Literal["rung", "progress"] = "rung" if examples in trial.rungs else "progress"
        history.reports.append(
            Report(kind, examples, metrics, note=_note(trainer, history), device=trainer.device.description)
        )
        if examples in evaluations or time.monotonic() - saved_at > CHECKPOINT_SECONDS:
            history.evaluation_seconds = limit.evaluation_seconds
            save_checkpoint(trial.folder.checkpoint, trainer, history)
            saved_at = time.monotonic()
        yield history.reports[-1]

    trainer.end()
    metrics["kept_examples"] = seen
    with trainer.averaged():
        best = history.best_score if limit.allows_evaluation else None
        if best is not None and best > ranking_score(evaluate(), rank_by):
            load_trained_weights(trainer.model, history.best_weights)
            metrics["kept_examples"] = history.best_examples
        metrics |= _with_smoothed(finish(), history)
    trace_of(trial.folder.checkpoint).unlink(missing_ok=True)
    note = _note(trainer, history) if history.restart_note or trainer.has_left_fp16 else ""
    yield Report("complete", seen, metrics, note=note, device=trainer.device.description)


def _note(trainer: Trainer, history: History) -> str:
    """Returns the note for a report.

    Every report tells of a restart, because the driver ignores repeated reports and only it knows which those are.
    """
    return "\n".join(filter(None, [history.restart_note, trainer.note]))


def _with_smoothed(metrics: Metrics, history: History) -> Metrics:
    """Adds moving averages of A and NA, the shares of right decisions to answer and to abstain, as both swing."""
    smoothed = {}
    for name in metrics.keys() & {"a", "na"}:
        key = f"{name}_smoothed"
        before = next((r.metrics[key] for r in reversed(history.reports) if key in r.metrics), metrics[name])
        smoothed[key] = SMOOTHING_DECAY * before + (1 - SMOOTHING_DECAY) * metrics[name]
    return metrics | smoothed


class TimeLimit:
    """Ends training in time to evaluate and save by a deadline, and first brings the learning rate down to zero."""

    def __init__(
        self,
        deadline: float | None,
        evaluate: Callable[[], Metrics],
        finish_cost: float,
        evaluation_seconds: float = 0.0,
    ) -> None:
        """Starts the clock. `finish_cost` counts the end of the trial in evaluations, whose seconds may be known."""
        self._start, self._deadline = time.time(), math.inf if deadline is None else deadline
        self._evaluate, self._finish_cost = evaluate, finish_cost
        self.evaluation_seconds, self._cost_known_at = evaluation_seconds, self._start

    def evaluate(self) -> Metrics:
        """Runs an evaluation and records how long it took."""
        before = time.perf_counter()
        metrics = self._evaluate()
        if not self.evaluation_seconds:
            self._cost_known_at = time.time()
        self.evaluation_seconds = time.perf_counter() - before
        return metrics

    @property
    def allows_evaluation(self) -> bool:
        """Whether another evaluation still fits before training must stop."""
        return time.time() + self.evaluation_seconds < self._stop

    def learning_rate_cap(self) -> float:
        """Returns the highest share of the peak learning rate that the next step may take. At 0, training ends.

        Early in a trial it runs one evaluation, to learn how much time the last will need.
        """
        if math.isinf(self._deadline):
            return 1.0
        measure_at = self._start + MEASURE_AFTER * (self._deadline - self._start)
        if not self.evaluation_seconds and measure_at < time.time() < self._deadline:
            self.evaluate()
        left = self._stop - time.time()
        cooldown = min(COOLDOWN_SHARE * (self._stop - self._start), self._stop - self._cost_known_at)
        return min(1.0, left / cooldown) if left > 0 else 0.0

    @property
    def _stop(self) -> float:
        """The time at which training must stop."""
        return self._deadline - SAFETY_FACTOR * self._finish_cost * self.evaluation_seconds
