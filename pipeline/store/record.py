"""The content of a run's run.json: what the run was asked to do, and what it has found beside its trials."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, model_validator

from pipeline.store.verdict import FinalistKind, Verdict
from search_spaces.schema import Dimension, Phase, Search
from trainables.core.errors import printable
from trainables.core.stage import find_stage
from trainables.core.storage import Record
from trainables.core.upgrades import RUN_FORMAT

FREE_TO_CHANGE = frozenset(
    {"trials", "time_share", "on_demand", "keep_models", "stall_minutes"}
    | {"trials_per_gpu", "cpus_per_trial", "gpus_per_trial"}
)


class PhaseDefinition(BaseModel):
    """A phase of the search file, with its stage's version and without the keys that are free to change."""

    model_config = ConfigDict(extra="allow", defer_build=True)

    stage: str
    version: int
    config: dict[str, Any]
    space: dict[str, Dimension]

    @property
    def options(self) -> dict[str, Any]:
        """The phase's other keys, such as `inputs` and `first_rung`."""
        return self.model_extra or {}

    @model_validator(mode="before")
    @classmethod
    def _fill_in_switches(cls, stored: Any) -> Any:
        return Phase.former_values() | stored


class RunDefinition(BaseModel):
    """All that must stay the same for a run's trials to be comparable."""

    model_config = ConfigDict(defer_build=True)

    scale: str
    seed: int
    max_questions: int | None
    data: str
    """The data set's key in the cache."""
    phases: dict[str, PhaseDefinition]
    resources: dict[str, str] = {}
    """The cache key of each download or file that a setting names."""

    @classmethod
    def of(cls, search: Search, scale: str, seed: int, data: str, resources: Mapping[str, str]) -> Self:
        """Defines a run of this search on this data."""
        phases = {
            name: PhaseDefinition(
                **phase.model_dump(mode="json", exclude=set(FREE_TO_CHANGE)), version=find_stage(phase.stage).version
            )
            for name, phase in search.phases.items()
        }
        return cls(
            scale=scale,
            seed=seed,
            max_questions=search.max_questions,
            data=data,
            phases=phases,
            resources={**resources},
        )


class WarmStart(BaseModel):
    """The points that each phase tries first, and the earlier run that they come from."""

    run: str
    points: dict[str, list[dict[str, Any]]]


class Folds(BaseModel):
    """The trainings that cross-validate the winning settings, as they were planned from the time that was left."""

    study: str
    count: int
    examples: int
    """The length of each."""
    winners: str
    """The key of the phases' best trials when they were planned. They no longer count once that key changes."""


class Finalist(BaseModel):
    """An average, a refit, a soup or an ensemble that the run kept in place of its best trial."""

    kind: FinalistKind
    study: str
    trials: list[str]
    """The names of the trials that it was made from."""
    winners: str
    """The key of the phases' best trials when it was made. It no longer counts once that key changes."""
    rivals: dict[str, dict[str, float]] = {}
    """For an average, the metrics on train and dev of each model that the run began with, by "study/trial"."""


class RunRecord(Record):
    """The content of run.json."""

    stored_as = RUN_FORMAT

    id: str
    definition: RunDefinition
    data_label: Annotated[str, AfterValidator(printable)]
    data_counts: dict[str, dict[str, int]]
    storage: str | None
    """The folder of the cache and the models. None stands for the default, so that a home can be moved."""
    studies: dict[str, str] = {}
    """Each phase's current study."""
    test_scores: dict[str, dict[str, float]] = {}
    """The metrics on test of each trial that has been the winner, by "study/trial"."""
    out_of_time: dict[str, int] = {}
    """The studies that `--hours` ended, with the number of trials that was asked for."""
    verdict: Verdict | None = None
    warm_start: WarmStart | None = None
    tracking_uri: str | None = None
    """The last tracker that was asked for, without its password."""
    built_in: dict[str, str] | None = None
    """The name and text of the built-in search that the run began with, if any. None if that was not stored."""
    sized_for_hours: float | None = None
    """The `--hours` that chose among the search file's `from_hours`. A run that goes on keeps that choice."""
    data_revision: str | None = None
    """The commit of a hub data set."""
    tries_ensemble: bool = False
    """Whether an ensemble of the best trials is a last candidate."""
    tries_soup: bool = False
    """Whether an average of the best trials' weights is a last candidate. An earlier run keeps its winner."""
    cross_validates: bool | None = False
    """Whether the winning settings are cross-validated. None until the last phase begins, when the time decides it."""
    folds: Folds | None = None
    final: Finalist | None = None
    best_input: str | None = None
    """The key of the best model that the last phase began with, such as a classifier's solver, if it has one."""

    @property
    def is_sample(self) -> bool:
        """Whether the run's data is the bundled sample."""
        return self.data_label == "sample"

    @property
    def has_test(self) -> bool:
        """Whether there is a test split to score on. One with no answer at all has had them withheld."""
        test = self.data_counts.get("test")
        return test is not None and test["unanswerable"] < test["questions"]
