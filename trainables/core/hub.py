"""Downloads from the Hugging Face hub, with one plain message when they fail."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from trainables.core.errors import InputError


class HubUnavailable(InputError):
    pass


@contextmanager
def reaching_hub(what: str, alternative: str) -> Iterator[None]:
    import huggingface_hub  # noqa: F401 (it sets its logger's level when imported)

    # Its warnings would only repeat the error below.
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        yield
    except Exception as error:  # the hub passes on the errors of whichever HTTP client it uses
        raise HubUnavailable(
            f"{what} could not be downloaded from the Hugging Face hub ({type(error).__name__}). "
            f"Check the connection, or {alternative}."
        ) from error
