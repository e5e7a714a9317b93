"""The texts here are model-written."""

import pytest
import torch

from tests.support.jobs import complete
from trainables.core.errors import InputError
from trainables.datasets.examples import Context, Question, Split
from trainables.inference.model_folders import check_model
from trainables.models.saved import SavedModel
from trainables.tasks.cloze import cloze_questions

MILLS = [
    f"The mill at {town} was built in {year} by {builder}. It ground {grain} for the farms nearby."
    for town, year, builder, grain in [
        ("Orrel", 1821, "masons", "barley"),
        ("Vasque", 1790, "monks", "rye"),
        ("Temmin", 1905, "soldiers", "wheat"),
        ("Sallow", 1644, "settlers", "oats"),
    ]
]


def split_of(texts, *asked):
    """Each is a question on the first text, with its answer or None."""
    questions = [
        Question(text, text, 0, (answer,), texts[0].index(answer), texts[0].index(answer) + len(answer))
        if answer
        else Question(text, text, 0)
        for text, answer in asked
    ]
    return Split([Context("mills", text) for text in texts], questions)


WHEN = ("In what year was the Orrel mill built?", "1821")


def test_one_labelled_question_shows_what_to_ask_of_every_context():
    made = cloze_questions(split_of(MILLS, WHEN), 60, dropout=0.3, seed=0).questions
    assert {each.answers for each in made} == {("1821",), ("1790",), ("1905",), ("1644",)}
    for each in made:
        assert MILLS[each.context][each.start : each.end] == each.answers[0]
        assert each.text.startswith("In what year was ")
        assert each.text.endswith("?")
        assert each.answers[0] not in each.text
        assert "ground" not in each.text, "it is in another sentence"


def test_as_many_have_no_answer_as_among_the_labels_and_those_say_what_the_context_does_not():
    train = split_of(MILLS, WHEN, ("Who burned the Orrel mill?", None))
    made = cloze_questions(train, 400, dropout=0.01, seed=0).questions
    unanswerable = [each for each in made if not each.answers]
    assert len(unanswerable) == pytest.approx(200, abs=30)

    def is_false(question):
        others = {word.strip(".") for text in MILLS for word in text.split()} | {"burned"}
        true = {word.strip(".") for word in MILLS[question.context].partition(" It ")[0].split()}
        return bool(set(question.text.split()) & others - true)

    assert all(map(is_false, unanswerable))
    assert not any(is_false(each) for each in made if each.answers)


def test_a_question_word_at_the_end_stays_there():
    texts = ["甲桥建于1821年。", "乙塔建于1790年。", "丙门建于1905年。"]
    made = cloze_questions(split_of(texts, ("甲桥建于哪一年", "1821")), 30, dropout=0.1, seed=0).questions
    assert {each.answers[0] for each in made} == {"1821", "1790", "1905"}
    assert all(each.text.replace(" ", "").endswith("哪一年") for each in made)


@pytest.mark.parametrize(
    ("texts", "asked"),
    [
        (["Orrel", "", " \n"], [("?", "Orrel"), ("", None)]),
        (["It fell. It rose."], [("What happened?", "fell. It rose")]),
        (["\U0001f600 — !"], [("Which?", "\U0001f600"), ("Why?", None)]),
    ],
)
def test_odd_texts_still_give_answers_that_stand_in_their_contexts(texts, asked):
    made = cloze_questions(split_of(texts, *asked), 40, dropout=1, seed=0).questions
    answered = [each for each in made if each.answers]
    assert answered
    assert all(texts[each.context][each.start : each.end] == each.answers[0] != "" for each in answered)


def test_the_seed_alone_decides_the_questions(sample):
    first, again, other = (cloze_questions(sample.split("train"), 50, 0.3, seed) for seed in (0, 0, 1))
    assert first == again != other


def test_finetuning_keeps_the_span_head_that_only_it_may_ship(make_job):
    parent = make_job("pretrain cloze")
    complete(parent)
    child = make_job("finetune", learning_rate=1e-9, augment_samples=1, inputs={"encoder": parent.trial.folder.model})
    assert "has no language model" in "".join(report.note for report in complete(child))
    before, after = (SavedModel.load(job.trial.folder.model).model for job in (parent, child))
    torch.testing.assert_close(after.state_dict(), before.state_dict())
    with pytest.raises(InputError, match="pretrained"):
        check_model(parent.trial.folder.model)
