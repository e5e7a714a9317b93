"""Follows nodes as they come and go, and says what a search waits for. Ray alone would wait in silence for ever."""

import math
import time
from collections.abc import Callable, Mapping

from pipeline.errors import SearchFailed
from pipeline.execution.capacity import Capacity, LiveNode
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

Admit = Callable[[Mapping[str, LiveNode]], None]
"""Raises if one of these new nodes is unfit."""


class OutOfTime(SearchFailed):
    pass


class Watchdog:
    def __init__(
        self, capacity: Capacity, admit: Admit = lambda _: None, ends_at: float | None = None, is_private: bool = False
    ) -> None:
        """On a private Ray, no other job can be what holds the workers."""
        self.capacity, self._admit, self._is_private = capacity, admit, is_private
        self._ends_at = ends_at or math.inf
        self.expected = capacity.possible
        """The cluster at its largest so far. Trials are sized by it, so that a lost node does not change them."""
        self._looked_at = self._lost_at = -math.inf
        self.begin()

    @property
    def has_just_lost_a_node(self) -> bool:
        return time.monotonic() - self._lost_at < LOSS_EXPLAINS_SECONDS

    def begin(self) -> None:
        self._busy_at = self._fitted_at = time.monotonic()
        self._said_at = -math.inf

    def look_at_nodes(self) -> None:
        before, now = self.capacity.live, Capacity.present(self.capacity.scales_to)
        for key in before.keys() - now.live.keys():
            self._lost_at = time.monotonic()
            notify(f"Node {before[key].name} has left. Any trial on it goes on elsewhere from its last checkpoint.")
        if joined := {key: node for key, node in now.live.items() if key not in before}:
            self._admit(joined)
            for node in joined.values():
                notify(f"Node {node.name} has joined.")
        self.capacity, self._looked_at = now, time.monotonic()
        self.expected = max(now.possible, self.expected, key=len)

    def watch(self, workers: Workers, is_waiting: bool) -> None:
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
        elif workers.count_on(self.capacity.possible):
            self._say(f"Waiting for the autoscaler to bring a node with {workers}. `ray status` shows how far it is")
        elif now - self._fitted_at < SECONDS_TO_REJOIN:
            self._say(f"No node with {workers} is left. Waiting up to {duration(SECONDS_TO_REJOIN)} for one to join")
        else:
            raise SearchFailed(f"no node with {workers} is left. Once one has joined, the same command goes on.")

    def _say(self, text: str) -> None:
        if time.monotonic() - self._said_at > SECONDS_BETWEEN_NOTICES:
            self._said_at = time.monotonic()
            notify(f"{text} ({duration(self._said_at - self._busy_at)} so far).")
