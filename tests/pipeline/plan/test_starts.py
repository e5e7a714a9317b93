"""What a hub encoder cannot do is refused or said before any trial, and is not searched."""

import pytest

from pipeline.cli import build_parser
from pipeline.cli.forecast import _print_phase
from pipeline.cli.options import request_from
from pipeline.execution.executor import run_in_process
from pipeline.execution.launch import carry_out
from pipeline.execution.workers import Workers
from pipeline.plan.advice import advice
from pipeline.plan.planning import make_plan, store_run
from pipeline.store.study import read_phases
from tests.support.families import save_family
from trainables.core.errors import InputError
from trainables.core.settings import StageConfig

SHORT = {"examples": 2, "batch_size": 2, "passages": 1, "window_length": 64, "question_length": 16, "stride": 32}
DECAYS = {"layer_decay": {"low": 0.5, "high": 0.9}, "learning_rate": {"low": 1e-4, "high": 1e-3}}


@pytest.fixture
def built_in(home):
    def plan(search, *settings):
        arguments = ["search", search, "--data=sample", "--scale=smoke", f"--home={home}"]
        return make_plan(request_from(build_parser().parse_args(arguments + [f"--set={each}" for each in settings])))

    return plan


@pytest.mark.parametrize(("search", "phase"), [("adapt", "adapt"), ("albert-classifier", "classifier")])
def test_a_window_is_held_to_the_encoder_that_an_earlier_phase_hands_on(built_in, tiny_reader, search, phase):
    first = "untrained" if search == "adapt" else "solver"
    with pytest.raises(InputError, match=f"phase '{phase}': window_length 600 is above the 512 tokens of '.*reader"):
        built_in(search, f"{first}.model={tiny_reader}", f"{phase}.window_length=600")


def test_a_run_that_began_without_that_check_goes_on(built_in, tiny_reader, monkeypatch):
    """An earlier release let such a window through, and a DeBERTa could train on it."""
    settings = f"solver.model={tiny_reader}", "classifier.window_length=600"
    with monkeypatch.context() as patch:
        patch.setattr("pipeline.plan.planning.check_starts", lambda *_: None)
        begun = store_run(built_in("albert-classifier", *settings))
    assert built_in("albert-classifier", *settings).run.record.definition == begun.run.record.definition


def test_layers_that_cannot_be_frozen_or_slowed_are_named(built_in, tiny_reader, tiny_download):
    def notes(model, frozen):
        settings = f"untrained.model={model}", f"frozen_layers={frozen}", "layer_decay=[0.8, 1]"
        return "\n".join(advice(built_in("adapt", *settings)))

    assert "layer" not in notes(tiny_reader, 2)
    assert "frozen_layers freezes at most 2 of the layers" in notes(tiny_reader, 3)
    of_albert = notes(tiny_download, 1)
    assert of_albert.count(f"layer_decay has no effect on '{tiny_download}'") == 1
    assert "frozen_layers freezes only the embeddings" in of_albert


def test_a_dry_run_lists_only_the_settings_that_are_searched(plan_of, tiny_download, capsys):
    plan = plan_of(2, one={"stage": "hub", "config": SHORT | {"model": str(tiny_download)}, "space": DECAYS})
    _print_phase(plan, "one", StageConfig(examples=2), [], Workers(1, 1, 0), 1)
    assert "  Searches: learning_rate\n" in capsys.readouterr().out


def test_shrink_says_what_it_cannot_cut(built_in, tiny_reader, sample_words, tmp_path):
    other = save_family("ModernBERT", tmp_path / "other", sample_words)
    rest = f"downloads.model={tiny_reader}", f"small_encoder={tiny_reader}"
    with pytest.raises(InputError, match="is not like BERT or RoBERTa, so no student can be cut from it"):
        built_in("shrink", f"teacher={other}", f"shrink.model={other}", *rest)
    for teacher in other, tiny_reader:
        notes = "".join(advice(built_in("shrink", f"teacher={teacher}", "shrink.model=teacher", *rest)))
        assert ("no student can be cut from the teacher" in notes) == (teacher == other)


def test_layer_decay_is_searched_only_where_layers_have_weights_of_their_own(plan_of, tiny_reader, tiny_download):
    albert, bert = str(tiny_download), str(tiny_reader)
    either = {"stage": "hub", "config": SHORT | {"model": albert}, "space": DECAYS | {"model": [albert, bert]}}
    reader = {"stage": "untrained", "config": {"model": albert}, "space": {}}
    adapt = {"stage": "adapt", "inputs": {"reader": "reader"}, "config": SHORT, "space": DECAYS}
    phases = {"either": either, "reader": reader, "adapt": adapt}
    plan = plan_of(4, **{name: phase | {"first_rung": None} for name, phase in phases.items()})
    carry_out(plan, run_in_process)
    trials = read_phases(plan.run)
    assert {(each.config["model"], "layer_decay" in each.params) for each in trials["either"]} == {
        (albert, False),
        (bert, True),
    }
    assert trials["adapt"][0].phase.searched == ["learning_rate"]
