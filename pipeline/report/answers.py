"""The winner's answers on dev, from the spans that its trial saved and the cached data."""

from dataclasses import dataclass
from functools import cached_property

from pipeline.store.runs import Run
from pipeline.store.trials import TrialRecord
from trainables.core.errors import InputError
from trainables.core.registry import BUILT_IN
from trainables.core.sealing import fault_in
from trainables.datasets.examples import Split
from trainables.inference.confidence import Confidence
from trainables.inference.saved_spans import saved_spans
from trainables.scoring.abstaining import Choices
from trainables.scoring.calibration import CALIBRATION_RECORD, Calibration
from trainables.scoring.metrics import Outcome
from trainables.scoring.predictions import Predictions

DAMAGE = (OSError, ValueError, KeyError, TypeError, InputError)


class NoAnswers(Exception):
    """The message tells the page's reader why."""


@dataclass(frozen=True)
class DevAnswers:
    split: Split
    predictions: Predictions
    choices: Choices
    threshold: float
    confidence: Confidence

    @cached_property
    def outcomes(self) -> list[Outcome]:
        return self.choices.at(self.threshold)


def load_answers(run: Run, best: TrialRecord) -> DevAnswers:
    folder = run.trial_folder(best.phase.study, best.number)
    spans = folder.dev_spans
    if best.phase.stage == "pretrain":
        raise NoAnswers("The last phase only pretrains, so its model answers no questions.")
    try:
        if not spans.exists() and best.phase.stage not in BUILT_IN:
            raise NoAnswers(f"{best.phase.stage} is a stage of your own, which reports scores but not its answers.")
        if not spans.exists():
            raise NoAnswers(f"The winner's {spans.name} is gone from the run's storage, or that is not mounted here.")
        if not (dataset := run.dataset).folder.exists():
            raise NoAnswers("The data is no longer in the run's storage. Repeat the run's command to read it again.")
        split, predictions = dataset.split("dev"), saved_spans(folder, dataset.key)
        if fault := fault_in(folder, folder.model / CALIBRATION_RECORD):
            raise NoAnswers(f"{fault}. Restore it from a copy.")
        calibration = Calibration.read(folder.model)
    except DAMAGE as error:
        raise NoAnswers(f"The winner's {spans.name} or the cached data cannot be read ({error}).") from error
    if predictions is None or len(predictions.questions) != len(split.questions):
        raise NoAnswers(f"The winner's {spans.name} is not about this run's dev questions.")
    choices = predictions.choices(split)
    threshold = best.metrics["threshold"] if "threshold" in best.metrics else choices.fit_threshold()
    return DevAnswers(split, predictions, choices, threshold, Confidence(threshold, calibration))
