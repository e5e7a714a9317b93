"""Runs the model on one thread, and answers together the requests that arrived while it was busy."""

import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

MOST_REQUESTS = 32
MOST_CHARACTERS = 100_000
"""The most text in one batch, unless a single request has more. It bounds the memory, and the wait of the first."""

Work = Callable[[Sequence[Any], Any], Iterable[Any]]
"""A function of some requests and the options that they share, which gives a result for each."""


class _Job(NamedTuple):
    work: Work
    options: Hashable
    request: object
    characters: int
    result: Future[Any]


class Batcher:
    """A queue in front of the model. No request waits for others to arrive, so one that comes alone is not delayed."""

    def __init__(self) -> None:
        self._waiting: list[_Job] = []
        self._changed = threading.Condition()
        threading.Thread(target=self._serve, name="model", daemon=True).start()

    def submit(self, work: Work, options: Hashable, request: object, characters: int) -> Future[Any]:
        """Queues a request, which may share a batch with those of equal work and options. It can be cancelled."""
        job = _Job(work, options, request, characters, Future())
        with self._changed:
            # A cancelled request no longer counts against the service's limits, so its text must not stay here.
            self._waiting = [*(each for each in self._waiting if not each.result.cancelled()), job]
            self._changed.notify()
        return job.result

    def _serve(self) -> None:
        while True:
            if batch := [job for job in self._next_batch() if job.result.set_running_or_notify_cancel()]:
                _run(batch)

    def _next_batch(self) -> list[_Job]:
        """Takes the oldest request, and as many like it as fit."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting)
            first, *others = self._waiting
            batch, self._waiting, room = [first], [], MOST_CHARACTERS - first.characters
            for job in others:
                is_alike = (job.work, job.options) == (first.work, first.options)
                if is_alike and job.characters <= room and len(batch) < MOST_REQUESTS:
                    batch.append(job)
                    room -= job.characters
                else:
                    self._waiting.append(job)
        return batch


def _run(batch: list[_Job]) -> None:
    """Gives each job its result. If a batch fails, each job runs alone, so that only the one at fault fails."""
    try:
        results = list(zip(batch, batch[0].work([job.request for job in batch], batch[0].options), strict=True))
    except BaseException as error:  # A panic in a Rust library is no Exception, and would end this thread.
        if len(batch) == 1:
            batch[0].result.set_exception(error if isinstance(error, Exception) else RuntimeError(repr(error)))
            return
        for job in batch:
            _run([job])
    else:
        for job, result in results:
            job.result.set_result(result)
