"""What a stage is, and what it is given."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from trainables.core.reports import RankBy, Report
from trainables.core.settings import StageConfig

if TYPE_CHECKING:
    from trainables.datasets.dataset import Dataset

Config = TypeVar("Config", bound=StageConfig)
Fetch = Callable[[str, Path], Path | None]
"""Brings what a setting names into the cache, or raises InputError. None if there is nothing to bring."""


@dataclass(frozen=True)
class Input:
    kind: str
    """One of the `makes` of the stage behind it."""
    many: bool = False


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

    @property
    def checksums(self) -> Path:
        return self.path / "trial-checksums.json"


@dataclass(frozen=True)
class TrialContext:
    """What a stage is given for one trial. Paths are absolute, because workers run in another directory."""

    dataset: "Dataset"
    cache: Path
    folder: TrialFolder
    inputs: Mapping[str, Path]
    """The model folder behind each of the stage's inputs. An input of many is ROLE_1, ROLE_2 and so on."""
    rungs: tuple[int, ...]
    seed: int
    resources: Mapping[str, Path] = field(default_factory=dict)
    """The cached folder behind each setting that names one."""
    deadline: float | None = None
    """By `time.time`. A stage that cannot do all its examples by then should complete early, with what it has."""

    def listed(self, role: str) -> list[Path]:
        return [model for name, model in self.inputs.items() if name.rpartition("_")[0] == role]


@dataclass(frozen=True)
class PhaseFacts:
    """What is known of a phase just before its first trial."""

    dataset: "Dataset"
    cache: Path
    inputs: Mapping[str, Path]
    resources: Mapping[str, Path] = field(default_factory=dict)
    seconds: float | None = None
    """The phase's share of `--hours`."""
    cpus: int = 1
    """The cores that one trial gets."""


class Stage(ABC, Generic[Config]):
    """A config, a version, and a run that yields reports. To prune is to stop asking.

    A stage's module imports torch only inside its methods, so that search files are checked quickly.
    """

    config_type: type[Config]
    version: ClassVar[int]
    """Raised when the same config and inputs begin to give another result."""
    rank_by: ClassVar[RankBy] = "f1"
    resumes: ClassVar[bool] = False
    """Whether `run` goes on from its checkpoint, so that a trial can pause at a rung."""
    is_pretrained: ClassVar[bool] = False
    """Whether its model is a downloaded encoder, for which more memory and time are planned."""
    is_untrained: ClassVar[bool] = False
    """Whether it only scores a download. Every point is then tried, and the best is a rival of the run's winner."""
    makes: ClassVar[tuple[str, ...]] = ()
    """What later phases can take from it: "encoder", "answers", or a word of a user's own."""
    inputs: ClassVar[Mapping[str, Input]] = {}
    per_input: ClassVar[Mapping[str, str]] = {}
    """Settings that have one value for each model of an input of many."""
    resources: ClassVar[Mapping[str, Fetch]] = {}
    """Settings that name a file or a download, which is fetched before any trial starts."""

    @abstractmethod
    def run(self, config: Config, trial: TrialContext) -> Iterator[Report]:
        """Yields a "rung" report at each of `trial.rungs`, and last a "complete" one, with the model saved."""

    def check_inputs(self, config: Config, inputs: Mapping[str, Any]) -> None:
        """Raises ValueError if this config cannot follow its inputs' configs, of which some may be absent."""

    def handed_on(self, config: Config, inputs: Mapping[str, Any]) -> Any:
        """The config that a later phase's `check_inputs` gets for this one, given those of its own inputs."""
        return config

    def check_models(self, config: Config, inputs: Mapping[str, Path]) -> None:
        """Raises ValueError if this config cannot follow its inputs' saved models, of which some may be absent."""

    def fitted(self, config: Config, facts: PhaseFacts) -> Config:
        """The config as the phase's trials run it. It may depend on timings, so it is asked for once and stored."""
        return config.fitted_to(facts.dataset.counts()["train"]["questions"])

    def check_resources(self, config: Config, resources: Mapping[str, Path]) -> None:
        """Raises ValueError if this config does not suit what was fetched for it."""

    def score(self, model: Path, dataset: "Dataset", split: str) -> dict[str, float] | None:
        """A saved model's metrics on a split, at its own threshold. None if it answers no questions."""
        return None
