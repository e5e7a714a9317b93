"""Converts a saved model's networks to ONNX graphs, in fp32 or with int8 weights."""

import contextlib
import copy
import io
import logging
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from trainables.batching.encoded import EncodedSplit
from trainables.batching.windows import Windows
from trainables.core.errors import InputError, first_line, is_disk_full, is_out_of_memory
from trainables.datasets.examples import Context, Question, Split, fixed_subset
from trainables.inference.answering import ALL_TEXT
from trainables.inference.bert_graph import BertGraph, is_bert_solver
from trainables.inference.model_folders import ONNX_FILE
from trainables.inference.onnx_backend import Array, OnnxBackend, graph_inputs, import_runtime
from trainables.inference.quantizing import Quantizer
from trainables.models.saved import WEIGHTS, SavedModel
from trainables.models.token_pruning import unpruned

TORCH_ONLY = (WEIGHTS, "config.json", "tokenizer_config.json")
SENTENCE = "The first program was written by Ada Lovelace in 1843. "
PROFILED_WINDOWS = 16
TOLERANCE = 0.02
"""The most that a graph's log-probabilities may differ from torch's. Rounding stays far below it."""


class Conversion:
    """Replaces the weights of the one network in a folder by an ONNX graph in fp32.

    With `examples` of what the network will read, `quantize` can replace that by an int8 graph, again and again.
    """

    def __init__(self, folder: Path, scratch: Path | None = None, examples: Split | None = None) -> None:
        import_runtime()
        with torch.random.fork_rng(devices=[]):
            saved = SavedModel.load(folder)
        self._saved, self._graph = saved, folder / ONNX_FILE
        saved.model.float().eval()
        with _converting(saved):
            if examples is None:
                _write_fp32(saved, self._graph)
            else:
                self._quantizer = _quantizer(saved, Path(tempfile.mkdtemp(dir=scratch)), examples)
        for file in TORCH_ONLY:
            (folder / file).unlink(missing_ok=True)

    def quantize(self, share_in_fp32: float) -> None:
        """Writes the int8 graph, with this share of its layers left as they are."""
        with _converting(self._saved):
            self._quantizer.write(self._graph, share_in_fp32)
            _check_numbers(self._saved, self._graph)


def write_int8(saved: SavedModel, file: Path, examples: Split | None) -> None:
    """Writes the int8 graph of a model in memory, which stays as it is.

    Without `examples` of what it will read, the graph is as fast but less accurate, and is good only for timing. That
    of a BERT-like solver is then written at once.
    """
    import_runtime()
    with _converting(saved):
        if examples is None and is_bert_solver(saved.model):
            BertGraph(saved.model).write(file)
            return
        saved = replace(saved, model=copy.deepcopy(saved.model).cpu().float().eval())
        with tempfile.TemporaryDirectory(dir=file.parent) as scratch:
            _quantizer(saved, Path(scratch), examples or _made_up(sentences=3)).write(file)
        _check_numbers(saved, file)


def _write_fp32(saved: SavedModel, file: Path) -> None:
    if is_bert_solver(saved.model):
        BertGraph(saved.model).write(file, share_in_fp32=1)
    else:
        _trace(saved, file)
    _check_agreement(saved, file)


def _quantizer(saved: SavedModel, scratch: Path, examples: Split) -> BertGraph | Quantizer:
    """Returns what writes the network's int8 graphs, once its graph in fp32 has agreed with torch."""
    # Two tokens may tie for a router, so only the whole network is sure to agree.
    _write_fp32(replace(saved, model=unpruned(saved.model)), source := scratch / ONNX_FILE)
    windows = _windows_of(saved, examples)
    return BertGraph(saved.model, windows) if is_bert_solver(saved.model) else Quantizer(source, windows)


def _check_numbers(saved: SavedModel, file: Path) -> None:
    if any(np.isnan(each).any() for each in OnnxBackend(file).run(_window(saved, sentences=1))):
        raise ValueError("its int8 graph gives scores that are not numbers")


@contextlib.contextmanager
def _converting(saved: SavedModel) -> Iterator[None]:
    """Turns the exporter's and the quantizer's failures into a message, and silences their other remarks."""
    disabled_before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    except Exception as error:  # the exporter raises all kinds
        if is_disk_full(error) or is_out_of_memory(error):
            raise
        name = f"the '{kind}'" if (kind := _model_type(saved.model)) else "Spantune's own"
        cause = first_line(error.__cause__ or error)
        raise InputError(
            f"{name} encoder cannot be converted to ONNX ({cause}). Export it without --onnx and --int8."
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


def _traceable(model: nn.Module) -> nn.Module:
    """Returns the model or, for a Longformer, one with the same weights whose shapes do not depend on its input."""
    if _model_type(model) != "longformer":
        return model
    # These import transformers, which Spantune's own encoder is spared.
    from trainables.models.cutting import sharing_weights
    from trainables.models.longformer import MaskedLongformer

    twin = sharing_weights(model)
    twin.set_submodule("encoder.pretrained", MaskedLongformer(twin.get_submodule("encoder.pretrained")))
    return twin


def _model_type(model: Any) -> str | None:
    """Returns what `transformers` calls the architecture of a hub encoder, and None for any other."""
    return model.encoder.pretrained.config.model_type if hasattr(model.encoder, "pretrained") else None


def _trace(saved: SavedModel, file: Path) -> None:
    batch = _window(saved, sentences=3)
    length = torch.export.Dim.DYNAMIC
    program = torch.onnx.export(
        _WithNamedInputs(_traceable(saved.model), list(batch)).float().eval(),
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


def _made_up(sentences: int) -> Split:
    return Split([Context("", SENTENCE * sentences)], [Question("", "Who wrote the first program?", 0)])


def _window(saved: SavedModel, sentences: int) -> Mapping[str, Array]:
    """Returns a batch of one made-up window, whose context has this many sentences."""
    assert saved.rule is not None
    split = _made_up(sentences)
    config, first = saved.rule.windows.model_copy(update=ALL_TEXT), np.arange(1)
    batch = Windows.sliding(EncodedSplit.encode(split, saved.tokenizer), config, first).gather(first)
    return graph_inputs({name: each for name, each in batch.items() if not name.startswith("answer_")})
