"""A search over dropout shares its compiled code."""

import pytest
import torch
from torch import nn

from trainables.models.config import EncoderConfig
from trainables.models.encoder import Encoder
from trainables.models.hub_encoder import HubEncoder
from trainables.training.fast_path import USUAL_RATES, compiling, rates_as_inputs, repeated_blocks

KINDS = ["ours", "roberta", "albert"]
IDS = torch.arange(5, 35).view(3, 10)


def build(kind, dropout):
    """A model, and what gives its hidden states."""
    torch.manual_seed(0)
    if kind == "ours":
        ours = Encoder(EncoderConfig(layers=2, width=32, head_width=16, dropout=dropout), 50)
        return ours, lambda: ours(IDS, IDS > 9, None)
    shape = {"hidden_size": 32, "num_attention_heads": 2, "num_hidden_layers": 2, "intermediate_size": 64}
    hub = HubEncoder.shaped_as({"model_type": kind, "vocab_size": 50, **shape}, dropout).train()
    return hub, lambda: hub({"id": IDS, "present": IDS > 0, "in_second": IDS > 9}).last_hidden_state


@pytest.fixture
def graphs(compile_with):
    made = []
    compile_with(lambda graph, inputs: made.append(graph) or graph.forward)
    torch._dynamo.reset()
    return made


def run_compiled(kind, dropout):
    model, hidden = build(kind, dropout)
    with compiling(repeated_blocks(model)):
        hidden()


@pytest.mark.parametrize("kind", KINDS)
def test_other_rates_compile_nothing(graphs, kind):
    run_compiled(kind, 0.07)
    assert graphs
    graphs.clear()
    for rate in (0.013, 0.2, 0.5):
        run_compiled(kind, rate)
    assert not graphs


@pytest.mark.parametrize("rate", USUAL_RATES)
@pytest.mark.parametrize("kind", KINDS[:2])
def test_at_a_usual_rate_a_block_is_one_graph_with_its_attention(graphs, kind, rate):
    run_compiled(kind, rate)
    (graph,) = graphs
    assert "scaled_dot_product_attention" in graph.code


@pytest.mark.parametrize("kind", KINDS)
def test_shared_code_gives_the_plain_results_at_each_rate(graphs, monkeypatch, kind):
    def dropout(hidden, p, training, inplace):
        """Draws its mask as the free one does."""
        return hidden * (torch.rand_like(hidden) >= p) / (1 - p)

    def with_gradients(model, hidden):
        torch.manual_seed(1)
        output = hidden()
        return output, torch.autograd.grad(output[..., 0].sum(), list(model.parameters()), materialize_grads=True)

    monkeypatch.setattr(nn.functional, "dropout", dropout)
    for rate in (0.2, 0.4):
        model, hidden = build(kind, rate)
        with compiling(repeated_blocks(model)):
            fast = with_gradients(model, hidden)
        torch.testing.assert_close(fast, with_gradients(model, hidden), rtol=1e-3, atol=1e-4)
    assert graphs


def test_a_free_rate_drops_its_share_and_keeps_the_precision_and_leaves_no_trace():
    block = nn.Sequential(nn.Dropout(0.25), nn.LayerNorm(1))
    ones, before = torch.ones(40_000, dtype=torch.bfloat16), set(vars(block[0]))
    torch.manual_seed(0)
    with rates_as_inputs([block]):
        thinned, in_evaluation = block[0](ones), block[0].eval()(ones)
    assert thinned.dtype == torch.bfloat16
    assert [(thinned == 0).float().mean(), thinned.float().mean()] == pytest.approx([0.25, 1], abs=0.01)
    assert in_evaluation.equal(ones)
    assert (type(block[0]), set(vars(block[0]))) == (nn.Dropout, before)
