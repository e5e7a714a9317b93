"""Remarks for the user, as records of the logger `spantune`. The caller decides where they are shown."""

import logging

from pipeline.formatting import without_passwords

LOGGER = logging.getLogger("spantune")


def notify(message: str) -> None:
    LOGGER.log(logging.WARNING if message.startswith("warning") else logging.INFO, "%s", without_passwords(message))
