"""How a graph is run and its scores are decoded, without torch."""

import os

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainables.core.errors import is_out_of_memory
from trainables.inference.onnx_backend import OnnxBackend, _default_threads, best_window_spans


@given(
    seed=st.integers(0, 999), length=st.integers(4, 30), limit=st.integers(1, 20), kept=st.sampled_from([1, 10, 200])
)
def test_best_spans_match_a_search_of_every_span(seed, length, limit, kept):
    random, inside = np.random.default_rng(seed), range(3, length - 1)
    (start, end), words = random.normal(size=(2, length)), random.integers(3, size=length).cumsum()
    window = {"in_context": np.isin(np.arange(length), inside), "word_number": words}
    allowed = [(i, j, start[i] + end[j]) for i in inside for j in inside if i <= j and words[j] - words[i] < limit]
    expected = sorted(allowed, key=lambda span: -span[2])[:kept]
    assert sorted(zip(*best_window_spans(start, end, window, limit, kept), strict=True)) == sorted(expected)


@pytest.mark.parametrize(("asked", "allowed", "threads"), [("", 8, 0), ("", 2, 2), ("0", 2, 2), ("3", 8, 3)])
def test_threads_keep_to_the_cores_that_the_process_is_allowed(monkeypatch, asked, allowed, threads):
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(allowed)), raising=False)
    assert _default_threads() == threads


def test_a_failed_allocation_counts_as_out_of_memory(tmp_path):
    header = '<ir_version: 10, opset_import: ["" : 20]>'
    model = onnx.parser.parse_model(header + "zeros (int64[1] n) => (float[N] y) { y = ConstantOfShape(n) }")
    onnx.save(model, tmp_path / "model.onnx")
    with pytest.raises(check=is_out_of_memory):
        OnnxBackend(tmp_path / "model.onnx").run({"n": np.array([2**50])})
