"""What a job takes along to the head: its command, and the user's search file, stages and data."""

import json
import shutil
from pathlib import Path
from typing import NamedTuple

from pipeline.execution.own_stages import copy_files, stage_files
from pipeline.plan.request import SearchRequest
from pipeline.store.tracker import Tracker
from trainables.core.errors import InputError
from trainables.core.files import user_path

COMMAND_FILE = "command.json"
"""The command travels in a file, so that no shell reads it."""
MOST_BYTES = 99 * 2**20
"""Ray's job server takes 100 MiB, as a zip file that is not compressed."""
PASSED_ON = ("name", "scale", "hours", "seed", "trials", "metric", "sampler", "warm_start")


class HeadPlaces(NamedTuple):
    """As they were typed, because they are paths and addresses on the head."""

    home: str | None
    storage: str | None
    tracking_uri: str | None

    def arguments(self) -> list[str]:
        """A job runs in a passing folder, so a relative path is taken from the user's folder on the head."""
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
    """Returns the command. What can be checked here is, before anything is sent."""
    from search_spaces.loading import find_search, load_search, stage_folder

    search, named = load_search(request.search, request.scale or "cpu", request.all_settings()), request.search
    if own := stage_folder(named):
        stages = stage_files(own, [phase.stage for phase in search.phases.values()])
        copy_files([find_search(named), *stages], own, folder / "search")
        named = f"search/{find_search(named).name}"
    given = {name: getattr(request, name) for name in PASSED_ON} | {"confirm": request.confirm or None}
    given["data"] = request.data and _pack_data(request.data, folder)
    flags = {"--refit": request.refit, "--ensemble": request.ensemble, "--no-ensemble": request.ensemble is False}
    return [
        *("search", named, *places.arguments()),
        *(f"--{name.replace('_', '-')}={value}" for name, value in given.items() if value is not None),
        *(flag for flag, is_given in flags.items() if is_given),
        *request.reading.arguments(),
        *(f"--set={setting}" for setting in request.settings),
    ]


def write_command(command: list[str], folder: Path) -> None:
    (folder / COMMAND_FILE).write_text(json.dumps(command))


def _pack_data(data: str, folder: Path) -> str:
    """A whole path that is not on this machine is taken to be on the cluster."""
    from trainables.datasets.sources import SAMPLE, find_source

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
    (folder / "data").mkdir()
    if path.is_dir():
        copy_files(files, path, folder / "data" / path.name)
    else:
        shutil.copyfile(path, folder / "data" / path.name)
    return f"data/{path.name}"
