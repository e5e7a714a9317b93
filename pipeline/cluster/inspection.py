"""The checks of `cluster check`, which run on one of the cluster's nodes."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.cluster.bundle import HeadPlaces
from pipeline.execution.connection import connected
from pipeline.plan.machine import check_linux
from pipeline.plan.request import default_home, default_storage, from_environment
from pipeline.store.runs import Home
from pipeline.store.tracker import HOME, Tracker
from trainables.core.files import user_path

if TYPE_CHECKING:  # That module imports Ray, which has to be configured first.
    from pipeline.execution.nodes import Finding


def inspect_cluster(address: str, places: HeadPlaces) -> tuple[list["Finding"], Path]:
    """Tests every node and the tracker. Returns the findings, and the storage that was tried."""
    check_linux()
    home = Home(user_path(places.home) if places.home else default_home())
    tracker = Tracker.parse(places.tracking_uri or from_environment("MLFLOW_TRACKING_URI") or HOME)
    storage = user_path(places.storage) if places.storage else default_storage() or home.default_storage
    with connected(address):
        from pipeline.execution.nodes import Finding, check_nodes, find_capacity

        capacity = find_capacity()
        findings = [finding for each in check_nodes(capacity.live, storage).values() for finding in each.findings]
    for size, count in Counter(map(str, capacity.scales_to)).items():
        findings.append(Finding("ok", f"it can scale to {count} of {size}; each is checked as it joins"))
    if not any(node.cpus for node in capacity.possible):
        findings.append(
            Finding("problem", "no node has or can get a CPU for trials. Add one, or set SPANTUNE_SCALES_TO.")
        )
    trouble = _trouble_with(Tracker(home.tracking_uri) if tracker.uri == HOME else tracker)
    findings.append(Finding("problem", f"MLflow at {trouble}") if trouble else Finding("ok", "MLflow answers"))
    return findings, storage


def _trouble_with(tracker: Tracker) -> str | None:
    """Says why the tracker cannot be used, or returns None if it answers."""
    from pipeline.tracking.connecting import connect, explain

    try:
        connect(tracker).search_experiments(max_results=1)
    except Exception as error:
        return explain(tracker, error)
    return None
