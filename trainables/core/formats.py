"""The format version of each kind of thing that is stored. Raise one when an older reader would misread it."""

from pathlib import Path
from typing import NamedTuple

from trainables.core.errors import NewerFormat


class Format(NamedTuple):
    kind: str
    version: int

    def check(self, version: int, place: Path | str) -> None:
        if version > self.version:
            raise NewerFormat(
                f"{place}: stored in {self.kind} format {version}, and this Spantune reads up to {self.version}. "
                "Upgrade Spantune."
            )


RUN_FORMAT = Format("run", 3)
STUDY_FORMAT = Format("study", 2)
CACHE_FORMAT = Format("cache", 1)
CHECKPOINT_FORMAT = Format("checkpoint", 1)
CHECKSUMS_FORMAT = Format("checksums", 1)
MODEL_FORMAT = Format("model", 2)
TOKENIZER_FORMAT = Format("tokenizer", 2)
PREDICTIONS_FORMAT = Format("predictions", 1)
CALIBRATION_FORMAT = Format("calibration", 2)
EXPORT_FORMAT = Format("export", 2)
