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
    """A model that a stage takes from an earlier phase. The built-in stages take only built-in models."""

    kind: str
    """The kind of model, which the earlier phase's stage must list in its `makes`."""
    many: bool = False
    """Whether the stage takes a list of models, which a trial gets as the inputs ROLE_1, ROLE_2 and so on."""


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
    """What a stage is given for one trial."""

    # Paths are absolute, because workers run in another directory.
    dataset: "Dataset"
    """The data, which is read as in `dataset.split("dev")`.

    A split has `contexts`, each with `article` and `text`, and `questions`, each with `id`, `text`, `context` as an
    index, `answers`, and one answer's `start` and `end`.
    """
    cache: Path
    """A folder that all trials share."""
    folder: TrialFolder
    """The trial's own folder, as `folder.path`, which holds `folder.checkpoint` and the folder `folder.model`.

    The model's files are checksummed when the trial completes, so do not change them later.
    """
    inputs: Mapping[str, Path]
    """The model's folder for each of the stage's `inputs`."""
    rungs: tuple[int, ...]
    """The numbers of examples at which to report."""
    seed: int
    """The trial's random seed."""
    resources: Mapping[str, Path] = field(default_factory=dict)
    """The cached folder behind each setting that names one."""
    deadline: float | None = None
    """With `--hours`, the `time.time()` by which to complete, with fewer examples if need be, or else None.

    A trial that reports later is pruned, once its phase has a complete trial.
    """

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
    """The base class of one kind of training. A search file names your subclass as `module:Class`.

    The module may lie beside the search file, or anywhere that Python finds it. Import torch inside the methods, so
    that a mistake in a search file is reported at once.
    """

    config_type: type[Config]
    """A subclass of `StageConfig`, a frozen pydantic model whose fields are the keys of `config` and `space`."""
    version: ClassVar[int]
    """Raise this number when the same settings begin to give another result. Older runs are then refused."""
    rank_by: ClassVar[RankBy] = "f1"
    resumes: ClassVar[bool] = False
    """Whether trials can pause at rungs, which lets a search try more of them. The default is False.

    If it is True, `run` must save its state to `trial.folder.checkpoint`, in any format, before each "rung" report.
    Where that file exists, `run` must yield the earlier reports again, as a kill may have lost the last, and go on from
    there. The file is deleted when the trial ends.
    """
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
    """The kinds of model that later phases can take: "encoder", "answers", or your own, as in `("counts",)`."""
    inputs: ClassVar[Mapping[str, Input]] = {}
    """What this stage takes from earlier phases, as in `{"parent": Input("counts")}`."""
    replaces_inputs: ClassVar[str | None] = None
    """The setting that makes the inputs needless, where the search gives it one fixed value."""
    per_input: ClassVar[Mapping[str, str]] = {}
    """The settings that have one value for each model of an input of many, each with that input's name."""
    resources: ClassVar[Mapping[str, Fetch]] = {}
    """The settings that name a file or a download, each with the function that fetches it before any trial starts."""

    @abstractmethod
    def run(self, config: Config, trial: TrialContext) -> Iterator[Report]:
        """Trains one trial, and yields a `Report` at each of `trial.rungs` and once the model is saved.

        A pruned trial is not asked for more reports, and an exception fails the trial. After a restart `run` begins
        again, and repeated reports are ignored. A trial that computes nothing for 15 minutes is ended as hung, unless
        it yields "progress" reports or `stall_minutes` is set.

        Args:
            config: An instance of `config_type`.
            trial: The `Trial`.
        """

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
        """Returns a saved model's metrics at its own threshold. Unless you override it, the winner has no test score.

        Args:
            model: The model's folder.
            dataset, split: The data, as in `Trial`, and the name of the split to score.
        """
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
