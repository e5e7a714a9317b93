"""Inputs from other runs, and the best k trials."""

import json
import shutil
from pathlib import Path

import pytest

from pipeline.cli import main
from pipeline.execution.executor import RayExecutor, run_in_process
from search_spaces.loading import load_search
from tests.support.saved_models import score_saved_model
from trainables.models.saved import SavedModel
from trainables.training.loop import Trainer

pytestmark = pytest.mark.slow
SMOKE = ("--scale", "smoke", "--data", "sample")
SHORT = ("--set", "examples=32")


@pytest.fixture(scope="module")
def finished(tmp_path_factory, empty_mlflow_db):
    home = tmp_path_factory.mktemp("finished")
    shutil.copy(empty_mlflow_db, home)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(RayExecutor, "run_phase", lambda self, phase: run_in_process(phase))
        for command in (["search", "transformer"], ["train", "bidaf"], ["train", "roberta"]):
            assert main([*command, *SMOKE, *SHORT, "--home", str(home)]) == 0
    return home


@pytest.fixture
def train(cli, finished, tmp_path):
    shutil.copytree(finished, tmp_path / "spantune-runs")

    def run(search, *settings, name="new", metric=None):
        options = [*(f"--set={each}" for each in settings), *([f"--metric={metric}"] if metric else [])]
        status, out, err = cli("train", search, *SMOKE, "--json", "--name", name, *options)
        return json.loads(out) if status == 0 else (status, err)

    return run


def test_an_ensemble_of_named_runs_reuses_their_spans_and_then_stands_alone(train, sample, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(Trainer, "take_step")
        patch.delattr(SavedModel, "load")
        # Only timing the ensemble and scoring the test split may load its members.
        patch.setattr("trainables.inference.finishing.measure_cost", lambda *_: {})
        patch.setattr("pipeline.store.runs.RunRecord.has_test", False)
        result = train("ensemble", "members=[run:transformer:best2, run:bidaf/bidaf]")
    assert [row["phase"] for row in result["trials"]] == ["ensemble", "input"]
    assert list(result["params"]) == ["rule", "weights_1", "weights_2", "weights_3"]
    moved = Path(shutil.move(result["model"], tmp_path / "moved"))
    shutil.rmtree(tmp_path / "spantune-runs")
    assert score_saved_model(moved, sample, "dev") == pytest.approx(result["metrics"])


def test_a_classifier_gates_a_named_run_and_a_second_start_trains_nothing(train, cli, monkeypatch):
    result = train("bidaf-classifier", "solver=run:transformer", "examples=32", metric="accuracy")
    solver = json.loads(cli("leaderboard", "transformer", "--json")[1])[0]
    assert [row["phase"] for row in result["trials"]] == ["classifier", "input"]
    assert result["metrics"]["forced_f1"] == solver["metrics"]["forced_f1"]
    assert "accuracy" in result["test"]
    monkeypatch.delattr(Trainer, "take_step")
    assert train("bidaf-classifier", "solver=run:transformer", "examples=32", metric="accuracy") == result


def test_a_run_on_other_data_is_read_afresh(train):
    result = train("ensemble", "members=run:bidaf", "max_questions=7", "threshold=0.5")
    ensemble, alone = (row["metrics"] for row in result["trials"])
    assert (ensemble["questions"], ensemble["threshold"], alone["questions"]) == (7, 0.5, 7)


def test_a_list_gives_each_member_its_weight(train, cli):
    result = train("ensemble", "members=[run:bidaf, run:transformer]", "weights=[0, 1]")
    alone = json.loads(cli("leaderboard", "transformer", "--json")[1])[0]["metrics"]
    assert [result["metrics"][name] for name in ("f1", "f1_area")] == [alone["f1"], alone["f1_area"]]


def test_finetuning_takes_another_runs_encoder(train):
    result = train("electra", "encoder=run:roberta/pretrain", "examples=32")
    assert [row["phase"] for row in result["trials"]] == ["finetune"]


@pytest.mark.parametrize(
    ("search", "setting", "expected"),
    [
        ("ensemble", "members=[run:bidaff]", "no run is named 'bidaff'. Did you mean 'bidaf'?"),
        ("ensemble", "members=[bidaf, roberta]", "For a run, write run:roberta"),
        ("ensemble", "members=[]", "takes `inputs: {members: [PHASE, ...]}`"),
        ("ensemble", "members=run:new", "cannot be its own input"),
        ("ensemble", "members=run:bidaf:best0", "names no input"),
        ("ensemble", "members=run:roberta/pretrian", "Did you mean 'pretrain'?"),
        ("ensemble", "members=run:roberta/pretrain", "makes 'answers', and 'pretrain' does not"),
        ("electra", "encoder=run:bidaf", "makes 'encoder', and 'bidaf' does not"),
        ("bidaf-classifier", "solver=run:transformer:best2", "takes one model"),
    ],
)
def test_a_bad_input_is_named_before_any_trial(train, tmp_path, search, setting, expected):
    status, err = train(search, setting)
    assert (status, err.count("\n")) == (2, 1)
    assert expected in err
    assert not (tmp_path / "spantune-runs" / "runs" / "new").exists()


def test_a_finetuned_encoder_goes_on_without_augmentation_and_says_so(train, cli):
    settings = ("--set=encoder=run:transformer", "--set=augment_samples=1", *SHORT)
    status, _, err = cli("train", "electra", *SMOKE, *settings)
    assert (status, "augment_samples has no effect here" in err) == (0, True), err


def test_a_phase_runs_on_demand_only_while_something_needs_it():
    assert list(load_search("ensemble", "paper").phases) == ["albert", "albert-classifier", "ensemble"]
    assert list(load_search("ensemble", "cpu", ["members=[bidaf-classifier, run:a]"]).phases) == [
        "bidaf", "bidaf-classifier", "ensemble"
    ]  # fmt: skip
