"""Optimizers and learning-rate schedules."""

import math
import warnings

import torch
from torch import nn

from trainables.training.config import OptimizerConfig
from trainables.training.device import Device
from trainables.training.muon import Muon

TRANSFORMER_ADAM = ((0.9, 0.98), 1e-6)
USUAL_ADAM = ((0.9, 0.999), 1e-8)

# A shape's first step is never captured, which torch takes for a mistake.
warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")


def build_optimizers(model: nn.Module, config: OptimizerConfig, device: Device) -> list[torch.optim.Optimizer]:
    """Muon, if chosen, takes the matrices of a model's `blocks`, and AdamW the rest."""
    for_muon, decayed, undecayed = [], [], []
    for name, parameter in model.named_parameters():
        if not parameter.requires_grad:
            continue
        if config.optimizer == "muon" and parameter.ndim == 2 and "blocks" in name.split("."):
            for_muon.append(parameter)
        elif parameter.ndim >= 2:
            decayed.append(parameter)
        else:
            undecayed.append(parameter)
    groups = [
        {"params": [each for each in weights if _rate_share(each) == share], "weight_decay": decay, "rate_share": share}
        for share in sorted({_rate_share(each) for each in (*decayed, *undecayed)})
        for weights, decay in ((decayed, config.weight_decay), (undecayed, 0.0))
    ]
    if config.optimizer == "adadelta":
        return [torch.optim.Adadelta(groups, config.peak_rate, foreach=True, capturable=device.is_gpu)]
    betas, epsilon = USUAL_ADAM if config.optimizer == "adam" else TRANSFORMER_ADAM
    adamw = torch.optim.AdamW(groups, config.peak_rate, betas, epsilon, fused=True, capturable=device.is_gpu)
    return [adamw, Muon(for_muon, config.peak_rate, config.weight_decay, device.precision)] if for_muon else [adamw]


def _rate_share(weight: nn.Parameter) -> float:
    """A model may give a weight only a share of the learning rate."""
    return getattr(weight, "rate_share", 1.0)


def learning_rate(config: OptimizerConfig, step: int) -> float:
    """The rate of step 0, 1, ..."""
    steps, peak = config.steps, config.peak_rate
    warmup = max(1, round(config.warmup * steps))
    if step < warmup:
        return peak * (step + 1) / warmup
    if config.schedule == "constant":
        return peak
    if config.schedule == "inverse_root":
        return peak * math.sqrt(warmup / (step + 1))
    return peak * min(1.0, (steps - step) / (steps - max(warmup, config.hold * steps)))
