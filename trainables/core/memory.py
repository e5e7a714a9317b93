"""How much memory this process and its children may take."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

OWN_CGROUPS, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}
"""The file that holds a memory limit, by the name of the hierarchy, which is empty in version 2 of cgroups."""


def granted_memory() -> int:
    """Returns the bytes that other programs leave free, within the limit of a container or of a Slurm job."""
    import psutil  # It is slow to import, and input errors must be quick.

    return min([psutil.virtual_memory().available, *_cgroup_limits()])


def _cgroup_limits() -> Iterator[int]:
    """Yields the limits of this process's group and all above it. A container sees its own group as the topmost."""
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else ():
        _, hierarchy, path = line.split(":", 2)
        if hierarchy in LIMIT_FILES:
            own = PurePosixPath(path.lstrip("/"))
            for group in (own, *own.parents):
                file = CGROUPS / hierarchy / group / LIMIT_FILES[hierarchy]
                if file.exists() and (limit := file.read_text().strip()) != "max":
                    yield int(limit)
