import numpy as np
import pytest
import torch

from trainables.batching.config import WindowConfig
from trainables.batching.encoded import EncodedSplit
from trainables.batching.windows import Windows
from trainables.datasets.examples import Context, Question, Split
from trainables.models.config import EncoderConfig
from trainables.models.encoder import Encoder, attend, match_features, rotate, rotations
from trainables.models.heads import SpanModel
from trainables.tokenization.config import TokenizerConfig
from trainables.tokenization.tokenizers import Tokenizer
from trainables.tokenization.words import IDF_BUCKETS
from trainables.training.device import Device

SWITCHES = [
    {"norm": "post"},
    {"positions": "learned"},
    {"convolution_width": 0},
    {"embedding_scale": 7},
    {"segment_embedding": False},
    {"shape_embedding": False},
    {"match_embedding": False},
    {"overlap_features": False},
    {"alignment": False},
    {"answerability_head": False},
]
CONTEXT = "Volcanic ash fell on Pompeii"
DEVICE = Device.choose()


def batch(pad_to_multiple=1):
    split = Split([Context("T", CONTEXT)], [Question("q", "which volcano buried pompeii", 0)])
    tokenizer = Tokenizer.learn(TokenizerConfig(), [CONTEXT], [split.questions[0].text])
    windows = Windows.sliding(EncodedSplit.encode(split, tokenizer), WindowConfig(), np.array([0]))
    return DEVICE.put(windows.gather(np.array([0]), pad_to_multiple))


def model(**switch):
    torch.manual_seed(0)
    return SpanModel(Encoder(EncoderConfig(layers=2, width=32, head_width=16, **switch), 400)).to(DEVICE.target)


def test_match_features_tell_exact_from_stem_and_carry_rarity():
    features = match_features(batch(16))[0]
    assert (features // IDF_BUCKETS).tolist() == [0, 0, 1, 0, 2, 0, 1, 0, 0, 0, 2] + [0] * 5
    assert (features % IDF_BUCKETS)[1:5].tolist() == [3, 3, 3, 0]


@pytest.mark.parametrize("switch", [{}, *SWITCHES], ids=str)
def test_padding_changes_no_score(switch):
    tight, padded = (torch.stack(model(**switch)(batch(multiple))) for multiple in (1, 32))
    torch.testing.assert_close(padded[..., : tight.shape[-1]], tight)


@pytest.mark.parametrize("switch", SWITCHES, ids=str)
def test_each_switch_changes_the_scores_of_the_same_weights(switch):
    default, switched = model(), model(**switch)
    switched.load_state_dict(default.state_dict(), strict=False)
    assert (switched(batch())[0] - default(batch())[0]).abs().max() > 1e-5


def test_all_probability_lies_on_the_context_and_position_0():
    for side in model()(batch(16)):
        assert (side[0].exp() > 0).tolist() == [True] + [False] * 5 + [True] * 5 + [False] * 5
        assert side.exp().sum().item() == pytest.approx(1)


def test_rotary_scores_depend_on_distance_alone():
    rotation = rotations(EncoderConfig(), 12, torch.device("cpu"))
    query, key = (rotate(torch.randn(64).repeat(1, 12, 1, 1), rotation)[0, :, 0] for _ in range(2))
    scores = query @ key.T
    torch.testing.assert_close(scores[1:, 1:], scores[:-1, :-1], atol=1e-4, rtol=0)
    assert scores[0].std() > 0.01


@pytest.mark.parametrize("mask", [None, (torch.arange(6) < torch.tensor([[6], [2]]))[:, None, None, :]])
def test_attention_by_plain_products_in_bf16_agrees_with_the_fused_kernel(mask):
    inputs = torch.randn(3, 2, 4, 6, 8, generator=torch.Generator().manual_seed(0)).bfloat16()
    results = []
    for each in (inputs.clone().requires_grad_(), inputs.float().requires_grad_()):
        output = attend(*each, mask, 0.0)
        output.square().sum().backward()
        results.append((output.float(), each.grad.float()))
    torch.testing.assert_close(*results, atol=0.1, rtol=0.05)
