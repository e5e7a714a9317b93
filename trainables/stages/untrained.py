"""A reader as it was downloaded, scored on dev. Nothing is trained, and only its threshold is fitted."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal

from pydantic import Field

from trainables.batching.config import WindowConfig
from trainables.core.reports import Report
from trainables.core.settings import StageConfig
from trainables.core.stage import TrialContext
from trainables.models.pretrained import check_is_reader, longest_input
from trainables.stages.base import AnsweringStage, check_family, fetch_model
from trainables.tokenization.config import SegmentationConfig


class UntrainedConfig(StageConfig, WindowConfig, SegmentationConfig):
    examples: int = Field(1, ge=1)
    model: str = Field("deepset/roberta-base-squad2", min_length=1)
    cpu_bf16: bool = True
    stride: int = Field(256, ge=1)
    crop_length: None = None
    question_first: Literal[True] = True


class Untrained(AnsweringStage[UntrainedConfig]):
    config_type = UntrainedConfig
    version = 1
    family = "hub"
    resources = {"model": fetch_model}

    def check_resources(self, config: UntrainedConfig, resources: Mapping[str, Path]) -> None:
        if "model" not in resources:
            raise ValueError(f"model '{config.model}' names no reader")
        check_family(resources["model"], f"'{config.model}'", self.family)
        check_is_reader(config.model, resources["model"])
        if config.window_length > (limit := longest_input(resources["model"])):
            raise ValueError(f"window_length {config.window_length} is above the {limit} tokens of '{config.model}'")

    def run(self, config: UntrainedConfig, trial: TrialContext) -> Iterator[Report]:
        from trainables.batching.corpus import load_corpus
        from trainables.models.saved import SavedModel
        from trainables.tasks.notes import passages_note, shredding_note
        from trainables.tasks.sizing import recording_speed
        from trainables.tasks.span import SpanTask
        from trainables.training.device import Device

        folder, device = trial.resources["model"], Device.choose(config.cpu_bf16)
        corpus = load_corpus(folder, trial.dataset, trial.cache, config.segmentation)
        model = SavedModel.load(folder).model
        task = SpanTask(corpus, config.part(WindowConfig), device, trial.seed)
        windows = task.dev_windows()
        with recording_speed(trial.folder, windows, device.is_gpu):
            evaluation = task.evaluate(model.to(device.target))
        metrics = task.save(model, evaluation, trial)
        notes = filter(None, [shredding_note(corpus, f"'{config.model}'"), passages_note(corpus, windows)])
        yield Report("complete", config.examples, metrics, note="\n".join(notes), device=device.description)
