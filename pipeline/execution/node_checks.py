"""Whether each node can run trials: its versions, its GPUs, and the storage that all must share."""

import secrets
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import ray
import yaml
from ray.exceptions import GetTimeoutError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from pipeline.execution import node_probe
from pipeline.execution.capacity import Capacity, LiveNode, declared_workers, workers_of
from pipeline.execution.workers import Node, describe

ANSWER_SECONDS = 120
SHARE_IT = "Mount one shared disk at the same path on every node, and name a folder on it with --storage."

Level = Literal["ok", "warning", "problem"]


class Finding(NamedTuple):
    level: Level
    text: str


def find_capacity() -> Capacity:
    workers = declared_workers()
    if workers is None:
        head = next(node_id for node_id, node in Capacity.present().live.items() if node.is_head)
        port = ray.get_runtime_context().gcs_address.rpartition(":")[2]
        workers = workers_of(yaml.safe_load(ray.get(_on(head, node_probe.autoscaling_config, port)) or "{}"))
    return Capacity.present(workers)


def check_nodes(nodes: Mapping[str, LiveNode], storage: Path, silence: Level = "problem") -> list[Finding]:
    """`silence` is how grave it is if a node does not answer."""
    storage.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".check-", dir=storage, ignore_cleanup_errors=True) as folder:
        Path(folder).chmod(storage.stat().st_mode)  # a worker's user may be another one
        (Path(folder) / node_probe.TOKEN).write_text(token := secrets.token_hex(8))
        asked = {key: _on(key, node_probe.probe, key, folder, bool(node.size.gpus)) for key, node in nodes.items()}
        findings, deadline, ours = [], time.monotonic() + ANSWER_SECONDS, node_probe.versions()
        for key, node in nodes.items():
            try:
                seen = ray.get(asked[key], timeout=max(1, deadline - time.monotonic()))
            except (GetTimeoutError, RayError) as error:
                if key in Capacity.present().live:  # or it has left, which is no fault
                    cause = type(error).__name__
                    findings.append(Finding(silence, f"node {node.name} runs no task ({cause}). Restart Ray on it."))
                continue
            if not seen["storage"] and not _holds(Path(folder) / key, token):
                seen["storage"] = "writes what the driver cannot read"
            found = list(_faults(node.size, seen, ours, storage)) or [Finding("ok", f"has {describe(*node.size)}")]
            findings += [Finding(level, f"node {node.name} {text}") for level, text in found]
    return findings


def _faults(size: Node, seen: Mapping[str, Any], ours: Mapping[str, str | None], storage: Path) -> Iterator[Finding]:
    for name, version in seen["versions"].items():
        if version != ours[name]:
            theirs = f"has {name} {version}" if version else f"lacks {name}"
            yield Finding("problem", f"{theirs}, and the driver has {ours[name]}. Install the same on both.")
    if seen["storage"]:
        yield Finding("problem", f"{seen['storage']} in {storage}. {SHARE_IT}")
    if seen["gpus"] < size.gpus:
        yield Finding(
            "problem" if seen["has_driver"] else "warning",  # with no driver, its GPUs may be logical ones
            f"offers {describe(*size)}, but torch finds {seen['gpus']} there, so trials would train on its CPUs. "
            "Install NVIDIA's driver and a CUDA build of torch on it.",
        )


def _holds(file: Path, token: str) -> bool:
    return file.is_file() and file.read_text() == token


def _on(node_id: str, function: Callable[..., Any], *arguments: Any) -> Any:
    ray.cloudpickle.register_pickle_by_value(node_probe)
    there = NodeAffinitySchedulingStrategy(node_id, soft=False)
    return ray.remote(function).options(num_cpus=0, scheduling_strategy=there).remote(*arguments)
