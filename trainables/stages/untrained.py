"""The stage `untrained`, which scores a downloaded reader on dev."""

import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal

from pydantic import Field

from trainables.batching.config import WindowConfig
from trainables.core.reports import Report, Throughput
from trainables.core.settings import StageConfig
from trainables.core.stage import TrialContext
from trainables.models.pretrained import check_is_reader
from trainables.stages.base import AnsweringStage, check_family, check_window_length, fetch_model
from trainables.tokenization.config import SegmentationConfig


class UntrainedConfig(StageConfig, WindowConfig, SegmentationConfig):
    """The settings of the stage `untrained`."""

    examples: int = Field(1, ge=1)  # Nothing is trained, so the trial only reports this length.
    model: str = Field("deepset/roberta-base-squad2", min_length=1)
    """The reader to score: an encoder with a trained span head, by its name on the hub or its folder."""
    cpu_bf16: bool = True
    """Whether to compute in bf16 on a CPU that has the instructions for it."""
    stride: int = Field(256, ge=1)
    crop_length: None = None  # Only training crops windows.
    question_first: Literal[True] = True  # Readers are trained with the question before the context.


class Untrained(AnsweringStage[UntrainedConfig]):
    """Scores a downloaded reader on dev, and fits only its threshold and calibration.

    Every listed `model` is scored, whatever `trials` and `--hours` say.
    """

    config_type = UntrainedConfig
    version = 1
    family = "hub"
    is_pretrained = is_untrained = True
    resources = {"model": fetch_model}

    def check_resources(self, config: UntrainedConfig, resources: Mapping[str, Path]) -> None:
        """Raises if `model` is no hub reader, or cannot read windows this long."""
        if "model" not in resources:
            raise ValueError(f"model '{config.model}' names no reader")
        check_family(resources["model"], f"'{config.model}'", self.family)
        check_is_reader(config.model, resources["model"])
        check_window_length(resources["model"], f"'{config.model}'", config.window_length)

    def run(self, config: UntrainedConfig, trial: TrialContext) -> Iterator[Report]:
        """Scores and saves the reader, and yields its one report."""
        import torch

        from trainables.batching.corpus import load_corpus
        from trainables.models.saved import SavedModel
        from trainables.tasks.span import SpanTask, best_windows_note, tokenizer_fit_note
        from trainables.training.device import Device

        folder, device = trial.resources["model"], Device.choose(config.cpu_bf16)
        corpus = load_corpus(folder, trial.dataset, trial.cache, config.segmentation)
        saved = SavedModel.load(folder)
        model, expected_f1 = saved.model, bool(saved.rule and saved.rule.expected_f1)
        task = SpanTask(corpus, config.part(WindowConfig), device, trial.seed, expected_f1=expected_f1)
        windows = task.dev_windows()
        model.to(device.target)  # This starts CUDA, which takes seconds and is no part of the speed.
        began = time.perf_counter()
        evaluation = task.evaluate(model)
        speed = float(windows.lengths.sum()) / (time.perf_counter() - began)
        throughput = Throughput(speed, None if device.is_gpu else torch.get_num_threads())
        metrics = task.save(model, evaluation, trial)
        notes = filter(None, [tokenizer_fit_note(corpus, f"'{config.model}'"), best_windows_note(corpus, windows)])
        yield Report(
            "complete",
            config.examples,
            metrics,
            note="\n".join(notes),
            device=device.description,
            throughput=throughput,
        )
