import copy

import numpy as np
import pytest
import torch
from transformers import AutoModelForQuestionAnswering, AutoTokenizer

from tests.support.jobs import save_reader
from trainables.batching.config import WindowConfig
from trainables.models import cutting
from trainables.models.bert_layers import blocks, widths
from trainables.models.importance import Importance, Shape, choose_shape, measure_importance
from trainables.models.pretrained import fetch_encoder
from trainables.models.saved import AnswerRule, SavedModel
from trainables.tasks.shaping import Start, fill_budget

SHAPE = {"hidden_size": 64, "num_attention_heads": 4}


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
    whole = cutting.cut(start.solver, importance, choose_shape(importance, None, 1, 1), windows)
    assert widths(whole) == [4, 128] * 3
    assert divergence(whole, start, windows) < 1e-3


def test_fitting_again_brings_a_cut_model_nearer_to_the_original(start, windows, importance):
    kept = choose_shape(importance, 6, 0.75, 0.5)
    fitted, plain = cutting.cut(start.solver, importance, kept, windows), cutting.narrowed(start.solver, kept)
    assert (sum(widths(fitted)[::2]), sum(widths(fitted)[1::2])) == (9, 192)
    assert divergence(fitted, start, windows) < 0.5 * divergence(plain, start, windows)


def test_the_units_that_do_nothing_go_first(start, windows):
    solver = cutting.narrowed(start.solver, Shape([np.arange(width) for width in widths(start.solver)]))
    attention, feed_forward = blocks(solver)[2:4]
    attention.last.weight.data[:, 16:32] = feed_forward.last.weight.data[:, 32:96] = 0
    kept = choose_shape(measure_importance(solver, windows, True), None, 11 / 12, 10 / 12).units
    assert [len(each) for each in kept] == [4, 128, 3, 64, 4, 128]
    assert (kept[2].tolist(), kept[3].tolist()) == ([0, 2, 3], [*range(32), *range(96, 128)])


@pytest.mark.parametrize("unused", ["written", "read"])
def test_the_directions_of_the_values_that_are_never_used_go_at_no_loss(start, windows, unused):
    solver = copy.deepcopy(start.solver)
    value, output = blocks(solver)[2].first[-1], blocks(solver)[2].last
    basis = torch.linalg.qr(torch.randn(4, 16, 8, generator=torch.Generator().manual_seed(0))).Q
    weight = value.weight.data if unused == "written" else output.weight.data.T
    weight.copy_((basis @ basis.mT @ weight.reshape(4, 16, 64)).view(64, 64))
    value.bias.data.zero_()
    importance = measure_importance(solver, windows, True)
    whole, halved = (choose_shape(importance, None, 1, share) for share in (1, 0.5))
    student = cutting.narrowed(solver, whole._replace(directions=[whole.directions[0], halved.directions[1]]))
    assert [block.unit_width for block in blocks(student)[::2]] == [16, 8, 16]
    torch.testing.assert_close(student(windows[0]), solver(windows[0]), atol=0.02, rtol=0)


def two_alike_layers():
    """In each, the second head goes first, and is the only one whose directions all matter."""
    costs = [np.array([2, 1], np.float32), np.linspace(8, 0, 640, dtype=np.float32)] * 2
    directions = np.tile(np.eye(32), (2, 2, 1, 1))
    their_costs = np.array([np.repeat([9, 5, 3, 1], 8), np.full(32, 99)])
    return Importance([np.arange(len(each)) for each in costs], costs, [directions] * 2, [their_costs] * 2, None, None)


@pytest.mark.parametrize(
    ("heads", "neurons", "pruning", "expected"),
    [
        (0, 0.75, 0, [24, 24]),
        (0, 0.5, 0, [16, 16]),
        (0, 0.25, 0, [8, 8]),
        (1, 0.25, 0, [32, 32]),
        (0, 0.5, 0.5, [16, 24]),
    ],
)
def test_a_direction_stays_only_if_it_is_worth_more_than_the_neurons_that_go(heads, neurons, pruning, expected):
    shape = choose_shape(two_alike_layers(), None, heads, neurons, pruning)
    assert [each.shape[2] for each in shape.directions] == expected


def test_a_layer_that_prunes_tokens_stays_wider_for_the_same_work():
    shapes = (choose_shape(two_alike_layers(), None, 1, 0.5, pruning) for pruning in (0, 0.5))
    assert [[len(each) for each in shape.units[1::2]] for shape in shapes] == [[320, 320], [288, 608]]


@torch.no_grad()
def test_fitted_routers_keep_the_tokens_that_move_the_answer(start, windows, importance):
    student = cutting.cut(start.solver, importance, choose_shape(importance, None, 1, 1), windows, 2 / 3)
    weights = importance.token_weights[3].split([each["id"].numel() for each in windows])
    kept = [own[student.read(each).layers[1].places[0, 1:]] for own, each in zip(weights, windows, strict=True)]
    assert torch.cat(kept).mean() > 1.1 * torch.cat([own[1:] for own in weights]).mean()


def test_the_thinnest_shape_keeps_the_top_layer_with_one_head(importance):
    assert [len(each) for each in choose_shape(importance, 1, 0, 0).units] == [0, 0, 0, 0, 1, 32]


def test_an_uneven_student_loads_in_transformers_and_comes_back_narrow(start, windows, importance, tmp_path):
    shape = choose_shape(importance, 2, 0.4, 0.4)._replace(
        directions=[each[:, :, :8] for each in importance.directions]
    )
    student = cutting.cut(start.solver, importance, shape, windows)
    rule = AnswerRule(windows=WindowConfig(), max_answer_words=9, threshold=0.0)
    SavedModel(cutting.padded(student), start.tokenizer, rule).save(tmp_path)
    again = cutting.unpadded(SavedModel.load(tmp_path).model)
    torch.testing.assert_close(again.state_dict(), student.state_dict())
    window, theirs = windows[0], AutoModelForQuestionAnswering.from_pretrained(tmp_path)
    segments = {"token_type_ids": window["in_second"].long()} if student.encoder.takes_segments else {}
    hidden = theirs.base_model(window["id"].long(), **segments).last_hidden_state
    torch.testing.assert_close(hidden, student.read(window).layers[-1].states, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("budget", [6, 15, 30, 60])
def test_a_shape_fills_its_budget_in_few_timings(budget):
    tried = []
    scale, latency = fill_budget(lambda scale: tried.append(scale) or 5 + 20 * scale**0.8, budget, 5, 6)
    assert 0.85 * budget <= latency == 5 + 20 * scale**0.8 <= budget
    assert len(tried) <= 6


def test_a_start_that_meets_the_budget_is_not_cut():
    assert fill_budget(lambda scale: 5 + scale, 100, 5, 6) == (6, 11)
