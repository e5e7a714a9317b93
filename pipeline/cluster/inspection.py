"""`cluster check`, run on one of the nodes."""

import argparse
from collections import Counter

from pipeline.cluster.connection import connected
from pipeline.commands.options import default_storage
from pipeline.errors import SearchFailed
from pipeline.store.runs import Home
from pipeline.tracking.address import HOME, Tracker
from pipeline.tuning.workers import describe


def inspect_cluster(address: str, places: argparse.Namespace) -> None:
    home, tracker = Home(places.home), Tracker.parse(places.tracking_uri or HOME)
    storage = places.storage or default_storage() or home.default_storage
    with connected(address):
        from pipeline.cluster.checks import Finding, check_nodes, find_capacity

        capacity = find_capacity()
        findings = check_nodes(capacity.live, storage)
    for size, count in Counter(capacity.scales_to).items():
        findings.append(Finding("ok", f"it can scale to {count} of {describe(*size)}; each is checked as it joins"))
    if not any(node.cpus for node in capacity.possible):
        findings.append(
            Finding("problem", "no node has or can get a CPU for trials. Add one, or set SPANTUNE_SCALES_TO.")
        )
    trouble = _trouble_with(Tracker(home.tracking_uri) if tracker.uri == HOME else tracker)
    findings.append(Finding("problem", f"MLflow at {trouble}") if trouble else Finding("ok", "MLflow answers"))
    for finding in findings:
        print(f"{finding.level:<8} {finding.text}")
    if problems := sum(finding.level == "problem" for finding in findings):
        raise SearchFailed(f"the check found {problems} problem{'s' * (problems > 1)}.")
    print(f"Every node reads and writes {storage}, and has the driver's versions.")


def _trouble_with(tracker: Tracker) -> str | None:
    from pipeline.tracking.connecting import connect, explain

    try:
        connect(tracker).search_experiments(max_results=1)
    except Exception as error:
        return explain(tracker, error)
    return None
