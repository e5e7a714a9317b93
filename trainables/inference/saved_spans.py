"""Reads the spans on dev that a trial saved beside its model."""

import zlib
from zipfile import BadZipFile

from trainables.core.errors import Damaged
from trainables.core.sealing import fault_in
from trainables.core.stage import TrialFolder
from trainables.scoring.predictions import Predictions


class DamagedSpans(Damaged):
    """A trial's saved spans cannot be read. Most callers can do without them, so the message gives no remedy."""


def saved_spans(folder: TrialFolder, data_key: str) -> Predictions | None:
    """Reads the spans on dev that a trial saved. Returns None if it saved none, or saved them for other data."""
    if fault := fault_in(folder, folder.dev_spans):
        raise DamagedSpans(fault)
    if not folder.dev_spans.exists():
        return None
    try:
        return Predictions.load(folder.dev_spans, data_key)
    except (OSError, EOFError, ValueError, KeyError, NotImplementedError, BadZipFile, zlib.error) as error:
        raise DamagedSpans(f"{folder.dev_spans} is damaged") from error
