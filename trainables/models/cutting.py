"""Cuts layers, attention heads and feed-forward neurons out of a BERT-like solver, with no training.

This is structured pruning after the Optimal Brain Surgeon. Each block of a layer, attention or feed-forward, ends in a
linear layer whose inputs are the block's units: heads or neurons. A unit is cheap to cut if the others explain its
activations, and if what is left of its output hardly moves the answer. Those costs compare across blocks, so each block
keeps a width of its own. The block's last weights are then fitted again by least squares, to the uncut network.
All of this runs on the CPU.
"""

import copy
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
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

NEURONS_AT_ONCE = 32
"""A feed-forward block keeps a multiple of this many neurons, which suits the CPU's matrix kernels."""
CUT_AT_ONCE = 0.12
"""The share of a block's neurons that go before the costs of the others are worked out again."""
RANKING_RIDGE, FITTING_RIDGE = 1e-3, 3e-2
"""The ridges, as shares of the inputs' mean variance. Fitting needs more, or it learns its few windows by heart."""
TEMPERATURE = 2.0
"""The softening of the model's answers, so that the spans it nearly chose count too."""
EVEN_SENSITIVITY = 0.05
"""The weight that every direction of a block's output has, as a few windows cannot show all that matter."""

IMPORTANCE_FILE = "importance.safetensors"

Batch = Mapping[str, Tensor]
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


def choose_units(importance: Importance, layers: float, heads: float, neurons: float) -> list[Units]:
    """Chooses each block's units, given the shares to keep of the layers and of their heads and neurons.

    The layers that cost least go first, but never the top one, which the span head reads. Their blocks get no units.
    """
    totals = np.array([each.sum() for each in importance.costs]).reshape(-1, 2).sum(axis=1)
    dropped = np.argsort(totals[:-1])[: len(totals) - max(1, round(layers * len(totals)))]
    kept = [order[:0] for order in importance.orders]
    for half, share, step in ((0, heads, 1), (1, neurons, NEURONS_AT_ONCE)):
        staying = [2 * layer + half for layer in range(len(totals)) if layer not in dropped]
        # A unit can stay only with those before it, so its cost counts as no higher than theirs.
        costs = [np.minimum.accumulate(importance.costs[at])[step::step] for at in staying]
        owners = np.repeat(staying, [len(each) for each in costs])
        wanted = round(min(1.0, share) * (len(owners) + len(staying))) - len(staying)
        chosen = owners[np.argsort(-np.concatenate(costs), kind="stable")[: max(0, wanted)]]
        for at in staying:
            kept[at] = np.sort(importance.orders[at][: step * (1 + np.count_nonzero(chosen == at))])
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
def cut(solver: nn.Module, importance: Importance, kept: Sequence[Units], windows: Sequence[Batch]) -> nn.Module:
    """Returns a narrowed copy of the solver that is fitted to the original, on the windows of its `importance`.

    The blocks are fitted from the bottom up, so that each makes up for the errors of those below it.
    """
    student = narrowed(solver, kept).eval()
    layers, origins = bert_layers(_encoder(student)), iter(at for at, units in enumerate(kept) if len(units))
    hidden = [_inputs_of([layers[0].module], student.get_submodule("encoder"), window)[0] for window in windows]
    for layer in layers:
        for block in _blocks_of(layer):
            at, seen = next(origins), [_inputs_of([block.last, block.norm], layer.module, each) for each in hidden]
            inputs, reached = (torch.cat(each, dim=1)[0] for each in zip(*seen, strict=True))
            del seen
            _refit(block.last, inputs, reached.neg_().add_(importance.targets[at]), importance.token_weights[at])
            release_freed_memory()
        hidden = [layer.module(each) for each in hidden]
    return student


class _Reached(Exception):
    """Ends a forward pass once the inputs that were wanted of it are known."""


def _inputs_of(modules: Sequence[nn.Module], network: nn.Module, given: Any) -> list[Tensor]:
    """Runs a network as far as the last of these modules, and returns the input of each."""
    found: list[Tensor] = []

    def record(module: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        found.append(inputs[0])
        if module is modules[-1]:
            raise _Reached

    with ExitStack() as stack, suppress(_Reached):
        for module in modules:
            stack.enter_context(module.register_forward_pre_hook(record))
        network(given)
    return found


def _refit(linear: nn.Linear, inputs: Tensor, missing: Tensor, weights: Tensor) -> None:
    """Changes a linear layer so that its output gains what is `missing`, by weighted ridge regression."""
    weights = weights / len(inputs)
    mean, mean_missing = weights @ inputs, weights @ missing
    weighted = (inputs.sub_(mean) * weights[:, None]).T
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
