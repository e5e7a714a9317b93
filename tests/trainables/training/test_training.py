from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.trainables.training.regression import run_as_trial
from trainables.core.errors import Diverged
from trainables.training.config import OptimizerConfig, TrainingConfig
from trainables.training.device import Device
from trainables.training.loop import Trainer
from trainables.training.optimizers import Muon, learning_rate


def climber(config, device=None, slope=-1.0):
    """A trainer whose one weight rises at every step."""
    model = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(model.weight)

    def losses(batch):
        return {"loss": model(batch["x"]).sum()}

    return Trainer(model, losses, lambda _: {"x": np.float32([[slope]])}, config, device or Device.choose())


def test_the_linear_schedule_warms_holds_and_falls():
    config = OptimizerConfig(examples=10, batch_size=1, learning_rate=1, warmup=0.2, hold=0.5)
    assert [learning_rate(config, s) for s in range(10)] == pytest.approx([0.5, 1, 1, 1, 1, 1, 0.8, 0.6, 0.4, 0.2])


def test_the_papers_schedule_halves_at_four_times_the_warmup():
    config = OptimizerConfig(examples=640_000, batch_size=16, learning_rate=8e-4, warmup=0.25, schedule="inverse_root")
    assert [learning_rate(config, s) for s in (4999, 9999, 39_999)] == pytest.approx([4e-4, 8e-4, 4e-4])


def test_muon_moves_as_torchs_own_does():
    torch.manual_seed(0)
    ours = [torch.nn.Parameter(torch.randn(shape)) for shape in [(24, 8), (8, 24), (24, 8)]]
    theirs, before = [torch.nn.Parameter(p.detach().clone()) for p in ours], [p.detach().clone() for p in ours]
    optimizers = Muon(ours, 0.1, 0.1), torch.optim.Muon(theirs, 0.1, 0.1, adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        for mine, other in zip(ours, theirs, strict=True):
            mine.grad = torch.randn_like(mine)
            other.grad = mine.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    for mine, other, first in zip(ours, theirs, before, strict=True):
        assert (mine - other).norm() < 0.03 * (other - first).norm()  # theirs rounds to bf16


def test_a_loss_that_is_not_finite_is_divergence():
    with pytest.raises(Diverged):
        climber(OptimizerConfig(), slope=np.nan).train_until(64)


def test_the_loop_computes_in_bf16_where_the_device_says_so():
    trainer = climber(OptimizerConfig(batch_size=1), replace(Device.choose(), bf16=True), slope=1.003)
    torch.nn.init.ones_(trainer.model.weight)
    assert trainer.train_until(1)["loss"] == 1.0


@pytest.mark.parametrize(("keep_best", "kept"), [(True, 0.5), (False, 1.0)])
def test_a_curve_that_peaks_midway_ends_on_its_best_weights(tmp_path, keep_best, kept):
    steady = {"batch_size": 1, "learning_rate": 0.05, "warmup": 0, "hold": 0.99, "weight_decay": 0}
    config = TrainingConfig(examples=20, evaluate_every=5, keep_best=keep_best, **steady)
    trainer = climber(config)

    def evaluate():
        weight = trainer.model.weight.item()
        return {"f1_area": -abs(weight - 0.5), "a": 100 * weight}

    reports = list(run_as_trial(trainer, config, evaluate, (5,), tmp_path))
    assert [(r.kind, r.examples) for r in reports if "a" in r.metrics] == [
        ("rung", 5), ("progress", 10), ("progress", 15), ("complete", 20)
    ]  # fmt: skip
    assert reports[-1].metrics["a"] == pytest.approx(100 * kept, abs=0.01)
    assert reports[-1].metrics["kept_examples"] == 20 * kept
    assert reports[9].metrics["a_smoothed"] == pytest.approx(0.9 * 25 + 0.1 * 50, abs=0.01)


def test_adadelta_takes_its_own_rate_and_the_constant_schedule_keeps_it():
    config = OptimizerConfig(examples=10, batch_size=1, optimizer="adadelta", schedule="constant", warmup=0)
    assert {learning_rate(config, step) for step in range(10)} == {0.5}
    trainer = climber(config)
    trainer.train_until(1)
    assert trainer.model.weight.item() == pytest.approx(0.5 * (1e-6 / 0.1) ** 0.5, rel=1e-3)


def test_the_average_is_what_is_evaluated_and_training_goes_on_from_the_plain_weights(tmp_path):
    steady = {"batch_size": 1, "learning_rate": 1, "warmup": 0, "schedule": "constant", "weight_decay": 0}
    config = TrainingConfig(examples=20, average_decay=0.5, **steady)
    trainer, expected = climber(config), [0.0]
    for step in range(20):
        decay = min(0.5, (1 + step) / (10 + step))
        expected.append(decay * expected[-1] + (1 - decay) * (step + 1))

    def evaluate():
        return {"f1_area": trainer.model.weight.item()}

    reports = run_as_trial(trainer, config, evaluate, (5,), tmp_path)
    assert [r.metrics["f1_area"] for r in reports if r.kind != "progress"] == pytest.approx(
        [expected[5], expected[20]], rel=1e-4
    )


def test_the_best_weights_that_are_kept_are_averaged_ones(tmp_path):
    config = TrainingConfig(examples=20, batch_size=1, learning_rate=1, weight_decay=0, average_decay=0.5)
    trainer = climber(config)

    def evaluate():
        return {"f1_area": -trainer.model.weight.item()}

    reports = run_as_trial(trainer, config, evaluate, (5,), tmp_path)
    at_rung, at_end = (report.metrics["f1_area"] for report in reports if report.kind != "progress")
    assert -5 < at_end == at_rung < -4
