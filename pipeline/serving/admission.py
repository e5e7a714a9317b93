"""Decides which requests the service takes on, so that no load can fill its memory."""

import asyncio
import json
from collections.abc import Collection, Mapping
from http import HTTPStatus

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LARGEST_BODY = 8 * 2**20
MOST_BYTES_HELD = 32 * 2**20
MOST_REQUESTS_HELD = 256
BODY_SECONDS = 30
"""How long a client may take to send its request, as it holds a place meanwhile."""


def json_response(content: object, status: int = HTTPStatus.OK, headers: Mapping[str, str] | None = None) -> Response:
    """Makes a response of JSON in ASCII, which can also carry a file's name that is not valid Unicode."""
    return Response(json.dumps(content), status, headers, "application/json")


def problem(status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    """Makes the response to a request that is not answered."""
    return json_response({"error": message}, status, headers)


def _busy() -> Response:
    return problem(HTTPStatus.SERVICE_UNAVAILABLE, "The server is busy. Try again shortly.", {"Retry-After": "1"})


class Admission:
    """Middleware that bounds the requests in progress, by their number and their bytes, and drops abandoned ones.

    `hosts`, if given, are the only names by which the service may be called. That keeps a web page elsewhere from
    reading a local service's documents by pointing its own name at loopback.
    """

    def __init__(self, app: ASGIApp, hosts: Collection[str] | None) -> None:
        self._app, self._hosts = app, hosts
        self._requests = self._bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Passes a request on, or refuses it. Only a POST is counted, so the health check answers under any load."""
        request = Request(scope, receive)
        if self._hosts is not None and request.url.hostname not in self._hosts:
            message = "This server answers only as localhost. To reach it by another name, start it with --host."
            await problem(HTTPStatus.FORBIDDEN, message)(scope, receive, send)
        elif request.method != "POST":
            await self._app(scope, receive, send)
        elif self._requests >= MOST_REQUESTS_HELD:
            await _busy()(scope, receive, send)
        else:
            self._requests += 1
            body = bytearray()
            try:
                if refusal := await self._read(request, body):
                    await refusal(scope, receive, send)
                else:
                    await self._answer(scope, body, receive, send)
            except ClientDisconnect:
                pass
            finally:
                self._requests -= 1
                self._bytes -= len(body)

    async def _read(self, request: Request, body: bytearray) -> Response | None:
        """Fills `body`, counting its bytes as they come. Returns the refusal if it is too large or too slow."""
        try:
            async with asyncio.timeout(BODY_SECONDS):
                async for chunk in request.stream():
                    if len(body) + len(chunk) > LARGEST_BODY:
                        message = f"The request is over the limit of {LARGEST_BODY // 2**20} MiB. Send less text."
                        return problem(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, message)
                    if self._bytes + len(chunk) > MOST_BYTES_HELD:
                        return _busy()
                    body += chunk
                    self._bytes += len(chunk)
        except TimeoutError:
            return problem(HTTPStatus.REQUEST_TIMEOUT, f"The request did not arrive within {BODY_SECONDS} seconds.")
        return None

    async def _answer(self, scope: Scope, body: bytearray, receive: Receive, send: Send) -> None:
        """Runs the application on the request, and cancels it if the client leaves first."""

        async def replay() -> Message:
            return {"type": "http.request", "body": bytes(body)}

        answering, leaving = asyncio.ensure_future(self._app(scope, replay, send)), asyncio.ensure_future(receive())
        try:
            await asyncio.wait([answering, leaving], return_when=asyncio.FIRST_COMPLETED)
            if answering.done():
                answering.result()
        finally:
            answering.cancel()
            leaving.cancel()
