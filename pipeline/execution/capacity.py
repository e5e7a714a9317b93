"""The nodes that a cluster has, and those that it can get."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from pipeline.execution.workers import Node
from trainables.core.errors import InputError

SCALES_TO = "SPANTUNE_SCALES_TO"
GROUP = re.compile(r"(?P<count>\d{1,4})x(?P<cpus>\d+)cpu(\+(?P<gpus>\d+)gpu)?")
MOST_NODES = 1000


class LiveNode(NamedTuple):
    """A node that is in the cluster now, with the name by which messages call it."""

    name: str
    size: Node
    is_head: bool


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
