"""Hub encoders: a SentencePiece, a WordPiece and a byte-level one, against `transformers` itself."""

import json
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.support.jobs import complete
from tests.support.saved_models import score_saved_model
from tests.trainables.batching.test_spans import decode
from trainables.batching.config import WindowConfig
from trainables.batching.encoded import EncodedSplit
from trainables.batching.windows import Windows
from trainables.datasets.examples import Context, Question, Split
from trainables.datasets.readers.reading import read_split
from trainables.models.pretrained import fetch_encoder, longest_input
from trainables.tokenization.tokenizers import HubTokenizer

pytestmark = pytest.mark.slow
ALBERT = "albert/albert-base-v2"
NAMES = [ALBERT, "distilbert/distilbert-base-uncased", "FacebookAI/roberta-base"]
WORDS = ["the", "Moon", "İstanbul", "ΟΔΟΣ", "café", "黑", "🙂", "1990", "(", "supercalifragilistic"]


@pytest.fixture(scope="module", params=NAMES)
def theirs(request):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(request.param)


@pytest.fixture(scope="module")
def ours(theirs):
    return HubTokenizer.around(
        type(theirs.backend_tokenizer).from_str(theirs.backend_tokenizer.to_str()), theirs.pad_token_id
    )


def first_windows(split, tokenizer, pad_to_multiple=1):
    windows = Windows.sliding(EncodedSplit.encode(split, tokenizer), WindowConfig(), np.arange(len(split.questions)))
    return windows.gather(np.arange(len(split.questions)), pad_to_multiple)


def pairs(split):
    return [q.text for q in split.questions], [split.contexts[q.context].text for q in split.questions]


def test_a_window_is_what_the_models_own_tokenizer_makes_of_the_pair(theirs, ours, sample):
    split = sample.split("dev")
    expected, window = theirs(*pairs(split), padding=True, return_tensors="np"), first_windows(split, ours)
    np.testing.assert_array_equal(window["id"], expected["input_ids"])
    np.testing.assert_array_equal(window["present"], expected["attention_mask"])


@given(data=st.data(), words=st.lists(st.sampled_from(WORDS), min_size=1, max_size=40), stride=st.integers(30, 70))
def test_gold_spans_survive_encoding_and_decoding(ours, data, words, stride):
    gap, at = data.draw(st.sampled_from([" ", "  ", "\n", "\u00a0"])), data.draw(st.integers(0, len(words) - 1))
    start = len("".join(word + gap for word in words[:at]))
    split = Split(
        [Context("T", gap.join(words))], [Question("q", "Which?", 0, (words[at],), start, start + len(words[at]))]
    )
    config = WindowConfig(window_length=100, question_length=8, stride=stride)
    assert decode(split, ours, config).texts(split) == [words[at]]


@given(text=st.text(st.characters(exclude_categories=["Cs"]), max_size=12))
def test_any_text_can_be_labelled_and_spells_no_marker(ours, text):
    context = f"{text} [SEP] </s>{text}"
    split = Split([Context("T", context)], [Question("q", text, 0, (context,), 0, len(context))])
    data = EncodedSplit.encode(split, ours)
    assert 0 <= data.labels["first"][0] <= data.labels["last"][0]
    assert ours.markers.middle[0] not in data.texts[1]["id"]


def test_the_longest_stride_skips_no_text_whatever_the_markers(ours, sample):
    data, config = (
        EncodedSplit.encode(sample.split("dev"), ours),
        WindowConfig(window_length=16, question_length=4, stride=10),
    )
    windows = Windows.sliding(data, config, np.array([0]))
    assert windows.lengths.max() == 16
    assert (windows.offset[1:] == (windows.offset + windows.size)[:-1]).all()


def test_a_perfect_model_scores_nearly_100_on_real_squad(ours, shared_data):
    split = read_split(shared_data / "squad" / "dev.json.gz").cut(600)
    metrics = decode(split, ours, WindowConfig(stride=128)).choices(split).metrics(0.0)
    assert metrics["f1"] > 99.5


@torch.no_grad()
def test_alberts_real_weights_give_what_transformers_does(cache, sample):
    from transformers import AutoModel, AutoTokenizer

    from trainables.batching.corpus import load_tokenizer
    from trainables.models.hub_encoder import HubEncoder

    folder, split = fetch_encoder(ALBERT, cache), sample.split("dev").cut(2)
    batch = {name: torch.from_numpy(each) for name, each in first_windows(split, load_tokenizer(folder)).items()}
    inputs = AutoTokenizer.from_pretrained(ALBERT)(
        *pairs(split), padding=True, return_tensors="pt", return_token_type_ids=True
    )
    expected = AutoModel.from_pretrained(ALBERT)(**inputs).last_hidden_state
    torch.testing.assert_close(HubEncoder.load(folder).eval()(batch).last_hidden_state, expected, rtol=1e-3, atol=1e-3)
    assert longest_input(folder) == 512


@pytest.mark.parametrize(("kind", "longest"), [("distilbert", 514), ("roberta", 512)])
def test_other_encoders_train_as_solver_and_classifier(make_job, sample, cache, tmp_path, kind, longest):
    from transformers import AutoConfig, AutoModel, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(next(name for name in NAMES if kind in name))
    shape = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1, "max_position_embeddings": 514}
    AutoModel.from_config(AutoConfig.for_model(kind, vocab_size=len(tokenizer), **shape)).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    solver = make_job("hub", model=str(tmp_path), examples=16, rungs=())
    inputs = {"solver": solver.trial.folder.model}
    for job in solver, make_job("hub_classifier", model=str(tmp_path), examples=16, rungs=(), inputs=inputs):
        reported = complete(job)[-1].metrics["f1_area"]
        assert score_saved_model(job.trial.folder.model, sample, "dev")["f1_area"] == reported
    assert longest_input(fetch_encoder(str(tmp_path), cache)) == longest


def another_depth(folder):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"num_hidden_groups": 2}))


@pytest.mark.parametrize(
    ("damage", "settings", "expected"),
    [
        (shutil.rmtree, [], "model './mine': no such folder"),
        (lambda f: (f / "model.safetensors").rename(f / "pytorch_model.bin"), [], "model './mine'"),
        (lambda f: (f / "model.safetensors").write_text("cut short"), [], "model './mine' cannot be loaded"),
        (lambda f: (f / "tokenizer.json").unlink(), [], "model './mine'"),
        (another_depth, [], "has no weights for encoder.albert_layer_groups.1"),
        (lambda f: None, ["--set", "window_length=[384, 600]"], "600 is above the 512 tokens of './mine'"),
    ],
)
def test_a_bad_model_is_named_before_any_trial(cli, tmp_path, tiny_encoder, damage, settings, expected):
    damage(shutil.copytree(tiny_encoder, tmp_path / "mine"))
    status, out, err = cli("search", "albert", "--data", "sample", "--set", "model=./mine", *settings)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert expected in err
    assert not list(tmp_path.rglob("run.json"))
