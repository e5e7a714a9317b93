import csv
import json
from unittest import mock

import pytest

from tests.support.helpers import TINY_MODEL, qa, squad, write_json
from tests.support.toy_stage import write_search
from trainables.inference.answering import predict_split

SCRATCH = {"stage": "scratch", "config": TINY_MODEL | {"examples": 16, "batch_size": 8}, "space": {}}


def articles(prefix):
    return squad(*((f"{prefix}{n}", f"Ada wrote {prefix}{n}.", [qa(f"{prefix}{n}", "Ada", 0)]) for n in range(20)))


@pytest.fixture
def files(tmp_path):
    write_json(tmp_path / "data.json", articles("q"))
    write_json(tmp_path / "good.json", {f"q{n}": "Ada" for n in range(20)})
    write_json(tmp_path / "close.json", {f"q{n}": "Ada" for n in range(19)})
    write_json(tmp_path / "poor.json", {f"q{n}": "Ada" if n < 8 else "wrote" for n in range(20)})


def compared(cli, *arguments):
    status, out, err = cli("compare", *arguments, "--json")
    assert status == 0, err
    return json.loads(out)


def test_each_file_is_held_to_the_first(cli, files):
    result = compared(cli, "good.json", "poor.json", "close.json", "--data=data.json")
    good, poor, close = result["systems"]
    assert (result["split"], result["questions"]) == ("all", 20)
    assert [each["metrics"]["f1"] for each in (good, poor, close)] == pytest.approx([100, 40, 95])
    assert good["gain"] is None
    assert poor["low"] < poor["gain"] == -60 < poor["high"] < 0
    assert close["missing"] == 1
    _, out, err = cli("compare", "good.json", "poor.json", "close.json", "--data=data.json")
    assert "poor.json against good.json: really worse, -60.00 (95% interval" in out
    assert "close.json against good.json: no real difference, -5.00" in out
    assert "close.json lacks 1 answer," in err


def test_published_predictions_get_their_official_scores(cli, shared_data):
    files = [shared_data / "predictions" / name for name in ("bidaf-elmo.json", "bert.json")]
    first, second = compared(cli, *files, "--data", shared_data / "squad/dev.json.gz")["systems"]
    assert (first["metrics"]["f1"], second["metrics"]["f1"]) == pytest.approx((67.58551, 81.82636))
    assert second["over"] == "16 articles"
    assert 10 < second["low"] < second["gain"] < second["high"] < 18


def test_a_folder_is_compared_on_the_split_that_the_files_answer(cli, files, tmp_path):
    (tmp_path / "set").mkdir()
    for name, prefix in (("train", "a"), ("dev", "q"), ("test", "t")):
        write_json(tmp_path / "set" / f"{name}.json", articles(prefix))
    write_json(tmp_path / "both.json", {f"{prefix}{n}": "Ada" for prefix in "qt" for n in range(20)})
    assert compared(cli, "both.json", "--data=set")["split"] == "test"
    assert compared(cli, "both.json", "close.json", "--data=set")["split"] == "dev"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["good.json", "poor.json"], "with --data"),
        (["--data=data.json"], "name what to compare"),
        (["good.json", "deepset/roberta", "--data=data.json"], "hf:OWNER/NAME"),
        (["good.json", "--data=sample"], "has none of the ids"),
        (["run:none", "--data=data.json"], "holds no runs"),
        (["good.json", "--shares=50,25,25"], "say how --data is read"),
        ([".", "--data=data.json"], "not a model's folder"),
    ],
)
def test_bad_input_is_named(cli, files, arguments, message):
    status, _, err = cli("compare", *arguments)
    assert status == 2
    assert message in err


@pytest.mark.slow
def test_models_meet_on_what_they_did_not_train_on(cli, home, sample, tiny_download, tmp_path, monkeypatch):
    monkeypatch.setenv("SPANTUNE_CACHE", str(tmp_path / "cache"))
    train = sample.split("train")
    with (tmp_path / "all.csv").open("w", newline="") as file:
        rows = [(train.contexts[each.context].text, each.text, *(each.answers or [""])[:1]) for each in train.questions]
        csv.writer(file).writerows([("context", "question", "answer"), *rows])
    write_search(tmp_path / "mine.yaml", one=SCRATCH)
    data = ["--data=all.csv", "--shares=80,10,10"]
    trained = json.loads(cli("train", "mine.yaml", *data, "--json")[1])
    assert cli("export", "mine", "shipped")[0] == 0

    for arguments in (["mine", "shipped", tiny_download], ["shipped", "mine", *data]):
        result = compared(cli, *arguments)
        assert (result["split"], result["questions"]) == ("test", trained["test"]["questions"])
        assert [row["metrics"]["f1"] for row in result["systems"][:2]] == pytest.approx([trained["test"]["f1"]] * 2)
        assert [row["warnings"] for row in result["systems"][:2]] == [[], []]
    assert compared(cli, "shipped", *data)["split"] == "test"
    run, export = compared(cli, "mine", "shipped", *data, "--split=all")["systems"]
    assert "so it scores too high" in run["warnings"][0]
    assert "trained or chosen on these questions" in export["warnings"][0]
    run, export, download = compared(cli, "mine", "shipped", tiny_download, "--split=dev")["systems"]
    assert all("chosen on these questions" in row["warnings"][0] for row in (run, export))
    assert not any("chosen on" in warning for warning in download["warnings"])


@pytest.mark.parametrize(("options", "readings"), [((), 0), (("--refit",), 1)])
def test_a_run_does_not_answer_its_dev_split_again_unless_it_was_refitted(cli, home, tmp_path, options, readings):
    write_search(tmp_path / "mine.yaml", one=SCRATCH)
    assert cli("train", "mine.yaml", "--data=sample", *options)[0] == 0
    assert cli("export", "mine", "shipped")[0] == 0
    with mock.patch("trainables.inference.answering.predict_split", wraps=predict_split) as answering:
        run, export = compared(cli, "mine", "shipped", "--split=dev")["systems"]
    assert answering.call_count == readings
    assert run["metrics"] == pytest.approx(export["metrics"])


def test_with_no_arguments_the_runs_are_listed(cli, home, tmp_path, without_ray):
    assert compared(cli) == []
    write_search(tmp_path / "toy.yaml", one={"space": {"quality": [0.5, 0.9]}})
    for name in ("broken", "whole"):
        assert cli("search", "toy.yaml", "--data=sample", "--trials=2", "--name", name)[0] == 0
    (home / "runs/broken/study.db").unlink()
    whole, broken = compared(cli)
    assert (whole["run"], whole["state"], whole["winner"], whole["dev"]["f1"]) == ("whole", "finished", "one-1", 60.9)
    assert (broken["state"], broken["winner"]) == ("unreadable", None)
    assert "60.90" in cli("compare")[1]
