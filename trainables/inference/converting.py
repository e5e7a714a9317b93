"""Converts a saved model's networks to ONNX graphs, in fp32 or with int8 weights."""

import contextlib
import io
import logging
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import GraphProto, NodeProto
from onnx.helper import make_node
from onnx.numpy_helper import from_array, to_array
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from trainables.batching.encoded import EncodedSplit
from trainables.batching.windows import Windows
from trainables.core.checksums import fingerprint
from trainables.core.errors import InputError, is_disk_full, is_out_of_memory
from trainables.datasets.examples import Context, Question, Split, fixed_subset
from trainables.inference.answering import ALL_TEXT
from trainables.inference.model_folders import ONNX_FILE
from trainables.inference.onnx_backend import Array, OnnxBackend, graph_inputs, import_runtime
from trainables.models.saved import WEIGHTS, SavedModel

TORCH_ONLY = (WEIGHTS, "config.json", "tokenizer_config.json")
SENTENCE = "The first program was written by Ada Lovelace in 1843. "
PROFILED_WINDOWS = 16
TOLERANCE = 0.02
"""The most that a graph's log-probabilities may differ from torch's. Rounding stays far below it."""

NARROWEST = 8
"""The fewest outputs of a layer that is quantised. A head has fewer, and its errors would go into the scores."""
ACTIVATION_STEPS, WEIGHT_STEPS = 255, 64
"""The steps of int8 across all activations, and from zero to a column's largest weight."""


class Conversion:
    """Replaces the weights of the one network in a folder by an ONNX graph in fp32.

    With `examples` of what the network will read, `quantize` can replace that by an int8 graph, again and again.
    """

    def __init__(self, folder: Path, scratch: Path | None = None, examples: Split | None = None) -> None:
        import_runtime()
        with torch.random.fork_rng(devices=[]):
            saved = SavedModel.load(folder)
        config = getattr(getattr(saved.model.encoder, "pretrained", None), "config", None)
        self._name = "Spantune's own" if config is None else f"the '{config.model_type}'"
        self._graph, self._window = folder / ONNX_FILE, _window(saved, sentences=1)
        with self._converting():
            source = self._graph if examples is None else Path(tempfile.mkdtemp(dir=scratch), ONNX_FILE)
            _trace(saved, source)
            _check_agreement(saved, source)
            if examples is not None:
                self._quantizer = Quantizer(source, _windows_of(saved, examples))
        for file in TORCH_ONLY:
            (folder / file).unlink(missing_ok=True)

    def quantize(self, share_in_fp32: float) -> None:
        """Writes the int8 graph, with this share of its layers left as they are."""
        with self._converting():
            self._quantizer.write(self._graph, share_in_fp32)
            if any(np.isnan(each).any() for each in OnnxBackend(self._graph).run(self._window)):
                raise ValueError("its int8 graph gives scores that are not numbers")

    @contextlib.contextmanager
    def _converting(self) -> Iterator[None]:
        """Turns the exporter's and the quantizer's failures into a message, and silences their other remarks."""
        disabled_before = logging.root.manager.disable
        logging.disable(logging.ERROR)
        try:
            with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
                yield
        except Exception as error:  # the exporter raises all kinds
            if is_disk_full(error) or is_out_of_memory(error):
                raise
            cause = str(error.__cause__ or error).strip().partition("\n")[0][:200]
            raise InputError(
                f"{self._name} encoder cannot be converted to ONNX ({cause}). Export it without --onnx and --int8."
            ) from error
        finally:
            logging.disable(disabled_before)


class _WithNamedInputs(nn.Module):
    """Wraps a network that takes a dict of tensors, so that the exporter can give it a list."""

    def __init__(self, model: nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, fields: list[Tensor]) -> Any:
        with _Exportable():
            return self.model(dict(zip(self.names, fields, strict=True)))


class _Exportable(TorchFunctionMode):
    """Rewrites the operations of our own encoder that do not convert as they are."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.searchsorted:  # ONNX has no binary search
            ordered, values = args
            return (ordered[..., None, :] < values[..., None]).float().sum(dim=-1).long()
        if function is Tensor.take_along_dim:  # it would freeze the length
            (source, places), along = args, kwargs["dim"]
            return source.gather(along, places.expand([-1 if at == along else n for at, n in enumerate(source.shape)]))
        if function is nn.functional.logsigmoid:  # as the log of a sigmoid, it would lose small chances
            return args[0].clamp(max=0) - (1 + (-args[0].abs()).exp()).log()
        return function(*args, **kwargs or {})


def _trace(saved: SavedModel, file: Path) -> None:
    batch = _window(saved, sentences=3)
    length = torch.export.Dim.DYNAMIC
    program = torch.onnx.export(
        _WithNamedInputs(saved.model, list(batch)).float().eval(),
        ([torch.from_numpy(each) for each in batch.values()],),
        input_names=list(batch),
        dynamic_shapes=([{1: length} if each.ndim > 1 else {} for each in batch.values()],),
        verbose=False,
    )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # it holds stack traces, with this machine's paths
    program.model.graph.metadata_props.clear()
    program.save(file)


@torch.no_grad()
def _check_agreement(saved: SavedModel, file: Path) -> None:
    """Holds the graph to torch's scores at other lengths than the traced one, as tracing can freeze a length."""
    backend = OnnxBackend(file)
    for sentences in (1, 100):
        batch = _window(saved, sentences)
        expected = saved.model({name: torch.from_numpy(each) for name, each in batch.items()})
        for theirs, ours in zip(
            expected if isinstance(expected, tuple) else [expected], backend.run(batch), strict=True
        ):
            if not np.allclose(ours, theirs.numpy(), atol=TOLERANCE):
                raise ValueError("its graph gives other scores than torch")


def _windows_of(saved: SavedModel, examples: Split) -> list[Mapping[str, Array]]:
    """Returns a few of the windows that the network reads of these questions."""
    assert saved.rule is not None
    some = examples.cut(PROFILED_WINDOWS)
    data = EncodedSplit.encode(some, saved.tokenizer)
    windows = Windows.sliding(data, saved.rule.windows, np.arange(len(some.questions)))
    return [windows.gather(np.array([at])) for at in fixed_subset(len(windows.question), PROFILED_WINDOWS)]


def _window(saved: SavedModel, sentences: int) -> Mapping[str, Array]:
    """Returns a batch of one made-up window, whose context has this many sentences."""
    assert saved.rule is not None
    split = Split([Context("", SENTENCE * sentences)], [Question("", "Who wrote the first program?", 0)])
    config, first = saved.rule.windows.model_copy(update=ALL_TEXT), np.arange(1)
    batch = Windows.sliding(EncodedSplit.encode(split, saved.tokenizer), config, first).gather(first)
    return graph_inputs({name: each for name, each in batch.items() if not name.startswith("answer_")})


@dataclass(frozen=True)
class _Layer:
    """One matrix of weights, and what its inputs are like. ALBERT uses each in several products."""

    inputs: tuple[str, ...]
    centre: Array
    scale: Array
    """What each channel of its input is divided by, and its weights multiplied by."""
    error: float
    """How much quantising changes its output, relative to that output's spread."""


class Quantizer:
    """Writes int8 versions of one fp32 graph. It learns the graph's activations from a few `windows`."""

    def __init__(self, source: Path, windows: Sequence[Mapping[str, Array]]) -> None:
        import_runtime()
        self._source, self._layers = source, _profile(source, windows)

    def write(self, target: Path, share_in_fp32: float = 0.0) -> None:
        """Writes the graph with that share of its layers left in fp32, the most sensitive first."""
        from onnxruntime.quantization import quantize_dynamic

        by_error = sorted(self._layers, key=lambda name: -self._layers[name].error)
        layers = {name: self._layers[name] for name in by_error[round(share_in_fp32 * len(by_error)) :]}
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


def _profile(source: Path, windows: Sequence[Mapping[str, Array]]) -> dict[str, _Layer]:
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
            ranges[name].append([values.min(axis=0), values.mean(axis=0), values.max(axis=0)])
    probe.unlink()

    layers = {}
    for name, inputs in uses.items():
        lowest, mean, highest = np.concatenate([ranges[each] for each in inputs]).swapaxes(0, 1)
        centre, matrix = mean.mean(axis=0), to_array(weights[name], str(source.parent))
        reach = np.maximum(highest.max(axis=0) - centre, centre - lowest.min(axis=0))
        # A few channels are far larger than the rest. As in SmoothQuant, the weights take half of that difference.
        scale = np.sqrt(np.maximum(reach / max(float(np.median(reach)), 1e-6), 1))
        if _narrows(matrix):
            centre, scale = np.zeros_like(centre), np.ones_like(scale)
        error = _rounding_error((seen[inputs[0]] - centre) / scale, matrix * scale[:, None])
        layers[name] = _Layer(tuple(inputs), centre, scale, error)
    return layers


def _narrows(matrix: Array) -> bool:
    """Tells whether these are the weights of the second layer of a feed-forward block."""
    return bool(matrix.shape[0] > matrix.shape[1])


def _rounding_error(values: Array, matrix: Array) -> float:
    def rounded(exact: Array, step: Array) -> Array:
        return np.round(exact / (step + 1e-12)) * step

    extent = np.ptp(values, axis=1, keepdims=True) if _narrows(matrix) else np.ptp(values)
    product = rounded(values, extent / ACTIVATION_STEPS) @ rounded(matrix, np.abs(matrix).max(axis=0) / WEIGHT_STEPS)
    exact = values @ matrix
    # The median keeps a few tokens with huge outputs from hiding the error of all others.
    return float(np.median((product - exact).std(axis=1) / (exact.std(axis=1) + 1e-12)))


def _rewrite(graph: GraphProto, layers: Mapping[str, _Layer]) -> None:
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


def _smoothed(product: NodeProto, layer: _Layer, matrix: Array, constants: dict[str, Array]) -> list[NodeProto]:
    """Returns the nodes of a product whose input is centred and scaled by channel, and adds their `constants`."""
    (text, weights), [result] = product.input, product.output
    # Query, key and value have the same inputs, and so share their smoothing.
    centre, scale, centred, smooth = (
        f"{text}_{fingerprint(layer.inputs)}_{each}" for each in ("centre", "scale", "0", "1")
    )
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
