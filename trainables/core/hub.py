"""Downloads from the Hugging Face hub, with no telemetry, and with one plain message when they fail."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from trainables import XET_MAY_REPORT
from trainables.core.errors import InputError, is_disk_full, with_causes

TOKEN_REMEDY = "give your token in HF_TOKEN or with `hf auth login`"


class HubUnavailable(InputError):
    """A download from the hub failed, for a reason other than a full disk."""


@contextmanager
def reaching_hub(what: str, alternative: str) -> Iterator[None]:
    """Wraps the download of `what`: it sends no telemetry, and a failure becomes one message with its remedy.

    `alternative` ends the sentence "Check the connection, or ...".
    """
    from huggingface_hub import constants, errors  # The import sets its logger's level, so it comes first.

    # Its warnings would only repeat the error below.
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    # These two hold back the telemetry that the hub's own switch lets through.
    before = constants.HF_HUB_USER_AGENT_ORIGIN, constants.HF_HUB_DISABLE_XET
    constants.HF_HUB_USER_AGENT_ORIGIN = None  # Hosted notebooks name themselves in it.
    constants.HF_HUB_DISABLE_XET |= XET_MAY_REPORT  # The same files then come over plain HTTP.
    try:
        yield
    except Exception as error:  # The hub passes on the errors of whichever HTTP client it uses.
        failure = f"{what} could not be downloaded from the Hugging Face hub"
        if is_disk_full(error):
            raise InputError(
                f"{failure}: the disk of {constants.HF_HUB_CACHE} is full. Free some, or set HF_HOME to another."
            ) from error
        remedies = {
            errors.GatedRepoError: f"It is gated: accept its terms on its page, and {TOKEN_REMEDY}",
            errors.RevisionNotFoundError: "The hub does not have that revision of it",
            errors.RepositoryNotFoundError: f"Check its name. If it is private, {TOKEN_REMEDY}",
        }
        known = (text for kind, text in remedies.items() for each in with_causes(error) if isinstance(each, kind))
        remedy = next(known, f"Check the connection, or {alternative}")
        raise HubUnavailable(f"{failure} ({type(error).__name__}). {remedy}.") from error
    finally:  # The user's program gets its settings back.
        constants.HF_HUB_USER_AGENT_ORIGIN, constants.HF_HUB_DISABLE_XET = before
