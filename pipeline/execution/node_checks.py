"""Checks whether each node can run trials: its versions, its GPUs, and the storage that all must share."""

import secrets
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Literal, NamedTuple

import ray
import yaml
from ray.exceptions import GetTimeoutError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from pipeline.execution import node_probe
from pipeline.execution.capacity import Capacity, LiveNode, declared_workers, workers_of
from pipeline.execution.workers import Node, describe_devices
from trainables.core.hardware import PROBE_SECONDS, Hardware

ANSWER_SECONDS = 120
SHARE_IT = "Mount one shared disk at the same path on every node, and name a folder on it with --storage."

Level = Literal["ok", "warning", "problem"]


class Finding(NamedTuple):
    """One line of what a check found. A problem bars the node from trials, and a warning does not."""

    level: Level
    text: str


class Checked(NamedTuple):
    """The outcome of one node's check."""

    findings: list[Finding]
    hardware: Hardware = Hardware()
    offer: str = ""
    """The node's size and devices, in words."""

    def texts(self, level: Level) -> list[str]:
        """Returns the texts of the findings at one level."""
        return [finding.text for finding in self.findings if finding.level == level]


class NodeCheck:
    """The check of one node, which begins at once as a task there.

    To prove that the storage is shared, the node reads a token from it and writes the token back.
    """

    def __init__(self, key: str, node: LiveNode, storage: Path) -> None:
        self._key, self._node, self._storage = key, node, storage
        storage.mkdir(parents=True, exist_ok=True)
        self._scratch = tempfile.TemporaryDirectory(prefix=".check-", dir=storage, ignore_cleanup_errors=True)
        self._folder, self._token, self._ours = Path(self._scratch.name), secrets.token_hex(8), node_probe.versions()
        self._folder.chmod(storage.stat().st_mode)  # A worker may run as another user.
        (self._folder / node_probe.TOKEN).write_text(self._token)
        self._asked = _on(key, node_probe.probe, key, str(self._folder), bool(node.size.gpus), self._ours)
        self._began = time.monotonic()
        self.due = self._began + ANSWER_SECONDS + (PROBE_SECONDS if node.size.gpus else 0)

    @property
    def is_overdue(self) -> bool:
        """Whether the answer is late even for a node that has just started, whose disk can be slow for minutes."""
        return time.monotonic() > self._began + ANSWER_SECONDS + PROBE_SECONDS

    def result(self, wait_seconds: float = 0) -> Checked | None:
        """Returns what the check found, or None until the node has answered."""
        try:
            seen = ray.get(self._asked, timeout=wait_seconds)
        except GetTimeoutError:
            return None
        except RayError as error:
            return self.silent(type(error).__name__)
        answer = self._folder / self._key
        if not seen["storage"] and not (answer.is_file() and answer.read_text() == self._token):
            seen["storage"] = "writes what the driver cannot read"
        size, hardware = self._node.size, seen.get("hardware", Hardware())
        offer = f"{size} ({describe_devices(hardware.devices(bool(size.gpus), cpu_bf16=False))})"
        found = list(_faults(size, seen, self._ours, self._storage)) or [Finding("ok", f"has {offer}")]
        return Checked([Finding(level, f"node {self._node.name} {text}") for level, text in found], hardware, offer)

    def silent(self, cause: str) -> Checked | None:
        """Returns the problem of a node that runs no task, or None if the node has left, which is no fault."""
        text = f"node {self._node.name} runs no task ({cause}). Restart Ray on it."
        return Checked([Finding("problem", text)]) if self._key in Capacity.present().live else None

    def close(self) -> None:
        """Removes the check's folder from the storage."""
        self._scratch.cleanup()


def find_capacity() -> Capacity:
    """Returns the cluster's nodes, with the workers that SPANTUNE_SCALES_TO or else the head's autoscaler promises."""
    workers = declared_workers()
    if workers is None:
        head = next(node_id for node_id, node in Capacity.present().live.items() if node.is_head)
        port = ray.get_runtime_context().gcs_address.rpartition(":")[2]
        workers = workers_of(yaml.safe_load(ray.get(_on(head, node_probe.autoscaling_config, port)) or "{}"))
    return Capacity.present(workers)


def check_nodes(nodes: Mapping[str, LiveNode], storage: Path) -> dict[str, Checked]:
    """Checks all these nodes at once, and waits for them. A node that leaves meanwhile has no outcome."""
    with ExitStack() as stack:
        checks = {key: stack.enter_context(closing(NodeCheck(key, node, storage))) for key, node in nodes.items()}
        results = {
            key: check.result(max(1, check.due - time.monotonic())) or check.silent("it does not answer")
            for key, check in checks.items()
        }
    return {key: checked for key, checked in results.items() if checked}


def _faults(size: Node, seen: Mapping[str, Any], ours: Mapping[str, str | None], storage: Path) -> Iterator[Finding]:
    for name, version in seen["versions"].items():
        if version != ours[name]:
            theirs = f"has {name} {version}" if version else f"lacks {name}"
            yield Finding("problem", f"{theirs}, and the driver has {ours[name]}. Install the same on both.")
    if seen["storage"]:
        yield Finding("problem", f"{seen['storage']} in {storage}. {SHARE_IT}")
    if "hardware" not in seen:
        return
    hardware: Hardware = seen["hardware"]
    if (working := len(hardware.working_gpus)) < size.gpus:
        # With no driver, its GPUs may be logical ones. Those that another job holds will come free.
        is_passing = not hardware.has_driver or working + sum(gpu.is_busy for gpu in hardware.gpus) >= size.gpus
        fate = "" if hardware.has_driver else ", so trials would train on its CPUs"
        text = f"offers {size}, but torch can use {working} there{fate}: {hardware.gpu_faults}"
        yield Finding("warning" if is_passing else "problem", text)
    if (cores := seen["cores"]) < size.cpus:
        yield Finding(
            "warning", f"offers {size.cpus} CPUs, and may use {cores}. Start Ray there with --num-cpus={cores}."
        )


def _on(node_id: str, function: Callable[..., Any], *arguments: Any) -> Any:
    ray.cloudpickle.register_pickle_by_value(node_probe)
    there = NodeAffinitySchedulingStrategy(node_id, soft=False)
    return ray.remote(function).options(num_cpus=0, scheduling_strategy=there).remote(*arguments)
