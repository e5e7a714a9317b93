"""Remarks for the user, as records of the logger `spantune`. The caller decides where they are shown."""

import logging

from pipeline.formatting import without_passwords

LOGGER = logging.getLogger("spantune")


def notify(message: str) -> None:
    """Tells the user what is happening."""
    LOGGER.info("%s", without_passwords(message))


def warn(message: str) -> None:
    """Tells the user of something that they may need to act on."""
    LOGGER.warning("%s", without_passwords(message))
