"""`export RUN --data`, which fits a run's winner on other questions than its dev."""

import json
import shutil

import pandas as pd
import pytest

import spantune
from spantune import Answerer, InputError
from tests.support.exporting import contents, train
from tests.support.exports import refused
from trainables.datasets.sources import find_source
from trainables.inference.answering import predict_split, threshold_of
from trainables.scoring.calibration import Calibration
from trainables.scoring.metrics import judge


def frame_of(split, ending=""):
    rows = [(split.contexts[q.context].text + ending, q.text, (*q.answers, "")[0]) for q in split.questions]
    return pd.DataFrame(rows, columns=["context", "question", "answer"])


def saved(*frames):
    pd.concat(frames).to_csv("new.csv", index=False)
    return "new.csv"


def facts_of(folder):
    return json.loads((folder / "export.json").read_text())["export"]


def f1_on(cli, model, data):
    cli("predict", model, data, "-o", "answers.json")
    return json.loads(cli("evaluate", data, "answers.json", "--json")[1])["f1"]


@pytest.fixture(scope="module")
def familiar(dev_is_train):
    """Dev's questions on slightly other texts, which the tiny models mostly get right."""
    return pd.concat(frame_of(dev_is_train.split("dev"), f" {number}") for number in range(4))


@pytest.fixture(scope="module")
def strange(sample):
    return frame_of(sample.split("dev").joined(sample.split("test")))


@pytest.mark.parametrize("kind", ["bidaf_classifier", "ensemble"])
def test_the_threshold_and_the_confidence_are_those_of_the_new_data(cli, made, strange, tmp_path, kind):
    status, _, err = cli("export", kind, "model", "--data", saved(strange), "--home", made.home)
    assert status == 0, err
    split, model = find_source("new.csv").read_one(None), tmp_path / "model"
    found = predict_split(made.folder / kind, split)
    assert threshold_of(model) == found.choices(split).fit_threshold() != threshold_of(made.folder / kind)
    assert Calibration.read(model) == Calibration.fit(found, split)
    card = (model / "README.md").read_text()
    assert f"| `new.csv` ({len(strange)} questions) |" in card
    assert f"| `f1` | {f1_on(cli, model, 'new.csv'):.2f} |" in card
    assert f"{made.rows[kind]['metrics']['f1']:.2f} dev F1 on the run's data, `{made.data.name}`" in card
    [compared] = json.loads(cli("compare", "model", "--data", "new.csv", "--json")[1])["systems"]
    assert "was fitted on data of this name" in compared["warnings"][0]
    assert ("as fitted on `new.csv`" in card, "on dev." in card) == (True, False)


def test_int8_is_fitted_and_scored_as_it_ships(cli, lost_on_test, familiar, tmp_path):
    options = "--int8", "--precision", 0.5, "--home", lost_on_test.home
    status, _, err = cli("export", "bert", "model", "--data", saved(familiar), *options)
    assert status == 0, err
    split, model = find_source("new.csv").read_one(None), tmp_path / "model"
    assert threshold_of(model) == predict_split(model, split).choices(split).fit_threshold()
    assert facts_of(model)["new_data"]["scores"]["f1"] == pytest.approx(f1_on(cli, model, "new.csv"))
    card = (model / "README.md").read_text()
    assert "The conversion took its F1 on `new.csv`" in card and "On `new.csv` it answers" in card


def test_a_model_that_shrink_scored_is_fitted_as_its_graph(cli, home, lost_on_test, made, familiar, tmp_path):
    stage = {"stage": "teacher", "config": {"teacher": lost_on_test.row["model"], "examples": 8}, "first_rung": None}
    train(home, "quick", made.data, only=stage)
    status, _, err = cli("export", "quick", "model", "--int8", "--data", saved(familiar))
    assert status == 0, err
    split, model = find_source("new.csv").read_one(None), tmp_path / "model"
    assert threshold_of(model) == predict_split(model, split).choices(split).fit_threshold()
    assert (facts_of(model)["runtime"], list(model.glob("*.safetensors"))) == ("onnx-int8", [])


def test_a_refit_gets_a_precision_from_questions_that_no_model_behind_it_has_learned(
    cli, made, sample, dev_is_train, familiar, tmp_path
):
    home = shutil.copytree(made.home, tmp_path / "spantune-runs")
    barely = {"model": "run:finetune", "examples": 8, "learning_rate": 1e-9}
    stage = {"stage": "scratch", "config": barely, "first_rung": None}
    assert train(home, "next", "sample", "--refit", "--set=max_questions=8", only=stage)["phase"] == "refit"
    assert "Name new questions with --data" in refused(cli("export", "next", "model", "--precision", 0.6))

    learned = [sample.split("train").cut(8), sample.split("dev").cut(8), dev_is_train.split("train")]
    run = spantune.open_run("next", home=home)
    mixed = run.export("mixed", data=pd.concat([*map(frame_of, learned), familiar]), precision=0.6)
    clean = run.export("clean", data=saved(familiar), precision=0.6)
    assert (Calibration.read(mixed), threshold_of(mixed)) == (Calibration.read(clean), threshold_of(clean))
    assert "leaves out 28 questions that the model had trained on" in (mixed / "README.md").read_text()
    found = Answerer(mixed).answer_many(zip(familiar.question, familiar.context, strict=True))
    given = [(each.answer, gold) for each, gold in zip(found, familiar.answer, strict=True) if each.answer]
    right = [judge(answer, [gold]).f1 >= 0.5 for answer, gold in given]
    assert sum(right) / len(right) == facts_of(mixed)["precision"]["precision"] >= 0.6

    shutil.rmtree(home / "runs" / "finetune")
    assert "run:finetune, whose questions are gone" in cli("export", "next", "model", "--data", "new.csv")[2]
    assert "could not be left out" in (tmp_path / "model" / "README.md").read_text()


@pytest.mark.parametrize("options", [(), ("--precision", 0.3)])
def test_only_answerable_questions_do_not_switch_abstaining_off(cli, made, familiar, strange, pairs, tmp_path, options):
    data = saved(familiar.assign(answer=familiar.answer.replace("", "the")))  # It would abstain on a third of these.
    split, original = find_source(data).read_one(None), made.folder / "finetune"
    assert predict_split(original, split).choices(split).fit_threshold() < threshold_of(original)
    status, _, err = cli("export", "finetune", "model", "--data", data, *options, "--home", made.home)
    assert status == 0, err
    asked = [*pairs, *zip(strange.question, strange.context, strict=True)]
    before, after = (
        {at for at, each in enumerate(Answerer(model).answer_many(asked)) if each.answer}
        for model in (original, tmp_path / "model")
    )
    assert after and after <= before < set(range(len(asked)))
    assert "nothing that the run's own threshold turns away" in (tmp_path / "model" / "README.md").read_text()


def test_data_that_cannot_fit_it_is_refused_and_leaves_nothing(made, dev_is_train, familiar, tmp_path):
    run, learned = spantune.open_run("finetune", home=made.home), frame_of(dev_is_train.split("train"))
    for options, expected in [
        ({"data": learned}, "a data frame gives 0 questions to fit on, beside 12 that only-0 trained on"),
        ({"data": familiar, "max_questions": 19}, "It takes at least 20"),
        ({"data": familiar, "max_questions": 0}, "Give a whole number"),
        ({"data": familiar.assign(answer="")}, "^a data frame: no dev question has an answer"),
        ({"data": familiar, "precision": 0.99}, "with a data frame as dev, dev is too small"),
        ({"data": 7}, "Give a path or a pandas data frame"),
        ({"columns": {"context": "text"}}, "are for data"),
    ]:
        with pytest.raises(InputError, match=expected):
            run.export(tmp_path / "model", **options)
    assert not contents(tmp_path)


def test_a_run_that_lost_its_questions_cannot_tell_what_is_new(cli, lost_on_test, familiar, tmp_path):
    home = shutil.copytree(lost_on_test.home, tmp_path / "spantune-runs")
    for folder in [each for each in home.rglob("data-*") if each.is_dir()]:
        shutil.rmtree(folder)
    assert "cannot be kept out of new.csv" in refused(cli("export", "bert", "model", "--data", saved(familiar)))
