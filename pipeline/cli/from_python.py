"""The process that `spantune.search` starts. The request comes as one line of input, and the outcome goes to a file."""

import json
import os
import signal
import sys
import threading
from pathlib import Path

from pipeline.cli.program import run_guarded
from pipeline.cli.searching import run_request
from pipeline.plan.request import SearchRequest
from trainables.datasets.options import ReadOptions


def _end_with_the_caller() -> None:
    """The input ends when the caller does, however that happens."""
    while os.read(sys.stdin.fileno(), 1):
        pass
    os.kill(os.getpid(), signal.SIGTERM)


def main() -> None:
    fields = json.loads(sys.stdin.readline())
    outcome: dict[str, str] = {}
    paths = {key: Path(fields[key]) for key in ("home", "storage") if fields[key]}
    typed = {"settings": tuple(fields["settings"]), "reading": ReadOptions.from_stored(fields["reading"])}
    request = SearchRequest(**fields | paths | typed)
    threading.Thread(target=_end_with_the_caller, daemon=True).start()
    status, message = run_guarded(lambda: outcome.update(run=run_request(request).name))
    Path(sys.argv[1]).write_text(json.dumps({"status": status, "message": message, **outcome}))


if __name__ == "__main__":
    main()
