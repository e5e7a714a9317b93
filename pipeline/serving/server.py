"""Runs the service on a port, and keeps its index up with the folder of documents."""

import ipaddress
import socket
import sqlite3
import threading
import time
from collections.abc import Callable
from pathlib import Path

import uvicorn

from pipeline.notices import warn
from pipeline.serving.app import build_app
from trainables.core.errors import InputError, printable
from trainables.inference.answerer import Answerer
from trainables.inference.folder_index import FolderIndex

SECONDS_BETWEEN_LOOKS = 3
SHARE_SPENT_LOOKING = 0.02
"""The most of the time that goes into looking for changed files, which spaces out the looks at a large folder."""
LONGEST_PAUSE = 60
SECONDS_TO_FINISH = 20
"""How long the requests in progress get once the server is told to stop."""


def serve(
    model: str, documents: Path | None, encoding: str | None, host: str, port: int, on_ready: Callable[[str], None]
) -> None:
    """Serves a model until a signal stops it. `on_ready` gets its address once it can answer."""
    with _bound(host, port) as listener:
        answerer = Answerer(model)
        answerer.ask("Is it ready?", ["It is ready."], threshold=0)  # The first question loads what is left to load.
        index = FolderIndex(documents, encoding) if documents else None
        if index:
            index.refresh(progress=True)
            threading.Thread(target=_follow, args=[index], name="documents", daemon=True).start()
        address, port = listener.getsockname()[:2]
        is_local = ipaddress.ip_address(address).is_loopback
        app = build_app(answerer, index, {"localhost", "127.0.0.1", "::1", host.lower(), address} if is_local else None)
        config = uvicorn.Config(
            app, lifespan="off", ws="none", log_level="warning", timeout_graceful_shutdown=SECONDS_TO_FINISH
        )
        if not is_local:
            warn("there is no login, so whoever can reach this port can ask, and read the documents' passages.")
        listener.listen(config.backlog)
        on_ready(f"http://{f'[{address}]' if ':' in address else address}:{port}")
        uvicorn.Server(config).run([listener])


def _bound(host: str, port: int) -> socket.socket:
    """Takes the port before the model is loaded, so that a port in use costs no time."""
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, UnicodeError, TypeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise InputError(
            f"cannot listen on {printable(host)}, port {port} ({cause}). Choose another --port or --host."
        ) from error
    # Each connection inherits this. Without it, the second part of a response waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _follow(index: FolderIndex) -> None:
    """Reads the folder's changes for as long as the process lives. A fault is said once, and does not end this."""
    seconds, said = 0.0, ""
    while True:
        time.sleep(min(max(SECONDS_BETWEEN_LOOKS, seconds / SHARE_SPENT_LOOKING), LONGEST_PAUSE))
        began, fault = time.monotonic(), ""
        try:
            index.refresh()
        except (InputError, OSError, sqlite3.Error, MemoryError) as error:
            fault = str(error) or "out of memory"
        if fault and fault != said:
            warn(fault)
        seconds, said = time.monotonic() - began, fault
