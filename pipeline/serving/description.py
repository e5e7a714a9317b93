"""What the service says of itself, on its page `/docs` and in the manual."""

from pipeline.serving.admission import BODY_SECONDS, LARGEST_BODY, MOST_BYTES_HELD, MOST_REQUESTS_HELD
from pipeline.serving.schemas import MOST_TEXTS
from trainables.core.files import MAX_CONTEXT_CHARACTERS

DESCRIPTION = f"""\
A request is JSON, and may hold up to {MAX_CONTEXT_CHARACTERS:,} \
characters of text, in up to {MOST_TEXTS:,} contexts or documents. Offsets count Unicode characters.

The model answers one batch of requests at a time, so a very long text delays the requests behind it. A waiting \
request is dropped if its client leaves.

`GET /` is a page for asking questions, and `GET /docs` lets you try each request. Neither loads anything from \
elsewhere."""

ERRORS = {
    400: "The body cannot be decoded.",
    403: "A local server was not called as `localhost` or by its address. `--host 0.0.0.0` allows any name.",
    408: f"The request took over {BODY_SECONDS} seconds to arrive.",
    413: f"The request is over {LARGEST_BODY >> 20} MiB.",
    422: "The request is wrong, and the message names the field.",
    500: "The server failed. Only its log has the cause.",
    503: f"The server already holds {MOST_REQUESTS_HELD} requests, or {MOST_BYTES_HELD >> 20} MiB of them, so try "
    "again after `Retry-After` seconds. `/ask` also gives this status if the folder of documents is gone or empty.",
}
"""The cause of each status with which a request can be refused."""
