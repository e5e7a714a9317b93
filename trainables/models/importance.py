"""Ranks the attention heads, value directions and feed-forward neurons of a BERT-like solver, and chooses which stay.

This is structured pruning after the Optimal Brain Surgeon. Each block of a layer, attention or feed-forward, ends in a
linear layer whose inputs are the block's units: heads or neurons. A unit is cheap to cut if the others explain its
activations, and if what is left of its output hardly moves the answer. Those costs compare across blocks, so each block
keeps a width of its own. All of this runs on the CPU.
"""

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

from trainables.models.bert_layers import Block, blocks
from trainables.models.token_pruning import Batch, token_shares

NEURONS_AT_ONCE, VALUES_AT_ONCE = 32, 8
"""The multiples in which a block keeps neurons and a head its values, which suit the CPU's matrix kernels."""
CUT_AT_ONCE = 0.12
"""The share of a block's neurons that go before the costs of the others are worked out again."""
RANKING_RIDGE = 1e-3
"""The ridge, as a share of the inputs' mean variance."""
TEMPERATURE = 2.0
"""The softening of the model's answers, so that the spans it nearly chose count too."""
EVEN_SENSITIVITY = 0.05
"""The weight that every direction of a block's output has, as a few windows cannot show all that matter."""

IMPORTANCE_FILE = "importance.safetensors"
LISTED_FIELDS = ("orders", "costs", "directions", "direction_costs")

Units = NDArray[np.int64]
Floats = NDArray[np.float32]


class Shape(NamedTuple):
    """What a student keeps of a solver."""

    units: Sequence[Units]
    """The units of each block. A layer that is dropped has none."""
    directions: Sequence[Floats] = ()
    """For each layer, the leading rows of its `Importance.directions`, which narrow its heads' values."""


@dataclass(frozen=True)
class Importance:
    """What a few windows show of an uncut solver. It serves every shape that is cut from that solver."""

    orders: list[Units]
    """The units of each block, from the last that would be cut to the first."""
    costs: list[Floats]
    """The rise in the loss as each of those units is cut."""
    directions: list[Floats]
    """For each layer, the rows that encode each head's values and those that decode them, as [2, heads, row, width].

    The rows that would be cut last come first.
    """
    direction_costs: list[Floats]
    """The rise in the loss as each of those rows is cut, as [heads, row]."""
    token_weights: Tensor
    """How much each token's output of each block moves the answer, as [blocks, tokens]."""
    targets: Tensor
    """What each block's layer norm was given, as [blocks, tokens, width] in bf16."""

    @classmethod
    def unranked(cls, solver: nn.Module) -> "Importance":
        """Returns an importance in which all units count alike and no direction does. Its shapes can only be timed."""
        parts = blocks(solver)
        orders, costs = [np.arange(x.units) for x in parts], [np.ones(x.units, np.float32) for x in parts]
        directions = [np.tile(np.eye(x.unit_width, dtype=np.float32), (2, x.units, 1, 1)) for x in parts[::2]]
        direction_costs = [np.zeros(each.shape[1:3], np.float32) for each in directions]
        return cls(orders, costs, directions, direction_costs, torch.empty(0), torch.empty(0))

    def save(self, folder: Path) -> None:
        """Writes the one file that `load` reads."""
        lists: dict[str, list[Any]] = {name: getattr(self, name) for name in LISTED_FIELDS}
        tensors = {f"{name}.{at}": torch.from_numpy(x) for name, each in lists.items() for at, x in enumerate(each)}
        save_file(tensors | {"token_weights": self.token_weights, "targets": self.targets}, folder / IMPORTANCE_FILE)

    @classmethod
    def load(cls, folder: Path) -> "Importance":
        """Maps a saved importance into memory."""
        tensors = load_file(folder / IMPORTANCE_FILE)
        lists = {
            name: [tensors[key].numpy() for at in range(len(tensors)) if (key := f"{name}.{at}") in tensors]
            for name in LISTED_FIELDS
        }
        return cls(**lists, token_weights=tensors["token_weights"], targets=tensors["targets"])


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

    def loss_basis(self) -> Tensor:
        """Returns the basis in which the squared change of the block's output is the rise in the loss."""
        return torch.linalg.cholesky(damped(self.gradients.double(), EVEN_SENSITIVITY)).float()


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
    orders, costs = map(list, zip(*map(_rank, parts, moments), strict=True))
    directions, direction_costs = map(list, zip(*map(_rank_directions, parts[::2], moments[::2]), strict=True))
    return Importance(orders, costs, directions, direction_costs, weights / weights.mean(dim=1, keepdim=True), targets)


def damped(gram: Tensor, share: float) -> Tensor:
    """Adds a ridge to a Gram matrix, as this share of its mean variance."""
    return gram + (share * gram.diagonal().mean() + 1e-20) * torch.eye(len(gram))


def _rank(block: Block, moments: _Moments) -> tuple[Units, Floats]:
    """Cuts a block's cheapest units again and again, on paper. Returns them from last to first, with their costs."""
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(damped(moments.covariance(), RANKING_RIDGE))).float()
    matrix, unit = block.last.weight.T @ moments.loss_basis(), block.unit_width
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


def _rank_directions(block: Block, moments: _Moments) -> tuple[Floats, Floats]:
    """Orders the directions of each head's values by the variance that they give the answer, as in a weighted PCA."""
    heads, width = block.units, block.unit_width
    covariance = damped(moments.covariance(), RANKING_RIDGE).view(heads, width, heads, width)
    root = torch.linalg.cholesky(covariance.diagonal(dim1=0, dim2=2).permute(2, 0, 1))
    effects = (block.last.weight.T @ moments.loss_basis()).double().view(heads, width, -1)
    whitened, strengths, _ = torch.linalg.svd(root.mT @ effects, full_matrices=False)
    rows = torch.stack([torch.linalg.solve(root.mT, whitened).mT, (root @ whitened).mT])
    # With equal norms on both sides, the weights stay near the scale that training expects.
    norms = rows.norm(dim=3, keepdim=True)
    return (rows * (norms.flip(0) / norms).sqrt()).float().contiguous().numpy(), strengths.square().float().numpy()


def _columns(units: Tensor, unit: int) -> Tensor:
    return (units[:, None] * unit + torch.arange(unit)).flatten()


def choose_shape(
    importance: Importance, layers: int | None, heads: float, neurons: float, token_pruning: float = 0.0
) -> Shape:
    """Chooses a shape, given the most layers, and the shares to keep of their heads' and neurons' work.

    The layers that cost least go first, but never the top one, which the span head reads. A unit's work is the tokens
    that it computes, so a layer that prunes many of them stays wider. A direction of a head's values is as much work
    as a neuron, so it stays only if it is worth more than the neurons that go.
    """
    totals = np.array([each.sum() for each in importance.costs]).reshape(-1, 2).sum(axis=1)
    dropped = np.argsort(totals[:-1])[: max(0, len(totals) - (layers or len(totals)))]
    staying, kept = np.setdiff1d(range(len(totals)), dropped), [order[:0] for order in importance.orders]
    computed = np.array(token_shares(len(staying), token_pruning))
    attended = (np.append(1, computed[:-1]) + computed) / 2  # Keys and values are of all that the layer below kept.
    for half, share, step, work in ((0, heads, 1, attended), (1, neurons, NEURONS_AT_ONCE, computed)):
        counts, price = _share_out([importance.costs[at] for at in 2 * staying + half], work, share, step)
        for at, count in zip(2 * staying + half, counts, strict=True):
            kept[at] = np.sort(importance.orders[at][:count])
    directions = list(importance.directions)
    for layer, tokens in zip(staying, attended, strict=True):
        costs = importance.direction_costs[layer][kept[2 * layer]].mean(axis=0)
        groups = np.split(costs, range(VALUES_AT_ONCE, len(costs), VALUES_AT_ONCE))
        steps = sum(group.mean() >= price * tokens for group in groups[1:])
        directions[layer] = directions[layer][:, :, : VALUES_AT_ONCE * (1 + steps)]
    return Shape(kept, directions)


def _share_out(costs: Sequence[Floats], work: NDArray[Any], share: float, step: int) -> tuple[Units, float]:
    """Returns the units that each block keeps, at least `step`, and the cost per work of the best unit that goes."""
    # A unit can stay only with those before it, so its cost counts as no higher than theirs.
    worth = [np.minimum.accumulate(each)[step::step] / tokens for each, tokens in zip(costs, work, strict=True)]
    order = np.argsort(-(values := np.concatenate(worth)), kind="stable")
    owners = np.repeat(range(len(work)), [len(each) for each in worth])[order]
    spent = work.sum() + np.cumsum(work[owners])
    stays = spent - work[owners] / 2 < share * (work.sum() + work[owners].sum())
    return step * (1 + np.bincount(owners[stays], minlength=len(work))), values[order][~stays].max(initial=0)
