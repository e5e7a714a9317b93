"""The contract that every stage keeps."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from search_spaces.loading import built_in_searches, load_search
from search_spaces.schema import origins
from tests.support.jobs import CASES, CONFIGS, TRAINED, complete, without_timings
from trainables.core.checksums import folder_fingerprint
from trainables.core.errors import InputError
from trainables.core.stage import find_stage
from trainables.datasets.dataset import prepare_dataset
from trainables.datasets.sources import find_source
from trainables.inference.answering import predict_split, threshold_of
from trainables.models.saved import SavedModel
from trainables.scoring.spans import NBestSpans
from trainables.training.device import Device
from trainables.training.loop import Trainer

each_trained_stage = pytest.mark.parametrize("case", TRAINED)
on_a_cpu = pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU's kernels are not deterministic")
# Paper 1's encoder is RoBERTa-base's, and ALBERT-base has 11.7 million weights, with the pooler that a solver drops.
PAPER_SIZES = {"scratch": 85_054_464, "finetune": 85_054_464, "hub": 11_092_992, "hub_classifier": 11_683_584}


def listing(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_a_stage_overfits_and_its_model_stands_alone_and_a_second_run_hits_the_cache(
    make_job, dev_is_train, cache, tmp_path, case
):
    changes = {"examples": 1000, "dropout": 0} if case in TRAINED else {}
    changes |= {"learning_rate": 0.01} if case.startswith(("scratch", "finetune", "pretrain cloze")) else {}
    changes |= {"examples": 1600} if case == "hub_classifier" else {}
    changes |= {"optimizer": "adam"} if case == "bidaf" else {}  # Adadelta takes thousands of steps to pick up speed
    job = make_job(case, dev_is_train, **changes)
    reports, stage = complete(job), find_stage(job.stage)
    reported, moved = reports[-1].metrics, shutil.move(job.trial.folder.model, tmp_path / "elsewhere")
    assert {report.device for report in reports} <= {Device.choose(bf16).description for bf16 in (False, True)}

    if "answers" in stage.makes:
        assert min(reported["f1"], reported.get("accuracy", 100)) > 90
        again = predict_split(moved, dev_is_train.split("dev"))
        scores = again.metrics(dev_is_train.split("dev"), threshold_of(moved))
        assert scores == {name: reported[name] for name in scores}
        saved = NBestSpans.load(job.trial.folder.dev_spans, dev_is_train.key)
        assert again.texts(dev_is_train.split("dev")) == saved.texts(dev_is_train.split("dev"))
        np.testing.assert_allclose(again.confidence, saved.confidence, atol=1e-4)
    else:
        key = "train_loss" if case.endswith("cloze") else "dev_mlm_loss"  # cloze's dev questions are of another kind
        losses = [report.metrics[key] for report in reports if key in report.metrics]
        assert losses[-1] < losses[0] - 0.8
        SavedModel.load(moved).save(tmp_path / "again")
        assert folder_fingerprint(tmp_path / "again") == folder_fingerprint(moved)

    before = listing(cache)
    length = changes["examples"] if case.endswith("cloze") else 8  # it makes up as many questions as it trains on
    complete(make_job(case, dev_is_train, **({"examples": length, "rungs": ()} if case in TRAINED else {})))
    assert listing(cache) == before


@on_a_cpu
@each_trained_stage
def test_a_resumed_trial_ends_as_an_unbroken_one(make_job, case):
    unbroken, broken = (make_job(case, examples=80) for _ in range(2))
    expected = complete(unbroken)
    next(report for report in broken.run() if report.examples > 50)
    resumed = complete(broken)
    assert without_timings(resumed) == without_timings(expected)
    assert folder_fingerprint(broken.trial.folder.model) == folder_fingerprint(unbroken.trial.folder.model)


def test_resuming_trains_only_what_is_left(make_job, monkeypatch):
    job, steps, take_step = make_job("scratch"), [], Trainer.take_step
    next(report for report in job.run() if report.kind == "rung")
    monkeypatch.setattr(Trainer, "take_step", lambda self, limit: steps.append(self.step) or take_step(self, limit))
    complete(job)
    assert steps == list(range(5, 20))


@on_a_cpu
def test_the_probe_leaves_pretraining_untouched(make_job):
    probed, unprobed = make_job("pretrain"), make_job("pretrain", rungs=())
    assert complete(probed)[-1].metrics["f1_area"] == complete(unprobed)[-1].metrics["f1_area"]
    assert folder_fingerprint(probed.trial.folder.model) == folder_fingerprint(unprobed.trial.folder.model)


def test_finetuning_starts_from_its_parents_weights(make_job):
    job = make_job("finetune", learning_rate=1e-9)
    complete(job)
    parent, child = (SavedModel.load(f).model.encoder for f in (job.trial.inputs["encoder"], job.trial.folder.model))
    torch.testing.assert_close(child.state_dict(), parent.state_dict())


def test_a_model_in_a_newer_format_is_refused(make_job, tmp_path):
    copy = shutil.copytree(make_job("finetune").trial.inputs["encoder"], tmp_path / "copy")
    (copy / "model.json").write_text('{"format": 99}')
    with pytest.raises(InputError, match="Upgrade Spantune"):
        SavedModel.load(copy)


@each_trained_stage
def test_a_huge_learning_rate_is_reported_as_divergence(make_job, case):
    assert list(make_job(case, learning_rate=1e30, adadelta_rate=1e38).run())[-1].kind == "diverged"


@pytest.mark.slow
@each_trained_stage
def test_every_stage_runs_in_bf16(make_job, monkeypatch, case):
    fp32 = {} if case.startswith("pretrain") else {"cpu_bf16": False}
    plain, rounded = (make_job(case, examples=24, rungs=(), dropout=0, **fp32) for _ in range(2))
    expected = complete(plain)[0].metrics["train_loss"]
    device = replace(Device.choose(), bf16=True, pad_to_multiple=32)
    monkeypatch.setattr(Device, "choose", lambda cpu_bf16=False: device)
    assert complete(rounded)[0].metrics["train_loss"] == pytest.approx(expected, rel=0.05)


@each_trained_stage
def test_no_step_reads_a_value_back_from_the_device(make_job, monkeypatch, case):
    operations, take_step = set(), Trainer.take_step

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            operations.add(function.overloadpacket.__name__)
            return function(*args, **(kwargs or {}))

    def recorded(*arguments):
        with Recorder():
            return take_step(*arguments)

    job = make_job(case, examples=16, rungs=())
    monkeypatch.setattr(Trainer, "take_step", recorded)
    complete(job)
    assert "mm" in operations
    assert not operations & {"_local_scalar_dense", "item", "nonzero", "masked_select"}


@pytest.mark.slow
def test_every_paper_scale_takes_real_steps(make_job, cache, monkeypatch):
    few = {"examples": 2, "batch_size": 1, "probe_examples": 1, "probe_batch_size": 1, "augment_questions": 1}
    few |= {"block_length": 64}
    monkeypatch.setattr("trainables.inference.finishing.TIMED_QUESTIONS", 1)
    monkeypatch.setattr("trainables.tasks.pretraining.DEV_BATCH_SIZE", 1)
    monkeypatch.setattr("trainables.tasks.pretraining.DEV_TOKENS", 1)
    dataset, trained = prepare_dataset(find_source("sample"), 3, cache), {}
    for search in built_in_searches().keys() - {"adapt", "cloze", "shrink"}:  # no paper has a scale for them
        # The layers are all alike, so one search trains all twelve, and the others train two.
        models, thinner = {}, 1 if search == "electra" else 6
        for name, phase in load_search(search, "paper").phases.items():
            config = {key: few.get(key, value) for key, value in phase.config.items()}
            config |= {"vectors": "TINY"} if config.get("vectors") else {}  # GloVe 840B is a 2 GB download
            if "layers" in config:
                assert config["layers"] == 12
                config["layers"] //= thinner
            inputs = {
                f"{role}_{number}" if role == "members" else role: models[origin.phase]
                for number, (role, origin) in enumerate(origins(phase), start=1)
            }
            key = repr((phase.stage, config, inputs))  # several searches train the same solver
            if key not in trained:
                monkeypatch.setitem(CONFIGS, phase.stage, config | ({"examples": 1} if "rule" in config else {}))
                job = make_job(phase.stage, dataset, rungs=(), inputs=inputs)
                assert complete(job)[-1].metrics["questions"] == 3
                trained[key] = job.trial.folder.model
                if phase.stage in PAPER_SIZES:
                    encoder = SavedModel.load(trained[key]).model.encoder
                    part, copies = (encoder.blocks, thinner) if hasattr(encoder, "blocks") else (encoder, 1)
                    assert copies * sum(each.numel() for each in part.parameters()) == PAPER_SIZES[phase.stage]
            models[name] = trained[key]
