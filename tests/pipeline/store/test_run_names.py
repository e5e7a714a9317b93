import json
import unicodedata

import pytest

from tests.support.toy_stage import write_search

ROWS = "context,question,answer\n" + "".join(f"Ada wrote book {n}.,Who wrote {n}?,Ada\n" for n in range(20))
DECOMPOSED = unicodedata.normalize("NFD", "café")


@pytest.fixture
def train(cli, home, tmp_path):
    write_search(tmp_path / "toy.yaml", one={})
    return lambda *options: cli("train", "toy.yaml", "--data=sample", *options)


@pytest.mark.parametrize("name", ["हिन्दी", "می\u200cروم", "问" * 66])
def test_a_name_in_any_script_is_taken(train, cli, name):
    assert json.loads(train("--name", name, "--json")[1])["run"] == name
    assert cli("leaderboard", name)[0] == 0


def test_an_accent_names_the_same_run_however_it_is_typed(train, cli, home):
    for name in (DECOMPOSED, "café"):
        assert train("--name", name)[0] == 0
        assert cli("leaderboard", name)[0] == 0
    assert [path.name for path in (home / "runs").iterdir()] == ["café"]


@pytest.mark.parametrize(
    ("name", "message"),
    [("问" * 84, "it takes 252 bytes"), ("a\x1b[2J", "'a\\x1b[2J' cannot"), ("caf\udce9", "cannot"), ("..", "cannot")],
)
def test_other_names_are_refused_before_anything_is_written(train, home, name, message):
    status, _, err = train("--name", name)
    assert status == 2
    assert message in err
    assert not (home / "runs").exists()


def test_a_data_file_with_an_odd_name_shows_as_text_and_reaches_mlflow(train, cli, tmp_path):
    name = "caf\udce9\x1b[2J.csv"
    (tmp_path / name).write_text(ROWS)
    for _ in range(2):
        status, out, err = train("--data", name)
        assert status == 0, err
        assert "\x1b" not in out + err
    (row,) = json.loads(cli("leaderboard", "--json")[1])
    assert row["data"] == "caf\\udce9\\x1b[2J.csv"
    assert row["mlflow_run_id"]
