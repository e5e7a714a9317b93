"""How much memory this process and its children may take."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

OWN_CGROUPS, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}
"""By the name of the hierarchy, which is empty in version 2 of cgroups."""


def granted_memory() -> int:
    """The bytes that other programs leave free, within the limit of a container or of a Slurm job."""
    return min([psutil.virtual_memory().available, *_cgroup_limits()])


def _cgroup_limits() -> Iterator[int]:
    """A limit on any group above this process's holds too. A container sees its own group as the topmost."""
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else ():
        _, hierarchy, path = line.split(":", 2)
        if hierarchy in LIMIT_FILES:
            own = PurePosixPath(path.lstrip("/"))
            for group in (own, *own.parents):
                file = CGROUPS / hierarchy / group / LIMIT_FILES[hierarchy]
                if file.exists() and (limit := file.read_text().strip()) != "max":
                    yield int(limit)
