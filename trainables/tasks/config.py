"""Settings of the tasks and their losses."""

from typing import Literal, Self

from pydantic import Field, model_validator

from trainables.batching.config import WindowConfig
from trainables.core.settings import Settings, switch
from trainables.tokenization.config import LEARNED
from trainables.training.config import TrainingConfig


class PretrainingObjectiveConfig(Settings):
    used_when = {
        "all_tokens_weight": {"objective": ["all_tokens"]},
        "samples": {"objective": ["all_tokens", "replaced_tokens"]},
        "temperature": {"objective": ["all_tokens", "replaced_tokens", "denoising"]},
        **{key: {"objective": ["replaced_tokens"]} for key in ("generator_layers", "detection_weight")},
        **{
            key: {"objective": ["denoising"]}
            for key in ("rounds", "round_temperature", "round_weight", "correction_rate")
        },
    }

    objective: Literal["mlm", "all_tokens", "replaced_tokens", "denoising", "cloze"] = "all_tokens"
    mask_rate: float = Field(0.25, gt=0, le=1)
    samples: int = Field(3, ge=1)
    temperature: float = Field(2.0, gt=0)
    all_tokens_weight: float = Field(16.0, ge=0)
    generator_layers: int = Field(1, ge=1)
    detection_weight: float = Field(50.0, gt=0)
    rounds: int = Field(3, ge=1, le=16)
    round_temperature: float = Field(0.5, gt=0)
    round_weight: float = Field(3.25, gt=0)
    correction_rate: float = Field(0.1, ge=0, le=1)


class AugmentationConfig(Settings):
    used_when = {key: {"augment_samples": bool} for key in ("augment_temperature", "augment_questions")}

    augment_samples: int = Field(0, ge=0)
    augment_temperature: float = Field(1.0, gt=0)
    augment_questions: int | None = Field(None, ge=1)


class SpanObjectiveConfig(Settings):
    no_answer_weight: float = Field(1.0, gt=0)
    word_dropout: float = Field(0.0, ge=0, le=1)


class SpanTrainingConfig(TrainingConfig, SpanObjectiveConfig, WindowConfig):
    unsearchable = TrainingConfig.unsearchable | {"cheap_rungs"}
    # Starting weights bring their own tokenizer.
    used_when = {
        **{key: {"model": [None]} for key in ("vocab_size", "split", "lowercase", "vectors")},
        "vector_width": {"model": [None], "vectors": lambda name: bool(name) and name.endswith(LEARNED)},
        "empty_windows": {"crop_length": [None]},
    }

    model: str | None = Field(None, min_length=1)
    keep_head: bool = switch(True, former=False)
    cpu_bf16: bool = False
    examples_share: float = Field(1.0, gt=0, le=1)
    empty_windows: float | None = Field(None, ge=0)
    every_answer: bool = False
    cheap_rungs: bool = switch(True, former=False)

    @model_validator(mode="after")
    def _answers_keep_their_places(self) -> Self:
        if self.every_answer and self.focus_length:
            raise ValueError("every_answer does not work with focus_length. Set one of them to false or null")
        return self
