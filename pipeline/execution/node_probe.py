"""Looks at the node that it runs on. It is sent there by value, as the node may lack Spantune or have another."""

import hashlib
import os
import platform
from contextlib import suppress
from importlib import metadata, util
from pathlib import Path
from typing import Any

PACKAGES = ("ray", "torch", "transformers", "tokenizers", "pydantic")
TOKEN = "token"


def probe(node_id: str, tokens: str, has_gpus: bool, wanted: dict[str, str | None]) -> dict[str, Any]:
    seen: dict[str, Any] = {"versions": versions(), "storage": _pass_token(Path(tokens), node_id)}
    if seen["versions"] == wanted:
        from trainables.core.cores import granted_cores
        from trainables.core.hardware import find_hardware

        seen |= {"hardware": find_hardware(has_gpus, _with_all_gpus()), "cores": granted_cores()}
    return seen


def versions() -> dict[str, str | None]:
    found: dict[str, str | None] = {"Python": ".".join(platform.python_version_tuple()[:2]), "Spantune": _own_code()}
    for name in PACKAGES:
        try:
            found[name] = metadata.version(name).partition("+")[0]  # a CPU head may have a CPU build
        except metadata.PackageNotFoundError:
            found[name] = None
    return found


def autoscaling_config(gcs_port: str) -> str | None:
    """The file that this head's autoscaler was started with. Ray has no call that tells a cluster's limits."""
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            words = (process / "cmdline").read_text(errors="replace").split("\0")
            options = dict(word.split("=", 1) for word in words if word.startswith("--") and "=" in word)
            if options.get("--gcs-address", "").endswith(f":{gcs_port}") and "--autoscaling-config" in options:
                return (process / "cwd" / Path(options["--autoscaling-config"]).expanduser()).read_text()
    return None


def _own_code() -> str | None:
    """By content, as a checkout changes without a new version number."""
    package = util.find_spec("trainables")
    if package is None or package.origin is None:
        return None
    files = sorted(Path(package.origin).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:8]


def _pass_token(folder: Path, node_id: str) -> str | None:
    """What went wrong, if anything."""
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
    """Ray may hide them all from a task that asked for none. Those that the node was started with are its own."""
    return {key: value for key, value in os.environ.items() if key != "CUDA_VISIBLE_DEVICES" or value}
