"""The setting `model`: checkpoints and our own models as starting weights, against `transformers` itself."""

import json
import shutil
from unittest.mock import Mock

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file

from tests.support.jobs import complete, save_reader
from tests.support.saved_models import score_saved_model
from trainables.batching.config import WindowConfig
from trainables.batching.encoded import EncodedSplit
from trainables.batching.windows import Windows
from trainables.core.checksums import file_fingerprint, fingerprint, folder_fingerprint
from trainables.core.errors import InputError
from trainables.core.stage import find_stage
from trainables.models.config import ModelRecord
from trainables.models.pretrained import fetch_encoder, fetch_reader
from trainables.models.saved import SavedModel
from trainables.stages.base import fetch_model

STANDING_STILL = {"examples": 8, "rungs": (), "learning_rate": 1e-12, "adadelta_rate": 1e-12, "seed": 1}


@pytest.fixture(scope="module")
def wordpiece(tiny_encoder):
    return transformers.AutoTokenizer.from_pretrained(tiny_encoder)


@torch.no_grad()
def assert_logits_equal(model, source, split):
    saved, question = SavedModel.load(model), split.questions[0]
    windows = Windows.sliding(EncodedSplit.encode(split, saved.tokenizer), WindowConfig(), np.array([0]))
    batch = {name: torch.from_numpy(each) for name, each in windows.gather(np.array([0])).items()}
    ours = saved.model.eval().span(saved.model.encoder(batch).last_hidden_state)
    pair = transformers.AutoTokenizer.from_pretrained(source)(
        question.text, split.contexts[question.context].text, return_tensors="pt", truncation=True, max_length=384
    )
    theirs = transformers.AutoModelForQuestionAnswering.from_pretrained(source)(**pair)
    torch.testing.assert_close(ours, torch.stack([theirs.start_logits, theirs.end_logits], -1), atol=1e-4, rtol=1e-4)


def test_a_checkpoints_head_is_kept_whatever_the_seed(make_job, tiny_reader, sample):
    job = make_job("hub", model=str(tiny_reader), **STANDING_STILL)
    assert "its trained span head. No weights are new." in complete(job)[0].note
    assert_logits_equal(job.trial.folder.model, tiny_reader, sample.split("dev"))


def test_a_head_that_is_new_is_said_to_be(make_job):
    assert "The span head is new, with 66 random weights." in complete(make_job("hub", **STANDING_STILL))[0].note


@pytest.mark.parametrize("case", ["scratch", "finetune", "bidaf", "bidaf_classifier", "hub", "hub_classifier"])
def test_every_stage_goes_on_from_its_own_model_on_other_data(make_job, dev_is_train, case):
    first = make_job(case, dev_is_train, examples=16, rungs=())
    complete(first)
    second = make_job(case, model=str(first.trial.folder.model), **STANDING_STILL)
    assert "No weights are new" in complete(second)[0].note
    torch.testing.assert_close(*(SavedModel.load(job.trial.folder.model).model.state_dict() for job in (first, second)))


@pytest.mark.parametrize("family", ["hub", "bidaf"])
def test_a_classifier_starts_from_its_solver(make_job, sample, family):
    solver = make_job(family, examples=16, rungs=())
    complete(solver)
    job = make_job(
        f"{family}_classifier", model="solver", inputs={"solver": solver.trial.folder.model}, **STANDING_STILL
    )
    reports = complete(job)
    assert "the input solver: the encoder. The classifier's head is new" in reports[0].note
    encoders = (SavedModel.load(each.trial.folder.model).model.encoder.state_dict() for each in (solver, job))
    torch.testing.assert_close(*encoders)
    assert score_saved_model(job.trial.folder.model, sample, "dev")["f1_area"] == reports[-1].metrics["f1_area"]


def test_a_model_of_another_family_is_refused_with_the_search_that_takes_it(tiny_reader, cache):
    stage = find_stage("scratch")
    with pytest.raises(ValueError, match=r"is a hub encoder.*adapt or albert"):
        stage.check_resources(stage.config_type(model="mine"), {"model": fetch_encoder(str(tiny_reader), cache)})


def test_an_export_in_onnx_is_refused(tmp_path):
    for name in ("export.json", "model.onnx"):
        (tmp_path / name).touch()
    with pytest.raises(InputError, match="is in ONNX, which cannot be trained"):
        fetch_model(str(tmp_path), tmp_path / "cache")


def test_an_encoder_without_a_head_is_no_reader(tiny_encoder, cache):
    with pytest.raises(InputError, match="no trained head"):
        fetch_reader(str(tiny_encoder), cache)


def test_finetuning_a_finetuned_encoder_goes_on_without_augmenting(make_job):
    parent = make_job("finetune", examples=8, rungs=())
    complete(parent)
    job = make_job("finetune", inputs={"encoder": parent.trial.folder.model}, augment_samples=1, **STANDING_STILL)
    notes = "\n".join(report.note for report in complete(job))
    assert "trained span head" in notes
    assert "augment_samples has no effect" in notes


def test_segment_ids_are_those_that_the_tokenizer_gives(sample_words, cache, sample, tmp_path):
    pieces = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "▁", *(f"▁{word}" for word in sample_words)]
    tokenizer = transformers.XLMRobertaTokenizer(vocab=[(piece, -1.0) for piece in pieces])
    source = save_reader(tmp_path, tokenizer)
    folder = fetch_reader(str(source), cache)
    assert_logits_equal(folder, source, sample.split("dev"))
    assert "token_type_ids" not in json.loads((folder / "tokenizer_config.json").read_text())["model_input_names"]


@pytest.mark.slow
def test_longformers_question_attends_globally(cache, sample, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained("FacebookAI/roberta-base")
    source = save_reader(tmp_path, tokenizer, "longformer", attention_window=4, type_vocab_size=1)
    assert_logits_equal(fetch_reader(str(source), cache), source, sample.split("dev"))


@pytest.mark.slow
def test_a_tokenizer_with_only_a_sentencepiece_model_loads(cache, sample, tmp_path):
    albert = "albert/albert-base-v2"
    source = save_reader(tmp_path, transformers.AutoTokenizer.from_pretrained(albert), "deberta-v2")
    (source / "tokenizer.json").unlink()
    (source / "tokenizer_config.json").write_text('{"do_lower_case": true, "vocab_type": "spm"}')
    shutil.copyfile(huggingface_hub.hf_hub_download(albert, "spiece.model"), source / "spm.model")
    assert_logits_equal(fetch_reader(str(source), cache), source, sample.split("dev"))


def as_torch_file(tiny_reader, folder, **more):
    shutil.copytree(tiny_reader, folder)
    torch.save(load_file(tiny_reader / "model.safetensors") | more, folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    return str(folder)


def test_torchs_own_weight_file_loads(tiny_reader, cache, sample, tmp_path):
    assert_logits_equal(
        fetch_reader(as_torch_file(tiny_reader, tmp_path / "a"), cache), tiny_reader, sample.split("dev")
    )


def test_a_pickled_object_among_the_weights_is_not_run(tiny_reader, cache, tmp_path):
    class Touches:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    with pytest.raises(InputError, match="never loaded"):
        fetch_reader(as_torch_file(tiny_reader, tmp_path / "a", extra=Touches()), cache)
    assert not (tmp_path / "ran").exists()


def test_a_run_keeps_its_revision_when_the_hub_has_a_newer_one(tiny_reader, wordpiece, tmp_path, monkeypatch):
    old, new, hub = "a" * 40, "b" * 40, tmp_path / "hub"
    shutil.copytree(tiny_reader, hub / old)
    (hub / old / "README.md").write_text("---\nlicense: mit\n---\n")
    save_reader(hub / new, wordpiece, num_hidden_layers=1)
    latest = [old]
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda _, revision, **__: hub / (revision or latest[-1]))
    first = fetch_encoder("hf:someone/reader", tmp_path / "cache")
    base_model = ModelRecord.read(first).shape["hub"]["spantune"]["base_model"]
    assert base_model == {"name": "someone/reader", "revision": old, "license": "mit"}
    content = folder_fingerprint(first)

    latest.append(new)
    shutil.rmtree(tmp_path / "cache")
    assert fetch_encoder("someone/reader", tmp_path / "cache", before=first.name) == first
    assert folder_fingerprint(first) == content
    assert fetch_encoder("someone/reader", tmp_path / "cache").name.endswith(new)
    assert fetch_encoder(f"someone/reader@{old}", tmp_path / "cache") == first


def test_a_download_whose_card_was_never_cached_loads_offline(tiny_reader, tmp_path, monkeypatch):
    revision, repository = "a" * 40, tmp_path / "hub" / "models--someone--reader"
    shutil.copytree(tiny_reader, repository / "snapshots" / revision)
    listed = {name: {"size": 1, "blob_id": "b" * 40} for name in ("README.md", "config.json", "model.safetensors")}
    for file, text in (("refs/main", revision), (f"trees/{revision}.json", {"format_version": 1, "files": listed})):
        (repository / file).parent.mkdir()
        (repository / file).write_text(text if isinstance(text, str) else json.dumps(text))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert fetch_reader("hf:someone/reader", tmp_path / "cache").name.endswith(revision)


def test_a_run_from_before_heads_were_kept_finds_its_folder_again(tiny_reader, tmp_path):
    before = f"encoder-{fingerprint([1, {file.name: file_fingerprint(file) for file in tiny_reader.iterdir()}])}"
    folder = fetch_encoder(str(tiny_reader), tmp_path, before)
    assert folder.name == before
    assert not any("qa_outputs" in name for name in load_file(folder / "model.safetensors"))


def refusal(kind):
    return kind("refused", response=Mock(headers={}))


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (refusal(huggingface_hub.errors.GatedRepoError), "gated.*HF_TOKEN"),
        (refusal(huggingface_hub.errors.RepositoryNotFoundError), "Check its name.*HF_TOKEN"),
        (OSError(28, "No space left on device"), "the disk of .* is full"),
        (ConnectionError(), "Check the connection"),
    ],
)
def test_a_failed_download_names_its_cause(monkeypatch, tmp_path, error, expected):
    def download(*_, **__):
        raise error

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    with pytest.raises(InputError, match=expected):
        fetch_reader("hf:someone/reader", tmp_path)
