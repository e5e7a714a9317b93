"""The contract that every stage keeps."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from search_spaces.loading import built_in_searches, load_search
from tests.helpers import TINY_MODEL
from trainables.data.dataset import prepare_dataset
from trainables.data.encoded import EncodedSplit
from trainables.data.examples import UNPLACED
from trainables.data.sources import find_source
from trainables.errors import InputError
from trainables.job import Job
from trainables.models.saved import SavedModel
from trainables.stages.base import Trial, TrialFolder
from trainables.stages.registry import BUILT_IN, find_stage
from trainables.storage import folder_fingerprint, read_record
from trainables.training.device import Device
from trainables.training.loop import Trainer

SHORT = {"examples": 160, "batch_size": 8, "dropout": 0.1}
CONFIGS = {
    "pretrain": SHORT | TINY_MODEL | {"block_length": 32, "probe_examples": 32},
    "finetune": SHORT,
    "scratch": SHORT | TINY_MODEL,
}
OBJECTIVES = ["mlm", "all_tokens", "replaced_tokens", "denoising"]
CONFIGS |= {f"pretrain {objective}": CONFIGS["pretrain"] | {"objective": objective} for objective in OBJECTIVES[2:]}
each_stage = pytest.mark.parametrize("stage", list({**BUILT_IN, **CONFIGS}))


def complete(job):
    reports = list(job.run())
    assert reports[-1].kind == "complete", reports[-1].error
    return reports


@pytest.fixture(scope="module")
def make_job(sample, cache, tmp_path_factory):
    inputs = {}

    def make(stage, dataset=sample, rungs=(40,), **changes):
        folder = TrialFolder(tmp_path_factory.mktemp("trial"))
        return Job(
            stage.split()[0], CONFIGS[stage] | changes, Trial(dataset, cache, folder, dict(inputs), rungs, seed=0)
        )

    parent = make("pretrain")
    complete(parent)
    inputs["encoder"] = parent.trial.folder.model
    return make


@pytest.fixture(scope="module")
def dev_is_train(tmp_path_factory, cache):
    folder = tmp_path_factory.mktemp("data")
    document = json.loads(find_source("sample").files["all"].read_text())
    for name in ("train", "dev"):
        (folder / f"{name}.json").write_text(json.dumps({"data": document["data"][:1]}))
    return prepare_dataset(find_source(str(folder)), None, cache)


@pytest.mark.parametrize("stage", ["finetune", "scratch"])
def test_a_span_stage_overfits_a_few_examples(make_job, dev_is_train, stage):
    assert complete(make_job(stage, dev_is_train, examples=1000, dropout=0, learning_rate=0.01))[-1].metrics["f1"] > 90


@pytest.mark.slow
@pytest.mark.parametrize("objective", OBJECTIVES)
def test_pretraining_lowers_its_loss(make_job, dev_is_train, objective):
    job = make_job("pretrain", dev_is_train, objective=objective, examples=1000, all_tokens_weight=1, samples=1)
    losses = [r.metrics["dev_mlm_loss"] for r in complete(job) if "dev_mlm_loss" in r.metrics]
    assert losses[-1] < losses[0] - 1


@pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU's kernels are not deterministic")
@each_stage
def test_a_resumed_trial_ends_as_an_unbroken_one(make_job, stage):
    unbroken, broken = make_job(stage), make_job(stage)
    expected = complete(unbroken)
    next(report for report in broken.run() if report.examples > 60)
    resumed = complete(broken)
    assert [replace(r, seconds=0) for r in resumed] == [replace(r, seconds=0) for r in expected]
    assert folder_fingerprint(broken.trial.folder.model) == folder_fingerprint(unbroken.trial.folder.model)


def test_resuming_trains_only_what_is_left(make_job, monkeypatch):
    job, steps, take_step = make_job("scratch"), [], Trainer._take_step
    next(report for report in job.run() if report.kind == "rung")
    monkeypatch.setattr(Trainer, "_take_step", lambda self: steps.append(self.step) or take_step(self))
    complete(job)
    assert steps == list(range(5, 20))


@pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU's kernels are not deterministic")
def test_the_probe_leaves_pretraining_untouched(make_job):
    probed, unprobed = make_job("pretrain"), make_job("pretrain", rungs=())
    assert complete(probed)[-1].metrics["f1_area"] == complete(unprobed)[-1].metrics["f1_area"]
    assert folder_fingerprint(probed.trial.folder.model) == folder_fingerprint(unprobed.trial.folder.model)


def test_finetuning_starts_from_its_parents_weights(make_job):
    job = make_job("finetune", learning_rate=1e-9)
    complete(job)
    parent, child = (SavedModel.load(f).model.encoder for f in (job.trial.inputs["encoder"], job.trial.folder.model))
    torch.testing.assert_close(child.state_dict(), parent.state_dict())


@pytest.mark.parametrize("stage", ["finetune", "scratch"])
def test_a_saved_model_stands_alone_and_reproduces_its_score(make_job, dev_is_train, tmp_path, stage):
    job = make_job(stage, dev_is_train, examples=320)
    reported = complete(job)[-1].metrics
    moved = shutil.move(job.trial.folder.model, tmp_path / "elsewhere")
    scores = find_stage(stage).score(moved, dev_is_train, "dev")
    assert scores == {name: reported[name] for name in scores}
    assert scores["f1"] > scores["abstain_f1"]
    with np.load(job.trial.folder.dev_spans) as spans:
        assert spans["ids"].tolist() == [question.id for question in dev_is_train.split("dev").questions]
        assert (spans["starts"] < spans["ends"]).all()


def test_a_model_in_a_newer_format_is_refused(make_job, tmp_path):
    copy = shutil.copytree(make_job("finetune").trial.inputs["encoder"], tmp_path / "copy")
    (copy / "model.json").write_text('{"format": 2}')
    with pytest.raises(InputError, match="Upgrade Spantune"):
        SavedModel.load(copy)


@each_stage
def test_a_huge_learning_rate_is_reported_as_divergence(make_job, stage):
    assert list(make_job(stage, learning_rate=1e30).run())[-1].kind == "diverged"


@pytest.mark.slow
@each_stage
def test_every_stage_runs_in_bf16(make_job, monkeypatch, stage):
    plain = complete(make_job(stage))[-1].metrics["train_loss"]
    device = replace(Device.choose(), bf16=True, pad_to_multiple=64)
    monkeypatch.setattr(Device, "choose", lambda: device)
    assert complete(make_job(stage))[-1].metrics["train_loss"] == pytest.approx(plain, rel=0.15)


@each_stage
def test_no_step_reads_a_value_back_from_the_device(make_job, monkeypatch, stage):
    operations, take_step = set(), Trainer._take_step

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            operations.add(function.overloadpacket.__name__)
            return function(*args, **(kwargs or {}))

    def recorded(trainer):
        with Recorder():
            return take_step(trainer)

    monkeypatch.setattr(Trainer, "_take_step", recorded)
    complete(make_job(stage, examples=16, rungs=()))
    assert "mm" in operations
    assert not operations & {"_local_scalar_dense", "item", "nonzero", "masked_select"}


@pytest.mark.slow
@pytest.mark.parametrize("objective", ["mlm", "replaced_tokens"])
def test_augmentation_adds_new_unanswerable_questions_once_for_each_parent(make_job, sample, cache, objective):
    parent = make_job("pretrain", objective=objective)
    complete(parent)
    before = set(cache.glob("augmented-*"))
    for rate in (1e-9, 2e-9):
        job = make_job("finetune", augment_samples=2, learning_rate=rate)
        job.trial.inputs["encoder"] = parent.trial.folder.model
        complete(job)
    (folder,) = set(cache.glob("augmented-*")) - before
    made, real = read_record(folder / "questions.json")["questions"], sample.split("train").questions
    labels, sources = EncodedSplit.load(folder / "train").labels, {question.id: question for question in real}
    assert len(real) < len(made) <= 2 * len(real)
    assert (labels["first"][len(real) :] == UNPLACED).all()
    for (name, text), label in zip(made.items(), labels[len(real) :], strict=True):
        source = sources[name.partition("+")[0]]
        assert label["context"] == len(labels) + source.context
        assert text.lower().replace(" ", "") != source.text.lower().replace(" ", "")
    # Finetuning starts from the parent, not from the copy that was tuned on questions.
    start, child = (SavedModel.load(each.trial.folder.model).model.encoder for each in (parent, job))
    torch.testing.assert_close(child.state_dict(), start.state_dict())


@pytest.mark.slow
@pytest.mark.parametrize("search", built_in_searches())
def test_the_paper_scale_takes_real_steps(make_job, search):
    few = {"examples": 2, "batch_size": 1, "probe_examples": 1, "probe_batch_size": 1, "augment_questions": 1}
    parent = None
    for phase in load_search(search, "paper").phases.values():
        config = {key: few.get(key, value) for key, value in phase.config.items()}
        job = make_job(phase.stage, rungs=(), **config | ({"block_length": 64} if "block_length" in config else {}))
        job.trial.inputs["encoder"] = parent
        complete(job)
        parent = job.trial.folder.model
    blocks = SavedModel.load(parent).model.encoder.blocks
    assert sum(parameter.numel() for parameter in blocks.parameters()) == 85_054_464  # as in RoBERTa-base
