"""The stage `average`, which makes one model of several by averaging their weights (a "model soup")."""

from collections.abc import Iterator

from pydantic import Field

from trainables.core.reports import Report
from trainables.core.settings import StageConfig
from trainables.core.stage import Input, TrialContext
from trainables.core.storage import atomic_write
from trainables.stages.base import AnsweringStage


class AverageConfig(StageConfig):
    """The settings of the stage `average`."""

    examples: int = Field(1, ge=1)  # Nothing is trained, so the trial only reports this length.


class Average(AnsweringStage[AverageConfig]):
    """Averages the weights of models that were finetuned from one start.

    The result answers as fast as one member, and reads its input as the first member does.
    """

    config_type = AverageConfig
    version = 1
    inputs = {"members": Input("answers", many=True)}

    def run(self, config: AverageConfig, trial: TrialContext) -> Iterator[Report]:
        """Saves and scores the average, which reads its input as the first member does, and yields its one report."""
        from trainables.inference.answering import predict_split
        from trainables.inference.finishing import measure_cost, score_as_saved
        from trainables.inference.model_folders import ONNX_FILE
        from trainables.models.config import ModelRecord
        from trainables.models.saved import save_average
        from trainables.training.device import Device

        dev = trial.dataset.split("dev")
        with atomic_write(trial.folder.model) as draft:
            save_average(trial.listed("members"), draft)
            (draft / ONNX_FILE).unlink(missing_ok=True)  # A student's graph has the weights of that one member.
            record = ModelRecord.read(draft)
            record.with_rule(expected_f1=False).write(draft)  # The first member may be an average itself.
            metrics = score_as_saved(draft, predict_split(draft, dev), dev, trial) | measure_cost(draft, dev)
        device = Device.choose((record.rule or {}).get("cpu_bf16", False))
        yield Report("complete", config.examples, metrics, device=device.description)
