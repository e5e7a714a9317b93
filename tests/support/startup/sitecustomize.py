"""Makes the cycle collector run seldom, in the tests and in the processes that they start.

At Python's default it takes a seventh of their time, most of it while torch, Ray and MLflow are imported.
"""

import gc

gc.set_threshold(50_000)
