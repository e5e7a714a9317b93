"""Results go to standard output, and all else to standard error."""

import logging
import sys

from pipeline.formatting import without_passwords
from pipeline.notices import LOGGER


def say(message: str) -> None:
    print(without_passwords(message), file=sys.stderr, flush=True)


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


def show_notices() -> None:
    LOGGER.handlers, LOGGER.propagate = [_Notices()], False
    LOGGER.setLevel(logging.INFO)
