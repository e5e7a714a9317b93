"""Each loss against a value worked out on paper, with models whose output is fixed."""

from math import log

import pytest
import torch

from trainables.tasks.config import PretrainingObjectiveConfig
from trainables.tasks.pretraining import (
    IGNORED,
    all_tokens_losses,
    corrupt,
    denoising_losses,
    draw_masking,
    mlm_losses,
    replaced_tokens_losses,
)
from trainables.tasks.span import span_losses, with_words_dropped
from trainables.tokenization.config import CLS, MASK, SEP
from trainables.tokenization.words import NO_SHAPE

PROBABILITIES = torch.tensor([1, 4, 1, 2, 16, 8]) / 32


class FixedLanguageModel:
    vocab_size = 6

    def __init__(self):
        self.inputs = []

    def __call__(self, ids, in_context, shapes, positions=None):
        self.inputs.append((ids, shapes))
        return PROBABILITIES.log().expand(*(ids if positions is None else positions).shape, 6)


def blocks(ids):
    ids = torch.as_tensor(ids)
    return {"id": ids, "shape": torch.ones_like(ids), "in_context": ids > 0}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_mlm_loss_is_the_mean_over_the_chosen_tokens():
    # Tokens 4 and 5 have probability 1/2 and 1/4, and SEP is never chosen.
    losses = mlm_losses(FixedLanguageModel(), blocks([[CLS, 4, SEP, 5]]), PretrainingObjectiveConfig(mask_rate=1.0))
    assert losses["loss"].item() == pytest.approx(1.5 * log(2))


def test_all_tokens_loss_follows_the_papers_formula():
    config, model = PretrainingObjectiveConfig(mask_rate=1.0, samples=3, all_tokens_weight=16), FixedLanguageModel()
    losses = all_tokens_losses(model, blocks([[CLS, 4, SEP, 5]]), config)
    each_copy = (3 + 1 + 5 + 2) / 4 * log(2)
    assert losses["all_tokens_loss"].item() == pytest.approx(each_copy)
    assert losses["loss"].item() == pytest.approx((1.5 * log(2) + 16 * 3 * each_copy) / (1 + 3 * 16))
    copies, shapes = model.inputs[1]
    assert copies[:, [0, 2]].tolist() == [[CLS, SEP]] * 3
    assert shapes is None


def test_denoising_weighs_its_rounds_and_names_them_at_position_0():
    config = PretrainingObjectiveConfig(mask_rate=1.0, round_weight=2)
    losses = denoising_losses(FixedLanguageModel(), blocks([[CLS, 4, SEP, 5]]), config)
    first, later = (3 + 1 + 5 + 2) / 4, (5 + 1 + 5 + 2) / 4
    assert losses["loss"].item() == pytest.approx((1.5 + 2 * first + (4 + 8) * later) / 15 * log(2))


def test_later_denoising_rounds_resample_everything_but_the_corrected_share():
    config, model = PretrainingObjectiveConfig(mask_rate=0.1, correction_rate=0.25), FixedLanguageModel()
    denoising_losses(model, blocks(torch.full((100, 100), 5)), config)
    kept = [(ids == 5).float().mean().item() for ids, _ in model.inputs[1:]]
    # At temperature 2 the model draws token 5 with chance 0.414, and at 0.5 with chance 0.2.
    assert kept == pytest.approx([0.9 + 0.1 * 0.414, 0.25 + 0.75 * 0.2, 0.25 + 0.75 * 0.2], abs=0.015)


def test_detection_counts_a_right_guess_as_original():
    def detector(ids, in_context):
        return torch.full(ids.shape, log(3))  # "replaced" with probability 3/4

    detector.generator = FixedLanguageModel()
    # At this temperature the generator always draws token 4, so only token 5 is replaced.
    config = PretrainingObjectiveConfig(mask_rate=1.0, temperature=0.01, detection_weight=50)
    losses = replaced_tokens_losses(detector, blocks([[CLS, 4, SEP, 5]]), config)
    assert losses["loss"].item() == pytest.approx(1.5 * log(2) + 50 * (3 * log(4) + log(4 / 3)) / 4)


def test_span_loss_weighs_windows_without_an_answer():
    start = torch.tensor([[1 / 4, 1 / 2, 1 / 4], [1 / 8, 1 / 8, 3 / 4]]).log()
    end = torch.tensor([[1 / 2, 1 / 4, 1 / 4], [1 / 2, 1 / 4, 1 / 4]]).log()
    batch = {"answer_first": torch.tensor([1, 0]), "answer_last": torch.tensor([2, 0])}
    loss = span_losses(lambda _: (start, end), batch, no_answer_weight=3.0)["loss"]
    assert loss.item() == pytest.approx((1.5 + 3 * 2) / (1 + 3) * log(2))


def test_masking_is_80_10_10_and_hides_the_shape():
    ids = torch.full((200, 201), 7)
    ids[:, 0] = CLS
    masking = draw_masking(blocks(ids), rate=0.25, vocab_size=10_000)
    shown = masking.ids.gather(1, masking.positions)
    assert shown.shape == (200, 50)
    assert (masking.targets != IGNORED).all()
    assert [(shown == token).float().mean().item() for token in (MASK, 7)] == pytest.approx([0.8, 0.1], abs=0.015)
    assert (masking.shapes == NO_SHAPE).sum() == 200 * 50
    assert torch.equal(masking.ids.scatter(1, masking.positions, 7), ids)


@pytest.mark.parametrize(("temperature", "share"), [(1.0, 2 / 3), (0.5, 4 / 5)])
def test_samples_follow_the_tempered_distribution(temperature, share):
    masking = draw_masking(blocks(torch.full((100, 51), 5)), rate=1.0, vocab_size=6)
    copies = corrupt(masking, PROBABILITIES.log().expand(100, 50, 6), samples=3, temperature=temperature)
    drawn = copies.gather(1, masking.positions.repeat(3, 1))
    assert set(drawn.unique().tolist()) == {4, 5}
    assert (drawn == 4).float().mean().item() == pytest.approx(share, abs=0.015)


def test_word_dropout_masks_by_rarity_and_spares_common_words_and_markers():
    torch.manual_seed(0)
    batch = {"id": torch.full((4, 4000), 9), "rarity": torch.arange(4, dtype=torch.uint8)[:, None].expand(4, 4000)}
    masked = (with_words_dropped(batch, 0.6)["id"] == MASK).float().mean(dim=1)
    assert masked.tolist() == pytest.approx([0, 0.2, 0.4, 0.6], rel=0.1)
