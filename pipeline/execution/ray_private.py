"""Holds all the code that reaches into Ray's private API, for which Ray is held to one minor version."""

import signal
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from types import FrameType
from typing import Any
from unittest import mock

HELD = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
NO_DASHBOARD_AGENT = ["--metrics-agent-port=-1", "--metrics_export_port=-1", "--dashboard_agent_listen_port=-1"]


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


def without_needless_processes() -> AbstractContextManager[object]:
    """Keeps a private Ray from starting its API server, its autoscaler and its log monitor.

    The API server asks the cloud metadata addresses even with no dashboard. The others only take time and memory.
    """
    skipped = dict.fromkeys(("start_api_server", "start_monitor", "start_log_monitor"), mock.DEFAULT)
    return mock.patch.multiple("ray._private.node.Node", **skipped)


@contextmanager
def without_waiting_for_agents(port: int) -> Iterator[None]:
    """Tells a new Ray the ports of its two agents. It would otherwise wait 15 seconds for them, and then abort.

    `port` is for the agent of runtime environments. The dashboard's agent is marked as unused.
    """
    from ray._private import parameter, ray_constants, services

    start = services.start_ray_process

    def start_with_ports(command: list[str], kind: str, *arguments: Any, **options: Any) -> Any:
        flags = NO_DASHBOARD_AGENT if kind == ray_constants.PROCESS_TYPE_RAYLET else []
        return start(command + flags, kind, *arguments, **options)

    with (
        mock.patch.object(parameter, "RayParams", partial(parameter.RayParams, runtime_env_agent_port=port)),
        mock.patch.object(services, "start_ray_process", start_with_ports),
    ):
        yield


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
