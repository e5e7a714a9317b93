"""Turns a traced ONNX graph of any network into one with int8 weights."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import GraphProto, NodeProto
from onnx.helper import make_node
from onnx.numpy_helper import from_array, to_array

from trainables.core.checksums import fingerprint
from trainables.inference.onnx_backend import Array, OnnxBackend, import_runtime
from trainables.inference.rounding import Rounding, least_sensitive, range_of

NARROWEST = 8
"""The fewest outputs of a layer that is quantised. A head has fewer, and its errors would go into the scores."""


class Quantizer:
    """Writes int8 versions of one fp32 graph. It learns the graph's activations from a few `windows`."""

    def __init__(self, source: Path, windows: Sequence[Mapping[str, Array]]) -> None:
        import_runtime()
        self._source, self._layers = source, _profile(source, windows)

    def write(self, target: Path, share_in_fp32: float = 0.0) -> None:
        """Writes the graph with that share of its layers left in fp32, the most sensitive first."""
        from onnxruntime.quantization import quantize_dynamic

        layers = least_sensitive(self._layers, share_in_fp32)
        model = onnx.load(self._source)
        del model.graph.value_info[:]  # the quantizer turns some weights over, and would trip on their stated shapes
        in_fp32 = [node.name for node in model.graph.node if node.op_type == "MatMul" and node.input[1] not in layers]
        # A classifier's pooler and head read one vector for the whole window. This is the quantizer's name for them.
        in_fp32 += [f"{node.name}_MatMul" for node in model.graph.node if node.op_type == "Gemm"]
        in_fp32 += [node.name for node in model.graph.node if node.op_type == "Gather" and share_in_fp32 >= 1]
        _rewrite(model.graph, layers)
        # With the full range of weights, the products would overflow on a CPU without VNNI instructions.
        quantize_dynamic(
            model, target, ["MatMul", "Gather"], per_channel=True, reduce_range=True, nodes_to_exclude=in_fp32
        )


def _profile(source: Path, windows: Sequence[Mapping[str, Array]]) -> dict[str, Rounding]:
    """Measures the inputs of the layers that can be quantised, and returns the layers by their weights' name."""
    model, uses = onnx.load(source, load_external_data=False), defaultdict(list)
    weights = {each.name: each for each in model.graph.initializer if len(each.dims) == 2}
    for node in model.graph.node:
        if node.op_type == "MatMul" and node.input[1] in weights and weights[node.input[1]].dims[1] >= NARROWEST:
            uses[node.input[1]].append(node.input[0])
    names = list(dict.fromkeys(name for inputs in uses.values() for name in inputs))
    if not names:
        return {}
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    onnx.save(model, probe := source.with_name("activations.onnx"))
    backend, ranges = OnnxBackend(probe), defaultdict(list)
    for window in windows:
        seen = {name: x.reshape(-1, x.shape[-1]) for name, x in zip(names, backend.run(window), strict=True)}
        for name, values in seen.items():
            ranges[name].append(range_of(values))
    probe.unlink()

    layers = {}
    for name, inputs in uses.items():  # ALBERT uses each matrix in several products.
        matrix, of_all_uses = to_array(weights[name], str(source.parent)), [x for each in inputs for x in ranges[each]]
        layers[name] = Rounding.measure(of_all_uses, seen[inputs[0]], matrix, by_token=_narrows(matrix))
    return layers


def _narrows(matrix: Array) -> bool:
    """Tells whether these are the weights of the second layer of a feed-forward block."""
    return bool(matrix.shape[0] > matrix.shape[1])


def _rewrite(graph: GraphProto, layers: Mapping[str, Rounding]) -> None:
    """Gives the products of these layers inputs that round well. In fp32 the graph's results stay as they were."""
    constants = {"last_axis": np.array([-1]), "least_scale": np.array([1e-6], np.float32)}
    matrices = {each.name: to_array(each) for each in graph.initializer if each.name in layers}
    nodes: list[NodeProto] = []
    for node in graph.node:
        if node.op_type != "MatMul" or node.input[1] not in layers:
            nodes.append(node)
        elif _narrows(matrices[node.input[1]]):
            nodes += _scaled_by_token(node)
        else:
            nodes += _smoothed(node, layers[node.input[1]], matrices[node.input[1]], constants)
    nodes = list(_without_guards(nodes))
    used = {name for node in nodes for name in node.input}
    for at in reversed(range(len(graph.initializer))):
        if graph.initializer[at].name in layers.keys() - used:
            del graph.initializer[at]
    graph.initializer.extend(from_array(value, name) for name, value in constants.items() if name in used)
    del graph.node[:]
    graph.node.extend(nodes)


def _smoothed(product: NodeProto, layer: Rounding, matrix: Array, constants: dict[str, Array]) -> list[NodeProto]:
    """Returns the nodes of a product whose input is centred and scaled by channel, and adds their `constants`."""
    (text, weights), [result] = product.input, product.output
    # Query, key and value have the same inputs, and so share their smoothing.
    smoothing = fingerprint([layer.centre.tolist(), layer.scale.tolist()])
    centre, scale, centred, smooth = (f"{text}_{smoothing}_{each}" for each in ("centre", "scale", "0", "1"))
    before = [make_node("Sub", [text, centre], [centred]), make_node("Mul", [centred, scale], [smooth])]
    before = [] if centre in constants else before
    constants |= {centre: layer.centre, scale: 1 / layer.scale, f"{weights}_bias": layer.centre @ matrix}
    constants[f"{weights}_scaled"] = matrix * layer.scale[:, None]
    return [
        *before,
        make_node("MatMul", [smooth, f"{weights}_scaled"], [f"{result}_centred"], product.name),
        make_node("Add", [f"{result}_centred", f"{weights}_bias"], [result]),
    ]


def _scaled_by_token(product: NodeProto) -> list[NodeProto]:
    """Returns the nodes of a feed-forward block's second layer, with each token scaled to at most 1 within it.

    A few tokens have huge activations there. With one scale for the window, they would round all others to nothing.
    """
    (text, weights), [result] = product.input, product.output
    size, largest, scale, scaled, small = (f"{result}_{each}" for each in ("size", "largest", "scale", "in", "out"))
    return [
        make_node("Abs", [text], [size]),
        make_node("ReduceMax", [size, "last_axis"], [largest]),
        make_node("Max", [largest, "least_scale"], [scale]),
        make_node("Div", [text, scale], [scaled]),
        make_node("MatMul", [scaled, weights], [small], product.name),
        make_node("Mul", [small, scale], [result]),
    ]


def _without_guards(nodes: list[NodeProto]) -> Iterator[NodeProto]:
    """Drops attention's slow guard against rows of nothing but padding, of which our windows have none."""
    attention = {node.output[0] for node in nodes if node.op_type == "Softmax"}
    guards = {node.output[0] for node in nodes if node.op_type == "IsNaN" and node.input[0] in attention}
    for node in nodes:
        if node.op_type == "Where" and node.input[0] in guards:
            yield make_node("Identity", [node.input[2]], node.output)
        elif node.output[0] not in guards:
            yield node
