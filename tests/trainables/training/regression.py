"""A trainer of two layers on a CPU, small enough for its every number to be compared."""

import numpy as np
import torch

from trainables.core.stage import TrialContext, TrialFolder
from trainables.training.config import TrainingConfig
from trainables.training.device import Device
from trainables.training.loop import Trainer
from trainables.training.rungs import train_by_rungs

BATCH_SIZE = 4
STEADY = {"batch_size": BATCH_SIZE, "schedule": "constant", "warmup": 0, "average_decay": 0.9, "fast_path": "plain"}


def regression(optimizer="muon", fp16=False, inputs=lambda step: 1.0, losses=lambda step: 1.0, target="cpu", **changes):
    """`inputs` and `losses` give the factor on each at a step."""
    torch.manual_seed(0)
    model = torch.nn.ModuleDict({"blocks": torch.nn.Linear(8, 8), "head": torch.nn.Linear(8, 1)})

    def loss(batch):
        errors = model["head"](model["blocks"](batch["x"])).float() - 1
        return {"loss": (errors.square() * batch["factor"]).mean()}

    def batches(step):
        x = inputs(step) * np.random.default_rng(step).normal(size=(BATCH_SIZE, 8))
        return {"x": x.astype("f4"), "factor": np.full((BATCH_SIZE, 1), losses(step), "f4")}

    device = Device(torch.device(target), bf16=False, pad_to_multiple=8, evaluation_batch=16, fp16=fp16)
    return Trainer(model, loss, batches, TrainingConfig(optimizer=optimizer, **STEADY | changes), device)


def trained(trainer, steps):
    trainer.train_until(steps * BATCH_SIZE)
    return trainer


def run_as_trial(trainer, config, evaluate, rungs, folder):
    trial = TrialContext(None, folder, TrialFolder(folder), {}, rungs, seed=0)
    return train_by_rungs(trainer, config, trial, "f1_area", evaluate, evaluate)


def state_of(trainer):
    optimizers = [optimizer.state_dict()["state"] for optimizer in trainer.optimizers]
    return torch.utils._pytree.tree_map(torch.clone, [trainer.model.state_dict(), trainer.average.averages, optimizers])


def assert_same(one, other):
    torch.testing.assert_close(one, other, rtol=0, atol=0)
