"""Servers on loopback: MLflow's, a proxy that stands for the network before one, and a stand-in for the hub."""

import hashlib
import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.support.helpers import STARTUP, unused_port, wait_until


def outside(**settings):
    """The environment of someone else's process, which finds `uvicorn` beside this Python."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return os.environ | {"PATH": path, "PYTHONPATH": str(STARTUP), "MLFLOW_DISABLE_TELEMETRY": "true"} | settings


def ask(port, path, body=None):
    connection = HTTPConnection("127.0.0.1", port, timeout=60)
    try:
        connection.request(
            "POST" if body else "GET", path, body and json.dumps(body), {"Content-Type": "application/json"}
        )
        response = connection.getresponse()
        return response.status, response.read()
    finally:
        connection.close()


@contextmanager
def serving(arguments, port, probe, folder, **settings):
    command = [sys.executable, "-m", "mlflow", *arguments, "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    with (log := folder / "server.log").open("w") as file:
        server = subprocess.Popen(
            command, cwd=folder, env=outside(**settings), stdout=file, stderr=file, start_new_session=True
        )

    def is_up():
        assert server.poll() is None, log.read_text()
        with suppress(OSError):
            return ask(port, probe)[0] == 200

    try:
        wait_until(is_up)
        yield
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


@contextmanager
def tracking_server(database, folder):
    port, arguments = unused_port(), ["server", "--backend-store-uri", database, "--artifacts-destination", "proxied"]
    with serving(arguments, port, "/health", folder, MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false"):
        yield f"http://127.0.0.1:{port}"


@contextmanager
def in_a_thread(handler):
    """Yields a server on a free port, which has its URL in `address`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.address = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class _Quiet(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass


class StandInHub(_Quiet):
    """Answers as the Hugging Face hub does. A subclass's `reply` returns the status, the body and further headers."""

    COMMIT = "a" * 40

    def do_HEAD(self):
        status, body, headers = self.reply()
        self.send_response(status)
        usual = {"X-Repo-Commit": self.COMMIT, "ETag": f'"{hashlib.sha256(body).hexdigest()}"'}
        for name, value in (usual | {"Content-Length": str(len(body))} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())


class _Relay(_Quiet):
    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if not self.server.before(self):
            return
        connection = HTTPConnection(self.server.target, timeout=60)
        connection.request(self.command, self.path, body, dict(self.headers))
        response = connection.getresponse()
        content = response.read()
        connection.close()
        if self.server.after(self):
            self.send_response(response.status)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = relay


@contextmanager
def proxy_to(address):
    """Its `before` and `after` see each request, and hang up by returning something false."""
    with in_a_thread(_Relay) as proxy:
        proxy.target = address.removeprefix("http://")
        proxy.before = proxy.after = lambda _: True
        yield proxy
