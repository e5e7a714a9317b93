"""Memory that runs out under CUDA graphs, with a stand-in for them."""

from contextlib import contextmanager

import pytest
import torch

from tests.trainables.training.regression import BATCH_SIZE, assert_same, regression, state_of, trained
from tests.trainables.training.stand_in_graphs import Recording, capturing, give_graphs


def run_out(monkeypatch, owner, method, when):
    original = getattr(owner, method)

    def limited(*arguments):
        if when(*arguments):
            raise torch.OutOfMemoryError("CUDA out of memory")
        return original(*arguments)

    monkeypatch.setattr(owner, method, limited)


@pytest.fixture(params=[False, True], ids=["fp32", "fp16"])
def pair(request, monkeypatch):
    """A trainer with graphs, and one without."""
    return give_graphs(regression(fp16=request.param), monkeypatch), regression(fp16=request.param)


def assert_goes_on_whole_without_graphs(trainer, plain):
    assert_same(state_of(trained(trainer, 5)), state_of(trained(plain, 5)))
    assert (trainer.fast_path.graphs, trainer.micro_batches) == (None, 1)
    assert trainer.note == "A trial is short of memory, so it runs without CUDA graphs."


def test_a_batch_that_fits_without_the_graphs_stays_whole(pair, monkeypatch):
    run_out(monkeypatch, pair[0], "_forward", lambda batch: Recording.is_capturing)
    assert_goes_on_whole_without_graphs(*pair)


def test_an_optimizer_that_runs_out_in_a_capture_fails_no_trial(pair, monkeypatch):
    run_out(monkeypatch, pair[0].optimizers[-1], "step", lambda: Recording.is_capturing)
    assert_goes_on_whole_without_graphs(*pair)


def test_nor_does_it_when_ending_the_broken_capture_raises_another_error(pair, monkeypatch):
    @contextmanager
    def ending_badly(*arguments, **options):
        try:
            with capturing(*arguments, **options):
                yield
        finally:
            raise RuntimeError("CUDA error: operation failed due to a previous error during capture")

    monkeypatch.setattr(torch.cuda, "graph", ending_badly)
    run_out(monkeypatch, pair[0].optimizers[-1], "step", lambda: Recording.is_capturing)
    assert_goes_on_whole_without_graphs(*pair)


def test_the_batch_is_split_only_once_the_graphs_are_gone(pair, monkeypatch):
    trainer, tried = pair[0], []

    def is_too_large(batch):
        tried.append((trainer.fast_path.graphs is not None, len(batch["x"])))
        return len(batch["x"]) > BATCH_SIZE // 2

    run_out(monkeypatch, trainer, "_forward", is_too_large)
    trained(trainer, 1)
    assert tried == [(True, 4), (False, 4), (False, 2), (False, 2)]


def test_a_step_that_has_really_moved_some_weights_is_not_taken_again(pair, monkeypatch):
    run_out(monkeypatch, pair[0].optimizers[-1], "step", lambda: pair[0].fast_path.graphs is not None)
    with pytest.raises(torch.OutOfMemoryError):
        trained(pair[0], 1)
