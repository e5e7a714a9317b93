"""Users' names and text as MLflow takes them, and who owns a name there."""

import posixpath
import re

from pipeline.formatting import visible, without_passwords
from pipeline.store.runs import Run
from trainables.core.storage import fingerprint

RUN_TAG = "spantune.run"
TRIAL_TAG = "spantune.trial"
LONGEST_KEY, LONGEST_VALUE = 240, 5000


def as_key(name: str) -> str:
    """The name of a metric or parameter. One that MLflow would refuse, with its whole batch, gets a near one."""
    is_plain_path = posixpath.normpath(name) == name and name != "." and not name.startswith(("/", ".."))
    if is_plain_path and re.fullmatch(r"[/\w.\- :]+", name) and len(name) <= LONGEST_KEY:
        return name
    near = re.sub(r"[^\w\- :]", "_", name)[:LONGEST_KEY]
    return f"{near}-{fingerprint(name)[:4]}"  # two names must not become one


def as_text(value: object) -> str:
    """A tag or a parameter's value. A database refuses a NUL, and the bytes of a file name that is not UTF-8."""
    return visible(without_passwords(str(value)), keep="\t\n")[:LONGEST_VALUE]


def was_replaced_by(run: Run, other_id: str | None, tracking_uri: str) -> bool:
    """Whether the run with this id, which had the same name, lived in the same home, and so must have been deleted."""
    if not other_id or other_id == run.record.id:
        return False
    return tracking_uri == run.home.tracking_uri or (run.home.path / "artifacts" / other_id).is_dir()
