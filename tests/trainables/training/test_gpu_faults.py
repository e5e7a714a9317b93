"""What goes wrong on a GPU, in torch's own words, with stand-ins for the compiler, the graphs and cuBLAS."""

import subprocess
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tests.trainables.training.regression import BATCH_SIZE, assert_same, regression, state_of, trained
from tests.trainables.training.stand_in_graphs import Recording, capturing, give_graphs
from trainables.core.job import _ending
from trainables.inference.torch_backend import classify
from trainables.training import fast_path
from trainables.training.device import Device

NO_HANDLE = "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"
NOT_PERMITTED = "CUDA error: operation not permitted when stream is capturing"


def before_forward(trainer, action):
    losses = trainer._losses
    trainer._losses = lambda batch: action(batch) or losses(batch)


def failing(error, when):
    def fail(*arguments):
        if when(*arguments):
            raise error

    return fail


def assert_as_plain(trainer, steps=5):
    assert_same(state_of(trained(trainer, steps)), state_of(trained(regression(), steps)))


@pytest.fixture
def graphed(monkeypatch):
    return give_graphs(regression(), monkeypatch)


@pytest.fixture
def compiled(monkeypatch):
    """A trainer that believes itself compiled."""
    trainer = regression()
    monkeypatch.setattr(fast_path, "compiling", lambda blocks: lambda function: function)
    trainer.fast_path.blocks = [trainer.model["blocks"]]
    return trainer


@pytest.mark.parametrize(
    "error",
    [
        RuntimeError("Failed to find C compiler. Please specify via CC environment variable."),
        RuntimeError("Triton Error [CUDA]: device kernel image is invalid"),
        subprocess.CalledProcessError(1, "gcc"),
        AssertionError(),
        PermissionError(13, "Permission denied", ".triton"),
    ],
    ids=repr,
)
def test_compiled_code_that_fails_in_the_backward_pass_is_left(compiled, error):
    compiled.model["blocks"].weight.register_hook(failing(error, lambda _: compiled.fast_path.blocks))
    assert_as_plain(compiled)
    assert compiled.note == f"Compiling failed, so the model runs uncompiled ({str(error) or 'AssertionError'})."


def test_uncompiled_kernels_get_a_first_step_before_they_are_captured(compiled, monkeypatch):
    trained(give_graphs(compiled, monkeypatch), 1)
    before_forward(compiled, failing(OSError(), lambda _: compiled.fast_path.blocks))
    assert [trained(compiled, steps).fast_path.graphs.count for steps in (2, 3)] == [0, 1]
    assert_as_plain(compiled)


def test_an_error_of_the_model_is_raised_as_it_is(compiled, monkeypatch):
    before_forward(give_graphs(compiled, monkeypatch), failing(KeyError("x"), lambda _: True))
    with pytest.raises(KeyError):
        trained(compiled, 1)


def test_a_step_that_fails_after_weights_have_moved_is_not_taken_again(compiled):
    compiled.optimizers[-1].register_step_pre_hook(failing(OSError(), lambda *_: compiled.fast_path.blocks))
    with pytest.raises(OSError):
        trained(compiled, 1)


def test_a_broken_capture_leaves_plain_steps_and_a_generator_that_draws(graphed, monkeypatch):
    generator = SimpleNamespace(state="ready", clone_state=lambda: "ready")
    generator.graphsafe_set_state = lambda state: setattr(generator, "state", state)

    @contextmanager
    def never_ending(*arguments, **options):
        generator.state = "capturing"
        try:
            with capturing(*arguments, **options):
                yield
        finally:
            raise torch.AcceleratorError("CUDA error: operation failed due to a previous error during capture")

    monkeypatch.setattr(torch.cuda, "graph", never_ending)
    monkeypatch.setattr(torch.cuda, "default_generators", (generator,))
    refuse = failing(torch.AcceleratorError(f"{NOT_PERMITTED}\nSearch for it."), lambda *_: Recording.is_capturing)
    graphed.optimizers[-1].register_step_pre_hook(refuse)
    assert_as_plain(graphed)
    assert graphed.note == f"Capturing a step failed ({NOT_PERMITTED}), so it runs without CUDA graphs."
    assert generator.state == "ready"


def test_a_wait_at_a_later_shape_is_found_before_its_capture(graphed, monkeypatch):
    modes, batches = ["default"], graphed._batches
    monkeypatch.setattr(torch.cuda, "set_sync_debug_mode", modes.append)
    graphed._batches = lambda step: {name: rows[: 4 if step < 2 else 3] for name, rows in batches(step).items()}
    waited = RuntimeError("called a synchronizing CUDA operation")
    before_forward(graphed, failing(waited, lambda batch: len(batch["x"]) == 3 and modes[-1] == "error"))
    assert trained(graphed, 4).note == "This model waits for the GPU within a step, so it runs without CUDA graphs."


def test_a_graph_shares_no_workspace_with_work_outside_it(graphed, monkeypatch):
    """cuBLAS keeps a stream's workspace until it is cleared, as the end of any graph of that stream does."""
    kept, uses = {}, []
    monkeypatch.setattr(torch._C, "_cuda_clearCublasWorkspaces", kept.clear)

    def multiply(batch):
        place = "pool" if Recording.is_capturing else "outside"
        uses.append((place, kept.setdefault("allocated", place)))

    before_forward(graphed, multiply)
    trained(graphed, 3)
    multiply(None)
    assert set(uses) == {("outside", "outside"), ("pool", "pool")}


@pytest.mark.parametrize(
    "error",
    [
        RuntimeError(NO_HANDLE),
        RuntimeError("cuDNN error: CUDNN_STATUS_ALLOC_FAILED"),
        RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"),
        RuntimeError("CUDA driver error: CUDA_ERROR_OUT_OF_MEMORY"),
        RuntimeError("Triton Error [CUDA]: out of memory"),
        torch.AcceleratorError("CUDA error: out of memory"),
        RuntimeError("DefaultCPUAllocator: not enough memory: you tried to allocate 8 bytes."),
        RuntimeError("std::bad_alloc"),
    ],
    ids=str,
)
def test_every_library_that_finds_no_memory_splits_the_batch(error, monkeypatch):
    monkeypatch.setattr("gc.collect", lambda: None)
    before_forward(trainer := regression(), failing(error, lambda batch: len(batch["x"]) == BATCH_SIZE))
    assert trained(trainer, 1).micro_batches == 2
    assert _ending(error, 0).kind == "out_of_memory"


def test_another_error_of_cublas_is_no_lack_of_memory():
    assert _ending(RuntimeError(NO_HANDLE.replace("ALLOC", "EXECUTION")), 0).kind == "failed"


def test_scoring_gives_torchs_cache_back_to_cublas(monkeypatch):
    cached = ["block"]
    monkeypatch.setattr(torch.cuda, "empty_cache", cached.clear)
    no_handle = failing(RuntimeError(NO_HANDLE), lambda: cached)
    device = replace(Device.choose(), evaluation_batch=16)
    assert device.within_memory(lambda smaller: no_handle() or smaller.evaluation_batch) == 8


@pytest.mark.parametrize("is_users_choice", [True, False])
def test_training_and_answering_go_without_cudnns_attention(is_users_choice):
    from torch.nn.attention import SDPBackend, sdpa_kernel

    is_enabled, seen = torch.backends.cuda.cudnn_sdp_enabled, []
    before_forward(trainer := regression(), lambda _: seen.append(is_enabled()))
    windows = SimpleNamespace(lengths=np.array([8]), question=np.array([0]), gather=lambda *_: {})
    with nullcontext() if is_users_choice else sdpa_kernel(SDPBackend.MATH):
        trained(trainer, 1)
        classify(lambda _: seen.append(is_enabled()) or torch.zeros(1), windows, trainer.device)
        assert (seen, is_enabled()) == ([False, False], is_users_choice)
