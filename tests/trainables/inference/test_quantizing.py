"""int8 graphs of one layer, whose right results are known."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from trainables.inference.onnx_backend import OnnxBackend
from trainables.inference.quantizing import Quantizer


def quantized(folder, operator, weights, seen, share_in_fp32=0.0, **attributes):
    """The int8 graph's result as a function, and its weights that are int8."""
    text, result = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, None]) for name in ("text", "result"))
    node = helper.make_node(operator, ["text", "weights"], ["result"], "layer", **attributes)
    stored = [numpy_helper.from_array(weights.astype(np.float32), "weights")]
    graph = helper.make_graph([node], "one layer", [text], [result], stored)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10), folder / "in.onnx")
    Quantizer(folder / "in.onnx", [{"text": seen.astype(np.float32)}]).write(folder / "out.onnx", share_in_fp32)
    backend, kept = OnnxBackend(folder / "out.onnx"), onnx.load(folder / "out.onnx").graph.initializer
    small = [numpy_helper.to_array(each) for each in kept if each.data_type == TensorProto.INT8]
    return lambda values: backend.run({"text": values.astype(np.float32)})[0], small


def test_the_largest_weights_and_activations_overflow_on_no_cpu(tmp_path):
    """Without VNNI, two products are added in 16 bits. A CPU with it cannot show that, so the weights are read too."""
    weights = np.ones((64, 64)) * np.resize([1, -1], 64)
    run, small = quantized(tmp_path, "MatMul", weights, np.zeros((4, 64)))
    assert 0 < 2 * 255 * max(np.abs(each.astype(int)).max() for each in small) < 2**15
    assert run(np.ones((4, 64))) == pytest.approx(np.ones((4, 64)) @ weights, rel=0.01)


def test_one_token_with_huge_activations_does_not_round_the_others_away(tmp_path):
    chance = np.random.default_rng(0)
    weights, text = chance.random((64, 16)), chance.random((4, 64)) * [[1000], [1], [1], [1]]
    run, small = quantized(tmp_path, "MatMul", weights, text)
    assert small
    assert run(text) == pytest.approx(text @ weights, rel=0.02)


@pytest.mark.parametrize(("share_in_fp32", "tolerance"), [(0, 0.3), (1, 0.001)])
def test_a_channel_that_is_huge_for_every_token_does_not_round_the_others_away(tmp_path, share_in_fp32, tolerance):
    chance = np.random.default_rng(0)
    weights, text = chance.normal(size=(16, 64)), chance.normal(size=(40, 16)) + 500 * np.eye(16)[0]
    run, small = quantized(tmp_path, "MatMul", weights, text[:20], share_in_fp32)
    assert bool(small) == (share_in_fp32 == 0)
    assert run(text[20:]) == pytest.approx(text[20:] @ weights, abs=tolerance)


@pytest.mark.parametrize(("operator", "attributes"), [("MatMul", {}), ("Gemm", {"transB": 1})])
def test_the_head_of_a_solver_or_a_classifier_stays_in_fp32(tmp_path, operator, attributes):
    chance = np.random.default_rng(0)
    weights, text = chance.normal(size=(64, 2)), chance.normal(size=(1, 64))
    run, small = quantized(tmp_path, operator, weights.T if attributes else weights, text, **attributes)
    assert not small
    assert run(text) == pytest.approx(text @ weights, abs=1e-4)
