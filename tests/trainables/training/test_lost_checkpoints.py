"""A trial whose checkpoint is damaged or gone starts again, and says so."""

import json

import pytest
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from pipeline.engine.phase import PhaseRun
from pipeline.store.runs import Home
from pipeline.store.study import read_phases
from tests.support.helpers import TINY_MODEL
from tests.support.jobs import SHORT
from tests.support.toy_stage import write_search
from tests.trainables.training.regression import assert_same, regression, run_as_trial, state_of
from trainables.training.config import TrainingConfig


def rewriting(change):
    return lambda path: path.write_bytes(change(path.read_bytes()))


DAMAGES = {
    "truncated": rewriting(lambda whole: whole[: len(whole) // 2]),
    "a byte short": rewriting(lambda whole: whole[:-1]),
    "emptied": rewriting(lambda whole: b""),
    "zeroed": rewriting(lambda whole: bytes(len(whole))),
    "zeroed in its weights": lambda path: path.write_bytes(with_zeros_for_weights(path)),
    "changed in its record": rewriting(lambda whole: whole.replace(b'step\\": 2', b'step\\": 3')),
    "deleted": lambda path: path.unlink(),
}


def with_zeros_for_weights(path):
    weights = load_file(path)["model/blocks.weight"].numpy().tobytes()
    return path.read_bytes().replace(weights, bytes(len(weights)))


def run(checkpoint, until=None):
    """The trainer, the steps that it took and its reports."""
    trainer, reports, steps = regression(), [], []
    take_step = trainer.take_step
    trainer.take_step = lambda limit: steps.append(trainer.step) or take_step(limit)

    def evaluate():
        return {"f1_area": trainer.model["head"].bias.item()}

    config = TrainingConfig(examples=24, batch_size=4)
    for report in run_as_trial(trainer, config, evaluate, (8, 16), checkpoint.parent):
        reports.append(report)
        if report.examples == until:
            break
    return trainer, steps, reports


@pytest.mark.parametrize("damage", DAMAGES)
def test_the_trial_starts_again_and_ends_as_an_unbroken_one(tmp_path, damage):
    unbroken, _, expected = run(tmp_path / "other" / "checkpoint.safetensors")
    run(checkpoint := tmp_path / "checkpoint.safetensors", until=8)
    DAMAGES[damage](checkpoint)
    trainer, steps, reports = run(checkpoint)
    assert steps == list(range(6))
    assert_same(state_of(trainer), state_of(unbroken))
    assert [report.metrics for report in reports] == [report.metrics for report in expected]
    assert {report.note for report in expected} == {""}
    fault = "missing" if damage == "deleted" else "damaged"
    note = f"warning: {checkpoint} was {fault}, so its trial started again from the beginning."
    assert {report.note for report in reports} == {note}


def test_the_note_outlasts_a_pause_before_the_trial_has_caught_up(tmp_path):
    run(checkpoint := tmp_path / "checkpoint.safetensors", until=16)
    checkpoint.unlink()
    run(checkpoint, until=8)
    _, steps, reports = run(checkpoint)
    assert (steps[0], "started again" in reports[-1].note) == (2, True)


def test_a_checkpoint_without_a_checksum_is_gone_on_from(tmp_path):
    run(checkpoint := tmp_path / "checkpoint.safetensors", until=8)
    with safe_open(checkpoint, framework="pt") as file:
        record = json.loads(file.metadata()["spantune"])
    del record["restart_note"], record["has_left_fp16"]
    (older := tmp_path / "older" / checkpoint.name).parent.mkdir()
    save_file(load_file(checkpoint), older, {"spantune": json.dumps(record)})
    _, steps, reports = run(older)
    assert (steps[0], {report.note for report in reports}) == (2, {""})


@pytest.mark.slow
def test_a_search_ends_as_an_unbroken_one_and_tells_once(
    cli, home, tmp_path, dev_is_train_folder, without_ray, monkeypatch
):
    config = SHORT | TINY_MODEL | {"examples": 64, "rung_questions": 2}
    space = {"learning_rate": {"low": 0.001, "high": 0.01}}
    phase = {"stage": "scratch", "config": config, "space": space, "first_rung": 0.25, "trials": 2}
    search = ["search", write_search(tmp_path / "tiny.yaml", one=phase), "--data", dev_is_train_folder]
    record = PhaseRun.record

    def interrupted(self, number, report):
        if report.examples > 30:
            raise KeyboardInterrupt
        return record(self, number, report)

    def results(name):
        trials = read_phases(Home(home).find_run(name))["one"]
        return [(t.number, t.state, t.score, [entry.report.examples for entry in t.entries]) for t in trials]

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(PhaseRun, "record", interrupted)
        cli(*search, "--name=broken")
    (checkpoint,) = home.rglob("checkpoint.safetensors")
    DAMAGES["truncated"](checkpoint)
    status, _, err = cli(*search, "--name=broken")
    assert (status, err.count("started again from the beginning")) == (0, 1), err
    cli(*search, "--name=unbroken")
    assert results("broken") == results("unbroken")
    assert results("broken")[0][1] == "complete"
