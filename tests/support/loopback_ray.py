"""Ray's own command line, for nodes that stay on loopback.

The setting that keeps Ray on loopback also makes `ray start --address` refuse to run. Only that refusal is lifted.
"""

import sys
from pathlib import Path
from types import SimpleNamespace

if __name__ == "__main__":
    from ray.scripts import scripts

    assert not scripts.ray_constants.ENABLE_RAY_CLUSTER, "Ray would listen on the network"
    is_told = (Path.home() / "ray_bootstrap_config.yaml").exists()
    assert is_told or "--head" not in sys.argv, "the head would ask the cloud metadata addresses for its provider"
    scripts.ray_constants = SimpleNamespace(**vars(scripts.ray_constants) | {"ENABLE_RAY_CLUSTER": True})
    scripts.main()
