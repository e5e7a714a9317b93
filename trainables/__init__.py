"""How one stage trains: data, models, objectives, scoring and the loop."""

import os
import sys

# The hub's telemetry is turned off here, as every command, worker and logged model imports this package first.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
if _hub_settings := sys.modules.get("huggingface_hub.constants"):  # It reads the environment only once.
    vars(_hub_settings)["HF_HUB_DISABLE_TELEMETRY"] = True

XET_MAY_REPORT = "hf_xet" in sys.modules
"""Whether the user's program may have opened a Xet session, which keeps its telemetry until the process ends."""
