"""Tiny BERT-like solvers with random weights, and random windows for them."""

import numpy as np
import torch
from torch import nn
from transformers import AutoConfig, AutoModel

from trainables.models.bert_layers import bert_layers
from trainables.models.hub_encoder import HubEncoder, HubSolver


def solver_of(kind, value_share=1, **changes):
    """A solver with no two layers alike, and no bias or norm at its neutral value."""
    shape = {"hidden_size": 32, "num_attention_heads": 4, "num_hidden_layers": 2, "vocab_size": 51}
    torch.manual_seed(0)
    solver = HubSolver(HubEncoder(AutoModel.from_config(AutoConfig.for_model(kind, **shape | changes))))
    for layer, inner, neurons in zip(bert_layers(solver.encoder.pretrained), (8, 24), (48, 16), strict=False):
        values = int(inner * value_share)
        sizes = {"query": (32, inner), "key": (32, inner), "value": (32, values)}
        sizes |= {"attention_output": (values, 32), "expand": (32, neurons), "contract": (neurons, 32)}
        for name, size in sizes.items():
            layer.module.set_submodule(layer.paths[name], nn.Linear(*size))
    for weights in solver.parameters():
        weights.data += 0.1 * torch.randn_like(weights)
    return solver.eval()


def window_of(length):
    random, place = np.random.default_rng(length), np.arange(length)[None]
    edges = {name: random.random((1, length)) < 0.8 for name in ("opens", "closes")}
    ids = random.integers(51, size=(1, length))
    return {"id": ids, "present": place >= 0, "in_second": place > 2, "in_context": place > 3, **edges}
