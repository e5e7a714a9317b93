"""A study's journal suits its disk."""

import shutil
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest

from pipeline.store import databases
from pipeline.store.study import open_storage


@pytest.mark.parametrize(("kind", "journal"), [("ext4", "wal"), ("nfs4", "delete"), ("lustre", "delete")])
def test_a_study_on_a_network_disk_needs_no_shared_memory(plan_of, monkeypatch, kind, journal):
    run = plan_of(1).run
    mounts = {"/": "nfs", str(run.study_file.parents[1]): kind, f"{run.study_file.parent}-other": "nfs"}
    listed = [SimpleNamespace(mountpoint=place, fstype=each) for place, each in mounts.items()]
    monkeypatch.setattr("psutil.disk_partitions", lambda all: listed)
    for _ in ("made", "opened again"):
        open_storage(run).engine.dispose()
        with closing(sqlite3.connect(run.study_file)) as connection:
            assert connection.execute("PRAGMA journal_mode").fetchone() == (journal,)


def test_a_write_that_a_kill_broke_off_is_undone_for_a_reader_who_cannot_write(tmp_path, monkeypatch):
    (live := tmp_path / "live").mkdir()
    with closing(sqlite3.connect(live / "study.db", isolation_level=None)) as connection:
        connection.execute("CREATE TABLE reports (text)")
        connection.executemany("INSERT INTO reports VALUES (?)", [("old" * 1000,)] * 20)
        # With so small a cache, the change reaches the file before it is committed.
        connection.executescript("PRAGMA cache_size=1; BEGIN; UPDATE reports SET text = replace(text, 'old', 'new')")
        killed = shutil.copytree(live, tmp_path / "killed")
    monkeypatch.setattr(databases, "is_writable", lambda file: False)
    with closing(databases.connect_to(killed / "study.db")) as copy:
        assert copy.execute("SELECT DISTINCT substr(text, 1, 3) FROM reports").fetchall() == [("old",)]
