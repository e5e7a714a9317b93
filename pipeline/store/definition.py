"""All that must stay the same for a run's trials to be comparable."""

from collections.abc import Mapping
from typing import Any, Self

from search_spaces.schema import Dimension, Phase, Search, dimension_from_stored
from trainables.core.registry import find_stage
from trainables.core.settings import Settings

FREE_TO_CHANGE = frozenset(
    {"trials", "time_share", "on_demand", "keep_models", "stall_minutes"}
    | {"trials_per_gpu", "cpus_per_trial", "gpus_per_trial"}
)


class PhaseDefinition(Settings):
    stage: str
    version: int
    config: dict[str, Any]
    space: dict[str, Dimension]
    options: dict[str, Any]
    """The phase's other keys, such as `inputs` and `first_rung`, without those that are free to change."""

    @classmethod
    def of(cls, phase: Phase) -> Self:
        written = phase.model_dump(mode="json", exclude=set(FREE_TO_CHANGE))
        return cls.from_stored(written | {"version": find_stage(phase.stage).version})

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        options = {key: value for key, value in stored.items() if key not in cls.model_fields}
        return cls(
            stage=stored["stage"],
            version=stored["version"],
            config=stored["config"],
            space={key: dimension_from_stored(each) for key, each in stored["space"].items()},
            options={key: value for key, value in Phase.former_values().items() if key not in FREE_TO_CHANGE} | options,
        )

    def to_stored(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"options"}) | self.options


class RunDefinition(Settings):
    scale: str
    seed: int
    max_questions: int | None
    data: str
    """The data set's key in the cache."""
    phases: dict[str, PhaseDefinition]
    resources: dict[str, str]
    """The cache key of each download or file that a setting names."""

    @classmethod
    def of(cls, search: Search, scale: str, seed: int, data: str, resources: Mapping[str, str]) -> Self:
        return cls(
            scale=scale,
            seed=seed,
            max_questions=search.max_questions,
            data=data,
            phases={name: PhaseDefinition.of(phase) for name, phase in search.phases.items()},
            resources=dict(resources),
        )

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        return cls(
            scale=stored["scale"],
            seed=stored["seed"],
            max_questions=stored["max_questions"],
            data=stored["data"],
            phases={name: PhaseDefinition.from_stored(phase) for name, phase in stored["phases"].items()},
            resources=stored.get("resources", {}),
        )

    def to_stored(self) -> dict[str, Any]:
        return self.model_dump(mode="json") | {"phases": {name: p.to_stored() for name, p in self.phases.items()}}
