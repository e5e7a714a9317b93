import numpy as np
import pytest
import torch
from transformers import AutoModelForQuestionAnswering, AutoTokenizer

from tests.support.jobs import save_reader
from trainables.batching.config import WindowConfig
from trainables.models import cutting
from trainables.models.pretrained import fetch_encoder
from trainables.models.saved import AnswerRule, SavedModel
from trainables.tasks.shaping import Start, fill_budget

SHAPE = {"hidden_size": 32, "num_attention_heads": 4}


@pytest.fixture(scope="module", params=["bert", "distilbert", "roberta"])
def start(request, tiny_encoder, cache, tmp_path_factory):
    width = {"hidden_dim" if request.param == "distilbert" else "intermediate_size": 128}
    tokenizer, folder = AutoTokenizer.from_pretrained(tiny_encoder), tmp_path_factory.mktemp("start")
    return Start.load(fetch_encoder(str(save_reader(folder, tokenizer, request.param, **SHAPE | width)), cache))


@pytest.fixture(scope="module")
def windows(start, sample):
    return start.calibration(sample.split("train").cut(24))


@pytest.fixture(scope="module")
def importance(start, windows, cache):
    return start.importance(windows, cache)


@torch.no_grad()
def divergence(student, start, windows):
    pairs = ((torch.stack(start.solver(each)), torch.stack(student(each))) for each in windows)
    return float(np.mean([(theirs.exp() * (theirs - ours)).sum() for theirs, ours in pairs]))


def test_cutting_nothing_changes_nothing(start, windows, importance):
    whole = cutting.cut(start.solver, importance, cutting.choose_units(importance, None, 1, 1), windows)
    assert cutting.widths(whole) == [4, 128] * 3
    assert divergence(whole, start, windows) < 1e-3


def test_fitting_again_brings_a_cut_model_nearer_to_the_original(start, windows, importance):
    kept = cutting.choose_units(importance, 6, 0.75, 0.5)
    fitted, plain = cutting.cut(start.solver, importance, kept, windows), cutting.narrowed(start.solver, kept)
    assert (sum(cutting.widths(fitted)[::2]), sum(cutting.widths(fitted)[1::2])) == (9, 192)
    assert divergence(fitted, start, windows) < 0.5 * divergence(plain, start, windows)


def test_the_units_that_do_nothing_go_first(start, windows):
    solver = cutting.narrowed(start.solver, [np.arange(width) for width in cutting.widths(start.solver)])
    attention, feed_forward = cutting.blocks(solver)[2:4]
    attention.last.weight.data[:, 8:16] = feed_forward.last.weight.data[:, 32:96] = 0
    kept = cutting.choose_units(cutting.measure_importance(solver, windows, True), None, 11 / 12, 10 / 12)
    assert [len(each) for each in kept] == [4, 128, 3, 64, 4, 128]
    assert (kept[2].tolist(), kept[3].tolist()) == ([0, 2, 3], [*range(32), *range(96, 128)])


def test_a_layer_that_prunes_tokens_stays_wider_for_the_same_work():
    costs = [np.linspace(1, 0, width, dtype=np.float32) for width in (8, 640) * 2]
    alike = cutting.Importance([np.arange(len(each)) for each in costs], costs, None, None)
    assert [len(each) for each in cutting.choose_units(alike, None, 1, 0.5)[1::2]] == [320, 320]
    assert [len(each) for each in cutting.choose_units(alike, None, 1, 0.5, token_pruning=0.5)[1::2]] == [288, 608]


@torch.no_grad()
def test_fitted_routers_keep_the_tokens_that_move_the_answer(start, windows, importance):
    student = cutting.cut(start.solver, importance, cutting.choose_units(importance, None, 1, 1), windows, 2 / 3)
    weights = importance.token_weights[3].split([each["id"].numel() for each in windows])
    kept = [own[student.read(each).layers[1].places[0, 1:]] for own, each in zip(weights, windows, strict=True)]
    assert torch.cat(kept).mean() > 1.1 * torch.cat([own[1:] for own in weights]).mean()


def test_the_thinnest_shape_keeps_the_top_layer_with_one_head(importance):
    assert [len(each) for each in cutting.choose_units(importance, 1, 0, 0)] == [0, 0, 0, 0, 1, 32]


def test_an_uneven_student_loads_in_transformers_and_comes_back_narrow(start, windows, importance, tmp_path):
    student = cutting.cut(start.solver, importance, cutting.choose_units(importance, 2, 0.4, 0.4), windows)
    rule = AnswerRule(windows=WindowConfig(), max_answer_words=9, threshold=0.0)
    SavedModel(cutting.padded(student), start.tokenizer, rule).save(tmp_path)
    assert cutting.widths(cutting.unpadded(SavedModel.load(tmp_path).model)) == cutting.widths(student)
    window, theirs = windows[0], AutoModelForQuestionAnswering.from_pretrained(tmp_path)
    segments = {"token_type_ids": window["in_second"].long()} if student.encoder.takes_segments else {}
    hidden = theirs.base_model(window["id"].long(), **segments).last_hidden_state
    torch.testing.assert_close(hidden, student.encoder(window).last_hidden_state, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("budget", [6, 15, 30, 60])
def test_a_shape_fills_its_budget_in_few_timings(budget):
    tried = []
    scale, latency = fill_budget(lambda scale: tried.append(scale) or 5 + 20 * scale**0.8, budget, 5, 6)
    assert 0.85 * budget <= latency == 5 + 20 * scale**0.8 <= budget
    assert len(tried) <= 6


def test_a_start_that_meets_the_budget_is_not_cut():
    assert fill_budget(lambda scale: 5 + scale, 100, 5, 6) == (6, 11)
