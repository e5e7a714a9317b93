"""Which windows of a long context are read, and which are trained on."""

from dataclasses import replace

import numpy as np
import pytest

from trainables.batching.config import WindowConfig
from trainables.batching.corpus import Corpus
from trainables.batching.encoded import EncodedSplit, other_answers
from trainables.batching.windows import Windows
from trainables.datasets.examples import Context, Question, Split
from trainables.tasks.config import SpanTrainingConfig
from trainables.tasks.sizing import rung_questions
from trainables.tasks.span import best_windows_note
from trainables.tokenization.config import TokenizerConfig
from trainables.tokenization.tokenizers import Tokenizer

FILLER = "The road goes on and on. " * 40
TEXT = f"{FILLER}The lighthouse was built of granite. {FILLER}Its keeper was Ada. {FILLER}"
WHOLE = WindowConfig(window_length=64, stride=32, question_length=16)
BEST = WHOLE.model_copy(update={"passages": 2})


def asking(text, *answers):
    place = (TEXT.index(answers[0]), TEXT.index(answers[0]) + len(answers[0])) if answers else ()
    return Question(text, text, 0, answers, *place)


SPLIT = Split(
    [Context("T", TEXT)],
    [
        asking("What was the lighthouse built of?", "granite", "of granite", "absent"),
        asking("Who?", "Ada"),
        asking("Why?"),
    ],
)
QUESTIONS = np.arange(3)


@pytest.fixture(scope="module")
def corpus():
    tokenizer = Tokenizer.learn(TokenizerConfig(vocab_size=400), [TEXT], [each.text for each in SPLIT.questions])
    data = EncodedSplit.encode(SPLIT, tokenizer)
    return Corpus(tokenizer, data, data, SPLIT)


def test_the_best_passages_hold_what_the_question_asks_about_and_the_loss_is_counted(corpus):
    windows = Windows.sliding(corpus.dev, BEST, QUESTIONS)
    assert windows.question.tolist() == [0, 0, 1, 1, 2, 2]
    assert set(windows.question[windows.holds_answer]) == {0}
    whole = len(Windows.sliding(corpus.dev, WHOLE, QUESTIONS).question)
    assert f"6 of dev's {whole}. They miss 1 of its 2 answers." in best_windows_note(corpus, windows)


def test_a_context_that_fits_the_passages_is_read_whole_without_a_word(corpus):
    windows = Windows.sliding(corpus.dev, WHOLE.model_copy(update={"passages": 999}), QUESTIONS)
    np.testing.assert_array_equal(windows.offset, Windows.sliding(corpus.dev, WHOLE, QUESTIONS).offset)
    assert best_windows_note(corpus, windows) == ""


@pytest.mark.parametrize("config", [WHOLE, BEST])
@pytest.mark.parametrize("empty_windows", [0, 1])
def test_training_keeps_every_answer_and_every_label_and_caps_the_other_windows(corpus, config, empty_windows):
    every, kept = (
        Windows.for_training(corpus.train, WHOLE, 0),
        Windows.for_training(corpus.train, config, 0, empty_windows),
    )
    assert kept.holds_answer.sum() == every.holds_answer.sum()
    assert set(kept.question) == {0, 1, 2}
    assert (~kept.holds_answer).sum() == 1 + 3 * empty_windows


def test_a_window_is_labelled_with_every_accepted_answer_that_it_holds(corpus):
    windows = replace(Windows.for_training(corpus.train, WHOLE, 0), other_answers=other_answers(SPLIT, corpus.train))
    batch = windows.gather(np.arange(len(windows.question)))
    rows, slots = np.nonzero(batch["other_first"])
    starts, ends = (
        batch["start"][rows, batch["other_first"][rows, slots]],
        batch["end"][rows, batch["other_last"][rows, slots]],
    )
    assert {TEXT[start:end] for start, end in zip(starts, ends, strict=True)} == {"of granite"}
    assert set(windows.question[rows]) == {0}


def test_a_rung_scores_no_more_than_the_training_before_it_cost():
    config = SpanTrainingConfig(rung_questions=500)
    windows_a_question = len(TEXT.split()) / 200
    assert rung_questions(config, (100, 300), SPLIT) == int(300 / windows_a_question)
    assert rung_questions(config.model_copy(update={"passages": 2}), (100,), SPLIT) == 150
    assert rung_questions(config, (10_000,), SPLIT) == 500
    assert rung_questions(SpanTrainingConfig.from_stored({"rung_questions": 500}), (100,), SPLIT) == 500


@pytest.mark.parametrize(
    ("question", "read"),
    [
        (f"{FILLER}Who? {FILLER}", "The road goes on and on. Who?"),
        (f"Who? {FILLER}", "Who?"),
        (f"Who? The {'road ' * 30}goes on. Why?", "Who? Why?"),
        (f"The {'road ' * 30}goes on?", f"{'road ' * 9}goes on?"),
        (f"The {'road ' * 30}goes on", f"The {'road ' * 9}goes on"),
    ],
)
def test_of_a_long_question_the_sentences_that_ask_are_read(corpus, question, read):
    data = EncodedSplit.encode(Split(SPLIT.contexts, [asking(question)]), corpus.tokenizer)
    windows = Windows.sliding(data, WHOLE.model_copy(update={"question_length": 12}), np.arange(1))
    window = windows.gather(np.arange(1))
    places = zip(*(window[side][window["in_question"]] for side in ("start", "end")), strict=True)
    assert "".join(question[start:end] for start, end in places).replace(" ", "") == read.replace(" ", "")
