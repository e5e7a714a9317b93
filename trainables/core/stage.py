"""What a stage is, what it is given, and how it is found by its name."""

import importlib
import inspect
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from trainables.core.errors import InputError, suggest
from trainables.core.reports import RankBy, Report, Throughput
from trainables.core.settings import StageConfig

if TYPE_CHECKING:
    from trainables.datasets.dataset import Dataset

Config = TypeVar("Config", bound=StageConfig)
Fetch = Callable[[str, Path], Path | None]
"""A function that brings what a setting names into the cache, and returns its folder or raises InputError.

It returns None if there is nothing to bring.
"""

BUILT_IN = {
    "adapt": "trainables.stages.hub:Adapt",
    "average": "trainables.stages.average:Average",
    "bidaf": "trainables.stages.bidaf:Bidaf",
    "bidaf_classifier": "trainables.stages.bidaf:BidafClassifier",
    "distil": "trainables.stages.shrink:Distil",
    "ensemble": "trainables.stages.ensemble:Ensemble",
    "finetune": "trainables.stages.finetune:Finetune",
    "hub": "trainables.stages.hub:Hub",
    "hub_classifier": "trainables.stages.hub:HubClassifier",
    "pretrain": "trainables.stages.pretrain:Pretrain",
    "quantized": "trainables.stages.shrink:Quantized",
    "scratch": "trainables.stages.scratch:Scratch",
    "teacher": "trainables.stages.shrink:Teacher",
    "untrained": "trainables.stages.untrained:Untrained",
}


@dataclass(frozen=True)
class Input:
    """A model that a stage takes from an earlier phase, or with `many` a list of them."""

    kind: str
    """The kind of model, which the earlier phase's stage must list in its `makes`."""
    many: bool = False


@dataclass(frozen=True)
class TrialFolder:
    """The folder of one trial, and the places of the files in it."""

    path: Path

    @property
    def model(self) -> Path:
        """The folder in which the trial saves its model."""
        return self.path / "model"

    @property
    def checkpoint(self) -> Path:
        """The file from which the trial goes on after a pause or a restart."""
        return self.path / "checkpoint.safetensors"

    @property
    def dev_spans(self) -> Path:
        """The file of the model's best spans for each dev question."""
        return self.path / "dev-spans.npz"

    @property
    def checksums(self) -> Path:
        """The file of the checksums of the model and of its dev spans."""
        return self.path / "trial-checksums.json"

    @property
    def heartbeat(self) -> Path:
        """The file that the trial keeps touching while it computes."""
        return self.path / ".heartbeat"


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
    """The `time.time()` by which to complete, with fewer examples if need be. None if there is no limit."""

    def listed(self, role: str) -> list[Path]:
        """Returns the model folders of an input of many, in their order."""
        return [model for name, model in self.inputs.items() if name.rpartition("_")[0] == role]


@dataclass(frozen=True)
class PhaseFacts:
    """What is known of a phase just before its first trial."""

    dataset: "Dataset"
    cache: Path
    inputs: Mapping[str, Path]
    resources: Mapping[str, Path] = field(default_factory=dict)
    seconds: float | None = None
    """The time that the phase may take, which is its share of `--hours`."""
    cpus: int = 1
    """The cores that one trial gets."""
    throughput: Mapping[str, Throughput | None] = field(default_factory=dict)
    """How quickly each input's model scores, where its trial reported that."""
    choices: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """The values that the phase searches, for each setting that lists them."""


class Stage(ABC, Generic[Config]):
    """One kind of training: a config, a version, and a `run` that yields reports. To prune is to stop asking.

    A stage's module imports torch only inside its methods, so that search files are checked quickly.
    """

    config_type: type[Config]
    version: ClassVar[int]
    """The stage's version. Raise it when the same config and inputs begin to give another result."""
    rank_by: ClassVar[RankBy] = "f1"
    resumes: ClassVar[bool] = False
    """Whether `run` goes on from its checkpoint, so that a trial can pause at a rung."""
    is_pretrained: ClassVar[bool] = False
    """Whether its model is a downloaded encoder, for which more memory and time are planned."""
    is_untrained: ClassVar[bool] = False
    """Whether it only scores a download. Every point is then tried, and the best is a rival of the run's winner."""
    can_be_averaged: ClassVar[bool] = False
    """Whether its trials stay so near their start that their weights can be averaged, as cross-validation needs."""
    trades_for_speed: ClassVar[bool] = False
    """Whether its trials give up F1 for speed, so that latency has a say in the winner and in which models are kept."""
    works_until_deadline: ClassVar[bool] = False
    """Whether its one trial uses all of the phase's time, so that `examples` is only a limit."""
    makes: ClassVar[tuple[str, ...]] = ()
    """The kinds of model that later phases can take from the stage: "encoder", "answers", or a user's own word."""
    inputs: ClassVar[Mapping[str, Input]] = {}
    replaces_inputs: ClassVar[str | None] = None
    """The setting that makes the inputs needless, where the search gives it one fixed value."""
    per_input: ClassVar[Mapping[str, str]] = {}
    """The settings that have one value for each model of an input of many, each with that input's name."""
    resources: ClassVar[Mapping[str, Fetch]] = {}
    """The settings that name a file or a download, each with the function that fetches it before any trial starts."""

    @abstractmethod
    def run(self, config: Config, trial: TrialContext) -> Iterator[Report]:
        """Yields a "rung" report at each of `trial.rungs`, and last a "complete" one, with the model saved."""

    def ranked_by(self, config: Config) -> str:
        """Returns the metric that ranks trials with this config, unless the phase names another."""
        return self.rank_by

    def check_inputs(self, config: Config, inputs: Mapping[str, Any]) -> None:
        """Raises ValueError if this config cannot follow its inputs' configs, of which some may be absent."""

    def handed_on(self, config: Config, inputs: Mapping[str, Any]) -> Any:
        """Returns the config that a later phase's `check_inputs` gets for this one, given those of its inputs."""
        return config

    def check_models(self, config: Config, inputs: Mapping[str, Path]) -> None:
        """Raises ValueError if this config cannot follow its inputs' saved models, of which some may be absent."""

    def fitted(self, config: Config, facts: PhaseFacts) -> Config:
        """Returns the config that the phase's trials run. It may depend on timings, so it is stored once made."""
        return config.fitted_to(facts.dataset.counts()["train"]["questions"])

    def check_resources(self, config: Config, resources: Mapping[str, Path]) -> None:
        """Raises ValueError if this config does not suit what was fetched for it."""

    def check_feasible(self, trials: Sequence[tuple[Config, Mapping[str, Path]]], dataset: "Dataset") -> None:
        """Raises InputError if no trial of a new run could succeed on this data.

        `trials` are trial 0 and those at the edges of the space, each with its resources and those of earlier phases.
        """

    def score(self, model: Path, dataset: "Dataset", split: str) -> dict[str, float] | None:
        """Returns a saved model's metrics on a split, at its own threshold, or None if it answers no questions."""
        return None


def look_for_stages_in(folder: Path | None) -> None:
    """Lets Python import a user's own stages from this folder."""
    if folder and str(folder) not in sys.path:
        sys.path.append(str(folder))  # It goes last, so that a user's file shadows no library.


def find_stage(name: str) -> Stage[Any]:
    """Returns the stage with a built-in name or at `package.module:Class`. Raises InputError if there is none."""
    module_name, colon, class_name = BUILT_IN.get(name, name).partition(":")
    if not colon:
        raise InputError(f"unknown stage '{name}'. {suggest(name, BUILT_IN)}")
    try:
        found = getattr(importlib.import_module(module_name), class_name)
    except Exception as error:  # A user's module may raise anything.
        raise InputError(
            f"stage '{name}' cannot be imported ({error}). Check its name, and put its module beside the search file."
        ) from error
    complete = all(hasattr(found, attribute) for attribute in ("config_type", "version"))
    if not (isinstance(found, type) and issubclass(found, Stage) and complete) or inspect.isabstract(found):
        raise InputError(f"'{name}' is not a stage. Subclass Stage, with config_type, version and run.")
    if not (isinstance(found.config_type, type) and issubclass(found.config_type, StageConfig)):
        raise InputError(f"'{name}' is not a stage. Make its config_type a subclass of StageConfig.")
    return found()
