"""How many cores this process may use."""


def granted_cores() -> int:
    """Counts the cores that this process may use, within `taskset`, Slurm, a cpuset or a container's quota."""
    from joblib import cpu_count  # It is slow to import.

    return int(cpu_count())
