"""What a job takes along to the head: its command, and the user's search file, stages and data."""

import json
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from pipeline.execution.connection import copy_files, stage_files
from pipeline.plan.request import SearchRequest
from pipeline.store.tracker import Tracker
from trainables.core.errors import InputError
from trainables.core.files import user_path
from trainables.datasets.sources import SAMPLE, find_source

COMMAND_FILE = "command.json"
"""The file in which the command travels, so that no shell reads it."""
MOST_BYTES = 99 * 2**20
"""The most that a job carries. Ray's job server takes 100 MiB, as a zip file that is not compressed."""


class HeadPlaces(NamedTuple):
    """The home, storage and tracker on the cluster's head. They stay as typed, since they mean nothing here."""

    home: str | None
    storage: str | None
    tracking_uri: str | None

    def arguments(self) -> list[str]:
        """Writes the places as options for the head.

        A job runs in a temporary folder, so a relative path is taken from the user's folder on the head.
        """
        arguments = []
        for name, path in (("home", self.home), ("storage", self.storage)):
            if path:
                arguments.append(f"--{name}={path if path.startswith(('/', '~')) else f'~/{path}'}")
        if self.tracking_uri:
            if Tracker.parse(self.tracking_uri).has_secret:
                raise InputError(
                    "--tracking-uri: Ray keeps a job's files on every node, so it must hold no password. Set "
                    "MLFLOW_TRACKING_URI, MLFLOW_TRACKING_PASSWORD or PGPASSWORD on the head before Ray starts there."
                )
            arguments.append(f"--tracking-uri={self.tracking_uri}")
        return arguments


def pack_search(request: SearchRequest, places: HeadPlaces, folder: Path) -> list[str]:
    """Copies a search's files into the job's folder, and returns the command that runs it on the head.

    The search is loaded first, so that a mistake in it is reported before anything is sent.
    """
    from pipeline.plan.planning import load_requested
    from search_spaces.loading import find_search, stage_folder

    search, named = load_requested(request, None, has_gpus=lambda: False)[0], request.search
    if own := stage_folder(named):
        stages = stage_files(own, [phase.stage for phase in search.phases.values()])
        copy_files([find_search(named), *stages], own, folder / "search")
        named = f"search/{find_search(named).name}"
    sent = replace(request, data=request.data and _pack_data(request.data, folder))
    sent = replace(sent, unlabelled=request.unlabelled and _pack_data(request.unlabelled, folder, "unlabelled"))
    return ["search", named, *places.arguments(), *sent.arguments(without=(*places._fields, "address"))]


def write_command(command: list[str], folder: Path) -> None:
    """Writes the job's command into its folder, where `job_main` reads it."""
    (folder / COMMAND_FILE).write_text(json.dumps(command))


def _pack_data(data: str, folder: Path, subfolder: str = "data") -> str:
    """Copies local data into the job's folder, and returns its name on the head.

    An absolute path that is not on this machine is taken to be on the cluster.
    """
    path = user_path(data)
    if data == SAMPLE or data.startswith("hf:") or (data.startswith(("/", "~")) and not path.exists()):
        return data
    files = list(find_source(data).files.values())
    packed = [file for file in folder.rglob("*") if file.is_file()]
    if sum(file.stat().st_size for file in (*files, *packed)) > MOST_BYTES:
        raise InputError(
            f"{data}: over {MOST_BYTES >> 20} MiB, which is more than a job can carry. "
            "Copy it to the cluster's storage, and name its path there."
        )
    copy_files(files if path.is_dir() else [path], path.parent, folder / subfolder)
    return f"{subfolder}/{path.name}"
