"""Inspects the node that it runs on.

The functions are sent there by value, as the node may lack Spantune or have another version. So the top of this file
imports only the standard library and psutil, which Ray brings along.
"""

import hashlib
import os
import platform
from contextlib import suppress
from importlib import metadata, util
from pathlib import Path
from typing import Any

import psutil

PACKAGES = ("ray", "torch", "transformers", "tokenizers", "pydantic")
TOKEN = "token"


def probe(node_id: str, tokens: str, has_gpus: bool, wanted: dict[str, str | None]) -> dict[str, Any]:
    """Returns this node's versions and any fault of its storage, and its hardware if the versions are those wanted."""
    seen: dict[str, Any] = {"versions": versions(), "storage": _pass_token(Path(tokens), node_id)}
    if seen["versions"] == wanted:
        from trainables.core.hardware import find_hardware, granted_cores

        seen |= {"hardware": find_hardware(has_gpus, _with_all_gpus()), "cores": granted_cores()}
    return seen


def versions() -> dict[str, str | None]:
    """Returns the versions that all nodes must share, with None for a package that is missing."""
    found: dict[str, str | None] = {"Python": ".".join(platform.python_version_tuple()[:2]), "Spantune": _own_code()}
    for name in PACKAGES:
        try:
            found[name] = metadata.version(name).partition("+")[0]  # A head with no GPU may have a CPU build.
        except metadata.PackageNotFoundError:
            found[name] = None
    return found


def autoscaling_config(gcs_port: str) -> str | None:
    """Returns the text of the file that this head's autoscaler was started with, if it has one.

    Ray has no call that tells a cluster's limits.
    """
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError, SystemError):  # On macOS, psutil 7.2.2 raises the last for some processes.
            options = dict(word.split("=", 1) for word in process.cmdline() if word.startswith("--") and "=" in word)
            if options.get("--gcs-address", "").endswith(f":{gcs_port}") and "--autoscaling-config" in options:
                file = Path(options["--autoscaling-config"]).expanduser()
                return (file if file.is_absolute() else process.cwd() / file).read_text(encoding="utf-8")
    return None


def _own_code() -> str | None:
    """Returns a hash of the code that trials run, as a checkout changes without a new version number."""
    package = util.find_spec("trainables")
    if package is None or package.origin is None:
        return None
    files = sorted(Path(package.origin).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:8]


def _pass_token(folder: Path, node_id: str) -> str | None:
    """Copies the driver's token to a file named for this node, and returns what went wrong, if anything."""
    try:
        token = (folder / TOKEN).read_text()
    except OSError as error:
        return f"cannot read what the driver wrote ({error.strerror})"
    try:
        (folder / node_id).write_text(token)
    except OSError as error:
        return f"cannot write ({error.strerror})"
    return None


def _with_all_gpus() -> dict[str, str]:
    """Returns an environment that shows the node's GPUs, which Ray may hide from a task that asked for none."""
    return {key: value for key, value in os.environ.items() if key != "CUDA_VISIBLE_DEVICES" or value}
