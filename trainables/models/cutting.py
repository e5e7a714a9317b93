"""Cuts layers, attention heads and feed-forward neurons out of a BERT-like solver, with no training.

This is structured pruning after the Optimal Brain Surgeon. Each block of a layer, attention or feed-forward, ends in a
linear layer whose inputs are the block's units: heads or neurons. A unit is cheap to cut if the others explain its
activations, and if what is left of its output hardly moves the answer. Those costs compare across blocks, so each block
keeps a width of its own. The block's last weights are then fitted again by least squares, to the uncut network.
All of this runs on the CPU.
"""

import copy
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn.functional import pad

from trainables.core.hardware import release_freed_memory
from trainables.models.bert_layers import BertLayer, bert_layers, layer_stack
from trainables.models.token_pruning import Batch, PruningSolver, Tokens, attend, token_shares

NEURONS_AT_ONCE = 32
"""A feed-forward block keeps a multiple of this many neurons, which suits the CPU's matrix kernels."""
CUT_AT_ONCE = 0.12
"""The share of a block's neurons that go before the costs of the others are worked out again."""
RANKING_RIDGE, FITTING_RIDGE, ROUTER_RIDGE = 1e-3, 3e-2, 0.1
"""The ridges, as shares of the inputs' mean variance. Fitting needs more, or it learns its few windows by heart."""
TEMPERATURE = 2.0
"""The softening of the model's answers, so that the spans it nearly chose count too."""
EVEN_SENSITIVITY = 0.05
"""The weight that every direction of a block's output has, as a few windows cannot show all that matter."""
MOST_TOKEN_WEIGHT = 8.0
"""The most that a router is taught for one token, as a multiple of its window's mean."""

IMPORTANCE_FILE = "importance.safetensors"

Units = NDArray[np.int64]


class Block(NamedTuple):
    """The attention or the feed-forward half of a layer."""

    first: list[nn.Linear]
    last: nn.Linear
    norm: nn.LayerNorm
    unit: int
    """The inputs of `last` that go together: the width of a head, or 1 for a neuron."""


def _encoder(solver: nn.Module) -> Any:
    return solver.get_submodule("encoder.pretrained")


def _blocks_of(layer: BertLayer) -> list[Block]:
    projections = [layer[name] for name in ("query", "key", "value")]
    return [
        Block(projections, layer["attention_output"], layer["attention_norm"], layer.head_width),
        Block([layer["expand"]], layer["contract"], layer["output_norm"], 1),
    ]


def blocks(solver: nn.Module) -> list[Block]:
    """Lists a solver's blocks from the bottom up. The even ones are attention."""
    return [block for layer in bert_layers(_encoder(solver)) for block in _blocks_of(layer)]


def widths(solver: nn.Module) -> list[int]:
    """Counts the units of each block."""
    return [block.last.in_features // block.unit for block in blocks(solver)]


@dataclass(frozen=True)
class Importance:
    """What a few windows show of an uncut solver. It serves every shape that is cut from that solver."""

    orders: list[Units]
    """The units of each block, from the last that would be cut to the first."""
    costs: list[NDArray[np.float32]]
    """The rise in the loss as each of those units is cut."""
    token_weights: Tensor
    """How much each token's output of each block moves the answer, as [blocks, tokens]."""
    targets: Tensor
    """What each block's layer norm was given, as [blocks, tokens, width] in bf16."""

    def save(self, folder: Path) -> None:
        """Writes the one file that `load` reads."""
        lists: dict[str, list[Any]] = {"orders": self.orders, "costs": self.costs}
        tensors = {f"{name}.{at}": torch.from_numpy(x) for name, each in lists.items() for at, x in enumerate(each)}
        save_file(tensors | {"token_weights": self.token_weights, "targets": self.targets}, folder / IMPORTANCE_FILE)

    @classmethod
    def load(cls, folder: Path) -> "Importance":
        """Maps a saved importance into memory."""
        tensors = load_file(folder / IMPORTANCE_FILE)
        count = len(tensors["targets"])
        orders, costs = ([tensors[f"{name}.{at}"].numpy() for at in range(count)] for name in ("orders", "costs"))
        return cls(orders, costs, tensors["token_weights"], tensors["targets"])


class _Moments:
    """Sums over tokens of one block's activations and gradients. A token counts by the size of its gradient."""

    def __init__(self, block: Block) -> None:
        width, inputs = block.last.weight.shape
        self.inputs, self.mean = torch.zeros(inputs, inputs), torch.zeros(inputs)
        self.gradients, self.weights = torch.zeros(width, width), list[Tensor]()

    def add(self, inputs: Tensor, gradients: Tensor) -> None:
        """Takes in one window's inputs of the block's last layer, and the gradients of its output."""
        weights = gradients.norm(dim=1, keepdim=True) + 1e-12
        self.inputs.addmm_((inputs * weights).T, inputs)
        self.gradients.addmm_((gradients / weights).T, gradients)
        self.mean += (inputs * weights).sum(dim=0)
        self.weights.append(weights[:, 0])

    def covariance(self) -> Tensor:
        """Returns the weighted Gram matrix of the inputs about their mean, which a bias can stand in for."""
        return self.inputs.double() - self.mean.double().outer(self.mean.double()) / torch.cat(self.weights).sum()


def measure_importance(solver: nn.Module, windows: Sequence[Batch], has_learned: bool) -> Importance:
    """Ranks the units of a solver on a few windows, each a batch of one.

    A solver that has not learned to answer keeps what matters to all of its last hidden states.
    """
    parts, seen = blocks(solver), dict[nn.Module, tuple[Tensor, Tensor]]()
    moments, tokens = [_Moments(block) for block in parts], sum(window["id"].numel() for window in windows)
    targets = torch.empty(len(parts), tokens, parts[0].last.out_features, dtype=torch.bfloat16)
    solver.eval().requires_grad_(False)
    parts[0].last.bias.requires_grad_(True)  # Gradients then reach every block, and no matrix gets one.
    random, first = torch.Generator().manual_seed(0), 0
    with ExitStack() as hooks:
        for module in (each for block in parts for each in (block.last, block.norm)):
            hooks.enter_context(
                module.register_forward_hook(lambda at, given, made: seen.update({at: (given[0], made)}))
            )
        for window in windows:
            # The squared gradient of such a random sum is, on average, the Fisher information.
            scores = (torch.stack(solver(window)) / TEMPERATURE).log_softmax(dim=-1)
            probed = scores * scores.detach().exp().sqrt() if has_learned else seen[parts[-1].norm][1]
            signs = torch.randn(probed.shape, generator=random).sign()
            gradients = torch.autograd.grad((probed * signs).sum(), [seen[block.last][1] for block in parts])
            rows = slice(first, first := first + window["id"].numel())
            for at, block in enumerate(parts):
                moments[at].add(seen[block.last][0].detach()[0], gradients[at][0])
                targets[at, rows] = seen[block.norm][0].detach()[0]
    weights = torch.stack([torch.cat(each.weights) for each in moments])
    orders, costs = zip(*map(_rank, parts, moments), strict=True)
    return Importance(list(orders), list(costs), weights / weights.mean(dim=1, keepdim=True), targets)


def _damped(gram: Tensor, share: float) -> Tensor:
    return gram + (share * gram.diagonal().mean() + 1e-20) * torch.eye(len(gram))


def _rank(block: Block, moments: _Moments) -> tuple[Units, NDArray[np.float32]]:
    """Cuts a block's cheapest units again and again, on paper. Returns them from last to first, with their costs."""
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(_damped(moments.covariance(), RANKING_RIDGE))).float()
    # In this basis, the squared change of the block's output is the rise in the loss.
    basis = torch.linalg.cholesky(_damped(moments.gradients.double(), EVEN_SENSITIVITY)).float()
    matrix, unit = block.last.weight.T @ basis, block.unit
    left, order, costs = torch.arange(len(matrix) // unit), list[int](), list[float]()
    while len(left):
        own = inverse.view(len(left), unit, len(left), unit).diagonal(dim1=0, dim2=2).permute(2, 0, 1)
        rows = matrix.view(len(left), unit, -1)
        cheapest = (rows * (torch.linalg.inv(own) @ rows)).sum(dim=(1, 2)).argsort()
        count = 1 if unit > 1 else max(NEURONS_AT_ONCE, round(CUT_AT_ONCE * len(left)))
        going, staying = _columns(cheapest[:count], unit), _columns(cheapest[count:], unit)
        solved = torch.linalg.solve(inverse[going][:, going], torch.cat([matrix[going], inverse[going][:, staying]], 1))
        change, shift = solved.split([matrix.shape[1], len(staying)], dim=1)
        order += left[cheapest[:count]].tolist()
        costs += [float((matrix[going] * change).sum()) * unit / len(going)] * (len(going) // unit)
        coupling = inverse[staying][:, going]
        matrix, inverse = matrix[staying] - coupling @ change, inverse[staying][:, staying] - coupling @ shift
        left = left[cheapest[count:]]
    return np.array(order[::-1]), np.array(costs[::-1], np.float32)


def _columns(units: Tensor, unit: int) -> Tensor:
    return (units[:, None] * unit + torch.arange(unit)).flatten()


def choose_units(
    importance: Importance, layers: int | None, heads: float, neurons: float, token_pruning: float = 0.0
) -> list[Units]:
    """Chooses each block's units, given the most layers, and the shares to keep of their heads' and neurons' work.

    The layers that cost least go first, but never the top one, which the span head reads. Their blocks get no units.
    A unit's work is the tokens that it computes, so a layer that prunes many of them stays wider.
    """
    totals = np.array([each.sum() for each in importance.costs]).reshape(-1, 2).sum(axis=1)
    dropped = np.argsort(totals[:-1])[: max(0, len(totals) - (layers or len(totals)))]
    staying, kept = np.setdiff1d(range(len(totals)), dropped), [order[:0] for order in importance.orders]
    computed = np.array(token_shares(len(staying), token_pruning))
    attended = np.append(1, computed[:-1])  # Half of a head's work is the keys and values of these.
    for half, share, step, work in ((0, heads, 1, (attended + computed) / 2), (1, neurons, NEURONS_AT_ONCE, computed)):
        # A unit can stay only with those before it, so its cost counts as no higher than theirs.
        costs = [np.minimum.accumulate(importance.costs[at])[step::step] for at in 2 * staying + half]
        owners = np.repeat(range(len(staying)), [len(each) for each in costs])
        owners = owners[np.argsort(-np.concatenate(costs) / work[owners], kind="stable")]
        spent = work.sum() + np.cumsum(work[owners])
        chosen = owners[spent - work[owners] / 2 < share * (work.sum() + work[owners].sum())]
        for own, at in enumerate(2 * staying + half):
            kept[at] = np.sort(importance.orders[at][: step * (1 + np.count_nonzero(chosen == own))])
    return kept


def sharing_weights(solver: nn.Module) -> nn.Module:
    """Copies a solver's modules but not its weights, which are large. A weight of the copy is replaced, not changed."""
    return copy.deepcopy(solver, {id(weight): weight for weight in solver.parameters()})


def narrowed(solver: nn.Module, kept: Sequence[Units]) -> nn.Module:
    """Returns a copy of the solver with only these units, and without the layers that have none. Nothing is fitted."""
    student = sharing_weights(solver)
    for block, units in zip(blocks(student), kept, strict=True):
        columns = _columns(torch.as_tensor(units), block.unit)
        for linear in block.first:
            _set_weights(linear, linear.weight[columns], linear.bias[columns])
        _set_weights(block.last, block.last.weight[:, columns], block.last.bias)
    encoder = _encoder(student)
    for layer in reversed(range(len(kept) // 2)):
        if not len(kept[2 * layer]):
            del layer_stack(encoder)[layer]
    encoder.config.num_hidden_layers = len(layer_stack(encoder))
    return student


def _set_weights(linear: nn.Linear, weight: Tensor, bias: Tensor) -> None:
    linear.weight, linear.bias = nn.Parameter(weight.detach().contiguous()), nn.Parameter(bias.detach())
    linear.out_features, linear.in_features = weight.shape


@torch.no_grad()
def cut(
    solver: nn.Module,
    importance: Importance,
    kept: Sequence[Units],
    windows: Sequence[Batch],
    token_pruning: float = 0.0,
) -> PruningSolver:
    """Returns a narrowed copy of the solver that is fitted to the original, on the windows of its `importance`.

    The routers and blocks are fitted from the bottom up, so that each makes up for the errors of those below it.
    """
    student = PruningSolver(narrowed(solver, kept), token_pruning).eval()
    origins = [at for at, units in enumerate(kept) if len(units)][::2]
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
        (attention, feed_forward), rows = _blocks_of(layer), rows_of(asking)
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
    return torch.linalg.solve(_damped((inputs.T @ inputs).double(), ROUTER_RIDGE), (inputs.T @ targets).double())


def _refit(linear: nn.Linear, inputs: Tensor, missing: Tensor, weights: Tensor) -> None:
    """Changes a linear layer so that its output gains what is `missing`, by weighted ridge regression."""
    weights = weights / weights.sum()
    mean, mean_missing = weights @ inputs, weights @ missing
    weighted = (inputs - mean).mul_(weights[:, None]).T
    gram = _damped((weighted @ inputs).double(), FITTING_RIDGE)
    change = torch.linalg.solve(gram, (weighted @ missing).double()).float()
    _set_weights(linear, linear.weight + change.T, linear.bias + mean_missing - mean @ change)


def padded(solver: nn.Module) -> nn.Module:
    """Returns a copy whose blocks are filled up with zeros to a shape that `transformers` can describe."""
    whole = sharing_weights(solver)
    config, parts = _encoder(whole).config, blocks(whole)
    neurons = max(block.last.in_features for block in parts[1::2])
    for block in parts:
        lacking = (config.hidden_size if block.unit > 1 else neurons) - block.last.in_features
        for linear in block.first:
            _set_weights(linear, pad(linear.weight, (0, 0, 0, lacking)), pad(linear.bias, (0, lacking)))
        _set_weights(block.last, pad(block.last.weight, (0, lacking)), block.last.bias)
    setattr(config, "hidden_dim" if config.model_type == "distilbert" else "intermediate_size", neurons)
    return whole


def unpadded(solver: nn.Module) -> nn.Module:
    """Undoes `padded`: returns a copy without the units whose output is always zero."""
    used = (
        block.last.weight.view(block.last.out_features, -1, block.unit).abs().sum((0, 2)) for block in blocks(solver)
    )
    return narrowed(solver, [each.nonzero().flatten().numpy() for each in used])


def keep_embeddings(solver: nn.Module, ids: Units) -> None:
    """Cuts a solver's vocabulary in place to the tokens with these ids."""
    encoder = _encoder(solver)
    table, new = encoder.get_input_embeddings(), {old: number for number, old in enumerate(ids.tolist())}
    table.weight, table.num_embeddings = nn.Parameter(table.weight.detach()[ids]), len(ids)
    encoder.config.vocab_size = len(ids)
    for key in ("bos_token_id", "eos_token_id"):
        if isinstance(old := getattr(encoder.config, key, None), int):
            setattr(encoder.config, key, new.get(old))
