"""Times an int8 answer on one thread, one question at a time, beside the same reader in other runtimes.

Every contender reads Spantune's windows and has its scores decoded by Spantune, so only the graphs differ. OpenVINO
is no dependency of Spantune: install `openvino` and `nncf` to measure it.
"""

import argparse
import copy
import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import redirect_stdout
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.answering import f1_of, pairs_of
from benchmarks.table import Row, cpu_name
from pipeline.cli.options import DATA_HELP
from spantune import Answerer
from trainables.batching.encoded import EncodedSplit
from trainables.batching.windows import Windows
from trainables.core.errors import InputError
from trainables.datasets.examples import Split
from trainables.datasets.sources import SQUAD, find_source
from trainables.inference.model_folders import ONNX_FILE, find_model
from trainables.inference.onnx_backend import Array, import_runtime

OURS, BASELINE = "Spantune, int8", "transformers, fp32"
ROUND = 4
"""The contenders take turns on so many questions, so that a change in the machine's load meets them all."""
STEPS = ("tokenizing", "graph", "decoding")

Window = Mapping[str, Array]
Logits = Callable[[Window], Sequence[Array]]
"""A runtime that takes the inputs of `transformers`, and gives the logits of the start and of the end."""


class Reader:
    """A download as `transformers` runs it, and what the other runtimes make of it."""

    def __init__(self, folder: Path, examples: Split, scratch: Path) -> None:
        from transformers import AutoModelForQuestionAnswering

        from trainables.models.hub_loading import load_model, read_config
        from trainables.models.saved import SavedModel

        self.saved, self._scratch = SavedModel.load(folder), scratch
        self._model = load_model(AutoModelForQuestionAnswering, folder, read_config(folder)).float().eval()
        assert self.saved.rule is not None
        data = EncodedSplit.encode(examples, self.saved.tokenizer)
        windows = Windows.sliding(data, self.saved.rule.windows, np.arange(len(data.labels)))
        self._examples = [self.inputs(windows.gather(np.array([at]))) for at in range(len(windows.question))]

    def inputs(self, window: Window) -> dict[str, Array]:
        """Returns a window as the inputs of `transformers`. It has no padding, and so needs no mask."""
        names = {"input_ids": "id"}
        if self.saved.model.get_submodule("encoder").takes_segments:
            names["token_type_ids"] = "in_second"
        return {theirs: window[ours].astype(np.int64) for theirs, ours in names.items()}

    def transformers(self) -> Logits:
        """Returns the model in torch and fp32."""
        import torch

        @torch.inference_mode()
        def logits(inputs: Window) -> list[Array]:
            output = self._model(**{name: torch.from_numpy(each) for name, each in inputs.items()})
            return [output.start_logits.numpy(), output.end_logits.numpy()]

        return logits

    def onnx_runtime(self) -> Logits:
        """Returns the model as Optimum prepares it: through the optimizer for transformers, then `quantize_dynamic`."""
        runtime, config, file = import_runtime(), self._model.config, self._scratch / "optimum.onnx"
        from onnx import TensorProto
        from onnxruntime.quantization import quantize_dynamic
        from onnxruntime.transformers.optimizer import optimize_model

        fused = optimize_model(str(self._traced()), "bert", config.num_attention_heads, config.hidden_size, opt_level=1)
        print(f"ONNX Runtime's optimizer fused {fused.get_fused_operator_statistics()}", file=sys.stderr)
        more = {"DefaultTensorType": TensorProto.FLOAT}
        quantize_dynamic(fused.model, file, per_channel=True, reduce_range=True, extra_options=more)
        options = runtime.SessionOptions()
        options.intra_op_num_threads = 1
        session = runtime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
        return lambda inputs: session.run(None, _with_mask(inputs))

    def openvino(self) -> Logits:
        """Returns the model in OpenVINO, quantised by NNCF with its settings for transformers."""
        import torch

        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # Without it, neither sends anything.
        openvino, nncf = import_module("openvino"), import_module("nncf")
        example = {name: torch.from_numpy(each) for name, each in self._examples[0].items()}
        model = nncf.quantize(
            openvino.convert_model(self._model, example_input=example, input=dict.fromkeys(example, (1, -1))),
            nncf.Dataset(self._examples),
            model_type=nncf.ModelType.TRANSFORMER,
            subset_size=len(self._examples),
        )
        settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": 1, "ENABLE_CPU_PINNING": False}
        request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()
        return lambda inputs: request.infer(inputs, share_inputs=True).to_tuple()

    def _traced(self) -> Path:
        """Writes the ONNX graph in fp32, with the exporter and the attention whose patterns the optimizer knows."""
        import torch

        file, example, model = self._scratch / "traced.onnx", _with_mask(self._examples[0]), copy.deepcopy(self._model)
        model.set_attn_implementation("eager")
        torch.onnx.export(
            model,
            (),
            file,
            kwargs={name: torch.from_numpy(each) for name, each in example.items()},
            input_names=list(example),
            output_names=["start", "end"],
            dynamic_axes={name: {1: "length"} for name in (*example, "start", "end")},
            dynamo=False,
        )
        return file


def _with_mask(inputs: Window) -> dict[str, Array]:
    """Adds an attention mask, without which ONNX Runtime's optimizer leaves attention unfused."""
    return {**inputs, "attention_mask": np.ones_like(inputs["input_ids"])}


def log_probabilities(logits: Sequence[Array], window: Window) -> list[Array]:
    """Does in numpy what `span_log_probabilities` does."""
    from trainables.models.heads import BARRED

    allowed = np.stack([window["opens"], window["closes"]]) & window["in_context"]
    allowed[..., 0] = True
    scores = np.where(allowed, np.stack(logits), BARRED)
    scores -= scores.max(axis=2, keepdims=True)
    return list(scores - np.log(np.exp(scores).sum(axis=2, keepdims=True)))


class Contender:
    """Answers with an int8 export, or with another runtime in place of its graph, and times each step."""

    def __init__(self, export: Path, reader: Reader, logits: Logits | None = None) -> None:
        self.answers, self.seconds = list[str](), list[tuple[float, float, float]]()
        self._answerer, self._calls = Answerer(export), list[tuple[float, float]]()
        network: Any = self._answerer._reader.model
        own = network._backend.run

        def run(window: Window) -> list[Array]:
            began = time.process_time()
            scores = own(window) if logits is None else logits(reader.inputs(window))
            self._calls.append((began, time.process_time()))
            return list(scores) if logits is None else log_probabilities(scores, window)

        network._backend.run = run
        self._answerer.answer("Who wrote it?", "Ada wrote it.")

    def answer(self, question: str, context: str) -> None:
        """Notes the answer, and the CPU seconds of each of `STEPS`."""
        self._calls.clear()
        began = time.process_time()
        self.answers.append(self._answerer.answer(question, context).answer)
        whole, before = time.process_time() - began, self._calls[0][0] - began
        graph = sum(end - start for start, end in self._calls)
        self.seconds.append((before, graph, whole - before - graph))


def measure(model: str, examples: Split, split: Split, scratch: Path) -> Iterator[Row]:
    """Yields each contender's mean milliseconds and F1 on the split. Those in int8 are calibrated on the `examples`."""
    from trainables.inference.converting import write_int8

    export = shutil.copytree(find_model(model), scratch / "export")
    reader = Reader(export, examples, scratch)
    write_int8(reader.saved, export / ONNX_FILE, examples)
    # Ours goes first, so that it finds no text in a cache that another contender has filled.
    runtimes = {OURS: None, BASELINE: reader.transformers(), "ONNX Runtime's optimizer, int8": reader.onnx_runtime()}
    if find_spec("openvino") and find_spec("nncf"):
        runtimes["OpenVINO with NNCF, int8"] = reader.openvino()
    else:
        print("OpenVINO is left out. Install openvino and nncf to measure it.", file=sys.stderr)
    contenders, pairs = {name: Contender(export, reader, each) for name, each in runtimes.items()}, pairs_of(split)
    for first in range(0, len(pairs), ROUND):
        for contender in contenders.values():
            for pair in pairs[first : first + ROUND]:
                contender.answer(*pair)
    means = {name: 1000 * np.mean(each.seconds, axis=0) for name, each in contenders.items()}
    for name, contender in contenders.items():
        yield {
            "case": name,
            **{f"{step} ms": mean for step, mean in zip(STEPS, means[name], strict=True)},
            "whole ms": means[name].sum(),
            "speedup": means[BASELINE].sum() / means[name].sum(),
            "F1": f1_of(contender.answers, split).mean(),
        }


def run(options: argparse.Namespace) -> None:
    """Measures the contenders, and prints their rows."""
    os.environ |= {"OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}  # before torch is imported
    dev = find_source(options.data).read_one("dev")
    assert dev is not None
    split = dev.cut(options.questions)
    timed = {question.id for question in split.questions}
    examples = dev.select(each for each in dev.questions if each.id not in timed).cut(options.examples)
    if not examples.questions:
        sys.exit("No dev question is left to calibrate on. Ask for fewer --questions.")
    with tempfile.TemporaryDirectory() as scratch, redirect_stdout(sys.stderr):  # NNCF prints its progress.
        rows = list(measure(options.model, examples, split, Path(scratch)))
    if options.json:
        print(json.dumps(rows, indent=1))
        return
    print(f"On one thread of {cpu_name()}, by CPU time, the mean of {len(split.questions)} questions")
    for row in rows:
        print(f"{row.pop('case'):<34}" + "   ".join(f"{name} {value:.4g}" for name, value in row.items()))


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs the benchmark from the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default=SQUAD, help=DATA_HELP)
    parser.add_argument("--model", default="hf:deepset/tinyroberta-squad2", help="a BERT-like download")
    parser.add_argument("--questions", type=int, default=400, help="dev questions to time and score")
    parser.add_argument("--examples", type=int, default=64, help="other dev questions, to calibrate int8 on")
    parser.add_argument("--json", action="store_true")
    try:
        run(parser.parse_args(arguments))
    except InputError as error:
        parser.exit(2, f"error: {error}\n")


if __name__ == "__main__":
    main()
