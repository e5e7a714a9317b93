"""Settings of the tasks and their losses."""

from typing import Literal, Self

from pydantic import Field, model_validator

from trainables.batching.config import WindowConfig
from trainables.core.settings import Settings, switch
from trainables.training.config import TrainingConfig


class PretrainingObjectiveConfig(Settings):
    objective: Literal["mlm", "all_tokens", "replaced_tokens", "denoising"] = "all_tokens"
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
    augment_samples: int = Field(0, ge=0)
    augment_temperature: float = Field(1.0, gt=0)
    augment_questions: int | None = Field(None, ge=1)


class SpanObjectiveConfig(Settings):
    no_answer_weight: float = Field(1.0, gt=0)
    word_dropout: float = Field(0.0, ge=0, le=1)


class SpanTrainingConfig(TrainingConfig, SpanObjectiveConfig, WindowConfig):
    unsearchable = TrainingConfig.unsearchable | {"cheap_rungs"}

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
