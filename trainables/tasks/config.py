"""Settings of the tasks and their losses."""

from typing import Literal

from pydantic import Field

from trainables.batching.config import WindowConfig
from trainables.core.settings import Settings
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
    pass
