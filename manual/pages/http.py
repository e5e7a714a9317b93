"""The page of the server's requests, which is made from its OpenAPI description."""

from collections.abc import Iterable, Iterator
from typing import Any, cast

from manual.markdown import code, join, table
from pipeline.serving.app import build_app
from pipeline.serving.description import DESCRIPTION, ERRORS
from trainables.inference.answerer import Answerer

Json = dict[str, Any]

EXAMPLE = [
    "curl http://127.0.0.1:8000/answer -H 'Content-Type: application/json' \\",
    """  -d '{"question": "Who wrote it?", "context": "It was written by Ada."}'""",
]


def page() -> str:
    """Returns the page."""
    api = build_app(cast(Answerer, None), None).openapi()  # No request is made, so no model is needed.
    return join(
        "# HTTP API",
        "These are the requests of [`spantune serve`](commands.md#serve). "
        "The [Python API](python.md) explains the keys of an answer.",
        code(EXAMPLE, "sh"),
        DESCRIPTION,
        *_sections(api),
        "## Errors",
        'A request that is not answered gets `{"error": "message"}`.',
        table(["Status", "Cause"], ([str(status), cause] for status, cause in ERRORS.items())),
    )


def _sections(api: Json) -> Iterator[str]:
    """Yields a section for each route. A field that an earlier route has explained is only named."""
    models, explained = api["components"]["schemas"], dict[str, Json]()
    for path, verb, route in ((path, *each) for path, verbs in api["paths"].items() for each in verbs.items()):
        request = models[next(_models_in(route["requestBody"]))] if "requestBody" in route else {}
        result, fields = models[next(_models_in(route["responses"]["200"]))], request.get("properties", {})
        known = [name for name, field in fields.items() if explained.get(name) == field]
        rows = (_row(name, field, name in request["required"]) for name, field in fields.items() if name not in known)
        yield join(
            f"## {verb.upper()} {path}",
            route["description"],
            table(["Field", "Meaning", "Default"], rows),
            f"It also takes {_listed(known)}, as above." if known else "",
            f"A result has {_listed(result['properties'])}.",
        )
        explained |= fields


def _models_in(part: object) -> Iterator[str]:
    """Yields the name of each model that a part of the description refers to."""
    if isinstance(part, dict) and "$ref" in part:
        yield part["$ref"].rpartition("/")[2]
    elif isinstance(part, dict | list):
        for inner in part.values() if isinstance(part, dict) else part:
            yield from _models_in(inner)


def _row(name: str, field: Json, is_required: bool) -> list[str]:
    numbers = (each for each in field.get("anyOf", [field]) if "maximum" in each)
    bounds = "".join(f" ({each['minimum']:g} to {each['maximum']:g})" for each in numbers)
    return [f"`{name}`{bounds}", field["description"], "required" if is_required else str(field.get("default", ""))]


def _listed(names: Iterable[str]) -> str:
    return " and ".join(", ".join(f"`{name}`" for name in names).rsplit(", ", 1))
