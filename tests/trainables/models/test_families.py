"""Every common family of hub encoders, from its checkpoint to its export, against plain `transformers`."""

import copy
import functools
import shutil
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from torch.utils._python_dispatch import TorchDispatchMode

from tests.support.families import FAMILIES, save_family
from tests.support.jobs import complete
from trainables.batching.config import WindowConfig
from trainables.batching.corpus import load_tokenizer
from trainables.batching.encoded import EncodedSplit
from trainables.batching.windows import Windows
from trainables.core.checksums import file_fingerprint, fingerprint
from trainables.core.errors import InputError
from trainables.core.stage import find_stage
from trainables.datasets.examples import Context, Question, Split
from trainables.inference.converting import Conversion
from trainables.inference.model_folders import ONNX_FILE
from trainables.inference.onnx_backend import OnnxBackend
from trainables.inference.torch_backend import TorchBackend
from trainables.models.config import is_saved_model
from trainables.models.hub_encoder import HubEncoder
from trainables.models.pretrained import count_own_layers, fetch_encoder, fetch_reader, longest_input
from trainables.models.saved import SavedModel
from trainables.tasks.span import SpanTask
from trainables.training import device
from trainables.training.config import OptimizerConfig
from trainables.training.device import Device

PAIRS = [
    ("who", "the first"),
    ("what is the name of the first one", "it was one of the first in the world"),
    ("which one is it", "the first one was made in a year that is not known and the name of it is " * 4 + "new"),
]
SPLIT = Split([Context("", text) for _, text in PAIRS], [Question(str(at), PAIRS[at][0], at) for at in range(3)])
CPU = Device.named("cpu", "float32")


@pytest.fixture(scope="module", params=FAMILIES)
def family(request):
    return request.param


@pytest.fixture(scope="module")
def checkpoint(family, sample_words, tmp_path_factory):
    return save_family(family, tmp_path_factory.mktemp("checkpoint"), sample_words)


@pytest.fixture(scope="module")
def reader(checkpoint, cache):
    return fetch_reader(str(checkpoint), cache)


@pytest.fixture(scope="module")
def make_trial(make_job, checkpoint):
    settings = {"examples": 4, "batch_size": 2, "window_length": 96, "question_length": 24, "stride": 64, "passages": 1}
    return lambda **changes: make_job("hub", model=str(checkpoint), rungs=(), **settings | changes)


@functools.cache
@torch.no_grad()
def plain_logits(folder):
    """The logits of the start and of the end for each pair alone, with no padding."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(folder)
    # The shortest comes first, at which a BigBird takes to full attention for good.
    # ALBERT was trained with segments, which its tokenizer gives only when asked.
    segments = model.config.model_type == "albert" or None
    outputs = (model(**tokenizer(*pair, return_tensors="pt", return_token_type_ids=segments)) for pair in PAIRS)
    return [(each.start_logits[0].numpy(), each.end_logits[0].numpy()) for each in outputs]


def windows_of(folder):
    return Windows.sliding(EncodedSplit.encode(SPLIT, load_tokenizer(folder)), WindowConfig(), np.arange(3))


def assert_agree(outputs, expected, atol=1e-4):
    """Our log-probabilities are the logits less a constant, at no answer and wherever an answer may start or end."""
    for (window, sides), logits in zip(outputs, expected, strict=True):
        assert window["present"].sum() == len(logits[0])
        for ours, theirs, edge in zip(sides, logits, ("opens", "closes"), strict=True):
            allowed = np.flatnonzero(window[edge] & window["in_context"])
            assert len(allowed) > 1
            np.testing.assert_allclose(ours[allowed] - ours[0], theirs[allowed] - theirs[0], atol=atol, rtol=0)


def in_one_batch(folder, precision="float32"):
    """Runs a saved model on all pairs at once, so that the shorter ones are padded."""
    chosen = Device.named("cpu", precision)
    batch = windows_of(folder).gather(np.arange(3), pad_to_multiple=32)
    with torch.no_grad(), chosen.autocast():
        start, end = TorchBackend.load(folder, chosen)[0].model(chosen.put(batch))
    return [({name: each[at] for name, each in batch.items()}, (start[at], end[at])) for at in range(3)]


def test_a_reader_keeps_its_head_and_gives_the_logits_of_transformers(reader, checkpoint):
    assert_agree(in_one_batch(reader), plain_logits(checkpoint))


def test_a_trial_trains_in_bf16_and_its_model_opens_in_transformers(make_trial, checkpoint, monkeypatch):
    monkeypatch.setattr(device, "cpu_has_bf16", lambda: True)
    job = make_trial(frozen_layers=1, layer_decay=0.9)
    assert "No weights are new" in complete(job)[0].note
    trained = plain_logits(job.trial.folder.model)
    assert not np.allclose(trained[0], plain_logits(checkpoint)[0], atol=1e-3)
    assert_agree(in_one_batch(job.trial.folder.model), trained)
    assert longest_input(job.trial.folder.model) == 512


@pytest.mark.parametrize(("precision", "atol"), [("bfloat16", 0.5), ("float16", 0.05)])
def test_autocast_only_rounds(reader, checkpoint, precision, atol):
    assert_agree(in_one_batch(reader, precision), plain_logits(checkpoint), atol)


def prepared(job):
    stage = find_stage(job.stage)
    model, corpus, _ = stage.prepare(config := stage.config_type(**job.config), job.trial)
    return model, corpus, config.part(WindowConfig)


def test_the_backward_pass_stops_at_the_frozen_layers_in_fp16(make_trial, family):
    model, corpus, windows = prepared(make_trial(frozen_layers=2))
    needs_gradient = []

    def note(_layer, inputs, output):
        output = output[0] if isinstance(output, tuple) else output
        needs_gradient.append((inputs[0].requires_grad, output.requires_grad))

    for layer in model.modules():
        if type(layer).__name__.endswith(("Layer", "Block")) and type(layer).__name__ != "ConvLayer":
            layer.register_forward_hook(note)
    before = {name: each.clone() for name, each in model.state_dict().items()}
    task = SpanTask(corpus, windows, Device.named("cpu", "float16"), 0)
    trainer = task.trainer(model, OptimizerConfig(examples=4, batch_size=2, optimizer="adamw", weight_decay=0))
    trainer.train_until(4)
    assert not trainer.has_left_fp16
    shared = family == "ALBERT"
    assert needs_gradient[:3] == ([(True, True)] * 3 if shared else [(False, False), (False, False), (False, True)])
    moved = {name for name, each in model.state_dict().items() if not torch.equal(each, before[name])}
    # What lies above the top layer learns too, such as ModernBERT's last norm and the whole head.
    assert {name for name in before if name.endswith("weight") and ("span" in name or "final_norm" in name)} <= moved


class Waited(Exception):
    pass


class NoWaiting(TorchDispatchMode):
    """Raises where the host would wait for a GPU, for which the meta device stands in."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name = function.overloadpacket.__name__
        if name in ("_local_scalar_dense", "is_nonzero", "nonzero") and args[0].is_meta:
            raise Waited("a value is read back")
        if name == "_to_copy" and (kwargs.get("device") or args[0].device) != args[0].device:
            raise Waited("a tensor is copied between the host and the device")
        return function(*args, **kwargs or {})


def test_only_longformer_waits_for_the_device_and_so_loses_cuda_graphs(reader, family):
    encoder = SavedModel.load(reader).model.encoder.to("meta").train()
    batch = {name: each.to("meta") for name, each in CPU.put(windows_of(reader).gather(np.arange(3))).items()}
    with pytest.raises(Waited) if family == "Longformer" else nullcontext(), NoWaiting():
        encoder(batch)


@pytest.mark.slow
def test_its_graph_in_onnx_gives_the_logits_of_transformers(reader, checkpoint, tmp_path):
    """A graph reads one window at a time. None of the three is as long as the one that was traced."""
    Conversion(folder := shutil.copytree(reader, tmp_path / "model"))
    assert_agree(OnnxBackend(folder / ONNX_FILE).outputs(windows_of(reader)), plain_logits(checkpoint), 1e-3)


def test_bigbirds_answer_does_not_depend_on_what_it_read_before(sample_words, cache, tmp_path):
    folder = fetch_reader(str(save_family("BigBird", tmp_path, sample_words)), cache)
    model, windows = SavedModel.load(folder).model.eval(), windows_of(folder)
    first, _, again = (model(CPU.put(windows.gather(np.array([at])))) for at in (2, 0, 2))
    torch.testing.assert_close(first, again)


@torch.no_grad()
def test_deberta_reads_beyond_its_usual_length_as_in_transformers(sample_words, tmp_path):
    """Its positions are only relative, so an earlier release could train it on such windows."""
    source = save_family("DeBERTa-v3", tmp_path, sample_words)
    config = transformers.AutoConfig.from_pretrained(source, max_position_embeddings=32)
    plain = transformers.AutoModel.from_pretrained(source, config=config)
    ids = torch.arange(5, 105)[None]
    ours = HubEncoder(copy.deepcopy(plain))({"id": ids, "present": ids > 0})
    torch.testing.assert_close(ours.last_hidden_state, plain(ids).last_hidden_state)


def test_a_modernbert_classifier_of_two_labels_is_no_reader(sample_words, cache, tmp_path):
    config = transformers.AutoConfig.from_pretrained(save_family("ModernBERT", tmp_path, sample_words))
    transformers.AutoModelForSequenceClassification.from_config(config).save_pretrained(tmp_path)
    with pytest.raises(InputError, match="no trained head"):
        fetch_reader(str(tmp_path), cache)


@pytest.mark.parametrize(("kind", "layers"), [("bert", 3), ("distilbert", 3), ("xlnet", 3), ("albert", 0)])
def test_layers_are_counted_under_each_name_that_configs_have_for_them(kind, layers, tmp_path):
    transformers.AutoConfig.for_model(kind, num_hidden_layers=3).save_pretrained(tmp_path)
    assert count_own_layers(tmp_path) == layers


def test_a_run_from_before_deep_heads_were_kept_goes_on_from_the_bare_encoder(sample_words, cache, tmp_path):
    source = save_family("ModernBERT", tmp_path, sample_words)
    before = f"model-{fingerprint([2, {file.name: file_fingerprint(file) for file in source.iterdir()}])}"
    folder = fetch_encoder(str(source), cache, before)
    assert (folder.name, is_saved_model(folder)) == (before, False)
    assert is_saved_model(fetch_encoder(str(source), cache))


def test_a_checkpoint_with_the_state_of_other_weights_starts_its_trial_again(make_job, tiny_reader):
    job = make_job("hub", model=str(tiny_reader), examples=16, rungs=(8,))
    next(report for report in job.run() if report.kind == "rung")
    notes = [report.note for report in complete(replace(job, config=job.config | {"frozen_layers": 1}))]
    assert "written while other weights were trained, so its trial started again" in "".join(notes)
