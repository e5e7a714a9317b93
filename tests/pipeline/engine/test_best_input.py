"""A classifier or an ensemble wins only if it beats the models that it was built on."""

import json

import pytest

import spantune
from pipeline.store.winner import run_winner
from search_spaces.loading import load_search
from tests.support.exporting import LEARNING, phase
from tests.support.helpers import assert_mlflow_matches

pytestmark = pytest.mark.slow
ONCE = {"space": {}}
SOLVER = phase("scratch", **LEARNING) | ONCE
# It learns nothing, so its gate only takes answers away.
GATE = phase("bidaf_classifier", {"solver": "solver"}, examples=8, vectors="learned", learning_rate=1e-9) | ONCE
# With no `model`, the gate takes its default start, which these tests check.
del GATE["config"]["model"]


def weights(model):
    return (model / "model.safetensors").read_bytes()


@pytest.fixture
def search(plan_of, summary, dev_is_train_folder):
    return lambda name, *options, **phases: summary(
        plan_of(1, "--data", dev_is_train_folder, f"--name={name}", *options, **phases)
    )


def test_a_solver_wins_over_the_models_that_it_fed_in_its_run_and_in_others(search, cli, home, tmp_path):
    run, text = search("gated", solver=SOLVER, gate=GATE)
    solver = run_winner(run)
    assert solver.name == "solver-0"
    assert "Verdict: the last phase did not help, so the model that it began with wins. On" in text
    assert "dev questions the best trained model, gate-0" in text
    assert "The solver is not a BiDAF, so 'gate' starts from scratch." in text
    assert run.record.verdict.input.input_f1 == pytest.approx(solver.metrics["f1"])
    assert run.record.verdict.default is None

    # The classifier's run gives its classifier as a member, and the solver behind it is still the one to beat.
    both = phase("ensemble", {"members": ["run:gated", "run:gated/gate"]}) | ONCE
    other, text = search("both", together=both)
    assert "Winner: input-0\n  It is gated/solver-0, which the last phase began with" in text
    assert run_winner(other).metrics["f1"] == solver.metrics["f1"]
    rows = json.loads(cli("leaderboard", "both", "--json", "--home", home)[1])
    assert [row["phase"] for row in rows] == ["together", "input"]
    assert_mlflow_matches(home, [*rows, *json.loads(cli("leaderboard", "gated", "--json", "--home", home)[1])])

    expected = weights(run.trial_folder(solver.phase.study, 0).model)
    assert cli("remove", "gated", "--force", "--home", home)[0] == 0
    opened = spantune.open_run("both", home=home)
    assert weights(opened.export(tmp_path / "out")) == expected
    assert "the model that it began with wins" in opened.report(tmp_path / "report.html").read_text()
    assert opened.verdict["is_real"] is False


def test_a_classifier_starts_from_its_solvers_encoder_and_wins_where_accuracy_is_asked_for(search):
    from safetensors.numpy import load_file

    solver = phase("bidaf", examples=32) | ONCE
    run, text = search("own", "--metric=accuracy", solver=solver, gate=GATE)
    model = run.trial_folder(run_winner(run).phase.study, 0).model
    ours, theirs = (load_file(folder / "model.safetensors") for folder in (model, model / "solver"))
    shared = [name for name in ours if name.startswith("encoder.")]
    assert shared
    assert all(ours[name] == pytest.approx(theirs[name], abs=1e-5) for name in shared)
    assert "began from that solver's encoder" in text


@pytest.mark.parametrize(
    ("scale", "settings", "expected"),
    [
        ("cpu", [], "solver"),
        ("gpu", ["model=a/b"], "solver"),
        ("cpu", ["model=a/b", "solver=run:other"], "a/b"),
        ("cpu", ["classifier.model=a/b"], "a/b"),
        ("paper", [], "albert/albert-base-v2"),
        ("paper", ["model=a/b"], "a/b"),
    ],
)
def test_only_a_named_model_or_the_paper_gives_a_classifier_another_start(scale, settings, expected):
    assert load_search("albert-classifier", scale, settings).phases["classifier"].config["model"] == expected
