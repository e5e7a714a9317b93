"""A run goes on with what it stored, whatever a later release changes."""

import json
import shutil

import pytest

from pipeline.plan import resuming
from search_spaces import loading
from tests.support import toy_stage
from tests.support.toy_stage import write_search
from trainables.core.settings import switch
from trainables.datasets import dataset, sources
from trainables.datasets.sources import Source

ROWS = "context,question,answer\n" + "".join(f"Ada wrote book {n}.,Who wrote {n}?,Ada\n" for n in range(20))

pytestmark = pytest.mark.usefixtures("home", "without_ray")


@pytest.fixture
def built_in(tmp_path, monkeypatch):
    file = write_search(tmp_path / "toy.yaml", one={"config": {"quality": 0.25}})
    for module in (loading, resuming):
        monkeypatch.setattr(module, "built_in_searches", lambda: {"toy": file})
    (tmp_path / "data.csv").write_text(ROWS)
    return file


def search(cli, trials, *options):
    status, _, err = cli("search", "toy", "--data=data.csv", f"--trials={trials}", *options)
    assert status == 0, err
    return {row["trial"]: row for row in json.loads(cli("leaderboard", "--json")[1])}


def test_a_changed_built_in_search_reaches_new_runs_only(cli, built_in):
    search(cli, 1)
    write_search(built_in, renamed={"config": {"quality": 7}, "space": {"quality": {"low": 5, "high": 9}}})
    assert all(row["params"]["quality"] <= 1 for row in search(cli, 3).values())
    assert search(cli, 1, "--name=new")[0]["params"]["quality"] == 7


def test_a_small_file_keeps_the_test_split_that_its_run_began_with(cli, built_in, monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        patch.setattr(sources, "FEWEST_FOR_A_TEST_SPLIT", 0)
        search(cli, 1)
    (tmp_path / "data.csv").write_text(f"{ROWS}\n")
    assert len(search(cli, 2)) == 2


def test_the_users_own_change_is_refused(cli, built_in):
    search(cli, 1)
    status, _, err = cli("search", "toy", "--data=data.csv", "--set=batch_size=3")
    assert status == 2
    assert "batch_size = 32 (now 3)" in err


@pytest.mark.parametrize("keeps_cache", [True, False])
def test_a_later_reader_does_not_change_a_runs_questions(cli, built_in, home, monkeypatch, keeps_cache):
    search(cli, 1)
    (folder,) = home.glob("storage/cache/data-*")
    before, read = dataset.Dataset(folder).split("train"), Source.read_as_given
    monkeypatch.setattr(dataset, "READER_VERSION", dataset.READER_VERSION + 1)
    monkeypatch.setattr(
        Source, "read_as_given", lambda self: {name: split.cut(1) for name, split in read(self).items()}
    )
    if not keeps_cache:
        shutil.rmtree(home / "storage/cache")
    assert len(search(cli, 2)) == 2
    assert list(home.glob("storage/cache/data-*")) == [folder]
    assert dataset.Dataset(folder).split("train") == before


def test_the_same_questions_go_on_in_another_file_and_others_do_not(cli, built_in, tmp_path):
    search(cli, 1)
    (tmp_path / "data.csv").write_bytes(ROWS.replace("\n", "\r\n").encode() + b"\r\n")
    assert len(search(cli, 2)) == 2
    (tmp_path / "data.csv").write_text(ROWS.replace("Who wrote 3?", "Who read 3?"))
    status, _, err = cli("search", "toy", "--data=data.csv")
    assert status == 2
    assert "other data" in err


def test_a_new_switch_keeps_its_former_value_in_a_stored_run(cli, built_in, monkeypatch):
    class Later(toy_stage.ToyConfig):
        is_new_way: bool = switch(True, former=False)

    search(cli, 1)
    seen, run = [], toy_stage.Toy.run
    monkeypatch.setattr(toy_stage.Toy, "config_type", Later)
    monkeypatch.setattr(toy_stage.Toy, "run", lambda *given: seen.append(given[1].is_new_way) or run(*given))
    search(cli, 2)
    search(cli, 1, "--name=new")
    search(cli, 2, "--name=new")
    assert seen == [False, True, True]


def test_a_file_that_is_read_another_way_goes_on_while_its_questions_are_the_same(cli, built_in, tmp_path):
    rows = ROWS.replace("Ada", "Zoë")
    (tmp_path / "data.csv").write_text(rows.replace("context", "review"), encoding="cp1252")
    search(cli, 1, "--column=context=review", "--encoding=cp1252", "--shares=60,20,20")
    (tmp_path / "data.csv").write_text(rows, encoding="utf-16")
    assert len(search(cli, 2, "--shares=0.6,0.2,0.2")) == 2
    status, _, err = cli("search", "toy", "--data=data.csv")
    assert status == 2
    assert "--shares count too" in err
