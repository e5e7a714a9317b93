"""Runs the pipeline of `transformers` 4 for `benchmarks.hf_pipeline`, in an environment that has no Spantune.

It reads the model's name and the calls as JSON, and prints the results as JSON.
"""

import json
import os
import sys
from importlib import import_module


def main() -> None:
    """Makes the calls that come on standard input."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # It is read at the import.
    transformers, asked = import_module("transformers"), json.load(sys.stdin)
    if not transformers.__version__.startswith("4."):
        sys.exit(f"{sys.executable} has transformers {transformers.__version__}, and version 4 is needed.")
    answer = transformers.pipeline("question-answering", model=asked["model"], device="cpu", trust_remote_code=False)
    print(json.dumps({"version": transformers.__version__, "results": [answer(**call) for call in asked["calls"]]}))


if __name__ == "__main__":
    main()
