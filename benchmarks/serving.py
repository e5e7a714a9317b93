"""Measures `spantune serve`: its start, its memory, its throughput beside `answer_many`, and a flood of requests."""

import argparse
import json
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import asdict
from http import HTTPStatus
from http.client import HTTPConnection
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.answering import Pairs, pairs_of
from benchmarks.table import Row, cpu_description
from pipeline.cli.options import DATA_HELP
from spantune import Answerer
from trainables.core.files import MAX_CONTEXT_CHARACTERS
from trainables.datasets.sources import SQUAD, find_source

STARTS = 5
FLOODING_CLIENTS = 300


class Server(NamedTuple):
    """A running server, and the seconds from its process's start to its first reply."""

    pid: int
    address: str
    seconds: float

    def peak_megabytes(self) -> float:
        """Returns the most memory that the process has held so far."""
        return int(Path(f"/proc/{self.pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6


@contextmanager
def started(model: str, documents: str | None) -> Iterator[Server]:
    """Runs the server on a free port of loopback."""
    command = [
        sys.executable,
        "-m",
        "spantune",
        "serve",
        model,
        "--port=0",
        *["--documents", documents or ""] * bool(documents),
    ]
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout is not None
            address = process.stdout.readline().strip().removeprefix("http://")
            with closing(HTTPConnection(address)) as connection:
                post(connection, "Who wrote it?", "Ada wrote it.")
            yield Server(process.pid, address, time.perf_counter() - began)
        finally:
            process.kill()


def post(connection: HTTPConnection, question: str, context: str) -> tuple[int, Any]:
    """Asks one question, and returns the status and the JSON of the reply."""
    body = json.dumps({"question": question, "context": context})
    connection.request("POST", "/answer", body, {"Content-Type": "application/json"})
    reply = connection.getresponse()
    return reply.status, json.loads(reply.read())


def in_python(answerer: Answerer, pairs: Pairs) -> tuple[list[Row], float]:
    """Returns what `answer_many` answers, and how many questions it answers in a second."""
    began = time.perf_counter()
    found = answerer.answer_many(pairs, progress=False)
    return list(map(asdict, found)), len(pairs) / (time.perf_counter() - began)


def under_load(server: Server, pairs: Pairs, expected: Sequence[Row], clients: int, seconds: float) -> Row:
    """Has each client ask its own questions in turn, and holds every reply to what `answer_many` gave."""
    began = time.perf_counter()

    def client(number: int) -> list[tuple[bool, float]]:
        replies = []
        with closing(HTTPConnection(server.address)) as connection:
            for at in cycle(range(number, len(pairs), clients)):
                if (sent := time.perf_counter()) > began + seconds:
                    break
                is_same = post(connection, *pairs[at]) == (HTTPStatus.OK, expected[at])
                replies.append((is_same, time.perf_counter() - sent))
        return replies

    # A request that is lost raises an error here, and ends the benchmark.
    with ThreadPoolExecutor(clients) as pool:
        replies = [reply for own in pool.map(client, range(clients)) for reply in own]
    return {
        "case": f"{clients} at once",
        "requests": len(replies),
        "not as in Python": sum(not is_same for is_same, _ in replies),
        "questions/s": len(replies) / (time.perf_counter() - began),
        "median ms": 1000 * statistics.median(waited for _, waited in replies),
        "peak MB": server.peak_megabytes(),
    }


def flood(server: Server, pairs: Pairs, clients: int) -> Row:
    """Sends the longest contexts from many clients at once, and counts the replies by their status."""
    text = " ".join(context for _, context in pairs)
    text *= 1 + MAX_CONTEXT_CHARACTERS // len(text)

    def client(number: int) -> int:
        with closing(HTTPConnection(server.address)) as connection:
            return post(connection, pairs[0][0], f"{number} {text}"[:MAX_CONTEXT_CHARACTERS])[0]

    with ThreadPoolExecutor(clients) as pool:
        return {
            "case": "flood",
            "replies": Counter(pool.map(client, range(clients))),
            "peak MB": server.peak_megabytes(),
        }


def measure(options: argparse.Namespace) -> Iterator[Row]:
    """Yields the rows. `answer_many` is timed before and after the load, as a machine's speed drifts."""
    dev = find_source(options.data).read_one("dev")
    assert dev is not None
    pairs, answerer, starts = pairs_of(dev.cut(options.questions)), Answerer(options.model), []
    for _ in range(options.starts):
        with started(options.model, options.documents) as server:
            starts.append((server.seconds, server.peak_megabytes()))
    seconds, megabytes = zip(*starts, strict=True)
    yield {
        "case": "start",
        "median s": statistics.median(seconds),
        "slowest s": max(seconds),
        "peak MB": max(megabytes),
    }
    expected, speed = in_python(answerer, pairs)
    yield {"case": "answer_many", "questions/s": speed}
    with started(options.model, options.documents) as server:
        yield under_load(server, pairs, expected, 1, options.seconds / 10)
        yield under_load(server, pairs, expected, options.clients, options.seconds)
        yield {"case": "answer_many", "questions/s": in_python(answerer, pairs)[1]}
        yield flood(server, pairs, options.flood)


def main(arguments: Sequence[str] | None = None) -> None:
    """Measures the server, and prints the rows as JSON Lines."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="an int8 export, whose answers do not depend on their batch")
    parser.add_argument("--data", default=SQUAD, help=DATA_HELP)
    parser.add_argument("--documents", help="a folder for the server to hold")
    parser.add_argument("--questions", type=int, default=1000)
    parser.add_argument("--starts", type=int, default=STARTS)
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--flood", type=int, default=FLOODING_CLIENTS, help="clients that send the longest contexts")
    options = parser.parse_args(arguments)
    print(f"On {cpu_description()}, which the clients share", file=sys.stderr)
    for row in measure(options):
        print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
