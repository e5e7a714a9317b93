"""Where a phase's inputs come from, and whether they suit its stage."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from search_spaces.schema import Phase
from trainables.core.registry import find_stage

ORIGIN = re.compile(r"(run:(?P<run>[^/:]+)(/(?P<of_run>[\w-]+))?|(?P<phase>[\w-]+))(:best(?P<best>[1-9]\d{0,2}))?")


@dataclass(frozen=True)
class Origin:
    """Where an input's models come from: `PHASE`, `run:NAME` or `run:NAME/PHASE`, each with an optional `:bestK`."""

    run: str | None
    phase: str | None
    """None stands for the other run's last phase."""
    best: int
    """How many of the best models are taken."""

    @classmethod
    def parse(cls, text: str) -> "Origin":
        """Reads an origin as a search file writes it, or raises ValueError."""
        if not (found := ORIGIN.fullmatch(text)):
            raise ValueError(f"'{text}' names no input. Write PHASE, run:NAME or run:NAME/PHASE, and :best3 for three")
        return cls(found["run"], found["phase"] or found["of_run"], int(found["best"] or 1))


def origins_of(phase: Phase, role: str) -> list[Origin]:
    """Returns the origins of one of the phase's inputs."""
    written = phase.inputs[role]
    return [Origin.parse(text) for text in ([written] if isinstance(written, str) else written)]


def origins(phase: Phase) -> Iterator[tuple[str, Origin]]:
    """Yields every origin of the phase's inputs, each with the input's name."""
    return ((role, origin) for role in phase.inputs for origin in origins_of(phase, role))


def check_kind(phase: Phase, role: str, parent_stage: str) -> None:
    """Raises ValueError unless the parent's stage makes what this input takes."""
    kind = find_stage(phase.stage).inputs[role].kind
    if kind not in find_stage(parent_stage).makes:
        raise ValueError(f"'{role}' takes a stage that makes '{kind}', and '{parent_stage}' does not. Name another")


def needed(phases: Mapping[str, Phase]) -> dict[str, Phase]:
    """Returns the phases to run, which leaves out the `on_demand` ones that no later phase takes as input."""
    wanted = {name for name, phase in phases.items() if not phase.on_demand} | {list(phases)[-1]}
    for name, phase in reversed(list(phases.items())):
        if name in wanted:
            wanted |= {origin.phase for _, origin in origins(phase) if origin.phase and not origin.run}
    return {name: phase for name, phase in phases.items() if name in wanted}
