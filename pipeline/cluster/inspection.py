"""The checks of `cluster check`, which run on one of the cluster's nodes."""

from collections import Counter
from pathlib import Path

from pipeline.cluster.bundle import HeadPlaces
from pipeline.execution.connection import connected
from pipeline.execution.workers import Finding
from pipeline.plan.machine import check_can_search
from pipeline.plan.request import default_home, default_storage, from_environment
from pipeline.store.runs import Home
from pipeline.store.tracker import HOME, Tracker
from trainables.core.files import user_path


def inspect_cluster(address: str, places: HeadPlaces) -> tuple[list[Finding], Path]:
    """Tests every node and the tracker. Returns the findings, and the storage that was tried."""
    check_can_search()
    home = Home(user_path(places.home) if places.home else default_home())
    tracker = Tracker.parse(places.tracking_uri or from_environment("MLFLOW_TRACKING_URI") or HOME)
    storage = user_path(places.storage) if places.storage else default_storage() or home.default_storage
    with connected(address):
        from pipeline.execution.nodes import check_nodes, find_capacity  # This imports Ray, now configured.

        capacity = find_capacity()
        findings = [finding for each in check_nodes(capacity.live, storage).values() for finding in each.findings]
    for size, count in Counter(map(str, capacity.scales_to)).items():
        findings.append(Finding("ok", f"it can scale to {count} of {size}; each is checked as it joins"))
    if not any(node.cpus for node in capacity.possible):
        findings.append(
            Finding("problem", "no node has or can get a CPU for trials. Add one, or set SPANTUNE_SCALES_TO.")
        )
    findings.append(_check_tracker(Tracker(home.tracking_uri) if tracker.uri == HOME else tracker))
    return findings, storage


def _check_tracker(tracker: Tracker) -> Finding:
    from pipeline.tracking.connecting import connect, explain

    try:
        connect(tracker).search_experiments(max_results=1)
    except Exception as error:
        return Finding("problem", f"MLflow at {explain(tracker, error)}")
    return Finding("ok", "MLflow answers")
