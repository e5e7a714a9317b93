"""Follows nodes as they come and go, and says what a search waits for. Ray alone would wait in silence for ever."""

import math
import time

from ray.tune import PlacementGroupFactory

from pipeline.errors import SearchFailed
from pipeline.execution.admission import Admission
from pipeline.execution.capacity import Capacity
from pipeline.execution.workers import Workers
from pipeline.formatting import duration
from pipeline.notices import notify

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


class OutOfTime(SearchFailed):
    """`--hours` ran out while the search waited for a worker."""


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
