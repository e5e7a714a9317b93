"""Works out, before any trial, which hub encoders each phase may start from, and what they rule out."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pipeline.plan.parents import Parent
from pipeline.plan.resources import Resources
from search_spaces.schema import Choice, Conditions, Origin, Phase, Search, origins_of
from trainables.core.errors import InputError
from trainables.core.stage import find_stage
from trainables.models.config import is_bert_like
from trainables.stages.base import TEACHER, SpanStage

OtherRuns = Mapping[Origin, list[Parent]]


class Start(NamedTuple):
    """A hub encoder that trials with a config may start from. An earlier phase may train it first."""

    config: Any
    folder: Path
    name: str


def check_starts(search: Search, resources: Resources, in_other_runs: OtherRuns) -> None:
    """Raises InputError if a phase could not start from an encoder that reaches it through an earlier phase."""
    for name, phase in search.phases.items():
        if isinstance(stage := find_stage(phase.stage), SpanStage):
            for start in _starts(search, phase, resources, in_other_runs):
                try:
                    stage.check_start(*start)
                except ValueError as error:
                    raise InputError(f"phase '{name}': {error}. Change it with --set.") from error


def notes_on_starts(search: Search, resources: Resources, in_other_runs: OtherRuns) -> list[str]:
    """Says which of the search's settings cannot take effect on the encoders that it names."""
    notes = list(_on_teacher(search, resources))
    for phase in search.phases.values():
        if isinstance(stage := find_stage(phase.stage), SpanStage):
            for start in _starts(search, phase, resources, in_other_runs):
                notes += stage.limits_of_start(*start)
    return [f"note: {note}" for note in dict.fromkeys(notes)]


def conditions_with_starts(phase: Phase, resources: Resources, parents: Mapping[str, Parent]) -> Conditions:
    """Returns the phase's conditions, by which a setting is also searched only with a `model` that it can affect."""
    conditions = dict(phase.conditions)
    if isinstance(stage := find_stage(phase.stage), SpanStage) and phase.space:
        unused: dict[Choice, set[str]] = {}
        for config in phase.outermost_configs():
            parent = parents.get(stage.input_to_start_from(config["model"]))
            folder = resources.of_trial(phase.stage, config).get("model") or (parent.model if parent else None)
            unused[config["model"]] = stage.unused_with(folder) if folder else set()
        for key in set().union(*unused.values()):
            written = conditions.get(key, {})
            models = [model for model in written.get("model", unused) if key not in unused.get(model, ())]
            conditions[key] = written | {"model": models}
    return conditions


def _starts(search: Search, phase: Phase, resources: Resources, in_other_runs: OtherRuns) -> Iterator[Start]:
    """Yields the starts of trial 0 and of the trials at the edges of the space, if the phase takes a hub encoder."""
    stage = find_stage(phase.stage)
    if getattr(stage, "family", None) != "hub":
        return
    for each in phase.outermost_configs():
        config, found = stage.config_type(**each), {}
        if folder := resources.of_trial(phase.stage, each).get("model"):
            found[folder] = f"'{each['model']}'"
        elif isinstance(stage, SpanStage) and (role := stage.input_to_start_from(each["model"])) in phase.inputs:
            for origin in origins_of(phase, role):
                if origin.run:
                    found |= {parent.model: f"run '{origin.run}'" for parent in in_other_runs[origin]}
                else:
                    earlier = _starts(search, search.phases[str(origin.phase)], resources, in_other_runs)
                    found |= {start.folder: start.name for start in earlier}
        yield from (Start(config, folder, name) for folder, name in found.items())


def _on_teacher(search: Search, resources: Resources) -> Iterator[str]:
    """Yields a note if students are to be cut from a teacher that cannot be cut."""
    configs = [each for phase in search.phases.values() for each in phase.outermost_configs()]
    teachers = {each[TEACHER] for each in configs if each.get(TEACHER) in resources.folders}
    for teacher in sorted(each for each in teachers if not is_bert_like(resources.folders[each])):
        for config in (each for each in configs if each.get("model") == TEACHER and "small_encoder" in each):
            yield (
                f"no student can be cut from the teacher '{teacher}', which is not like BERT or RoBERTa. "
                f"'{config['small_encoder']}' takes its place as a start."
            )
