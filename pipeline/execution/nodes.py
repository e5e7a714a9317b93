"""Checks each node before it runs trials, follows nodes as they come and go, and says what a search waits for."""

import math
import secrets
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple

import ray
import yaml
from ray.exceptions import GetTimeoutError, RayError
from ray.tune import PlacementGroupFactory
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from pipeline.errors import OutOfTime, SearchFailed
from pipeline.execution import node_probe
from pipeline.execution.workers import (
    Capacity,
    Finding,
    Level,
    LiveNode,
    Node,
    Workers,
    declared_workers,
    describe_devices,
    workers_of,
)
from pipeline.formatting import counted, duration
from pipeline.notices import notify, warn
from trainables.core.hardware import PROBE_SECONDS, Hardware

ANSWER_SECONDS = 120
SHARE_IT = "Mount one shared disk at the same path on every node, and name a folder on it with --storage."
NODE_LABEL = "ray.io/node-id"

SECONDS_BETWEEN_LOOKS = 2
SECONDS_BETWEEN_NOTICES = 60
SECONDS_TO_REJOIN = 120
"""How long a search with no autoscaler outlasts the loss of its last worker."""
LOSS_EXPLAINS_SECONDS = 30
SECONDS_TO_START = 300
NO_WORKER_STARTS = (
    "Ray cannot start a worker. That is most often a lack of memory, or an installation that differs from the "
    "driver's. Once that is mended, the same command goes on."
)
MOST_UNFIT_IN_A_ROW, SECONDS_FOR_A_FIT_NODE = 3, 900
"""The search gives up after these, as an autoscaler would go on renting nodes of the same faulty image."""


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
            "warning",
            f"offers {counted(size.cpus, 'CPU')}, and may use {cores}. Start Ray there with --num-cpus={cores}.",
        )


def _on(node_id: str, function: Callable[..., Any], *arguments: Any) -> Any:
    ray.cloudpickle.register_pickle_by_value(node_probe)
    there = NodeAffinitySchedulingStrategy(node_id, soft=False)
    return ray.remote(function).options(num_cpus=0, scheduling_strategy=there).remote(*arguments)


class Admission:
    """Keeps track of the nodes that are fit to run trials, those left out, and those still being checked.

    Nodes go by Ray's id. `check` begins the check of a new node. A private Ray has none, as no node can join it.
    """

    def __init__(self, fit: Mapping[str, Hardware], check: Callable[[str, LiveNode], NodeCheck] | None = None) -> None:
        self.fit, self._check = dict(fit), check
        self.left_out: dict[str, str] = {}
        """The reason why each node is left out."""
        self.refused_in_a_row: list[str] = []
        self._checks: dict[str, NodeCheck] = {}

    @property
    def is_checking(self) -> bool:
        """Whether any node that has not been left out is still being checked."""
        return bool(self._checks.keys() - self.left_out.keys())

    @property
    def selector(self) -> dict[str, str]:
        """The labels that keep Ray from placing work on the nodes that are left out.

        They name the nodes to avoid, not those to use, or an autoscaler could bring none that suits.
        """
        return {NODE_LABEL: f"!in({','.join(sorted(self.left_out))})"} if self.left_out else {}

    def update(self, live: Mapping[str, LiveNode]) -> None:
        """Forgets the nodes that have left, begins checks of new ones, and takes in the answers. It never waits."""
        for key in self._checks.keys() - live.keys():
            self._checks.pop(key).close()
        self.fit = {key: hardware for key, hardware in self.fit.items() if key in live}
        if self._check:
            for key in live.keys() - {*self.fit, *self.left_out, *self._checks}:
                self._checks[key] = self._check(key, live[key])
        for key, check in list(self._checks.items()):
            if checked := check.result():
                self._checks.pop(key).close()
                self._conclude(key, live[key], checked)
            elif check.is_overdue and key not in self.left_out:  # The check stays open, as the node may only be slow.
                self.leave_out(key, f"node {live[key].name} does not answer. If it stays so, restart Ray on it.")

    def leave_out(self, key: str, why: str) -> None:
        """Bars a node from trials, and warns the user once for each reason."""
        self.fit.pop(key, None)
        if self.left_out.get(key) != why:
            self.refused_in_a_row += [why] * (key not in self.left_out)
            self.left_out[key] = why
            warn(f"{why} It is left out of this search.")

    def close(self) -> None:
        """Abandons the checks that are still open."""
        while self._checks:
            self._checks.popitem()[1].close()

    def _conclude(self, key: str, node: LiveNode, checked: Checked) -> None:
        if problems := checked.texts("problem"):
            self.leave_out(key, " ".join(problems))
            return
        self.fit[key], self.refused_in_a_row = checked.hardware, []
        self.left_out.pop(key, None)
        notify(f"Node {node.name} has joined, with {checked.offer}.")
        for warning in checked.texts("warning"):
            warn(warning)


class Watchdog:
    """Keeps track of a Ray's nodes during a phase, and ends a search that can no longer get a worker."""

    def __init__(
        self, capacity: Capacity, admission: Admission, ends_at: float | None = None, is_private: bool = False
    ) -> None:
        """Begins to watch. On a Ray that `is_private`, no other job can be what holds the workers."""
        self.admission, self._is_private = admission, is_private
        self.capacity = capacity
        """The cluster now. Its live nodes are those that were found fit."""
        self._ends_at = ends_at or math.inf
        self.expected = capacity.possible
        """The cluster at its largest so far. Trials are sized by it, so that a lost node does not change them."""
        self._looked_at = self._lost_at = -math.inf
        self.begin()

    @property
    def has_just_lost_a_node(self) -> bool:
        """Whether a node left so lately that this explains a lost worker."""
        return time.monotonic() - self._lost_at < LOSS_EXPLAINS_SECONDS

    def begin(self) -> None:
        """Starts the clocks of waiting anew."""
        self._busy_at = self._fitted_at = time.monotonic()
        self._said_at = -math.inf

    def request(self, workers: Workers) -> PlacementGroupFactory:
        """Returns Tune's request for one worker, on any node that is not left out."""
        selector = [self.admission.selector] if self.admission.selector else None
        return PlacementGroupFactory([{"CPU": workers.cpus, "GPU": workers.gpus}], bundle_label_selector=selector)

    def is_fit(self, node: str) -> bool | None:
        """Says whether a node passed its check, or returns None until that is known."""
        if node not in self.admission.fit and node not in self.admission.left_out:
            self.look_at_nodes()
        return True if node in self.admission.fit else False if node in self.admission.left_out else None

    def leave_out(self, node: str, why: str) -> None:
        """Leaves a node out for a fault that a worker has found after the node was checked."""
        if self._is_private:
            raise SearchFailed(f"this machine {why} Nothing is lost: the same command goes on from here.")
        if found := self.capacity.live.get(node):
            self.admission.leave_out(node, f"node {found.name} {why}")
            self.look_at_nodes()

    def look_at_nodes(self) -> None:
        """Asks Ray which nodes there are now, and has the new ones checked."""
        live = Capacity.present().live
        for key in self.capacity.live.keys() - live.keys():
            self._lost_at = time.monotonic()
            name = self.capacity.live[key].name
            notify(f"Node {name} has left. Any trial on it goes on elsewhere from its last checkpoint.")
        self.admission.update(live)
        self.capacity = Capacity({key: live[key] for key in self.admission.fit}, self.capacity.scales_to)
        self._looked_at = time.monotonic()
        self.expected = max(self.capacity.possible, self.expected, key=len)

    def watch(self, workers: Workers, is_waiting: bool) -> None:
        """Says now and then what the search waits for, and raises once waiting cannot help."""
        now = time.monotonic()
        if not is_waiting:
            self.begin()
        if now - self._looked_at < SECONDS_BETWEEN_LOOKS:
            return
        self.look_at_nodes()
        if not is_waiting:
            return
        if self._is_private:
            if not self.capacity.live:
                raise SearchFailed("Ray has died, most often from a lack of memory. The same command goes on.")
            if now - self._busy_at > SECONDS_TO_START:
                raise SearchFailed(NO_WORKER_STARTS)
        elif now - self._busy_at > SECONDS_BETWEEN_NOTICES and time.time() > self._ends_at:
            raise OutOfTime(f"--hours ran out while waiting for a worker with {workers}. The same command goes on.")
        elif workers.count_on(self.capacity.sizes):
            self._fitted_at = now
            if now - self._busy_at > SECONDS_BETWEEN_NOTICES:
                self._say(f"Waiting for a free worker with {workers}. Other jobs may hold them")
        elif self.admission.is_checking:
            self._say("Waiting for the check of a node that has just come")
        elif self._gets_only_unfit_nodes():
            raise SearchFailed(
                f"no fit node with {workers} has come. The last one was left out: "
                f"{self.admission.refused_in_a_row[-1]} Once that is mended, the same command goes on."
            )
        elif workers.count_on(self.capacity.possible):
            self._say(f"Waiting for the autoscaler to bring a node with {workers}. `ray status` shows how far it is")
        elif now - self._fitted_at < SECONDS_TO_REJOIN:
            self._say(f"No node with {workers} is left. Waiting up to {duration(SECONDS_TO_REJOIN)} for one to join")
        else:
            raise SearchFailed(f"no node with {workers} is left. Once one has joined, the same command goes on.")

    def _gets_only_unfit_nodes(self) -> bool:
        refused, waited = len(self.admission.refused_in_a_row), time.monotonic() - self._fitted_at
        return refused >= MOST_UNFIT_IN_A_ROW or (refused > 0 and waited > SECONDS_FOR_A_FIT_NODE)

    def _say(self, text: str) -> None:
        if time.monotonic() - self._said_at > SECONDS_BETWEEN_NOTICES:
            self._said_at = time.monotonic()
            notify(f"{text} ({duration(self._said_at - self._busy_at)} so far).")
