"""Settings of the losses."""

from typing import Literal

from pydantic import Field

from trainables.settings import Settings


class PretrainingObjectiveConfig(Settings):
    objective: Literal["mlm", "all_tokens"] = "all_tokens"
    mask_rate: float = Field(0.25, gt=0, le=1)
    samples: int = Field(3, ge=1)
    temperature: float = Field(2.0, gt=0)
    all_tokens_weight: float = Field(16.0, ge=0)


class SpanObjectiveConfig(Settings):
    no_answer_weight: float = Field(1.0, gt=0)
