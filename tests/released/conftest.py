import json
import shutil
import tarfile
from pathlib import Path
from types import SimpleNamespace

import pytest

RELEASES = sorted(path.stem for path in Path(__file__).parent.glob("*.json"))


@pytest.fixture(params=RELEASES)
def release(request):
    """What a release was seen to do."""
    stem = Path(__file__).with_name(request.param)
    return SimpleNamespace(archive=stem.with_suffix(".tar.xz"), **json.loads(stem.with_suffix(".json").read_text()))


@pytest.fixture
def stored(release, tmp_path, empty_mlflow_db):
    """The folder that `cli` runs in, with the files that the release left there."""
    with tarfile.open(release.archive) as archive:
        archive.extractall(tmp_path, filter="data")
    shutil.copy(empty_mlflow_db, tmp_path / "home")
    return tmp_path
