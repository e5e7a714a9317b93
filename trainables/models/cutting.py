"""Cuts a BERT-like solver to a shape, with no training: what stays is fitted to the uncut network by least squares.

All of this runs on the CPU.
"""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from trainables.core.hardware import release_freed_memory
from trainables.models.bert_layers import Block, bert_layers, blocks, encoder_of, layer_stack
from trainables.models.hub_encoder import HubSolver
from trainables.models.importance import Importance, Shape, Units, damped
from trainables.models.token_pruning import Batch, PruningSolver, Tokens, attend

FITTING_RIDGE, ROUTER_RIDGE = 3e-2, 0.1
"""The ridges, as shares of the inputs' mean variance. With less, a fit learns its few windows by heart."""
MOST_TOKEN_WEIGHT = 8.0
"""The most that a router is taught for one token, as a multiple of its window's mean."""


def sharing_weights(solver: nn.Module) -> Any:
    """Copies a solver's modules but not its weights, which are large. A weight of the copy is replaced, not changed."""
    return copy.deepcopy(solver, {id(weight): weight for weight in solver.parameters()})


def narrowed(solver: nn.Module, shape: Shape) -> PruningSolver:
    """Returns a copy of the solver in this shape. Nothing is fitted."""
    student = sharing_weights(solver)
    encoder = encoder_of(student)
    for attention, directions in zip(blocks(student)[::2], shape.directions, strict=False):
        if directions.shape[2] < attention.unit_width:
            _project_values(attention, *torch.from_numpy(directions))
    for block, units in zip(blocks(student), shape.units, strict=True):
        for linear in block.first:
            _set_weights(linear, *(_of_units(each, block, units) for each in (linear.weight, linear.bias)))
        _set_weights(block.last, _of_units(block.last.weight.T, block, units).T, block.last.bias)
    for layer in reversed(range(len(shape.units) // 2)):
        if not len(shape.units[2 * layer]):
            del layer_stack(encoder)[layer]
    encoder.config.num_hidden_layers = len(layer_stack(encoder))
    return PruningSolver(student)


def _of_units(rows: Tensor, block: Block, units: Units) -> Tensor:
    return rows.unflatten(0, (block.units, -1))[torch.as_tensor(units)].flatten(0, 1)


def _project_values(attention: Block, encoding: Tensor, decoding: Tensor) -> None:
    """Encodes each head's values, and has the output decode them. Attention only averages them in between."""

    def projected(directions: Tensor, rows: Tensor) -> Tensor:
        return (directions @ rows.unflatten(0, (attention.units, -1))).flatten(0, 1)

    value, output = attention.first[-1], attention.last
    _set_weights(value, projected(encoding, value.weight), projected(encoding, value.bias[:, None])[:, 0])
    _set_weights(output, projected(decoding, output.weight.T).T, output.bias)


def _set_weights(linear: nn.Linear, weight: Tensor, bias: Tensor) -> None:
    linear.weight, linear.bias = nn.Parameter(weight.detach().contiguous()), nn.Parameter(bias.detach())
    linear.out_features, linear.in_features = weight.shape


@torch.no_grad()
def cut(
    solver: nn.Module, importance: Importance, shape: Shape, windows: Sequence[Batch], token_pruning: float = 0.0
) -> PruningSolver:
    """Returns a narrowed copy of the solver that is fitted to the original, on the windows of its `importance`.

    The routers and blocks are fitted from the bottom up, so that each makes up for the errors of those below it.
    """
    student = PruningSolver(narrowed(solver, shape), token_pruning).eval()
    origins = [at for at, units in enumerate(shape.units) if len(units)][::2]
    tokens = [student.embed(window) for window in windows]
    firsts = np.cumsum([0, *(window["id"].numel() for window in windows[:-1])]).tolist()

    def rows_of(tokens: Sequence[Tokens]) -> list[Tensor]:
        return [first + each.places[0] for first, each in zip(firsts, tokens, strict=True)]

    def fit(block: Block, origin: int, inputs: Tensor, states: Tensor, rows: Tensor) -> Tensor:
        missing = importance.targets[origin, rows] - states - block.last(inputs)
        _refit(block.last, inputs, missing, importance.token_weights[origin, rows])
        release_freed_memory()
        return block.norm(states + block.last(inputs))

    for at, (layer, origin) in enumerate(zip(student.layers, origins, strict=True)):
        if student.shares[at] < 1:
            student.routers[at] = _fit_router(
                tokens, [importance.token_weights[origin + 1, x] for x in rows_of(tokens)]
            )
        asking = [student.route(at, each, window)[0] for each, window in zip(tokens, windows, strict=True)]
        mixed = torch.cat([attend(layer, *pair)[0] for pair in zip(asking, tokens, strict=True)])
        (attention, feed_forward), rows = layer.blocks, rows_of(asking)
        states = fit(attention, origin, mixed, torch.cat([each.states[0] for each in asking]), torch.cat(rows))
        states = fit(feed_forward, origin + 1, layer["activation"](layer["expand"](states)), states, torch.cat(rows))
        tokens = [
            each._replace(states=x[None]) for each, x in zip(asking, states.split(list(map(len, rows))), strict=True)
        ]
    return student


def _fit_router(tokens: Sequence[Tokens], weights: Sequence[Tensor]) -> Tensor:
    """Fits the scores of each window's tokens to how much they move its answer, by ridge regression."""
    # The first token always stays. The root ranks better than the weight or its log, which fit only the top or bottom.
    wanted = [(each[1:] / each[1:].mean()).clamp(max=MOST_TOKEN_WEIGHT).sqrt() for each in weights]
    inputs, targets = (
        torch.cat([x - x.mean(dim=0) for x in each]) for each in ([x.states[0, 1:] for x in tokens], wanted)
    )
    return torch.linalg.solve(damped((inputs.T @ inputs).double(), ROUTER_RIDGE), (inputs.T @ targets).double())


def _refit(linear: nn.Linear, inputs: Tensor, missing: Tensor, weights: Tensor) -> None:
    """Changes a linear layer so that its output gains what is `missing`, by weighted ridge regression."""
    weights = weights / weights.sum()
    mean, mean_missing = weights @ inputs, weights @ missing
    weighted = (inputs - mean).mul_(weights[:, None]).T
    gram = damped((weighted @ inputs).double(), FITTING_RIDGE)
    change = torch.linalg.solve(gram, (weighted @ missing).double()).float()
    _set_weights(linear, linear.weight + change.T, linear.bias + mean_missing - mean @ change)


def padded(solver: Any) -> nn.Module:
    """Returns a copy that `transformers` can run: its blocks are filled up with zeros, and it prunes no tokens."""
    whole = HubSolver(sharing_weights(solver.encoder))
    whole.span = solver.span
    config, layers = encoder_of(whole).config, bert_layers(encoder_of(whole))
    neurons = max(layer["expand"].out_features for layer in layers)
    for layer in layers:
        attention, feed_forward = layer.blocks
        widening = torch.eye(layer.head_width, attention.unit_width)
        _project_values(attention, widening, widening)
        for block, width in ((attention, config.hidden_size), (feed_forward, neurons)):
            lacking = width - block.last.in_features
            for linear in block.first:
                _set_weights(linear, pad(linear.weight, (0, 0, 0, lacking)), pad(linear.bias, (0, lacking)))
            _set_weights(block.last, pad(block.last.weight, (0, lacking)), block.last.bias)
    setattr(config, "hidden_dim" if config.model_type == "distilbert" else "intermediate_size", neurons)
    return whole


def unpadded(solver: nn.Module) -> PruningSolver:
    """Undoes `padded`: returns a copy without the units and the values whose output is always zero."""
    used = [block.last.weight.any(dim=0).view(block.units, -1).numpy() for block in blocks(solver)]
    directions = [
        np.tile(np.eye(each.shape[1], dtype=np.float32)[each.any(axis=0)], (2, 1, 1, 1)) for each in used[::2]
    ]
    return narrowed(solver, Shape([np.flatnonzero(each.any(axis=1)) for each in used], directions))


def keep_embeddings(solver: nn.Module, ids: Units) -> None:
    """Cuts a solver's vocabulary in place to the tokens with these ids."""
    encoder = encoder_of(solver)
    table, new = encoder.get_input_embeddings(), {old: number for number, old in enumerate(ids.tolist())}
    table.weight, table.num_embeddings = nn.Parameter(table.weight.detach()[ids]), len(ids)
    encoder.config.vocab_size = len(ids)
    for key in ("bos_token_id", "eos_token_id"):
        if isinstance(old := getattr(encoder.config, key, None), int):
            setattr(encoder.config, key, new.get(old))
