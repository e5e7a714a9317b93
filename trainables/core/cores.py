"""How many cores this process may use."""

import os


def granted_cores() -> int:
    return len(os.sched_getaffinity(0))
