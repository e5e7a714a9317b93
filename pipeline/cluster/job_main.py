"""A job's entry point on the head."""

import json
import os
from pathlib import Path

from pipeline.cli import main
from pipeline.cluster.bundle import COMMAND_FILE
from pipeline.plan.request import DEFAULT_HOME

if __name__ == "__main__":
    os.environ.setdefault("SPANTUNE_HOME", f"~/{DEFAULT_HOME}")
    raise SystemExit(main(json.loads(Path(COMMAND_FILE).read_text())))
