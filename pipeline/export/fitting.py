"""Fits when an export answers and how sure it is, on the run's dev questions or on those that `--data` names."""

from contextlib import suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.notices import notify, warn
from pipeline.store.overlap import has_learned_dev, scored_on
from pipeline.store.runs import Run
from pipeline.store.trials import TrialRecord
from trainables.core.errors import InputError, printable
from trainables.datasets.examples import Split
from trainables.inference.answering import DamagedSpans, predict_split, saved_spans, threshold_of
from trainables.models.config import ModelRecord
from trainables.scoring.calibration import Calibration
from trainables.scoring.confidence import Confidence, OperatingPoint, PrecisionCurve
from trainables.scoring.metrics import NEVER
from trainables.scoring.spans import NBestSpans


@dataclass(frozen=True)
class Dev:
    """The dev questions that an export is fitted and measured on."""

    split: Split
    predictions: NBestSpans
    """The spans of the model as it was trained, or of the models behind it if it has learned these questions."""
    was_trained_on: bool = False
    is_cross_validated: bool = False
    """Whether the spans are the held-out answers of the models that were averaged."""
    new_data: str | None = None
    """The name of the data, if it takes the place of a run's own dev."""
    least_threshold: float | None = None
    """The run's threshold, where new data has too few unanswerable questions to show what a lower one would cost."""

    @property
    def kind_of_question(self) -> str:
        """What a message calls one of these questions."""
        return "new question" if self.new_data else "dev question"


def own_dev(run: Run, trial: TrialRecord) -> Dev | None:
    """Returns dev and the trial's answers on it, or None if either is lost, which does not stop a plain export."""
    if not run.has_questions:
        return None
    name = scored_on(run, trial)
    try:
        predictions = saved_spans(run.trial_folder(trial.phase.study, trial.number), run.dataset.key_of(name))
    except DamagedSpans as error:
        warn(f"{error}, so nothing is measured or fitted on dev for this export.")
        return None
    if predictions is None:
        return None
    return Dev(run.dataset.split(name), predictions, has_learned_dev(run, trial), name != "dev")


def new_dev(model: Path, name: str, split: Split) -> Dev:
    """Has a trial's model answer the new questions that take the place of its dev."""
    found, threshold = predict_split(model, split, progress=True), threshold_of(model)
    is_held = threshold < NEVER and not found.choices(split).has_enough_unanswerable
    return Dev(split, found, new_data=name, least_threshold=threshold if is_held else None)


def fit(folder: Path, found: NBestSpans, dev: Dev) -> None:
    """Fits the model's threshold and its calibration. Only new data makes one that always answers abstain."""
    record, calibration = ModelRecord.read(folder), Calibration.fit(found, dev.split)
    threshold = found.choices(dev.split).fit_threshold()
    if dev.least_threshold is not None:
        threshold = max(threshold, dev.least_threshold)
        calibration = calibration.model_copy(update={"even_odds": threshold})
    if record.threshold > -NEVER or dev.new_data:
        record.with_rule(threshold=threshold).write(folder)
    calibration.write(folder)


def fit_precision(folder: Path, found: NBestSpans, dev: Dev, target: float) -> dict[str, Any]:
    """Stores the least confidence at which the model reaches the target precision, and returns its figures."""
    confidence = Confidence.of(folder)
    calibration = confidence.calibration or Calibration.fit(found, dev.split)
    confidence = replace(confidence, calibration=calibration)
    curve = confidence.figures(found, dev.split).curve
    try:
        point = curve.point_for(target)
    except InputError as error:
        if dev.new_data is None:
            raise
        raise InputError(f"with {printable(dev.new_data)} as dev, {error}") from error
    # This confidence replaces the threshold, so it must not undo what the threshold was held for.
    if dev.least_threshold is not None and point.least_confidence < (least := _most_at_threshold(confidence)):
        point = _point_from(least, curve, target)
    calibration.model_copy(update={"least_confidence": point.least_confidence}).write(folder)
    low, high = point.interval
    notify(
        f"It answers at a confidence of {point.least_confidence:.3f} or more. That covers {point.coverage:.1%} of the "
        f"{dev.kind_of_question}s, at a precision of {point.precision:.1%} (95% interval {low:.1%} to {high:.1%})."
    )
    return {"target": target, **point._asdict()}


def _most_at_threshold(confidence: Confidence) -> float:
    """Returns the highest confidence that a span can have without passing the threshold, which is with no rival."""
    alone = NBestSpans.from_rows([{"spans": [(0, 1, 0.0)], "no_answer": -confidence.threshold}])
    return float(confidence.in_spans(alone)[0, 0])


def _point_from(least: float, curve: PrecisionCurve, target: float) -> OperatingPoint:
    """Finds the point for a target among those whose confidence is at least this."""
    count = np.count_nonzero(curve.least_confidence >= least)
    above = PrecisionCurve(*(getattr(curve, each.name)[:count] for each in fields(curve)))
    if count:
        with suppress(InputError):
            point = above.point_for(target)
            return point._replace(least_confidence=max(least, point.least_confidence))
    raise InputError(
        f"a precision of {target:g} can be shown only by answers below the model's threshold, and these questions "
        "cannot tell what those would cost. Add unanswerable questions, label more, or ask for less."
    )
