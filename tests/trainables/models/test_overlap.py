"""Sentences, the focus on the best of them, and what the encoder is told of shared words."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from trainables.batching.config import WindowConfig
from trainables.batching.encoded import EncodedSplit
from trainables.batching.ranking import focused, sentence_starts
from trainables.batching.windows import Windows
from trainables.datasets.examples import Context, Question, Split
from trainables.models.encoder import counterparts, overlap_features, shared_words
from trainables.tokenization.config import TokenizerConfig
from trainables.tokenization.tokenizers import Tokenizer
from trainables.tokenization.words import stem

SENTENCES = ["Ada wrote notes.", "Bees make honey in hives.", "Cats sleep all day.", "Dogs chase cats."]
CONTEXT = " ".join(SENTENCES)
WORDS = Tokenizer.learn(TokenizerConfig(), [CONTEXT], ["where do who what"])
LETTERS = Tokenizer.learn(TokenizerConfig(vocab_size=270), [CONTEXT], [])


def encoded(*questions, context=CONTEXT, tokenizer=WORDS):
    asked = [
        Question(str(n), text, 0, *([(answer,), (at := context.index(answer)), at + len(answer)] if answer else []))
        for n, (text, answer) in enumerate(questions)
    ]
    return EncodedSplit.encode(Split([Context("T", context)], asked), tokenizer)


def words_read(data, question):
    return [
        CONTEXT[start:end] for start, end in data.texts[data.labels["context"][question]][["start", "end"]].tolist()
    ]


@pytest.mark.parametrize("tokenizer", [WORDS, LETTERS])
@pytest.mark.parametrize(
    ("text", "beginnings"),
    [
        ('It rained. We said "go!" Why? No idea', ["We", "Wh", "No"]),
        ("See John F. Kennedy at St. Paul for 3.5 hours, i.e. long. Then go", ["Th"]),
        ("今天下雨。我们走了", ["我们"]),
        ("", []),
    ],
)
def test_sentences_begin_after_stops_but_not_after_initials(tokenizer, text, beginnings):
    tokens = tokenizer.encode([text])[0]
    assert [text[at : at + 2] for at in tokens["start"][sentence_starts(tokens)]] == beginnings


@pytest.mark.parametrize("alike", ["win wins", "city cities", "make making makes", "Café cafe", "class classes"])
def test_forms_of_a_word_share_a_stem(alike):
    assert len(set(map(stem, alike.split()))) == 1
    assert stem(alike.split()[0]) not in (stem("wind"), stem("clash"), "")


def test_the_best_sentences_are_kept_in_their_order_with_the_answer_in_place():
    data = focused(encoded(("where do bees make honey", "hives"), ("who chase cats", "Dogs")), 9)
    assert " ".join(words_read(data, 0)) == "Bees make honey in hives ."
    assert " ".join(words_read(data, 1)) == "Cats sleep all day . Dogs chase cats ."
    assert [words_read(data, n)[data.labels["first"][n]] for n in (0, 1)] == ["hives", "Dogs"]


def test_a_lost_answer_is_not_trained_on_but_its_question_is_still_scored():
    data = encoded(("who chase cats", "Ada"), ("who chase cats", None), ("who chase cats", "day. Dogs"))
    config = WindowConfig(focus_length=1)
    assert Windows.for_training(data, config, 0).question.tolist() == [1]
    scored = Windows.sliding(data, config, np.arange(3))
    assert [words_read(scored.data, n) for n in scored.question] == [["Dogs", "chase", "cats", "."]] * 3


@given(
    st.lists(st.sampled_from([*SENTENCES, "x", "Zebras graze."]), max_size=8).map(" ".join),
    st.lists(st.sampled_from(CONTEXT.split()), max_size=4).map(" ".join),
    st.integers(1, 80),
    st.integers(0, 99),
)
def test_focus_keeps_an_answer_whole_or_not_at_all(context, question, length, choice):
    answer = context.split()[choice % len(context.split())] if context else None
    whole = encoded((question, answer), context=context, tokenizer=LETTERS)
    cut = focused(whole, length)
    before, after = (
        data.texts[label["context"]][label["first"] : label["last"] + 1]
        for data in (whole, cut)
        for label in data.labels
    )
    assert after.tolist() == (before.tolist() if cut.labels["trainable"][0] else [])
    if length >= len(whole.texts[1]):
        assert cut.texts[1].tolist() == whole.texts[1].tolist()


@pytest.mark.parametrize("question_first", [True, False])
def test_features_tell_the_sentence_that_holds_the_question(question_first):
    windows = Windows.sliding(
        encoded(("dogs chase bees", None)), WindowConfig(question_first=question_first), np.array([0])
    )
    batch = {name: torch.from_numpy(array) for name, array in windows.gather(np.array([0]), 8).items()}
    shared = shared_words(batch)
    features = overlap_features(batch, shared)[0]
    of_context, of_question = features[batch["in_context"][0]], features[batch["in_question"][0]]
    assert of_context[:, 0].tolist() == pytest.approx([0] * 4 + [1 / 3] * 6 + [0] * 5 + [2 / 3] * 4)
    assert of_question[:, 4:7].tolist() == [[1, 0, 1], [1, 1, 0], [0, 0, 0]]
    looked_at = counterparts(shared)[0] @ batch["id"][0].float()
    assert looked_at[batch["in_question"][0]].tolist() == batch["id"][batch["in_question"]].tolist()
