"""Optimizers and learning-rate schedules."""

import math

import torch
from torch import nn

from trainables.training.config import OptimizerConfig
from trainables.training.muon import Muon

ADAM_BETAS = (0.9, 0.98)
ADAM_EPSILON = 1e-6


def build_optimizers(model: nn.Module, config: OptimizerConfig, bf16: bool) -> list[torch.optim.Optimizer]:
    """Muon, if chosen, takes the matrices of a model's `blocks`, and AdamW the rest."""
    for_muon, decayed, undecayed = [], [], []
    for name, parameter in model.named_parameters():
        if config.optimizer == "muon" and parameter.ndim == 2 and "blocks" in name.split("."):
            for_muon.append(parameter)
        elif parameter.ndim >= 2:
            decayed.append(parameter)
        else:
            undecayed.append(parameter)
    groups = [
        {"params": decayed, "weight_decay": config.weight_decay},
        {"params": undecayed, "weight_decay": 0.0},
    ]
    adamw = torch.optim.AdamW(groups, config.learning_rate, ADAM_BETAS, ADAM_EPSILON, fused=True)
    return [adamw, Muon(for_muon, config.learning_rate, config.weight_decay, bf16)] if for_muon else [adamw]


def learning_rate(config: OptimizerConfig, step: int) -> float:
    """The rate of step 0, 1, ...; `config.learning_rate` is the peak."""
    steps = math.ceil(config.examples / config.batch_size)
    warmup = max(1, round(config.warmup * steps))
    if step < warmup:
        return config.learning_rate * (step + 1) / warmup
    if config.schedule == "inverse_root":
        return config.learning_rate * math.sqrt(warmup / (step + 1))
    return config.learning_rate * min(1.0, (steps - step) / (steps - max(warmup, config.hold * steps)))
