"""What a stage is, and what it is given."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from trainables.data.dataset import Dataset
from trainables.reports import RankBy, Report
from trainables.training.config import TrainingConfig

Config = TypeVar("Config", bound=TrainingConfig)


@dataclass(frozen=True)
class TrialFolder:
    path: Path

    @property
    def model(self) -> Path:
        return self.path / "model"

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint.safetensors"

    @property
    def dev_spans(self) -> Path:
        return self.path / "dev-spans.npz"


@dataclass(frozen=True)
class Trial:
    """Paths are absolute, because workers run in another directory."""

    dataset: Dataset
    cache: Path
    folder: TrialFolder
    inputs: Mapping[str, Path]
    """The model folder behind each of the stage's inputs."""
    rungs: tuple[int, ...]
    seed: int


class Stage(ABC, Generic[Config]):
    """A config, a version, and a run that yields reports. To prune is to stop asking.

    A stage's module imports torch only inside its methods, so that search files are checked quickly.
    """

    config_type: type[Config]
    version: ClassVar[int]
    """Raised when the same config and inputs begin to give another result."""
    rank_by: ClassVar[RankBy] = "f1"
    inputs: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def run(self, config: Config, trial: Trial) -> Iterator[Report]:
        """Yields a "rung" report at each of `trial.rungs`, and last a "complete" one, with the model saved."""

    def check_inputs(self, config: Config, inputs: Mapping[str, Any]) -> None:
        """Raises ValueError if this config cannot follow its inputs' configs."""

    def score(self, model: Path, dataset: Dataset, split: str) -> dict[str, float] | None:
        """A saved model's metrics on a split, at its own threshold. None if it answers no questions."""
        from trainables.span_task import score_saved_model

        return score_saved_model(model, dataset.split(split))
