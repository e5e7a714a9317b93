"""The stages `untrained` and `adapt`, and the settings that make a hub encoder cheap to train."""

import json
from dataclasses import replace

import pytest
import torch
import transformers
from safetensors import safe_open

from search_spaces.loading import load_search
from tests.support.jobs import complete, save_reader, without_timings
from tests.support.saved_models import score_saved_model
from trainables.batching.corpus import Corpus, load_tokenizer
from trainables.batching.encoded import EncodedSplit
from trainables.core.checksums import folder_fingerprint
from trainables.core.errors import InputError
from trainables.core.reports import Throughput
from trainables.core.stage import PhaseFacts, find_stage
from trainables.datasets.examples import Context, Question, Split
from trainables.models.config import ModelRecord, count_frozen
from trainables.models.pretrained import fetch_reader
from trainables.models.saved import SavedModel
from trainables.tasks.span import span_losses, tokenizer_fit_note
from trainables.tokenization.tokenizers import HubTokenizer
from trainables.training import device


@pytest.fixture(scope="module")
def untrained(make_job, tiny_reader):
    job = make_job("untrained", model=str(tiny_reader))
    return job, complete(job)[-1]


@pytest.fixture(scope="module")
def adapt(make_job, untrained):
    def make(**changes):
        settings = {"examples": 16, "rungs": (), "layer_decay": 1} | changes
        return make_job("adapt", inputs={"reader": untrained[0].trial.folder.model}, **settings)

    return make


def weights(job):
    return SavedModel.load(job.trial.folder.model).model.state_dict()


def moved(job, untrained):
    """How far each weight has moved at most."""
    complete(job)
    before = weights(untrained[0])
    return {name: (weight - before[name]).abs().max().item() for name, weight in weights(job).items()}


def test_an_untrained_reader_is_saved_unchanged_with_its_score_and_its_cost(untrained, tiny_reader, sample, cache):
    job, report = untrained
    download = SavedModel.load(fetch_reader(str(tiny_reader), cache)).model
    torch.testing.assert_close(weights(job), download.state_dict(), rtol=0, atol=0)
    scores = score_saved_model(job.trial.folder.model, sample, "dev")
    assert scores == {name: report.metrics[name] for name in scores}
    assert min(report.metrics["megabytes"], report.metrics["latency_ms"]) > 0


def test_frozen_layers_stay_and_are_not_in_the_checkpoint(adapt, untrained):
    job = adapt(frozen_layers=2, rungs=(8,))
    changed = {name for name, distance in moved(job, untrained).items() if distance}
    assert {name for name in changed if "layer.2." not in name} <= {"span.weight", "span.bias"}
    assert len(changed) > 10
    with safe_open(job.trial.folder.checkpoint, framework="pt") as file:
        assert not [key for key in file.keys() if "embeddings" in key or "layer.1." in key]  # noqa: SIM118


@pytest.mark.parametrize(("asked", "layers", "frozen"), [(None, 12, 3), (None, 6, 1), (None, 0, 0), (9, 6, 5)])
def test_null_freezes_a_quarter_of_the_layers(asked, layers, frozen):
    assert count_frozen(asked, layers) == frozen


def test_a_paused_trial_with_frozen_layers_ends_as_an_unbroken_one(adapt):
    unbroken, paused = (adapt(frozen_layers=1, layer_decay=0.5, rungs=(8,)) for _ in range(2))
    next(report for report in paused.run() if report.kind == "rung")
    assert without_timings(complete(paused)) == without_timings(complete(unbroken))
    assert folder_fingerprint(paused.trial.folder.model) == folder_fingerprint(unbroken.trial.folder.model)


def test_a_trial_whose_checkpoint_is_cut_short_starts_again(adapt):
    job = adapt(rungs=(8,))
    expected, checkpoint = complete(job), job.trial.folder.checkpoint
    checkpoint.write_bytes(checkpoint.read_bytes()[:-100])
    again, first = (without_timings(reports) for reports in (complete(job), expected))
    assert [report.metrics for report in again] == [report.metrics for report in first]


def test_each_lower_layer_learns_more_slowly(adapt, untrained):
    distances = moved(adapt(examples=8, layer_decay=0.5, learning_rate=0.01, weight_decay=0), untrained)
    steps = [distances[f"encoder.pretrained.encoder.layer.{layer}.output.dense.weight"] for layer in range(3)]
    assert steps == pytest.approx([0.0025, 0.005, 0.01], rel=0.02)  # Adam's first step is as long as its rate


def test_a_batch_taken_in_parts_has_the_same_loss(adapt):
    whole, parts = (complete(adapt(cpu_bf16=False, dropout=0, tokens_at_once=limit)) for limit in (None, 300))
    assert parts[0].metrics["train_loss"] == pytest.approx(whole[0].metrics["train_loss"], rel=1e-4)


def test_a_shorter_trial_skips_the_rungs_past_its_end(adapt):
    reports = complete(adapt(examples=32, examples_share=0.5, rungs=(8, 24)))
    assert [(each.kind, each.examples) for each in reports if each.kind != "progress"] == [
        ("rung", 8),
        ("complete", 16),
    ]


def test_accepted_answers_share_one_probability():
    side = torch.tensor([[0.1, 0.5, 0.4]]).log()
    labels = {"answer_first": [1], "answer_last": [1], "other_first": [[2, 0]], "other_last": [[2, 0]]}
    loss = span_losses(lambda _: (side, side), {name: torch.tensor(each) for name, each in labels.items()}, 1.0)["loss"]
    assert (-2 * loss).exp().item() == pytest.approx(0.5**2 + 0.4**2)


@pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU takes no notice of cpu_bf16")
@pytest.mark.parametrize(("has_it", "asked"), [(True, True), (True, False), (False, True)])
def test_bf16_is_used_where_the_cpu_has_it_and_recorded(adapt, sample, monkeypatch, has_it, asked):
    monkeypatch.setattr(device, "cpu_has_bf16", lambda: has_it)
    job = adapt(cpu_bf16=asked, examples=8)
    reported = complete(job)[-1].metrics
    assert ModelRecord.read(job.trial.folder.model).rule["cpu_bf16"] == (has_it and asked)
    assert score_saved_model(job.trial.folder.model, sample, "dev")["f1_area"] == reported["f1_area"]


@torch.no_grad()
def test_plain_attention_in_bf16_takes_no_notice_of_padding(untrained):
    encoder = SavedModel.load(untrained[0].trial.folder.model).model.encoder.eval()
    present = torch.arange(24)[None] < 8
    batch = {"id": torch.arange(5, 29)[None], "present": present, "in_second": present}
    expected = encoder({name: each[:, :8] for name, each in batch.items()}).last_hidden_state
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(encoder(batch).last_hidden_state[:, :8].float(), expected, atol=0.15, rtol=0)


def test_the_length_of_a_trial_follows_the_time_up_to_max_epochs(untrained, sample, cache):
    folder, stage = untrained[0].trial.folder, find_stage("adapt")
    assert untrained[1].throughput.tokens_per_second > 0
    config = stage.config_type(batch_size=1, max_epochs=5)
    facts = PhaseFacts(sample, cache, {"reader": folder.model}, throughput={"reader": Throughput(3000, 1)})

    def examples(config=config, **known):
        return stage.fitted(config, replace(facts, **known)).examples

    assert examples() == examples(seconds=1e6) == 5 * sample.counts()["train"]["questions"]
    assert examples(seconds=20) == pytest.approx(2 * examples(seconds=10), abs=1)
    assert examples(seconds=10) < examples(seconds=10, cpus=2)
    assert examples(seconds=10) < examples(config.model_copy(update={"frozen_layers": 2}), seconds=10)


def corpus_of(text, tokenizer):
    split = Split([Context("T", text)], [Question("q", text, 0)])
    data = EncodedSplit.encode(split, tokenizer)
    return Corpus(tokenizer, data, data, split)


def test_text_that_the_tokenizer_does_not_know_gets_a_warning(untrained, sample):
    tokenizer = load_tokenizer(untrained[0].trial.folder.model)
    assert tokenizer_fit_note(corpus_of(sample.split("train").contexts[0].text, tokenizer)) == ""
    assert "does not know 100%" in tokenizer_fit_note(corpus_of("Маяк построен из гранита", tokenizer))


@pytest.mark.slow
def test_text_that_the_tokenizer_shreds_gets_a_warning_that_names_a_multilingual_reader(sample):
    theirs = transformers.AutoTokenizer.from_pretrained("FacebookAI/roberta-base")
    tokenizer = HubTokenizer.around(theirs.backend_tokenizer, theirs.pad_token_id)
    assert tokenizer_fit_note(corpus_of(sample.split("train").contexts[0].text, tokenizer)) == ""
    german = "Der Leuchtturm wurde aus Granit gebaut, und seine Wärterin wohnte daneben."
    assert "model=deepset/xlm-roberta-base-squad2" in tokenizer_fit_note(corpus_of(german, tokenizer))


def test_windows_above_a_grandparents_learned_positions_are_refused_at_loading():
    text = """
    phases:
      first: {stage: scratch, config: {positions: learned, max_positions: 384}}
      second: {stage: finetune, inputs: {encoder: first}}
      third: {stage: finetune, inputs: {encoder: second}, config: {window_length: 512}}
    """
    with pytest.raises(InputError, match="window_length 512 is above max_positions 384"):
        load_search("chain", "cpu", text=text)


@pytest.mark.slow
def test_adapt_scores_the_named_readers_and_can_search_among_them(cli, without_ray, tiny_reader, tmp_path):
    other = save_reader(
        tmp_path / "other", transformers.AutoTokenizer.from_pretrained(tiny_reader), num_hidden_layers=2
    )
    readers = ["--set", f"model={tiny_reader}", "--set", f"model=[{tiny_reader}, {other}]"]
    status, out, err = cli("search", "adapt", "--scale", "smoke", "--data", "sample", *readers)
    assert status == 0, err
    assert "No weights are new" in out + err
    rows = json.loads(cli("leaderboard", "adapt", "--json")[1])
    assert {row["params"]["model"] for row in rows if row["phase"] == "untrained"} == {str(tiny_reader), str(other)}
    assert [row["phase"] for row in rows].count("adapt") == 2
