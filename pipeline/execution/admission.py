"""Decides which nodes may run trials. Each is checked as it joins, while the search goes on elsewhere."""

from collections.abc import Callable, Mapping

from pipeline.execution.capacity import LiveNode
from pipeline.execution.node_checks import Checked, NodeCheck
from pipeline.notices import notify, warn
from trainables.core.hardware import Hardware

NODE_LABEL = "ray.io/node-id"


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
