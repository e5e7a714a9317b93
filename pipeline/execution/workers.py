"""Describes the machines that a search has or can get, and decides how a phase's trials share them."""

import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Self

from pipeline.plan.machine import SMALL_TRIAL_BYTES, trials_that_fit
from pipeline.scheduling.rules import may_fill_time
from search_spaces.schema import FEWEST_RANDOM_TRIALS, Phase
from trainables.core.errors import InputError
from trainables.core.hardware import Hardware
from trainables.core.stage import BUILT_IN, find_stage

SCALES_TO = "SPANTUNE_SCALES_TO"
GROUP = re.compile(r"(?P<count>\d{1,4})x(?P<cpus>\d+)cpu(\+(?P<gpus>\d+)gpu)?")
MOST_NODES = 1000
CORES_OF_A_LONG_TRIAL = 4
"""The cores for each trial in a race of pretrained encoders, where a longer trial gains more than a second one."""

Level = Literal["ok", "warning", "problem"]


class Node(NamedTuple):
    """The size of one machine."""

    cpus: int
    gpus: int
    memory: int | None = None
    """The bytes that the node has for trials. A node that is yet to come may not say."""

    def __str__(self) -> str:
        return describe_size(self.cpus, self.gpus)


@dataclass(frozen=True)
class Workers:
    """The share of a machine that each of a phase's trials gets, and how many may run at once."""

    most: int
    """How many trials may run at once, however many machines there are."""
    cpus: int
    gpus: float
    memory: float = SMALL_TRIAL_BYTES
    """The bytes that each trial is expected to take."""

    @classmethod
    def sharing(cls, nodes: Sequence[Node], phase: Phase, memory: float = SMALL_TRIAL_BYTES) -> Self:
        """Sizes a phase's workers so that as many trials run at once as the nodes hold, and those share the cores.

        A small model gains little from a second thread, so a second trial is the better use of a core. Without GPUs,
        half the trials at most run at once, so that TPE has results to go by.
        """
        gpus, trials = sum(node.gpus for node in nodes), phase.most_trials
        wanted = min(gpus, 1) if phase.gpus_per_trial is None else phase.gpus_per_trial
        # Few trials spread over the GPUs before any share one.
        together = min(phase.trials_per_gpu, math.ceil(trials / max(1, gpus))) if wanted == 1 else 1
        # Where no trial waits for results to be drawn by, holding one back would idle the cores that it may not use.
        all_at_once = wanted or (phase.cpus_per_trial and (trials <= FEWEST_RANDOM_TRIALS or not phase.space))
        stage = find_stage(phase.stage) if may_fill_time(phase) else None
        is_long = not wanted and stage and stage.is_pretrained and not stage.trades_for_speed  # Students are small.
        cpus = max(1, min(CORES_OF_A_LONG_TRIAL, max((node.cpus for node in nodes), default=1))) if is_long else 1
        most = trials if all_at_once else (trials + 1) // 2
        least = cls(most, phase.cpus_per_trial or cpus, wanted / together, memory)
        if phase.cpus_per_trial or not (count := least.count_on(nodes)):
            return least
        sizes = [replace(least, cpus=cpus) for cpus in range(1, max(node.cpus for node in nodes) + 1)]
        roomiest = next(workers for workers in reversed(sizes) if workers.count_on(nodes) == count)
        # Ray fills a node by its cores, so each trial takes as many as keep every node within its memory.
        return next(workers for workers in sizes[roomiest.cpus - 1 :] if not workers._may_overfill(nodes))

    def count_on(self, nodes: Sequence[Node]) -> int:
        """Returns how many trials can run at once on these nodes, by their cores, GPUs and memory."""
        return min(self.most, sum(min(self._slots_on(node), self._fitting_in(node)) for node in nodes))

    def _slots_on(self, node: Node) -> int:
        return min(node.cpus // self.cpus, int(node.gpus / self.gpus + 1e-6) if self.gpus else self.most)

    def _fitting_in(self, node: Node) -> int:
        return self.most if node.memory is None else trials_that_fit(node.memory, self.memory)

    def _may_overfill(self, nodes: Sequence[Node]) -> bool:
        count = self.count_on(nodes)
        return any(min(count, self._slots_on(node)) > self._fitting_in(node) for node in nodes)

    def __str__(self) -> str:
        return describe_size(self.cpus, self.gpus)


def describe_size(cpus: int, gpus: float) -> str:
    """Puts a size into words, as in "4 CPUs and 1 GPU"."""
    return f"{cpus} CPU{'s' * (cpus != 1)} and {f'{gpus:.2g}' if gpus else 'no'} GPU{'s' * (gpus > 1)}"


def describe_devices(devices: Iterable[tuple[str, str]]) -> str:
    """Names each kind of device once with its precision, as in "Tesla T4, fp16; NVIDIA H100, bf16"."""
    return "; ".join(dict.fromkeys(", ".join(filter(None, device)) for device in devices))


def describe_workers(name: str, phase: Phase, workers: Workers, count: int, machines: Iterable[Hardware]) -> str:
    """Returns the line that tells the user what a phase runs on.

    `machines` are those that are there. The precision of a user's own stage is left out, as it is not ours to know.
    """
    devices = [
        (device, precision if phase.stage in BUILT_IN else "")
        for machine in machines
        for device, precision in machine.devices(bool(workers.gpus), bool(phase.config.get("cpu_bf16")))
    ]
    kinds = describe_devices(devices) or "none has joined yet"
    return f"Workers for '{name}': {count} at once, each with {workers} ({kinds})."


def check_request(nodes: Sequence[Node], name: str, phase: Phase) -> None:
    """Raises if no node is large enough for one trial of the phase."""
    workers = Workers.sharing(nodes, phase)
    if not workers.count_on(nodes):
        kinds = "; ".join(
            describe_size(*size) for size in sorted({(node.cpus, node.gpus) for node in nodes}, reverse=True)
        )
        raise InputError(
            f"a trial of phase '{name}' needs {workers}, and no node has or can get that many (nodes: {kinds}). "
            "Add such a node, or --set cpus_per_trial and gpus_per_trial lower."
        )


class LiveNode(NamedTuple):
    """A node that is in the cluster now, with the name by which messages call it."""

    name: str
    size: Node
    is_head: bool


class Finding(NamedTuple):
    """One line of what a check of the cluster found. A problem bars a node from trials, and a warning does not."""

    level: Level
    text: str


@dataclass(frozen=True)
class Capacity:
    """The nodes that a cluster has, and those that it can get."""

    live: dict[str, LiveNode]
    """The nodes that are there, by Ray's id."""
    scales_to: list[Node] = field(default_factory=list)
    """The workers that an autoscaler may bring, those that are there included."""

    @classmethod
    def present(cls, scales_to: list[Node] | None = None) -> Self:
        """Asks Ray which nodes are alive now."""
        import ray  # Ray is configured before its first import, and planning a search needs none.

        return cls({node["NodeID"]: _live_node(node) for node in ray.nodes() if node["Alive"]}, scales_to or [])

    @property
    def sizes(self) -> list[Node]:
        """The sizes of the nodes that are there."""
        return [node.size for node in self.live.values()]

    @property
    def possible(self) -> list[Node]:
        """The sizes of the nodes that are there, and of those that the autoscaler can still add."""
        to_come = list(self.scales_to)
        for node in self.live.values():
            # A node never has quite the memory that was declared for its kind.
            alike = [each for each in to_come if (each.cpus, each.gpus) == (node.size.cpus, node.size.gpus)]
            if alike and not node.is_head:
                to_come.remove(alike[0])
        return self.sizes + to_come


def declared_workers() -> list[Node] | None:
    """Reads the workers that SPANTUNE_SCALES_TO promises, or returns None if it is not set.

    It is for an autoscaler whose settings cannot be read from the head, such as KubeRay's.
    """
    if not (text := os.environ.get(SCALES_TO)):
        return None
    workers = []
    for group in text.lower().replace(" ", "").split(","):
        if not (found := GROUP.fullmatch(group)):
            raise InputError(f"{SCALES_TO}={text}: write groups of workers as in 8x4cpu+1gpu,2x16cpu.")
        workers += [Node(int(found["cpus"]), int(found["gpus"] or 0))] * int(found["count"])
    return workers


def workers_of(config: Mapping[str, Any]) -> list[Node]:
    """Returns the workers that a cluster file allows.

    The file is as `ray up` leaves it on the head, with each node type's resources filled in.
    """
    most, workers = config.get("max_workers", MOST_NODES), []
    for name, kind in config.get("available_node_types", {}).items():
        size = _size(kind.get("resources") or {})
        if name != config.get("head_node_type") and size.cpus:
            workers += [size] * min(kind.get("max_workers", most), most, MOST_NODES)
    # Where the cluster's limit is the tighter one, every kind of node can still come.
    kinds = list(dict.fromkeys(workers))
    for kind in kinds:
        workers.remove(kind)
    return kinds + sorted(workers, key=lambda node: -node.gpus)[: max(0, most - len(kinds))]


def _live_node(node: Mapping[str, Any]) -> LiveNode:
    name = f"{node['NodeManagerHostname']} ({node['NodeManagerAddress']}, {node['NodeID'][:8]})"
    return LiveNode(name, _size(node["Resources"]), "node:__internal_head__" in node["Resources"])


def _size(resources: Mapping[str, float]) -> Node:
    return Node(int(resources.get("CPU", 0)), int(resources.get("GPU", 0)), int(resources.get("memory", 0)) or None)
