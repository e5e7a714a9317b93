"""An ONNX graph with int8 weights, whose activations are quantised as it runs."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import NodeProto
from onnx.helper import make_node
from onnx.numpy_helper import from_array

from trainables.inference.onnx_scorer import import_runtime

NARROWEST = 8
"""A layer with fewer outputs is a head. It costs nothing, and its errors would go straight into the scores."""


def quantize(source: Path, target: Path) -> None:
    import_runtime()
    from onnxruntime.quantization import quantize_dynamic

    model = onnx.load(source)
    graph = model.graph
    del graph.value_info[:]  # the quantizer turns some weights over, and would trip on their stated shapes
    shapes = {each.name: each.dims for each in graph.initializer if len(each.dims) == 2}
    graph.initializer.append(from_array(np.array([-1]), "last_axis"))
    graph.initializer.append(from_array(np.array([1e-6], np.float32), "least_scale"))
    nodes: list[NodeProto] = []
    heads = []
    for node in graph.node:
        inputs, outputs = shapes.get(node.input[1], (0, 0)) if node.op_type == "MatMul" else (0, 0)
        if 0 < outputs < NARROWEST:
            heads.append(node.name)
        if node.op_type == "Gemm":  # a classifier's pooler or head, which reads one vector for the whole window
            heads.append(f"{node.name}_MatMul")  # the quantizer's name for it
        nodes += _scaled_by_token(node) if inputs > outputs >= NARROWEST else [node]
    nodes = list(_without_guards(nodes))
    del graph.node[:]
    graph.node.extend(nodes)
    # With the full range of weights, the products would overflow on a CPU without VNNI instructions.
    quantize_dynamic(model, target, ["MatMul", "Gather"], per_channel=True, reduce_range=True, nodes_to_exclude=heads)


def _scaled_by_token(product: NodeProto) -> list[NodeProto]:
    """The second layer of a feed-forward block, with each token scaled to at most 1 before it and back after it.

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
    """Attention is exported with a slow guard against rows of nothing but padding, and our windows have none."""
    attention = {node.output[0] for node in nodes if node.op_type == "Softmax"}
    guards = {node.output[0] for node in nodes if node.op_type == "IsNaN" and node.input[0] in attention}
    for node in nodes:
        if node.op_type == "Where" and node.input[0] in guards:
            yield make_node("Identity", [node.input[2]], node.output)
        elif node.output[0] not in guards:
            yield node
