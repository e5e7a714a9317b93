"""Does work outside the trials on a cluster's worker."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.placement_group import PlacementGroup, placement_group_table, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from pipeline.errors import SearchFailed
from pipeline.execution.watchdog import Watchdog
from pipeline.execution.workers import Workers
from trainables.tune import run_pickled

MOST_LOST_WORKERS = 3
SECONDS_BETWEEN_POLLS = 0.1

Result = TypeVar("Result")


def compute_on_a_worker(
    work: Callable[[], Result], stage_folder: Path | None, workers: Workers, watchdog: Watchdog
) -> Result:
    """Does the work on a worker of this size, and tries again if the worker is lost.

    The worker is reserved first, so that its node is known to be fit before the work goes there.
    """
    task, pickled, lost = ray.remote(run_pickled), ray.cloudpickle.dumps(work), 0
    watchdog.begin()
    while lost < MOST_LOST_WORKERS:
        group = watchdog.request(workers).to_placement_group()
        try:
            if node := _fit_node_of(group, workers, watchdog):
                there = PlacementGroupSchedulingStrategy(group)
                options = {"num_cpus": workers.cpus, "num_gpus": workers.gpus, "max_retries": 0}
                awaited = task.options(scheduling_strategy=there, **options).remote(pickled, stage_folder)
                while node in watchdog.admission.fit and not _is_ready(awaited):
                    watchdog.watch(workers, is_waiting=False)
                if _is_ready(awaited):
                    return ray.get(awaited)
        except RayTaskError:
            raise
        except RayError:
            lost += 1
        finally:
            remove_placement_group(group)
    raise SearchFailed(
        "scoring lost its worker three times, most often from a lack of memory. The same command goes on."
    )


def _fit_node_of(group: PlacementGroup, workers: Workers, watchdog: Watchdog) -> str | None:
    """Waits for the reservation's node and for its check. Returns the node's id, or None if the node is left out."""
    while True:
        time.sleep(SECONDS_BETWEEN_POLLS)
        node = placement_group_table(group)["bundles_to_node_id"].get(0)
        if node and (is_fit := watchdog.is_fit(node)) is not None:
            return node if is_fit else None
        watchdog.watch(workers, is_waiting=True)


def _is_ready(awaited: Any) -> bool:
    return bool(ray.wait([awaited], timeout=1)[0])
