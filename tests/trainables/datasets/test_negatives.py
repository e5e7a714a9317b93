"""The unanswerable questions that are made up for data that has none, and the model that learns from them."""

import json
import random

import numpy as np
import pytest

from spantune import Answerer
from tests.support.data_writers import table
from tests.support.jobs import complete
from trainables.datasets.dataset import prepare_dataset
from trainables.datasets.examples import Context, Split
from trainables.datasets.negatives import EVERYDAY, synthetic_negatives
from trainables.datasets.options import ReadOptions
from trainables.datasets.readers.reading import read_split
from trainables.datasets.sources import find_source
from trainables.models.pretrained import fetch_reader
from trainables.scoring.metrics import NEVER, Choices, Outcome


def ferries(count, unanswerable=0, general=False):
    """Rows on one passage each, whose question names a port that only that passage has."""
    chance = random.Random(0)
    ports = ["".join(chance.choices("bdfgklmnprstvz", k=5)).title() for _ in range(count)]
    return [
        (
            f"The ferry to {port} leaves at {number % 12} from the north pier.",
            "When does the ferry leave?" if general else f"When does the ferry to {port} leave?",
            "" if number < unanswerable else f"at {number % 12}",
        )
        for number, port in enumerate(ports)
    ]


def saved(tmp_path, rows):
    (tmp_path / "ferries.csv").write_text(table(rows, ("context", "question", "answer")))
    return tmp_path / "ferries.csv"


def negatives_of(train, held_out=()):
    made = synthetic_negatives(train, held_out)
    return [(each.text, made.contexts[each.context].text) for each in made.questions if not each.answers]


@pytest.mark.parametrize(("unanswerable", "are_made"), [(0, True), (3, True), (20, False)])
def test_negatives_are_made_where_next_to_no_question_is_unanswerable(tmp_path, unanswerable, are_made):
    train = read_split(saved(tmp_path, ferries(200, unanswerable)))
    assert (synthetic_negatives(train, []) is not None) == are_made


def test_a_question_is_put_to_another_of_the_users_passages_only_if_that_cannot_answer_it(tmp_path):
    def on_own_text(rows):
        pairs = negatives_of(read_split(saved(tmp_path, rows)))
        return [(question, passage) for question, passage in pairs if "ferry" in question and "ferry" in passage]

    sharp = on_own_text(ferries(200))
    assert sharp
    assert not any(question.split()[-2] in passage for question, passage in sharp)
    assert not on_own_text(ferries(200, general=True))


def test_a_bundled_passage_that_the_user_holds_out_is_not_trained_on(tmp_path):
    held_out = Split([Context("", line) for line in EVERYDAY.read_text(encoding="utf-8").splitlines()], [])
    made = synthetic_negatives(read_split(saved(tmp_path, ferries(200))), [held_out])
    assert all("ferry" in context.text for context in made.contexts)


def test_the_users_splits_and_counts_hold_none_of_them(tmp_path):
    source = find_source(str(saved(tmp_path, ferries(200))))
    dataset = prepare_dataset(source, None, tmp_path / "cache")
    assert dataset.holds(source.read())
    assert {name: each["unanswerable"] for name, each in dataset.counts().items()} == dict.fromkeys(source.read(), 0)
    assert dataset.made_up().counts()["unanswerable"] > 0


@pytest.mark.parametrize(("centre", "questions"), [(12, 300), (-4, 300), (-4, 20)])
def test_without_unanswerable_questions_the_threshold_is_the_highest_that_answers_nearly_all(centre, questions):
    chance, turned_away = np.random.default_rng(0), []
    for _ in range(100):
        confidence = chance.normal(centre, 2, questions)
        outcomes = ([Outcome(True, answered, answered, answered)] * questions for answered in (True, False))
        threshold = Choices(*outcomes, confidence).fit_threshold()
        assert threshold == 2 if centre > 0 else -NEVER < threshold < 0
        turned_away.append(np.mean(chance.normal(centre, 2, 500) <= threshold))
    assert np.mean(turned_away) < 0.03


@pytest.mark.slow
@pytest.mark.parametrize("stage", ["scratch", "adapt"])
def test_a_model_that_saw_only_answerable_questions_abstains_on_other_text(
    make_job, tiny_reader, sample, cache, tmp_path, stage
):
    source = find_source(str(saved(tmp_path, ferries(200))), ReadOptions.parse(shares="80,10,10"))
    dataset = prepare_dataset(source, None, cache)
    inputs = {"reader": fetch_reader(str(tiny_reader), cache)} if stage == "adapt" else {}
    job = make_job(stage, dataset, inputs=inputs, rungs=(), examples=880, dropout=0)
    assert complete(job)[-1].metrics["f1"] > 90
    answerer, test = Answerer(job.trial.folder.model), dataset.split("test")
    own = [(question.text, test.contexts[question.context].text) for question in test.questions]
    unrelated = [(own[0][0], context.text) for context in sample.split("train").contexts]
    assert all(each.answer for each in answerer.answer_many(own))
    abstained = [each for each in answerer.answer_many(unrelated) if not each.answer]
    assert len(abstained) >= 0.9 * len(unrelated)
    assert all(each.confidence > 0.5 for each in abstained)
    assert not any(each.answer for each in answerer.answer_many(unrelated, threshold=0.5))
    assert all(each.answer for each in answerer.answer_many(unrelated, threshold=0))
    assert json.loads((job.trial.folder.model / "model.json").read_text())["rule"]["threshold"] > -NEVER
