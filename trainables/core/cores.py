"""How many cores this process may use."""


def granted_cores() -> int:
    """Within `taskset`, Slurm, a cpuset or a container's quota, these are fewer than the host has."""
    from joblib import cpu_count  # slow to import

    return int(cpu_count())
