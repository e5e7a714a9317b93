"""The format version of each kind of stored thing, and all that is known of the older formats.

A record's JSON is brought up to today's format as it is read, so no other module looks at a version. To change a stored
field, raise the version of its kind below, and teach that kind's upgrade function the step.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from trainables.core.errors import NewerFormat
from trainables.core.reports import Throughput

Json = dict[str, Any]


class Format(NamedTuple):
    """A kind of stored thing, with the version that this release writes."""

    kind: str
    version: int
    upgrade: Callable[[Json], Json] = dict
    """Turns a record of any release up to this one into today's form. It finds the old version under `format`."""

    def check(self, version: int, place: Path | str) -> None:
        """Raises NewerFormat if a later release stored the thing at `place`."""
        if version > self.version:
            raise NewerFormat(
                f"{place}: stored in {self.kind} format {version}, and this Spantune reads up to {self.version}. "
                "Upgrade Spantune."
            )


def _upgrade_run(stored: Json) -> Json:
    """Format 1 did not store the text of a built-in search. Up to format 3, an absent part was an empty object."""
    parts = {key: stored.get(key) or None for key in ("verdict", "warm_start", "final")}
    return stored | parts | ({"built_in": None} if stored["format"] == 1 else {})


def _upgrade_model(stored: Json) -> Json:
    """Format 1 named no kind of model, so that is worked out. Up to format 2, the likeliest span was the answer."""
    if "windows" in (stored["rule"] or {}):
        stored = stored | {"rule": {"expected_f1": False} | stored["rule"]}
    return stored | {"kind": _kind_of_model(stored)} if stored["format"] == 1 else stored


def _kind_of_model(stored: Json) -> str:
    if "ensemble" in stored:
        return "ensemble"
    if stored.get("transformers"):
        return "transformers_solver"
    for family in ("hub", "bidaf"):
        if family in stored:
            return f"{family}_classifier" if "classifier" in stored else f"{family}_solver"
    if "generator" in stored:
        return "replacement_detector"
    return "language_model" if stored["rule"] is None else "encoder_solver"


def _upgrade_segmentation(stored: Json) -> Json:
    """A tokenizer or a data set that names no segmentation was made when there were only the basic rules."""
    return {"segmentation": "basic"} | stored


def _upgrade_calibration(stored: Json) -> Json:
    """Format 1 was fitted with an answer's other occurrences as its rivals, and had no `even_odds`."""
    return stored | {"even_odds": None, "counts_repeats": True} if stored["format"] == 1 else stored


def _upgrade_cache(stored: Json) -> Json:
    """The first release listed no checksums in a cached folder."""
    return {"files": {}} | stored


def _upgrade_checkpoint(stored: Json) -> Json:
    """Earlier releases kept less of a trial's state."""
    return {"micro_batches": 1, "has_left_fp16": False, "evaluation_seconds": 0.0, "restart_note": ""} | stored


def throughput_beside(model: Path) -> Throughput | None:
    """Reads the speed.json in which earlier releases kept what a report now holds. A run can do without it."""
    try:
        stored = json.loads(model.with_name("speed.json").read_bytes())
        return Throughput(stored["tokens_per_second"], stored["threads"])
    except (OSError, ValueError, KeyError):
        return None


RUN_FORMAT = Format("run", 4, _upgrade_run)
STUDY_FORMAT = Format("study", 2)
CACHE_FORMAT = Format("cache", 1)
CACHE_CHECKSUMS_FORMAT = Format("cache", 1, _upgrade_cache)
DATASET_FORMAT = Format("cache", 1, _upgrade_segmentation)
CHECKPOINT_FORMAT = Format("checkpoint", 1, _upgrade_checkpoint)
CHECKSUMS_FORMAT = Format("checksums", 1)
MODEL_FORMAT = Format("model", 3, _upgrade_model)
TOKENIZER_FORMAT = Format("tokenizer", 2, _upgrade_segmentation)
PREDICTIONS_FORMAT = Format("predictions", 1)
CALIBRATION_FORMAT = Format("calibration", 2, _upgrade_calibration)
EXPORT_FORMAT = Format("export", 2)
