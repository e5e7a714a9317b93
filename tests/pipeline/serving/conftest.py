import socket
import threading
from contextlib import contextmanager

import pytest
import uvicorn

from pipeline.serving.app import build_app
from spantune import Answerer
from tests.support.documents import write_pdf
from trainables.inference.folder_index import FolderIndex

MARKUP = "🙂🙂 <img src=x onerror=alert(1)> & <b>Ada</b> wrote it. " + "x" * 120


@contextmanager
def running(app):
    """Yields the port on which the application answers."""
    server = uvicorn.Server(uvicorn.Config(app, lifespan="off", log_config=None, timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=server.run, args=[[listener]])).start()
        try:
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="module")
def answerer(tiny_download):
    return Answerer(tiny_download)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("documents")
    write_pdf(folder / "kettle.pdf", "", "The kettle is under warranty for two years.")
    (folder / "<i>notes.txt").write_text(MARKUP)
    return folder


@pytest.fixture(scope="module")
def port(answerer, folder):
    index = FolderIndex(folder)
    index.refresh()
    with running(build_app(answerer, index, {"127.0.0.1"})) as port:
        yield port


@pytest.fixture(scope="module")
def port_without_documents(answerer):
    with running(build_app(answerer, None)) as port:
        yield port
