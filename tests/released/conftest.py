import json
import shutil
import tarfile
from pathlib import Path
from types import SimpleNamespace

import pytest


def _read(file):
    seen = json.loads(file.read_text())
    exports = {name: [name] for name in seen["answers"]}
    return SimpleNamespace(**{"name": file.stem, "archive": file.with_suffix(".tar.xz"), "exports": exports} | seen)


RELEASES = [_read(file) for file in sorted(Path(__file__).parent.glob("*.json"))]
"""What each release was seen to do."""


def for_each(names_in):
    """Parametrizes a test with each release, and with each name that `names_in` finds in it."""
    cases = [pytest.param(each, name, id=f"{each.name}-{name}") for each in RELEASES for name in names_in(each)]
    return pytest.mark.parametrize(("release", "name"), cases)


@pytest.fixture(params=RELEASES, ids=lambda release: release.name)
def release(request):
    return request.param


@pytest.fixture
def stored(release, tmp_path, empty_mlflow_db):
    """The folder that `cli` runs in, with the files that the release left there."""
    with tarfile.open(release.archive) as archive:
        archive.extractall(tmp_path, filter="data")
    shutil.copy(empty_mlflow_db, tmp_path / "home")
    return tmp_path
