"""Locks, and the ways in which the disks of macOS and Windows differ."""

import fcntl
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from pipeline.export.destination import check_destination
from pipeline.store import locks
from pipeline.store.locks import lock_exclusive, lock_shared
from pipeline.store.runs import Home, Run
from tests.support.helpers import ROOT
from trainables.core import checksums
from trainables.core.checksums import folder_fingerprint


class Waits(Exception):
    pass


def give_up():
    raise Waits


@pytest.fixture(autouse=True)
def _no_patience(monkeypatch):
    monkeypatch.setattr(locks, "SILENT_SECONDS", 0)


def test_readers_share_a_folder_and_take_turns_with_a_writer(tmp_path):
    with lock_shared(tmp_path, give_up):
        lock_shared(tmp_path, give_up).close()
        with pytest.raises(Waits):
            lock_exclusive(tmp_path, give_up)
    with lock_exclusive(tmp_path, give_up):
        for lock in (lock_shared, lock_exclusive):
            with pytest.raises(Waits):
                lock(tmp_path, give_up)
    assert [path.name for path in tmp_path.iterdir()] == [locks.GATE]


def test_a_readers_lock_dies_with_its_process(tmp_path):
    code = (
        "import sys, pathlib, pipeline.store.locks as l; held = l.lock_shared(pathlib.Path(sys.argv[1]), id); input(1)"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, tmp_path], cwd=ROOT, **pipes) as reader:
        reader.stdout.read(1)
        with pytest.raises(Waits):
            lock_exclusive(tmp_path, give_up)
        reader.kill()
    with lock_exclusive(tmp_path, give_up):
        assert not list(tmp_path.glob(locks.READERS))


def test_a_run_that_an_earlier_release_has_locked_has_a_driver(tmp_path):
    run = Run(Home(tmp_path), "old", None)
    (folder := tmp_path / "runs/old").mkdir(parents=True)
    assert (run.has_driver(), list(folder.iterdir())) == (False, [])
    with (folder / "driver.lock").open("w") as lock:
        assert not run.has_driver()
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        assert run.has_driver()


def test_a_disk_that_ignores_case_gives_a_runs_stored_name(tmp_path, monkeypatch):
    (tmp_path / "runs/mine").mkdir(parents=True)
    (tmp_path / "runs/mine/run.json").touch()
    assert Home(tmp_path).run_name("MINE") == "MINE"
    monkeypatch.setattr(os.path, "lexists", lambda _: True)
    assert Home(tmp_path).run_name("MINE") == "mine"


def test_outputs_must_differ_in_more_than_case(cli, tiny_reader):
    status, _, err = cli("predict", tiny_reader, "sample", "-o", "a.json", "--details", "A.json")
    assert (status, "is named by both -o and --details" in err) == (2, True)


def test_what_a_file_manager_leaves_changes_no_key_and_fills_no_folder(tmp_path):
    before = folder_fingerprint(tmp_path)
    for name in (".DS_Store", "._model.json", "Thumbs.db"):
        (tmp_path / name).touch()
    assert folder_fingerprint(tmp_path) == before
    check_destination(tmp_path, overwrite=False)


def test_a_change_is_seen_where_ctime_is_the_time_of_creation():
    status, read = SimpleNamespace(st_ino=1, st_size=1, st_ctime=0, st_ctime_ns=0, st_mtime_ns=0), iter("ab")
    file = type("File", (), {"stat": lambda _: status, "read": lambda _: next(read)})()
    first = checksums._once(type(file).read, file)
    status.st_mtime_ns = 1
    assert (first, checksums._once(type(file).read, file)) == ("a", "b")
