"""fp16 with loss scaling, which a CPU's autocast computes in place of a card without bf16."""

from dataclasses import replace

import pytest
import torch

from tests.support.jobs import TRAINED, complete, without_timings
from tests.trainables.training.regression import assert_same, regression, state_of, trained
from tests.trainables.training.stand_in_graphs import give_graphs
from trainables.core.checksums import folder_fingerprint
from trainables.core.errors import Diverged
from trainables.training.checkpoint import History, load_checkpoint, save_checkpoint
from trainables.training.device import Device
from trainables.training.optimizers import FIRST_SCALE, orthogonalise

each_optimizer = pytest.mark.parametrize("optimizer", ["muon", "adamw", "adadelta"])
FP16 = Device(torch.device("cpu"), bf16=False, pad_to_multiple=8, evaluation_batch=16, fp16=True)


def huge_at(*steps):
    return lambda step: 1e6 if step in steps else 1.0


@pytest.mark.parametrize(("name", "has_bf16", "precision"), [("Tesla T4", False, "fp16"), ("A100", True, "bf16")])
def test_a_card_takes_fp16_unless_it_has_bf16_of_its_own(monkeypatch, name, has_bf16, precision):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: name)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: has_bf16 or including_emulation)
    assert Device.choose().description == f"{name}, {precision}"


def test_gradients_that_fp16_would_round_to_zero_are_kept(monkeypatch):
    def momentum(fp16):
        (adamw,) = trained(regression("adamw", fp16, losses=lambda _: 1e-8), 1).optimizers
        return torch.cat([state["exp_avg"].flatten() for state in adamw.state.values()])

    exact = momentum(fp16=False)
    assert (momentum(fp16=True) - exact).norm() < 0.02 * exact.norm()
    monkeypatch.setattr("trainables.training.optimizers.FIRST_SCALE", 1.0)
    assert not momentum(fp16=True).any()


def test_muon_orthogonalises_small_gradients_in_fp16():
    stack = 1e-9 * torch.randn(2, 96, 256, generator=torch.Generator().manual_seed(0))
    exact = orthogonalise(stack, torch.float32)
    assert (orthogonalise(stack, torch.float16) - exact).norm() < 0.02 * exact.norm()


@each_optimizer
def test_a_step_that_overflows_changes_nothing_but_the_scale(optimizer):
    trainer = trained(regression(optimizer, fp16=True, losses=huge_at(3)), 3)
    before = state_of(trainer)
    assert_same(state_of(trained(trainer, 4)), before)
    assert trainer.loss_scale.scale == FIRST_SCALE / 2
    assert (state_of(trained(trainer, 5))[0]["blocks.weight"] != before[0]["blocks.weight"]).all()


@each_optimizer
def test_a_first_step_that_overflows_leaves_the_optimizer_as_new(optimizer):
    trainer = regression(optimizer, fp16=True, losses=huge_at(0))
    weights = state_of(trainer)[0]
    after, _, optimizers = state_of(trained(trainer, 1))
    assert_same(after, weights)
    assert not any(tensor.any() for tensor in torch.utils._pytree.tree_leaves(optimizers))


@pytest.mark.parametrize("optimizer", ["muon", "adamw"])  # on a CPU, Adadelta cannot be captured
def test_a_graph_skips_overflows_and_grows_the_scale_as_plain_steps_do(monkeypatch, optimizer):
    monkeypatch.setattr("trainables.training.optimizers.STEPS_BEFORE_GROWTH", 3)
    plain, captured = (regression(optimizer, fp16=True, losses=huge_at(4, 5)) for _ in range(2))
    assert_same(state_of(trained(give_graphs(captured, monkeypatch), 10)), state_of(trained(plain, 10)))
    assert captured.fast_path.graphs.count == 1
    assert_same(captured.loss_scale.state, plain.loss_scale.state)


@each_optimizer
def test_a_checkpoint_keeps_the_scale_and_the_steps_until_it_grows(monkeypatch, tmp_path, optimizer):
    monkeypatch.setattr("trainables.training.optimizers.STEPS_BEFORE_GROWTH", 4)
    unbroken, resumed = (regression(optimizer, fp16=True, losses=huge_at(1, 2)) for _ in range(2))
    save_checkpoint(tmp_path / "checkpoint", trained(unbroken, 5), History())
    load_checkpoint(tmp_path / "checkpoint", resumed)
    assert_same(state_of(trained(resumed, 8)), state_of(trained(unbroken, 8)))
    assert resumed.loss_scale.scale == unbroken.loss_scale.scale == FIRST_SCALE / 2


@pytest.mark.parametrize("first_in_fp16", [False, True])
def test_a_trial_can_move_between_fp16_and_fp32(tmp_path, first_in_fp16):
    first, second = trained(regression(fp16=first_in_fp16), 3), regression(fp16=not first_in_fp16)
    save_checkpoint(tmp_path / "checkpoint", first, History())
    load_checkpoint(tmp_path / "checkpoint", second)
    assert_same(state_of(second), state_of(first))
    assert second.train_until(16)["loss"] == pytest.approx(first.train_until(16)["loss"], rel=0.01)


@pytest.mark.parametrize("too_large", ["inputs", "losses"])
@pytest.mark.parametrize("has_graphs", [False, True])
def test_a_model_beyond_fp16_goes_on_in_fp32_and_loses_no_step(monkeypatch, tmp_path, too_large, has_graphs):
    exact, trainer, resumed = (regression("adamw", fp16, **{too_large: lambda _: 1e7}) for fp16 in (False, True, True))
    trained(give_graphs(trainer, monkeypatch) if has_graphs else trainer, 20)
    assert_same(state_of(trainer), state_of(trained(exact, 20)))
    save_checkpoint(tmp_path / "checkpoint", trainer, History())
    load_checkpoint(tmp_path / "checkpoint", resumed)
    assert trainer.device.description == resumed.device.description == "CPU, fp32"
    assert "goes on in fp32" in resumed.note


def test_a_loss_that_fp32_cannot_hold_either_is_divergence():
    with pytest.raises(Diverged):
        trained(regression(fp16=True, inputs=lambda _: 1e30), 3)


@pytest.mark.parametrize("shaped", [lambda x: x, lambda x: (None, x), lambda x: {"loss": x}])
def test_only_a_batch_that_overflows_is_scored_again_in_fp32(shaped):
    score = FP16.with_fp32_fallback(lambda batch: shaped(batch["x"] @ batch["x"]))
    with FP16.autocast():
        small, large = (torch.utils._pytree.tree_leaves(score({"x": torch.full((1, 1), x)}))[-1] for x in (3.0, 300.0))
    assert (small.dtype, small.item(), large.item()) == (torch.float16, 9, 90_000)


@pytest.mark.slow
@pytest.mark.parametrize("case", TRAINED)
def test_every_stage_trains_in_fp16_as_in_fp32_and_resumes_exactly(make_job, dev_is_train, monkeypatch, case):
    changes = {"probe_examples": 8} if case.startswith("pretrain") else {"cpu_bf16": False}
    plain, unbroken, broken = (make_job(case, dev_is_train, (8,), examples=16, dropout=0, **changes) for _ in range(3))
    monkeypatch.setattr(Device, "choose", lambda cpu_bf16=False: replace(FP16, fp16=False))
    expected = next(report for report in plain.run() if report.examples > 8)
    monkeypatch.setattr(Device, "choose", lambda cpu_bf16=False: FP16)
    reports = complete(unbroken)
    assert {report.device for report in reports} == {"CPU, fp16"}
    second_step = next(report for report in reports if report.examples > 8)
    assert second_step.metrics["train_loss"] == pytest.approx(expected.metrics["train_loss"], rel=0.02)
    next(report for report in broken.run() if report.kind == "rung")
    assert without_timings(complete(broken)) == without_timings(reports)
    assert folder_fingerprint(broken.trial.folder.model) == folder_fingerprint(unbroken.trial.folder.model)
