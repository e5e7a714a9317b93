"""The service's routes: three ways to ask, a health check, the page, and the messages for bad requests."""

import asyncio
import mimetypes
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import asdict
from http import HTTPStatus
from itertools import islice
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException

from pipeline.serving.admission import Admission, json_response, problem
from pipeline.serving.batching import Batcher, Work
from pipeline.serving.description import DESCRIPTION, ERRORS
from pipeline.serving.schemas import (
    AnswerInPassage,
    AnswerRequest,
    AskRequest,
    Health,
    HuggingFaceRequest,
    Problem,
    ScoredSpan,
)
from trainables.core.errors import InputError
from trainables.inference.answerer import Answerer, Prediction, collection_of, locate_answers, model_of
from trainables.inference.documents import DEFAULT_PASSAGES
from trainables.inference.folder_index import FolderIndex
from trainables.inference.hf_pipeline import PipelineOptions, answer_as_pipeline

STATIC = Path(__file__).with_name("static")
PAGE_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
"""The types of the page's files. Python would take them from Windows' registry, where they are often wrong."""
OWN_ASSETS_ONLY = {"Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'"}
PASSAGE_CHARACTERS = 1000
"""About how much text a passage holds, by which a question on the server's documents is weighed for a batch."""
PROBLEMS: dict[int | str, dict[str, Any]] = {
    status: {"model": Problem, "description": cause} for status, cause in ERRORS.items()
}
Json = dict[str, Any]


class _Model:
    """Answers batches of each kind of request, on the batcher's thread."""

    def __init__(self, answerer: Answerer, index: FolderIndex | None) -> None:
        self._answerer, self._index = answerer, index

    def answer(self, requests: Sequence[AnswerRequest], options: tuple[Any, Any]) -> Iterator[Json]:
        pairs, (threshold, passages) = [(each.question, each.context) for each in requests], options
        return map(asdict, self._answerer.answer_many(pairs, progress=False, threshold=threshold, passages=passages))

    def ask(self, requests: Sequence[AskRequest], options: tuple[Any, Any, Any]) -> Iterator[list[Json]]:
        pairs = []
        for each in requests:
            served = self._index if each.documents is None else None
            pairs.append((each.question, served or collection_of(self._answerer, each.texts)))
        for found in locate_answers(self._answerer, pairs, False, *options):
            yield [asdict(answer) | {"passage": passage, "passage_start": start} for answer, passage, start in found]

    def as_pipeline(self, requests: Sequence[HuggingFaceRequest], options: PipelineOptions) -> Iterator[object]:
        pairs = [pair for each in requests for pair in each.pairs]
        found = iter(answer_as_pipeline(model_of(self._answerer), pairs, options))
        for request in requests:
            own = [spans[0] if len(spans) == 1 else spans for spans in islice(found, len(request.pairs))]
            yield own if isinstance(request.inputs, list) else own[0]


def build_app(answerer: Answerer, index: FolderIndex | None, hosts: Collection[str] | None = None) -> FastAPI:
    """Builds the service for a loaded model, and for a folder of documents if there is one."""
    app = FastAPIOffline(
        title="Spantune",
        summary="Extractive question answering over HTTP.",
        description=DESCRIPTION,
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},  # By default the page sends its address to swagger.io.
    )
    app.add_middleware(Admission, hosts)
    for suffix, kind in PAGE_TYPES.items():
        mimetypes.add_type(kind, suffix)
    app.mount("/static", StaticFiles(directory=STATIC))
    _explain_errors(app)
    model, batcher = _Model(answerer, index), Batcher()

    async def respond(work: Work, options: Hashable, request: object, characters: int) -> Response:
        return json_response(await asyncio.wrap_future(batcher.submit(work, options, request, characters)))

    @app.post("/answer", response_model=Prediction, responses=PROBLEMS)
    async def answer(request: AnswerRequest) -> Response:
        """Returns the best answer in one context, or an empty one if the model finds none.

        `confidence` is the chance that the result is right. With an empty answer, that is the chance that the context
        has none. Unless `passages` is given, a context of up to 100,000 characters is read whole.
        """
        return await respond(model.answer, (request.threshold, request.passages), request, len(request.context))

    @app.post("/ask", response_model=list[AnswerInPassage], responses=PROBLEMS)
    async def ask(request: AskRequest) -> Response:
        """Returns distinct answers from documents, the best first. The list is empty if the model finds none.

        Each answer comes with its `passage`, which starts at the document's character `passage_start`.
        """
        if request.documents is None and index is None:
            raise InputError("documents: is missing. Send some texts, or start the server with --documents.")
        if request.documents is None and index and not index.count:
            return problem(HTTPStatus.SERVICE_UNAVAILABLE, "The server's folder of documents is gone or empty.")
        passages = request.passages if isinstance(request.passages, int) else DEFAULT_PASSAGES
        characters = sum(map(len, request.texts.values())) or passages * PASSAGE_CHARACTERS
        return await respond(model.ask, (request.top_k, request.threshold, request.passages), request, characters)

    @app.post("/", response_model=ScoredSpan | list[ScoredSpan | list[ScoredSpan]], responses=PROBLEMS)
    async def hugging_face(request: HuggingFaceRequest) -> Response:
        """Answers as Hugging Face's inference API does, so its `InferenceClient` works with this server's address.

        Several inputs or answers give a list. It never abstains unless `handle_impossible_answer` is set.
        """
        characters = sum(len(context) for _, context in request.pairs)
        return await respond(model.as_pipeline, request.parameters or PipelineOptions(), request, characters)

    @app.get("/health")
    async def health() -> Health:
        """Says that the model is loaded, and counts the server's documents. It answers under any load."""
        return Health(status="ok", documents=None if index is None else index.count)

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return FileResponse(STATIC / "index.html", headers=OWN_ASSETS_ONLY)

    return app


def _explain_errors(app: FastAPI) -> None:
    """Has every failure answered as `{"error": message}`. A fault's stack trace goes to the server's log alone."""

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> Response:
        return problem(HTTPStatus.UNPROCESSABLE_ENTITY, _describe(error.errors()))

    @app.exception_handler(InputError)
    async def refused(_: Request, error: InputError) -> Response:
        return problem(HTTPStatus.UNPROCESSABLE_ENTITY, str(error))

    @app.exception_handler(HTTPException)
    async def unknown(_: Request, error: HTTPException) -> Response:
        return problem(error.status_code, f"{error.detail}. /docs describes the requests.", error.headers)

    @app.exception_handler(Exception)
    async def failed(_: Request, error: Exception) -> Response:
        return problem(HTTPStatus.INTERNAL_SERVER_ERROR, "The server failed on this request. Its log has the cause.")


def _describe(errors: Sequence[Json]) -> str:
    """Says which fields are wrong and how, without repeating the request's text."""
    first = errors[0]
    if first["type"] == "json_invalid" or (len(first["loc"]) == 1 and not isinstance(first.get("input"), dict)):
        return "The body must be a JSON object, sent with Content-Type: application/json."
    # A field of several types fails once for each. The deepest errors are those of the type that was meant.
    deepest: dict[object, Json] = {}
    for each in sorted(errors, key=lambda each: -len(each["loc"])):
        deepest.setdefault(each["loc"][1:2], each)
    described = []
    for each in islice(deepest.values(), 5):
        place = ".".join(str(part)[:60] for part in each["loc"][1:] if _is_field(part)) or "the request"
        message = each["msg"].removeprefix("Value error, ")
        if each["type"] == "extra_forbidden":
            message = f"is no field of this request. {'/answer takes it' if place == 'context' else 'See /docs'}"
        described.append(f"{place}: {message}.")
    return " ".join(described)


def _is_field(part: str | int) -> bool:
    """Tells a field's name from the name of a type, which pydantic puts among them."""
    return isinstance(part, int) or not ("[" in part or part in ("Inputs", "constrained-int"))
