"""A real download, on questions and texts that once got a wrong answer or a wrong confidence."""

import json

import pytest

from spantune import Answerer
from tests.support.exporting import pairs_of
from tests.trainables.datasets.test_tools import CASES
from trainables.datasets.readers.reading import read_split

pytestmark = pytest.mark.slow
READER = "hf:deepset/tinyroberta-squad2"


@pytest.fixture(scope="module")
def reader():
    return Answerer(READER)


def test_a_long_question_is_answered_wherever_it_asks(reader):
    (short, context), (long, _) = pairs_of(read_split(CASES / "long-question.csv"))
    story = long.removesuffix(short)
    asked = [long, f"{short} {story}", f"{story} {short} {story}"]
    assert [reader.answer(question, context).answer for question in asked] == ["Mara Quill"] * 3


def test_an_answer_that_stands_three_times_is_as_confident_as_one_that_stands_once(reader):
    once, thrice = pairs_of(read_split(CASES / "repeated-answer.csv"))
    close_by = (once[0], "Mara Quill keeps the lighthouse. It rained. " * 3)
    found = reader.answer_many([once, thrice, close_by], threshold=0.5)
    assert [each.answer for each in found] == ["Mara Quill"] * 3
    assert found[1].confidence == pytest.approx(found[0].confidence, abs=0.03)
    assert found[2].confidence > 0.9
    assert reader.ask(*thrice)[0].confidence == pytest.approx(found[0].confidence, abs=0.03)


def test_documents_that_agree_give_one_answer_with_all_of_its_sources(cli):
    folder = CASES / "same-answer-docs"
    [found] = json.loads(
        cli("predict", READER, "--question=Who keeps the lighthouse?", "--documents", folder, "--top-k=3")[1]
    )
    places = {each["document"]: slice(each["start"], each["end"]) for each in found["sources"]}
    assert found["answer"] == "Mara Quill"
    assert [(folder / name).read_text()[place] for name, place in places.items()] == ["Mara Quill"] * 3


def test_a_download_gives_an_answer_of_over_30_words(reader):
    motto = (
        "we shall keep the light burning through every storm that comes to the coast in the dark of the winter for all "
        "of those who sail on these waters with cargo from the ports of the north to the ports of the south"
    )
    context = f'The lighthouse was built in 1870. The full text of the oath is: "{motto}". It is sworn each spring.'
    assert reader.answer("What is the full text of the oath?", context).answer.strip('".') == motto
