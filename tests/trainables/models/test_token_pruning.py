import numpy as np
import pytest
import torch

from tests.support.solvers import solver_of, window_of
from trainables.models.config import BERT_LIKE
from trainables.models.token_pruning import PruningSolver, token_shares
from trainables.tasks.config import DistillationConfig
from trainables.tasks.distillation import Reference, distillation_losses


def batch_of(*lengths):
    windows = [window_of(length) for length in lengths]
    padded = {name: [np.pad(x[name][0], (0, max(lengths) - x[name].size)) for x in windows] for name in windows[0]}
    return {name: torch.from_numpy(np.stack(rows)) for name, rows in padded.items()}


def pruning_solver(kind="bert"):
    solver = PruningSolver(solver_of(kind), 1)
    solver.routers.data.normal_(std=0.1)
    return solver


def taught(batch, token):
    """The batch, with a teacher and a label that are sure of this one token."""
    span, label = torch.tensor([[0, token]]), torch.tensor([token])
    teacher = {"taught_first": span, "taught_last": span, "taught_scores": torch.tensor([[-30.0, 0.0]])}
    return batch | teacher | {"answer_first": label, "answer_last": label, "is_labelled": torch.tensor([True])}


def test_the_shares_fall_evenly_over_the_top_layers():
    assert token_shares(6, 0.5) == pytest.approx([1, 1, 1, 0.7, 0.4, 0.1])
    assert token_shares(3, 0) == [1, 1, 1]


@pytest.mark.parametrize("kind", BERT_LIKE)
def test_with_no_pruning_it_is_the_solver_of_transformers(kind):
    solver, batch = solver_of(kind), batch_of(50, 30)
    torch.testing.assert_close(PruningSolver(solver)(batch), solver(batch), atol=1e-4, rtol=1e-4)


def test_a_window_is_pruned_alike_alone_and_in_a_padded_batch():
    solver, lengths = pruning_solver(), (300, 60, 8)
    together = solver.read(batch_of(*lengths))
    assert [each.present.sum(dim=1).tolist()[:2] for each in together.layers] == [[165, 33], [30, 20]]
    for row, length in enumerate(lengths):
        alone = torch.cat(solver(batch_of(length)))
        torch.testing.assert_close(torch.stack(together[:2])[:, row, :length], alone, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("copies_states", [False, True])
def test_the_loss_in_bf16_is_that_in_fp32_and_has_gradients(copies_states):
    solver, batch = pruning_solver(), taught(batch_of(20), 0)
    reference = Reference(PruningSolver(solver_of("roberta")), [0, 1]) if copies_states else None
    exact = distillation_losses(solver, reference, DistillationConfig(), batch)["loss"]
    with torch.autocast("cpu", torch.bfloat16):
        loss = distillation_losses(solver, reference, DistillationConfig(), batch)["loss"]
    loss.backward()
    assert loss != exact and loss.item() == pytest.approx(exact.item(), rel=0.05)
    assert all(each.grad.isfinite().all() for each in solver.encoder.pretrained.encoder.parameters())


def test_a_router_learns_to_keep_the_answer_that_it_had_pruned():
    solver, batch = pruning_solver(), batch_of(200)
    scores = solver.embed(batch).states[0] @ solver.routers[0]
    token = int(scores.masked_fill(~(batch["opens"] & batch["closes"] & batch["in_context"])[0], torch.inf).argmin())
    before = distillation_losses(solver, None, DistillationConfig(), taught(batch, token))
    assert solver(batch)[0][0, token] < -25 and before["label_loss"] == 0
    optimizer = torch.optim.Adam(solver.parameters(), 0.01)
    for _ in range(60):
        distillation_losses(solver, None, DistillationConfig(), taught(batch, token))["loss"].backward()
        optimizer.step()
        optimizer.zero_grad()
    assert [int(side.argmax()) for side in solver(batch)] == [token, token]


def test_hidden_states_are_compared_at_the_places_that_are_kept():
    solver = pruning_solver()
    solver.shares = [1, 0.1]  # Pruning only the top layer changes no state that is computed.
    reference = Reference(PruningSolver(solver), [0, 1])
    losses = distillation_losses(solver, reference, DistillationConfig(), taught(batch_of(200), 9))
    assert losses["hidden_loss"] < 1e-9 and "router_loss" not in losses
