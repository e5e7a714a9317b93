"""Gold spans through tokenizers, windows and decoding."""

import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from trainables.batching.config import WindowConfig
from trainables.batching.encoded import EncodedSplit
from trainables.batching.windows import Windows
from trainables.datasets.examples import Context, Question, Split
from trainables.datasets.readers.reading import read_split
from trainables.inference.torch_backend import best_spans, predict
from trainables.scoring.spans import merge_windows
from trainables.tokenization.config import SPECIAL_TOKENS, TokenizerConfig
from trainables.tokenization.tokenizers import Tokenizer
from trainables.training.device import Device

FORMS = [
    TokenizerConfig(vocab_size=260),
    TokenizerConfig(vocab_size=700),
    TokenizerConfig(vocab_size=700, split="whitespace", lowercase=False),
    TokenizerConfig(vocab_size=300, split="whitespace"),
]
AWKWARD = ["the", "Moon,", "İstanbul", "ΟΔΟΣ", "e\u0301", "黑豹队", "🙂", "[MASK]", "⟨pad⟩", "3.5%", "\x00", "a_b"]
word = st.sampled_from(AWKWARD) | st.text(st.characters(exclude_categories=["Cs", "Z", "Cc"]), min_size=1, max_size=4)
gap = st.sampled_from([" ", "  ", "\n", "\t", "\u00a0", "\u2009", "\r\n", "\x1c", "\x85"])


@pytest.fixture(scope="module", params=FORMS, ids=lambda form: f"{form.split}-{form.vocab_size}")
def tokenizer(request, sample, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokenizer")
    Tokenizer.learn(request.param, [c.text for c in sample.split("train").contexts], ["⟨pad⟩ [MASK]"] * 9).save(folder)
    return Tokenizer.load(folder)


@st.composite
def spans(draw):
    """A split of one question, whose answer is up to three whole words."""
    pairs = draw(st.lists(st.tuples(gap, word), min_size=1, max_size=40))
    first = draw(st.sampled_from([0, len(pairs) - 1]) | st.integers(0, len(pairs) - 1))
    last = draw(st.integers(first, min(first + 2, len(pairs) - 1)))
    pieces = [before + text for before, text in pairs]
    start, end = len("".join(pieces[:first]) + pairs[first][0]), len("".join(pieces[: last + 1]))
    context, question = "".join(pieces), " ".join(draw(st.lists(word, min_size=1, max_size=12)))
    return Split([Context("T", context)], [Question("q", question, 0, (context[start:end],), start, end)])


def oracle(batch):
    """A model that is sure of the training labels."""
    length = batch["id"].shape[1]
    return tuple(
        (torch.eye(length, device=batch["id"].device)[batch[side]] * 20).log_softmax(1)
        for side in ("answer_first", "answer_last")
    )


def decode(split, tokenizer, config):
    windows = Windows.sliding(EncodedSplit.encode(split, tokenizer), config, np.arange(len(split.questions)))
    return predict(oracle, windows, 99, Device.choose())


@given(split=spans(), question_first=st.booleans(), stride=st.integers(7, 40))
def test_gold_spans_survive_encoding_and_decoding(tokenizer, split, question_first, stride):
    config = WindowConfig(window_length=120, question_length=8, stride=stride, question_first=question_first)
    assert decode(split, tokenizer, config).texts(split) == [split.questions[0].answers[0]]


@given(split=spans(), seed=st.integers(0, 99))
def test_a_crop_keeps_its_answer(tokenizer, split, seed):
    config = WindowConfig(question_length=8, crop_length=72)
    window = Windows.for_training(EncodedSplit.encode(split, tokenizer), config, seed).gather(np.array([0]))
    start, end = window["start"][0, window["answer_first"][0]], window["end"][0, window["answer_last"][0]]
    assert (start, end) == (split.questions[0].start, split.questions[0].end)
    assert window["id"].shape[1] <= 72


@given(split=spans(), stride=st.integers(1, 10))
def test_every_context_token_is_in_some_window(tokenizer, split, stride):
    data = EncodedSplit.encode(split, tokenizer)
    windows = Windows.sliding(data, WindowConfig(window_length=16, question_length=4, stride=stride), np.array([0]))
    batch = windows.gather(np.arange(len(windows.question)))
    seen = {}
    for offset, ids, in_context in zip(windows.offset, batch["id"], batch["in_context"], strict=True):
        seen |= dict(enumerate(ids[in_context], start=offset))
    assert [seen[position] for position in range(len(seen))] == data.texts[1]["id"].tolist()


@given(text=st.text(st.characters(exclude_categories=["Cs"])) | st.sampled_from(AWKWARD))
def test_any_text_is_covered_and_spells_no_special_token(tokenizer, text):
    tokens = tokenizer.encode([text])[0]
    covered = {at for token in tokens for at in range(token["start"], token["end"])}
    assert covered == {at for at, character in enumerate(text) if not character.isspace()}
    assert (tokens["id"] >= SPECIAL_TOKENS).all()


@given(words=st.lists(word, min_size=1, max_size=8))
def test_rewriting_with_the_same_tokens_changes_nothing_that_the_model_sees(tokenizer, words):
    text = " ".join(words)
    tokens = tokenizer.encode([text])[0]
    again = tokenizer.encode([tokenizer.rewrite(text, tokens, tokens["id"].tolist())])[0]
    assert again[["id", "word", "shape"]].tolist() == tokens[["id", "word", "shape"]].tolist()


def test_a_rewritten_word_keeps_its_capital():
    tokenizer = Tokenizer.learn(TokenizerConfig(), ["Who built Rome? Paris fell"], [])
    tokens, wanted = tokenizer.encode(["Who built Rome?"])[0], tokenizer.encode(["who fell paris?"])[0]
    assert tokenizer.rewrite("Who built Rome?", tokens, wanted["id"].tolist()) == "Who fell Paris ?"


def test_the_vocabulary_has_the_size_asked_for(tokenizer):
    assert tokenizer.size == tokenizer.config.vocab_size


def test_a_question_of_600_tokens_is_cut_and_answered(tokenizer):
    split = Split([Context("T", "red fox")], [Question("q", "why " * 600, 0, ("fox",), 4, 7)])
    assert decode(split, tokenizer, WindowConfig()).texts(split) == ["fox"]


@pytest.mark.parametrize(("question_first", "expected"), [(True, "CqqScc"), (False, "CccSqq")])
def test_the_two_layouts(question_first, expected):
    split = Split([Context("T", "c")], [Question("q", "q", 0)])
    data = EncodedSplit.encode(split, Tokenizer.learn(FORMS[0], ["c"], []))
    batch = Windows.sliding(data, WindowConfig(question_first=question_first), np.array([0])).gather(np.array([0]))
    sides = zip(batch["id"][0], batch["in_question"][0], batch["in_context"][0], strict=True)
    assert "".join("q" if q else "c" if c else " CS"[token] for token, q, c in sides) == expected


@given(seed=st.integers(0, 999), limit=st.integers(1, 6))
def test_best_spans_match_a_search_of_every_span(seed, limit):
    generator = torch.Generator().manual_seed(seed)
    start, end = torch.randn(2, 1, 24, generator=generator)
    position, words = torch.arange(24)[None], torch.randint(2, (1, 24), generator=generator).cumsum(1)
    batch = {"in_context": position >= 4, "word_number": words, "start": position, "end": position}
    allowed = [(i, j) for i in range(4, 24) for j in range(i, 24) if words[0, j] - words[0, i] < limit]
    expected = sorted(allowed, key=lambda span: -(start[0, span[0]] + end[0, span[1]]))[:10]
    starts, ends, _ = best_spans(start, end, batch, limit)
    assert list(zip(starts[0].tolist(), ends[0].tolist(), strict=True)) == expected


def test_windows_merge_into_the_best_span_against_the_lowest_no_answer_score():
    merged = merge_windows(
        question=np.array([5, 2, 5]),
        starts=np.array([[0, 7, 0], [3, 0, 0], [7, 9, 0]]),
        ends=np.array([[2, 8, 0], [4, 0, 0], [8, 11, 0]]),
        scores=np.array([[-3.0, -4.0, -np.inf], [-1.0, -np.inf, -np.inf], [-2.0, -5.0, -np.inf]]),
        no_answer=np.array([-0.1, -6.0, -7.0]),
    )
    assert (merged.questions.tolist(), merged.no_answer.tolist()) == ([2, 5], [-6, -7])
    assert merged.starts[1].tolist() == [7, 0, 9]
    assert merged.scores.tolist() == [[-1, -np.inf, -np.inf], [-2, -3, -5]]


def test_chinese_answers_survive_with_the_derived_limit_on_their_length(shared_data):
    split = read_split(shared_data / "wild" / "xquad.zh.json")
    data = EncodedSplit.encode(split, Tokenizer.learn(TokenizerConfig(), [c.text for c in split.contexts], []))
    windows = Windows.sliding(data, WindowConfig(), np.arange(len(split.questions)))
    assert predict(oracle, windows, data.answer_word_limit(), Device.choose()).choices(split).metrics()["f1"] > 99


@pytest.mark.parametrize("focus_length", [None, 64])
def test_a_context_of_100_000_characters_is_answered_in_memory_that_grows_with_it(focus_length):
    tokenizer = Tokenizer.learn(TokenizerConfig(), ["Many red foxes ran by. The owl slept."] * 2, [])

    def peak_bytes(length):
        context = "Many red foxes ran by. " * (length // 23) + "The owl slept."
        question = Question("q", "The owl?", 0, ("slept",), len(context) - 6, len(context) - 1)
        split = Split([Context("T", context)], [question])
        tracemalloc.start()
        try:
            assert decode(split, tokenizer, WindowConfig(focus_length=focus_length)).texts(split) == ["slept"]
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak_bytes(100_020) < 5 * peak_bytes(25_000)


@pytest.mark.slow
@pytest.mark.parametrize("form", [{}, {"split": "whitespace", "lowercase": False}])
def test_a_perfect_model_scores_nearly_100_on_real_squad(shared_data, form):
    dev = read_split(shared_data / "squad" / "dev.json.gz")
    tokenizer = Tokenizer.learn(TokenizerConfig(**form), [c.text for c in dev.contexts], [])
    choices = decode(dev, tokenizer, WindowConfig(window_length=256, stride=128)).choices(dev)
    assert choices.metrics(choices.fit_threshold())["f1"] > 99.5
