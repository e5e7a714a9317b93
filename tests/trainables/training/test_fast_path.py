"""The fast path computes what the plain one does."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.support.jobs import TRAINED, complete
from tests.trainables.training import regression
from trainables.batching.config import WindowConfig
from trainables.batching.corpus import load_corpus
from trainables.models.saved import SavedModel
from trainables.tasks.span import SpanTask, span_losses
from trainables.training.config import OptimizerConfig
from trainables.training.device import Device
from trainables.training.fast_path import compiling, repeated_blocks
from trainables.training.loop import Trainer
from trainables.training.optimizers import FIRST_SCALE

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="CUDA graphs need a GPU")


@pytest.fixture
def endings(monkeypatch):
    """The note and the graphs that each trainer had at its end, where it lets go of the graphs."""
    kept, end = [], Trainer.end
    monkeypatch.setattr(Trainer, "end", lambda self: kept.append((self.note, self.fast_path.graphs)) or end(self))
    return kept


@pytest.mark.slow
@pytest.mark.parametrize("case", ["scratch", "hub"])
def test_compiled_blocks_give_the_plain_loss_and_gradients(make_job, sample, cache, compile_with, case):
    if not torch.cuda.is_available():
        compile_with("aot_eager")  # traces the same code, without a minute in the C++ compiler
    job = make_job(case, dropout=0, examples=8, rungs=())
    complete(job)
    device = replace(Device.choose(), bf16=False, fp16=False)
    corpus = load_corpus(job.trial.folder.model, sample, cache)
    model = SavedModel.load(job.trial.folder.model).model
    batch = device.put(SpanTask(corpus, WindowConfig(), device, 0).trainer(model, OptimizerConfig())._batches(0))

    def loss_and_gradients():
        loss = span_losses(model, batch, 1.0)["loss"]
        return loss, torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)

    blocks, before = repeated_blocks(model), torch._dynamo.utils.counters["stats"]["unique_graphs"]
    with compiling(blocks):
        fast = loss_and_gradients()
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] > before
    torch.testing.assert_close(fast, loss_and_gradients(), rtol=2e-3, atol=2e-4)


@pytest.mark.slow
def test_the_next_trial_compiles_nothing_for_other_rates_weights_and_temperatures(make_job, compile_with):
    compile_with("eager")
    torch._dynamo.reset()
    counters, first = torch._dynamo.utils.counters["stats"], {"fast_path": "compiled", "examples": 24, "rungs": ()}
    searched = {"learning_rate": 1e-3, "mask_rate": 0.4, "temperature": 0.7, "all_tokens_weight": 3, "samples": 2}
    compiled = [counters["unique_graphs"]]
    for changes in (first, first | searched):
        assert {report.note for report in complete(make_job("pretrain", **changes))} == {""}
        compiled.append(counters["unique_graphs"])
    assert compiled[0] < compiled[1] == compiled[2]


def test_where_compiling_fails_the_trial_runs_plainly_and_says_so(make_job, compile_with):
    def no_compiler(graph, inputs):
        raise OSError("no compiler")

    compile_with(no_compiler)
    reports, plain = (complete(make_job("scratch", dropout=0, fast_path=way)) for way in ("compiled", "plain"))
    assert "Compiling failed" in reports[0].note
    assert reports[-1].metrics["train_loss"] == pytest.approx(plain[-1].metrics["train_loss"], rel=0.02)


@needs_gpu
@pytest.mark.parametrize("case", TRAINED)
def test_a_captured_trial_learns_as_a_plain_one(make_job, endings, case):
    plain, fast = (make_job(case, dropout=0, examples=480, fast_path=way) for way in ("plain", "compiled"))
    expected = [report.metrics["train_loss"] for report in complete(plain)]
    reports = complete(fast)
    note, graphs = endings[-1]
    assert note == ""
    assert graphs.count
    assert np.mean([report.metrics["train_loss"] for report in reports]) == pytest.approx(np.mean(expected), rel=0.05)


@needs_gpu
@pytest.mark.parametrize("optimizer", ["muon", "adamw", "adadelta"])
def test_a_graph_follows_the_batch_the_schedule_and_the_average(optimizer):
    def trained(way):
        torch.manual_seed(0)
        model = torch.nn.ModuleDict({"blocks": torch.nn.Linear(8, 8)})
        config = OptimizerConfig(examples=30, batch_size=1, optimizer=optimizer, average_decay=0.9, fast_path=way)
        trainer = Trainer(
            model,
            lambda batch: {"loss": (model["blocks"](batch["x"]) - 1).square().mean()},
            lambda step: {"x": np.random.default_rng(step).normal(size=(16 + step % 3, 8)).astype("f4")},
            config,
            replace(Device.choose(), bf16=False, fp16=False),
        )
        return trainer.train_until(30), model.state_dict(), trainer.average.averages

    torch.testing.assert_close(trained("graphs"), trained("plain"), rtol=1e-4, atol=1e-5)


@needs_gpu
@pytest.mark.parametrize("optimizer", ["muon", "adamw", "adadelta"])
def test_a_graph_in_fp16_skips_a_step_that_overflows(optimizer):
    def losses(step):
        return 1e6 if step == 12 else 1.0

    fast, plain = (
        regression.trained(regression.regression(optimizer, True, losses=losses, target="cuda", fast_path=way), 20)
        for way in ("graphs", "plain")
    )
    assert (fast.fast_path.graphs.count, fast.loss_scale.scale.item()) == (1, FIRST_SCALE / 2)
    torch.testing.assert_close(fast.model.state_dict(), plain.model.state_dict(), rtol=1e-2, atol=1e-3)


@needs_gpu
def test_a_model_that_waits_for_the_gpu_runs_without_graphs():
    model = torch.nn.Linear(1, 1)
    trainer = Trainer(
        model,
        lambda batch: {"loss": model(batch["x"]).sum() * batch["x"].item()},
        lambda _: {"x": np.float32([[1]])},
        OptimizerConfig(batch_size=1, fast_path="graphs"),
        Device.choose(),
    )
    trainer.train_until(4)
    assert (trainer.step, trainer.fast_path.graphs) == (4, None)
    assert "without CUDA graphs" in trainer.fast_path.note


@needs_gpu
def test_after_a_broken_capture_plain_steps_still_draw_random_numbers():
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Dropout(0.5))
    model[0].weight.register_hook(lambda gradient: gradient + 0 * gradient.sum().item())  # only the backward waits
    trainer = Trainer(
        model,
        lambda batch: {"loss": model(batch["x"]).float().square().mean()},
        lambda _: {"x": np.ones((1, 8), "f4")},
        OptimizerConfig(batch_size=1, fast_path="graphs"),
        Device.choose(),
    )
    trainer.train_until(4)
    assert (trainer.step, trainer.fast_path.graphs) == (4, None)
    assert "Capturing a step failed" in trainer.fast_path.note


@needs_gpu
def test_a_captured_trial_resumes(make_job):
    unbroken, broken = (make_job("bidaf", dropout=0, fast_path="graphs") for _ in range(2))
    next(report for report in broken.run() if report.examples > 60)
    losses = [complete(job)[-1].metrics["train_loss"] for job in (unbroken, broken)]
    assert losses[0] == pytest.approx(losses[1], rel=0.02)
