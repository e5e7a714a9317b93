"""Downloads from the Hugging Face hub, with no telemetry, with retries, and with one plain message when they fail."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from trainables import XET_MAY_REPORT
from trainables.core.errors import InputError, is_disk_full, with_causes

TOKEN_REMEDY = "give your token in HF_TOKEN or with `hf auth login`"
STATUS_REMEDIES = {
    **dict.fromkeys((401, 403), f"The hub denies you access to it. Check that you may read it, and {TOKEN_REMEDY}"),
    429: f"The hub has had too many requests from you. Try again later, or {TOKEN_REMEDY}",
    **dict.fromkeys((500, 502, 503, 504), "The hub is out of service. Try again later"),
}
BUSY_STATUSES = (429, 500, 502, 503, 504)
MOST_RETRIES = 4
"""How often a download is begun again. It has several requests, and the hub may turn away each."""

Result = TypeVar("Result")


class HubUnavailable(InputError):
    """A download from the hub failed, for a reason other than a full disk."""


@contextmanager
def reaching_hub(what: str, alternative: str) -> Iterator[None]:
    """Wraps the download of `what`: it sends no telemetry, and a failure becomes one message with its remedy.

    `alternative` ends the sentence "Check the connection, or ...".
    """
    from huggingface_hub import constants, errors
    from huggingface_hub.utils.logging import set_verbosity_error

    # The hub's warnings would repeat the error below, or tell of optional files that a model lacks.
    set_verbosity_error()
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
        status = getattr(_response_to(error), "status_code", 0)
        remedy = next(known, STATUS_REMEDIES.get(status, f"Check the connection, or {alternative}"))
        cause = f"status {status}" if status else type(error).__name__
        raise HubUnavailable(f"{failure} ({cause}). {remedy}.") from error
    finally:  # The user's program gets its settings back.
        constants.HF_HUB_USER_AGENT_ORIGIN, constants.HF_HUB_DISABLE_XET = before


def with_retries(download: Callable[[], Result]) -> Result:
    """Calls `download`. If the hub is busy, it waits until the hub serves the refused request, and calls it again.

    The hub's client retries only some of its requests: not the one for a model's revision, nor a file's after a 503.
    The waiting is still the client's, which backs off and obeys the hub's rate limit. It raises if the hub stays busy.
    """
    from huggingface_hub import constants
    from huggingface_hub.utils import http_stream_backoff

    for _ in range(MOST_RETRIES):
        try:
            return download()
        except Exception as error:
            response = _response_to(error)
            if response is None or response.status_code not in BUSY_STATUSES:
                raise
        logging.getLogger("spantune").info("The Hugging Face hub is busy (status %d). Waiting.", response.status_code)
        refused = response.request
        with http_stream_backoff(
            refused.method,
            str(refused.url),
            headers=refused.headers,
            timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT,
            retry_on_status_codes=BUSY_STATUSES,
        ):
            pass  # Only the status matters, so the body is not read.
    return download()


def download_snapshot(repository: str, revision: str | None, patterns: list[str], ignored: str | None = None) -> Path:
    """Downloads a model's files that match `patterns` but not `ignored`, with retries. Returns their folder."""
    from huggingface_hub import snapshot_download

    def download() -> str:
        return snapshot_download(repository, revision=revision, allow_patterns=patterns, ignore_patterns=ignored)

    return Path(with_retries(download))


def _response_to(error: Exception) -> Any:
    """Returns the hub's HTTP response that led to an error, or None if there was none."""
    from huggingface_hub.errors import HfHubHTTPError

    return next((each.response for each in with_causes(error) if isinstance(each, HfHubHTTPError)), None)
