from dataclasses import replace

import numpy as np
import pytest

from trainables.batching.config import WindowConfig
from trainables.batching.corpus import learn_tokenizer, load_corpus
from trainables.batching.encoded import EncodedSplit
from trainables.batching.windows import BlockBatches, WindowBatches, Windows
from trainables.tokenization.config import CLS, SEP, TokenizerConfig
from trainables.tokenization.tokenizers import Tokenizer


@pytest.fixture(scope="module")
def corpus(sample, cache):
    return load_corpus(learn_tokenizer(TokenizerConfig(vocab_size=5000), sample, cache), sample, cache)


def test_the_tokenizer_is_learned_on_the_training_split_alone(corpus, sample):
    train = " ".join(text.text for text in (*sample.split("train").contexts, *sample.split("train").questions)).lower()
    held_out = [word for name in ("dev", "test") for c in sample.split(name).contexts for word in c.text.split()]
    unseen = [word for word in held_out if word.isalpha() and word.lower() not in train]
    assert unseen
    assert (corpus.tokenizer.encode(unseen).lengths > 1).all()
    assert (corpus.tokenizer.encode([word for word in train.split() if word.isalpha()]).lengths == 1).all()


def test_learning_a_tokenizer_twice_gives_the_same_one(sample):
    texts = [context.text for context in sample.split("train").contexts]
    first, second = (Tokenizer.learn(TokenizerConfig(vocab_size=500), texts, []) for _ in range(2))
    assert first.bpe.to_str() == second.bpe.to_str()


def test_an_epoch_holds_every_window_once_in_batches_of_like_lengths(corpus):
    windows = Windows.for_training(corpus.train, WindowConfig(), seed=0)
    batches = WindowBatches(windows, batch_size=8, seed=0, pad_to_multiple=1)
    epoch = [batches(step)["id"] for step in range(12)]
    everything = windows.gather(np.arange(96))["id"]
    assert sorted(tuple(r[r > 0]) for ids in epoch for r in ids) == sorted(tuple(r[r > 0]) for r in everything)
    assert sum((ids == 0).sum() for ids in epoch) < (everything == 0).sum() / 4


def test_a_batch_depends_on_its_step_alone(corpus):
    windows = Windows.for_training(corpus.train, WindowConfig(), seed=0)
    for make in (lambda: WindowBatches(windows, 8, 3, 8), lambda: BlockBatches(corpus.train, 64, 16, 3)):
        in_order = make()
        seen = [in_order(step)["id"] for step in range(30)]
        assert np.array_equal(make()(29)["id"], seen[29])
        assert not np.array_equal(seen[0], seen[12])


def test_blocks_join_each_context_and_its_question(corpus):
    batches = BlockBatches(corpus.train, block_length=33, batch_size=4, seed=0)
    blocks = np.concatenate([batches(step)["id"] for step in range(70)])
    assert (blocks[:, 0] == CLS).all()
    stream = blocks[:, 1:].ravel()
    texts = [tuple(text[:-1]) for text in np.split(stream, np.flatnonzero(stream == SEP) + 1)][: 2 * 96]
    data = corpus.train
    expected = [(tuple(data.texts[c]["id"]), tuple(data.texts[q]["id"])) for q, c in enumerate(data.labels["context"])]
    assert sorted(zip(texts[::2], texts[1::2], strict=True)) == sorted(expected)


def test_an_answer_that_is_not_in_its_context_is_never_trained_on(corpus, sample):
    split = sample.split("train")
    split.questions[0] = replace(split.questions[0], answers=("nowhere",), start=-1, end=-1)
    windows = Windows.for_training(EncodedSplit.encode(split, corpus.tokenizer), WindowConfig(), seed=0)
    assert windows.question.tolist() == list(range(1, 96))


def test_the_answer_limit_counts_words_whatever_the_vocabulary(corpus, sample):
    in_bytes = EncodedSplit.encode(sample.split("train"), Tokenizer.learn(TokenizerConfig(vocab_size=260), ["x"], []))
    assert in_bytes.answer_word_limit() == corpus.train.answer_word_limit() == 6
