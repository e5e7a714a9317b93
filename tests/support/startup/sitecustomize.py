"""Spares the processes that the tests start most of the cycle collector's work.

At Python's default it takes a seventh of their time while torch, Ray and MLflow are imported. At exit it takes those
libraries apart object by object, which costs half as much again as importing them did.
"""

import atexit
import gc
import os

gc.set_threshold(500_000)
if "COLLECT_AT_EXIT" not in os.environ:
    atexit.register(gc.freeze)
