"""Drives a trainer from rung to rung: reports, evaluations, checkpoints, and the best weights so far."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from trainables.core.reports import RankBy, Report, ranking_score
from trainables.training.checkpoint import (
    History,
    load_checkpoint,
    load_trained_weights,
    save_checkpoint,
    trace_of,
    trained_weights,
    untied,
)
from trainables.training.config import TrainingConfig
from trainables.training.loop import Trainer
from trainables.training.time_limit import TimeLimit

PROGRESS_REPORTS = 20
SMOOTHING_DECAY = 0.9
CHECKPOINT_SECONDS = 300
"""Between rungs that lie further apart, a progress report saves too."""

Metrics = dict[str, float]


@dataclass(frozen=True)
class RungLoop:
    trainer: Trainer
    config: TrainingConfig
    rank_by: RankBy
    evaluate: Callable[[], Metrics]
    """Scores the current weights on the rungs' subset of dev."""
    finish: Callable[[], Metrics]
    """Scores the current weights on all of dev, and saves the model."""
    finish_cost: float = 1.0
    """In calls of `evaluate`."""

    def run(self, rungs: Sequence[int], checkpoint: Path, deadline: float | None = None) -> Iterator[Report]:
        """After a restart, the reports up to the checkpoint come again: the driver may have missed the last."""
        history = load_checkpoint(checkpoint, self.trainer)
        yield from tuple(history.reports)
        limit = TimeLimit(deadline, self.evaluate, max(1.0, self.finish_cost), history.evaluation_seconds)
        reached = history.reports[-1].examples if history.reports else 0
        total, every = self.config.examples, self.config.evaluate_every
        evaluations = {*rungs, *(range(every, total, every) if every else ())}
        progress = {total * number // PROGRESS_REPORTS for number in range(1, PROGRESS_REPORTS)}
        saved_at = time.monotonic()
        for examples in sorted(point for point in evaluations | progress | {total} if reached < point <= total):
            metrics = {f"train_{name}": x for name, x in self.trainer.train_until(examples, limit.rate_limit).items()}
            seen = min(examples, self.trainer.step * self.config.batch_size)
            if examples == total or seen < examples or (examples in evaluations and not limit.allows_evaluation):
                break
            if examples in evaluations:
                with self.trainer.averaged():
                    metrics |= _with_smoothed(limit.evaluate(), history)
                    self._remember_if_best(examples, metrics, history)
            kind: Literal["rung", "progress"] = "rung" if examples in rungs else "progress"
            history.reports.append(Report(kind, examples, metrics, note=self._note(history), device=self._device))
            if examples in evaluations or time.monotonic() - saved_at > CHECKPOINT_SECONDS:
                history.evaluation_seconds = limit.evaluation_seconds
                save_checkpoint(checkpoint, self.trainer, history)
                saved_at = time.monotonic()
            yield history.reports[-1]

        self.trainer.end()
        metrics["kept_examples"] = seen
        with self.trainer.averaged():
            best = history.best_score if limit.allows_evaluation else None
            if best is not None and best > ranking_score(self.evaluate(), self.rank_by):
                load_trained_weights(self.trainer.model, history.best_weights)
                metrics["kept_examples"] = history.best_examples
            metrics |= _with_smoothed(self.finish(), history)
        trace_of(checkpoint).unlink(missing_ok=True)
        note = self._note(history) if history.restart_note or self.trainer.has_left_fp16 else ""
        yield Report("complete", seen, metrics, note=note, device=self._device)

    @property
    def _device(self) -> str:
        return self.trainer.device.description

    def _note(self, history: History) -> str:
        """Every report tells of a restart: the driver ignores those that it repeats, and only it knows which."""
        return "\n".join(filter(None, [history.restart_note, self.trainer.note]))

    def _remember_if_best(self, examples: int, metrics: Metrics, history: History) -> None:
        score = ranking_score(metrics, self.rank_by)
        if self.config.keep_best and (history.best_score is None or score > history.best_score):
            history.best_score, history.best_examples = score, examples
            history.best_weights = untied(trained_weights(self.trainer.model))


def _with_smoothed(metrics: Metrics, history: History) -> Metrics:
    """Adds paper 1's moving averages of A and NA, which swing from one evaluation to the next."""
    smoothed = {}
    for name in metrics.keys() & {"a", "na"}:
        key = f"{name}_smoothed"
        before = next((r.metrics[key] for r in reversed(history.reports) if key in r.metrics), metrics[name])
        smoothed[key] = SMOOTHING_DECAY * before + (1 - SMOOTHING_DECAY) * metrics[name]
    return metrics | smoothed
