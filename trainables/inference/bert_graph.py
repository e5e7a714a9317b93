"""Writes the ONNX graph of a BERT-like solver straight from its weights, with ONNX Runtime's fused operators.

A graph reads one window without padding, so it has no attention mask. All sizes come from the modules, as layers may
differ in width.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from onnx import TensorProto
from onnx.external_data_helper import set_external_data
from onnx.helper import make_node, make_opsetid, make_tensor_value_info, np_dtype_to_tensor_dtype
from torch import Tensor, nn

from trainables.inference.onnx_backend import Array
from trainables.inference.rounding import ACTIVATION_STEPS, WEIGHT_STEPS, Rounding, least_sensitive, range_of
from trainables.models.bert_layers import BertLayer, bert_layers
from trainables.models.heads import BARRED, Classifier
from trainables.models.token_pruning import LEAST_TOKENS, PRUNED, PruningSolver, unpruned

OPSET, IR_VERSION, FUSED = 20, 10, "com.microsoft"
FUSED_OPERATORS = {"FastGelu", "Gelu", "MatMulIntegerToFloat", "MultiHeadAttention"}
ACTIVATIONS = {"gelu": "Gelu", "gelu_new": "FastGelu", "gelu_pytorch_tanh": "FastGelu", "relu": "Relu"}
LOWEST_ACTIVATION, STEPS_BELOW_ZERO = -0.171, 24
"""The least that any of those activations gives, and the steps of int8 that are kept for values below zero."""
PRODUCTS = ("query", "key", "value", "attention_output", "expand", "contract")
TABLE_STEPS = 127
SMALLEST_EXTERNAL = 1024
"""The bytes below which a tensor stays in the graph's file, as ONNX Runtime needs its shapes and axes there."""
LARGEST_FILE = 1_800_000_000
"""The most bytes of weights that go into the graph's own file, which ONNX limits to 2 GB."""


def is_bert_solver(model: Any) -> bool:
    """Tells whether `BertGraph` can write this network. Any other has to be traced."""
    pretrained = getattr(model.encoder, "pretrained", None)
    if pretrained is None or isinstance(model, Classifier) or not bert_layers(pretrained):
        return False
    return _activation(pretrained.config) in ACTIVATIONS and not getattr(pretrained.config, "is_decoder", False)


def _activation(config: Any) -> str:
    return config.activation if config.model_type == "distilbert" else config.hidden_act


class BertGraph:
    """Writes the graph of one BERT-like solver, with any share of its products in int8.

    It learns their inputs from a few `windows`, which the solver reads on the CPU. With none, nothing is smoothed.
    """

    def __init__(self, solver: Any, windows: Sequence[Mapping[str, Array]] = ()) -> None:
        self._solver = solver
        products = [layer[name] for layer in bert_layers(solver.encoder.pretrained) for name in PRODUCTS]
        neutral = {each: Rounding.neutral(each.weight.shape[1]) for each in products}
        self._roundings = _profile(unpruned(solver), products, windows) if windows else neutral

    def write(self, target: Path, share_in_fp32: float = 0.0) -> None:
        """Writes the graph with that share of its layers left in fp32, the most sensitive first."""
        writer = _Writer(self._solver, least_sensitive(self._roundings, share_in_fp32))
        weights = target.with_name(f"{target.name}.data")
        weights.unlink(missing_ok=True)  # ONNX would append to it.
        model = writer.model
        # ONNX's own option for this makes a file that only its owner can read, and looks for it in the working folder.
        if writer.bytes > LARGEST_FILE:
            weights.touch()
            for tensor in model.graph.initializer:
                if len(tensor.raw_data) >= SMALLEST_EXTERNAL:
                    set_external_data(tensor, weights.name)
        onnx.save(model, target, "protobuf")


@torch.no_grad()
def _profile(
    solver: Any, products: list[nn.Linear], windows: Sequence[Mapping[str, Array]]
) -> dict[nn.Linear, Rounding]:
    ranges, seen = defaultdict(list), {}

    def note(product: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        seen[product] = inputs[0][0].numpy()
        ranges[product].append(range_of(seen[product]))

    hooks = [each.register_forward_pre_hook(note) for each in products]
    for window in windows:
        solver({name: torch.from_numpy(each) for name, each in window.items()})
    for hook in hooks:
        hook.remove()
    by_token = {layer["contract"] for layer in bert_layers(solver.encoder.pretrained)}
    return {
        each: Rounding.measure(ranges[each], seen[each], _array(each.weight).T, each in by_token) for each in products
    }


def _array(weights: Tensor) -> Array:
    return weights.detach().float().cpu().numpy()


def _in_steps(rows: Array, steps: int) -> tuple[Array, Array]:
    """Returns a matrix as int8, and the size of a step in each of its rows."""
    step = np.maximum(np.maximum(rows.max(axis=1), -rows.min(axis=1)), 1e-12) / steps
    scaled = rows / step[:, None]
    return np.rint(scaled, out=scaled).astype(np.int8), step


class _State(NamedTuple):
    """The tokens' states between two blocks, less a `centre` that the biases of their readers add back."""

    name: str
    centre: Array


class _Writer:
    """Builds a solver's graph as `model`. The products that have `roundings` are in int8, and the others in fp32."""

    def __init__(self, solver: Any, roundings: Mapping[nn.Linear, Rounding]) -> None:
        opsets = [make_opsetid("", OPSET), make_opsetid(FUSED, 1)]
        self.model, self.bytes = onnx.ModelProto(ir_version=IR_VERSION, opset_import=opsets), 0
        self._graph, self._roundings = self.model.graph, roundings
        self._graph.name = "solver"
        self._quantized: dict[str, list[str]] = {}

        pretrained = solver.encoder.pretrained
        layers, activation = bert_layers(pretrained), ACTIVATIONS[_activation(pretrained.config)]
        readers = [[layer["query"], layer["key"], layer["value"]] for layer in layers] + [[solver.span]]
        state = self._embed(solver.encoder, self._smoothing(*readers[0]).centre)
        edges, wanted = self._edges()
        self._length = self._node("Shape", wanted)
        places = self._node("Range", np.array(0), self._node("Squeeze", self._length), np.array(1))
        shares = solver.shares if isinstance(solver, PruningSolver) else [1.0] * len(layers)
        for at, (layer, following) in enumerate(zip(layers, readers[1:], strict=True)):
            # The last layer computes only the tokens at which an answer can begin or end.
            eligible = self._node("Gather", wanted, places) if layer is layers[-1] else None
            kept: str | None = None
            if shares[at] < 1:
                kept = self._route(state, _array(solver.routers[at]), shares[at], places, eligible)
            elif eligible:  # No layer has pruned, so a token's place is also its number.
                kept = self._node("Compress", places, eligible)
            state = self._attend(state, layer, kept)
            state = self._feed_forward(state, layer, activation, self._smoothing(*following).centre)
            places = self._node("Gather", places, kept) if kept else places
        self._score(self._read(state, solver.span), edges, places)

    def _smoothing(self, *readers: nn.Linear) -> Rounding:
        """Returns the smoothing of the input that these products share. It is neutral if all are in fp32."""
        found = (self._roundings[each] for each in readers if each in self._roundings)
        return next(found, Rounding.neutral(readers[0].weight.shape[1]))

    def _embed(self, encoder: Any, centre: Array) -> _State:
        embeddings, ids = encoder.pretrained.embeddings, self._input("id", TensorProto.INT64)
        if (pad := getattr(embeddings, "padding_idx", None)) is None:
            length = self._node("Squeeze", self._node("Shape", ids, start=1))
            positions = self._node("Range", np.array(0), length, np.array(1))
        else:  # RoBERTa counts on from its padding's id, and passes over that token.
            counted = self._node(
                "Cast", self._node("Not", self._node("Equal", ids, np.array(pad))), to=TensorProto.INT64
            )
            positions = self._node("Mul", self._node("CumSum", counted, np.array(1)), counted)
            positions = self._node("Add", positions, np.array(pad))
        terms: list[str | Array] = [
            self._look_up(embeddings.word_embeddings, ids),
            self._look_up(embeddings.position_embeddings, positions),
        ]
        if encoder.takes_segments:
            segments = self._node("Cast", self._input("in_second", TensorProto.BOOL), to=TensorProto.INT64)
            terms.append(self._node("Gather", _array(embeddings.token_type_embeddings.weight), segments))
        elif hasattr(embeddings, "token_type_embeddings"):
            terms.append(_array(embeddings.token_type_embeddings.weight)[0])
        if (projection := getattr(encoder.pretrained, "embeddings_project", None)) is None:
            return self._norm(terms, embeddings.LayerNorm, centre)
        narrow = self._norm(terms, embeddings.LayerNorm, np.zeros(projection.weight.shape[1], np.float32))
        wide = self._node("MatMul", narrow.name, _array(projection.weight).T)
        return _State(self._node("Add", wide, _array(projection.bias) - centre), centre)

    def _look_up(self, table: nn.Embedding, rows: str) -> str:
        if not self._roundings:
            return self._node("Gather", _array(table.weight), rows)
        whole, step = _in_steps(_array(table.weight), TABLE_STEPS)
        found = self._node("Cast", self._node("Gather", whole, rows), to=TensorProto.FLOAT)
        return self._node("Mul", found, self._node("Gather", step[:, None], rows))

    def _edges(self) -> tuple[dict[str, str], str]:
        """Returns masks of the tokens that each output may choose, as [1, length], and of all those, as [length]."""
        in_context = self._input("in_context", TensorProto.BOOL)
        rest = self._node("Slice", in_context, np.array([1]), np.array([np.iinfo(np.int64).max]), np.array([1]))
        no_answer = self._node("Concat", np.array([[True]]), self._node("Xor", rest, rest), axis=1)
        edges = {
            name: self._node("Or", self._node("And", self._input(edge, TensorProto.BOOL), in_context), no_answer)
            for name, edge in {"start": "opens", "end": "closes"}.items()
        }
        return edges, self._node("Reshape", self._node("Or", *edges.values()), np.array([-1]))

    def _route(self, state: _State, router: Array, share: float, places: str, eligible: str | None) -> str:
        """Returns the numbers of the tokens that `PruningSolver.route` keeps, of those that are left at `places`."""
        scores = self._node("Reshape", self._node("MatMul", state.name, router[:, None]), np.array([-1]))
        if eligible:
            scores = self._node("Where", eligible, scores, np.array(BARRED, np.float32))
        scores = self._node("Where", self._node("Equal", places, np.array(0)), np.array(-BARRED, np.float32), scores)
        count = self._node("Mul", self._node("Cast", self._length, to=TensorProto.FLOAT), np.array(share, np.float32))
        count = self._node("Cast", self._node("Ceil", count), to=TensorProto.INT64)
        count = self._node("Min", self._node("Max", count, np.array(LEAST_TOKENS)), self._length)
        name = self._node("TopK", scores, count)
        self._graph.node[-1].output.append(kept := f"{name}_places")
        return kept

    def _attend(self, state: _State, layer: BertLayer, kept: str | None) -> _State:
        """Adds a layer's attention. Given the numbers of the `kept` tokens, the others are read and then dropped."""
        output = layer["attention_output"]
        smoothing = self._smoothing(output)
        # Attention averages the values, so to smooth them is to smooth its output, at no cost.
        key, value = self._read(state, layer["key"]), self._read(state, layer["value"], smoothing)
        if kept:
            state = state._replace(name=self._node("Gather", state.name, kept, axis=1))
        mixed = self._node("MultiHeadAttention", self._read(state, layer["query"]), key, value, num_heads=layer.heads)
        weights = _array(output.weight)
        bias = _array(output.bias) + weights @ smoothing.centre + state.centre
        if output in self._roundings:
            added = self._int8_product(self._quantize(mixed), weights * smoothing.scale, bias)
        else:
            added = self._node("Add", self._node("MatMul", mixed, weights.T), bias)
        return self._norm([added, state.name], layer["attention_norm"], self._smoothing(layer["expand"]).centre)

    def _feed_forward(self, state: _State, layer: BertLayer, activation: str, centre: Array) -> _State:
        expanded, contract = self._read(state, layer["expand"]), layer["contract"]
        if contract in self._roundings:
            # GELU by tanh is quicker, and differs by far less than a step of int8.
            active = self._node("FastGelu" if activation == "Gelu" else activation, expanded)
            # The bias is added apart, as the product would scale it by token too.
            added = self._int8_product(self._quantize_by_token(active), _array(contract.weight))
        else:
            added = self._node("MatMul", self._node(activation, expanded), _array(contract.weight).T)
        return self._norm([added, state.name, _array(contract.bias) + state.centre], layer["output_norm"], centre)

    def _score(self, logits: str, edges: Mapping[str, str], places: str) -> None:
        """Adds the outputs, which are those of `span_log_probabilities`, given the logits of the tokens at `places`."""
        pruned = self._node("Expand", np.array(PRUNED, np.float32), self._node("Shape", edges["start"]))
        places = self._node("Unsqueeze", places, np.array([0]))
        barred = self._constant(np.array(BARRED, np.float32))
        for side, (name, allowed) in enumerate(edges.items()):
            own = self._node("Gather", logits, np.array(side), axis=2)
            own = self._node("Where", allowed, self._node("ScatterElements", pruned, places, own, axis=1), barred)
            self._node("Where", allowed, self._node("LogSoftmax", own), barred)
            self._graph.node[-1].output[0] = name
            self._graph.output.append(make_tensor_value_info(name, TensorProto.FLOAT, [1, "length"]))

    def _read(self, state: _State, product: nn.Linear, smoothed_for: Rounding | None = None) -> str:
        """Adds a product with its bias that reads the state. Its output is smoothed for the product that follows."""
        weights = _array(product.weight)
        bias = _array(product.bias) + weights @ state.centre
        if smoothed_for is not None:
            weights, bias = weights / smoothed_for.scale[:, None], (bias - smoothed_for.centre) / smoothed_for.scale
        if product not in self._roundings:
            return self._node("Add", self._node("MatMul", state.name, weights.T), bias)
        scale = self._roundings[product].scale
        if state.name not in self._quantized:  # Query, key and value share their input.
            self._quantized[state.name] = self._quantize(self._node("Mul", state.name, 1 / scale))
        return self._int8_product(self._quantized[state.name], weights * scale, bias)

    def _quantize(self, values: str) -> list[str]:
        """Returns the values in uint8 with one scale for the window, that scale, and their zero."""
        name = self._node("DynamicQuantizeLinear", values)
        self._graph.node[-1].output.extend([f"{name}_step", f"{name}_zero"])
        return list(self._graph.node[-1].output)

    def _quantize_by_token(self, active: str) -> list[str]:
        """Returns what `_quantize` does, for an activation's output and with a scale for each token.

        A few tokens have huge activations. With one scale for the window, they would round all others to nothing.
        """
        largest = self._node("ReduceMax", active, np.array([2]))
        step = self._node("Mul", largest, np.array(1 / (ACTIVATION_STEPS - STEPS_BELOW_ZERO), np.float32))
        step = self._node("Max", step, np.array(-LOWEST_ACTIVATION / STEPS_BELOW_ZERO, np.float32))
        steps, zero = self._node("Reshape", step, np.array([-1])), np.array(STEPS_BELOW_ZERO, np.uint8)
        zeros = self._node("Expand", zero, self._node("Shape", steps))
        return [self._node("QuantizeLinear", active, steps, zeros, axis=1), step, self._constant(zero)]

    def _int8_product(self, quantized: list[str], weights: Array, bias: Array | str = "") -> str:
        (values, step, zero), (whole, steps) = quantized, _in_steps(weights, WEIGHT_STEPS)
        return self._node("MatMulIntegerToFloat", values, whole.T, step, steps, zero, "", bias)

    def _norm(self, terms: Sequence[str | Array], norm: nn.LayerNorm, centre: Array) -> _State:
        # ONNX Runtime would fuse an Add into SkipLayerNormalization, which is several times slower on a CPU.
        total, weights = self._node("Sum", *terms), (_array(norm.weight), _array(norm.bias) - centre)
        return _State(self._node("LayerNormalization", total, *weights, epsilon=norm.eps), centre)

    def _input(self, name: str, kind: int) -> str:
        self._graph.input.append(make_tensor_value_info(name, kind, [1, "length"]))
        return name

    def _constant(self, values: Array) -> str:
        name, kind = f"constant_{len(self._graph.initializer)}", np_dtype_to_tensor_dtype(values.dtype)
        self._graph.initializer.add(name=name, data_type=kind, dims=values.shape, raw_data=values.tobytes())
        self.bytes += values.nbytes
        return name

    def _node(self, operator: str, *inputs: str | Array, **attributes: Any) -> str:
        """Adds a node, with arrays among its inputs as constants, and returns the name of its output."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        name, domain = f"{operator}_{len(self._graph.node)}", FUSED if operator in FUSED_OPERATORS else ""
        self._graph.node.append(make_node(operator, names, [name], name, domain=domain, **attributes))
        return name
