"""The settings that every stage which trains on windows has."""

from trainables.data.config import WindowConfig
from trainables.objectives.config import SpanObjectiveConfig
from trainables.training.config import TrainingConfig


class SpanTrainingConfig(TrainingConfig, SpanObjectiveConfig, WindowConfig):
    pass
