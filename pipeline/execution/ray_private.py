"""Holds all the code that reaches into Ray's private API, for which Ray is held to one minor version."""

import signal
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from types import FrameType
from typing import Any
from unittest import mock

HELD = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def signals_held() -> Iterator[None]:
    """Holds back a first stop signal while Ray starts, as a Ray that is interrupted halfway can crash at exit.

    A second signal is not held. Ray's own handlers for SIGTERM, in Python and in C++, would exit without saving, so
    neither stays.
    """
    before = {number: signal.getsignal(number) for number in HELD}
    received: list[int] = []

    def release() -> None:
        for number, handler in before.items():
            signal.signal(number, handler)
        if received:
            first = received[0]
            received.clear()
            signal.raise_signal(first)

    def hold(number: int, _frame: FrameType | None) -> None:
        received.append(number)
        if len(received) > 1:
            release()

    for number in HELD:
        if before[number] != signal.SIG_IGN:  # Ray's processes should inherit an ignored signal as ignored.
            signal.signal(number, hold)
    try:
        with mock.patch("ray._private.utils.set_sigterm_handler"):
            yield
    finally:
        release()


def without_api_server() -> AbstractContextManager[object]:
    """Keeps Ray from starting its API server, which asks the cloud metadata addresses even with no dashboard."""
    return mock.patch("ray._private.node.Node.start_api_server")


def without_command_line() -> AbstractContextManager[object]:
    """Keeps Ray from showing the driver's command line, with any password in it, to all users of the cluster."""
    return mock.patch("ray._private.utils.get_entrypoint_name", return_value="spantune")


def actor_of(trial: Any) -> Any:
    """Returns the worker that runs this trial of Tune's."""
    return trial.temporary_state.ray_actor


def node_of(trial: Any) -> str:
    """Returns the id of the node that this trial's worker is on."""
    from ray._private.state import actors

    return str(actors(actor_of(trial)._actor_id.hex())["Address"]["NodeID"])
