"""The graph that is written from a BERT-like solver's weights."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

from tests.support.solvers import solver_of, window_of
from trainables.batching.config import WindowConfig
from trainables.batching.corpus import load_tokenizer
from trainables.datasets.examples import Context, Question, Split
from trainables.inference import bert_graph
from trainables.inference.answering import load_model
from trainables.inference.bert_graph import BertGraph, is_bert_solver
from trainables.inference.converting import Conversion, write_int8
from trainables.inference.finishing import measure_cost
from trainables.inference.onnx_backend import OnnxBackend
from trainables.models.bert_layers import BERT_LIKE, bert_layers
from trainables.models.heads import Classifier
from trainables.models.pretrained import fetch_encoder, fetch_reader
from trainables.models.saved import AnswerRule, SavedModel
from trainables.models.token_pruning import PruningSolver

SPLIT = Split([Context("", "The first program was written in 1843. " * 4)], [Question("", "When was it written?", 0)])


def difference(solver, file, length=40):
    """The furthest that the graph's log-probabilities are from torch's."""
    window = window_of(length)
    with torch.no_grad():
        expected = solver({name: torch.from_numpy(each) for name, each in window.items()})
    return np.abs(np.stack(OnnxBackend(file).run(window)) - np.stack(expected)).max()


def int8_products(file):
    return sum(node.op_type == "MatMulIntegerToFloat" for node in onnx.load(file).graph.node)


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        *((kind, {}) for kind in BERT_LIKE),
        ("roberta", {"type_vocab_size": 1, "hidden_act": "relu"}),
        ("bert", {"spantune": {"segments": False}, "hidden_act": "gelu_new"}),
        ("electra", {"embedding_size": 32, "hidden_act": "gelu_pytorch_tanh"}),
    ],
)
def test_the_graph_gives_the_scores_of_torch(kind, changes, tmp_path):
    solver, file = solver_of(kind, **changes), tmp_path / "model.onnx"
    assert is_bert_solver(solver)
    graph = BertGraph(solver, [window_of(30), window_of(50)])
    graph.write(file, share_in_fp32=1)
    assert max(difference(solver, file, length) for length in (3, 40, 200)) < 1e-4
    for share, products in {0: 12, 0.25: 9, 0.5: 6, 0.75: 3}.items():
        graph.write(file, share)
        assert int8_products(file) == products
        assert difference(solver, file) < 0.06


@pytest.mark.parametrize("kind", BERT_LIKE)
@pytest.mark.parametrize("pruning", [0.5, 1])
def test_the_graph_prunes_the_tokens_that_torch_does(kind, pruning, tmp_path):
    whole, file = solver_of(kind), tmp_path / "model.onnx"
    solver = PruningSolver(whole, pruning)
    solver.routers.data.normal_()
    BertGraph(solver, [window_of(30)]).write(file, share_in_fp32=1)
    assert max(difference(solver, file, length) for length in (3, 21, 40, 333)) < 1e-4
    assert difference(whole, file, 20) < 1e-4 and difference(whole, file, 40) > 20


def test_values_may_be_narrower_than_their_keys(tmp_path):
    solver, file = PruningSolver(solver_of("bert", value_share=0.5), 0.5), tmp_path / "model.onnx"
    solver.routers.data.normal_()
    graph = BertGraph(solver, [window_of(30)])
    graph.write(file, share_in_fp32=1)
    assert difference(solver, file) < 1e-4
    graph.write(file)
    assert difference(solver, file, length=20) < 0.06


def test_a_student_whose_graph_cannot_be_written_is_traced(cache, tiny_encoder, tmp_path):
    tokenizer = load_tokenizer(fetch_encoder(str(tiny_encoder), cache))
    solver = PruningSolver(solver_of("bert", value_share=0.5, hidden_act="silu", vocab_size=tokenizer.size))
    rule = AnswerRule(windows=WindowConfig(), max_answer_words=9, threshold=0.0)
    write_int8(SavedModel(solver, tokenizer, rule), tmp_path / "model.onnx", SPLIT)
    assert any("Integer" in node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node)


def test_other_networks_are_left_to_be_traced():
    assert not is_bert_solver(solver_of("albert"))
    assert not is_bert_solver(solver_of("bert", hidden_act="silu"))
    assert not is_bert_solver(solver_of("bert", is_decoder=True))
    assert not is_bert_solver(Classifier(solver_of("bert").encoder))


def test_smoothing_keeps_a_huge_channel_from_rounding_the_others_away(tmp_path):
    solver, file = solver_of("bert"), tmp_path / "model.onnx"
    for layer in bert_layers(solver.encoder.pretrained):
        layer["attention_norm"].bias.data[0] = 100
        layer["expand"].weight.data[:, 0] = 0
        layer["contract"].bias.data[0] -= 100
    BertGraph(solver).write(file)
    unsmoothed = difference(solver, file)
    BertGraph(solver, [window_of(30)]).write(file)
    assert difference(solver, file) < unsmoothed / 3


def test_no_pair_of_products_can_overflow_16_bits(tmp_path):
    BertGraph(solver_of("bert")).write(tmp_path / "model.onnx")
    graph = onnx.load(tmp_path / "model.onnx").graph
    names = {node.input[1] for node in graph.node if node.op_type == "MatMulIntegerToFloat"}
    weights = [onnx.numpy_helper.to_array(each).astype(int) for each in graph.initializer if each.name in names]
    assert 2**14 < 2 * 255 * max(np.abs(each).max() for each in weights) < 2**15


def test_weights_too_large_for_one_file_lie_beside_it_until_they_fit(tmp_path, tmp_path_factory, monkeypatch):
    solver, file = solver_of("bert"), tmp_path / "model.onnx"
    with monkeypatch.context() as patch:
        patch.setattr(bert_graph, "LARGEST_FILE", 0)
        patch.chdir(tmp_path_factory.mktemp("earlier-export"))
        Path("model.onnx.data").touch()
        BertGraph(solver).write(file, share_in_fp32=1)
    weights = (tmp_path / "model.onnx.data").stat()
    assert (weights.st_size > 0, weights.st_mode) == (True, file.stat().st_mode)
    assert difference(solver, file) < 1e-4
    BertGraph(solver).write(file)
    assert list(tmp_path.iterdir()) == [file]


@pytest.fixture
def folder(tiny_reader, tmp_path, monkeypatch):
    monkeypatch.setattr("torch.onnx.export", lambda *_, **__: pytest.fail("it was traced"))
    return fetch_reader(str(tiny_reader), tmp_path / "readers")


@pytest.mark.parametrize("examples", [SPLIT, None])
def test_a_model_in_memory_is_written_and_stays_as_it_was(folder, examples):
    saved, before = SavedModel.load(folder), set(folder.iterdir())
    weights = {name: each.clone() for name, each in saved.model.train().state_dict().items()}
    exact = load_model(folder).predict(SPLIT)
    write_int8(saved, folder / "model.onnx", examples)
    assert set(folder.iterdir()) == before | {folder / "model.onnx"}
    assert all(each.training for each in saved.model.modules())
    assert all(each.equal(weights[name]) for name, each in saved.model.state_dict().items())
    assert 0 < abs(load_model(folder).predict(SPLIT).scores[0, 0] - exact.scores[0, 0]) < 0.3


def test_windows_that_run_side_by_side_give_the_same_spans(folder, sample):
    write_int8(SavedModel.load(folder), folder / "model.onnx", None)
    split = sample.split("train").cut(100)
    in_turn, in_bulk = (load_model(folder, 2, in_bulk).predict(split) for in_bulk in (False, True))
    assert (in_turn.starts == in_bulk.starts).all() and np.allclose(in_turn.scores, in_bulk.scores, atol=1e-3)


def test_a_conversion_is_timed_on_the_threads_that_are_asked_for(folder, tmp_path, monkeypatch):
    Conversion(folder, tmp_path, SPLIT).quantize(0)
    assert int8_products(folder / "model.onnx") == 18
    threads, run = set(), OnnxBackend.run

    def noting_threads(backend, batch):
        threads.add(backend._session.get_session_options().intra_op_num_threads)
        return run(backend, batch)

    monkeypatch.setattr(OnnxBackend, "run", noting_threads)
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    measure_cost(folder, SPLIT, threads=1)
    assert threads == {1}
