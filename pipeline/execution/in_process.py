"""Watches a trial or other work that runs in the driver's own process, where there is no worker to end."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from pipeline.errors import FAILED
from pipeline.notices import warn
from trainables.core.heartbeat import repeating

SECONDS_BETWEEN_LOOKS = 1
MOST_UNHEEDED_SIGNALS = 300


class Hung(BaseException):
    """Breaks into work that hangs. It is no Exception, so that no stage can swallow it."""


@contextmanager
def interrupted_for(why_hung: Callable[[], str | None]) -> Iterator[None]:
    """Raises `Hung` inside the block once there is a cause. That takes a signal, which only the main thread can get.

    Native code that is stuck heeds no signal, so after some minutes the process exits. A run outlives that.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    done, causes, stage = threading.Event(), list[str](), threading.get_ident()

    def watch() -> None:
        if cause := why_hung():
            causes.append(cause)
            signal.pthread_kill(stage, signal.SIGURG)  # This signal is ignored if it comes too late.
        if len(causes) > MOST_UNHEEDED_SIGNALS:
            warn("a model hangs inside a library, so Spantune exits. The same command goes on from here.")
            os._exit(FAILED)

    def interrupt(_number: int, _frame: FrameType | None) -> None:
        if causes and not done.is_set():
            raise Hung(causes[-1])

    before = signal.signal(signal.SIGURG, interrupt)
    try:
        with repeating(watch, SECONDS_BETWEEN_LOOKS, done):
            yield
    finally:
        signal.signal(signal.SIGURG, before)
