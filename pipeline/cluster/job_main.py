"""A job's entry point on the head, which turns into the command that was sent.

A job carries no Spantune code, and the head may run another release than the sender, so this module keeps its name.
"""

import json
import os
import sys
from pathlib import Path

from pipeline.cluster.bundle import COMMAND_FILE
from pipeline.plan.request import DEFAULT_HOME

if __name__ == "__main__":
    os.environ.setdefault("SPANTUNE_HOME", f"~/{DEFAULT_HOME}")
    # The process keeps its id, so Ray's signal to stop still reaches the search.
    os.execv(sys.executable, [sys.executable, "-m", "pipeline", *json.loads(Path(COMMAND_FILE).read_text())])
