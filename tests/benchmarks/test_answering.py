"""The answering benchmark's figures, on made-up scores and a tiny reader."""

import json

import pytest

from benchmarks import answering
from trainables.datasets.examples import Context, Question, Split
from trainables.scoring.confidence import Confidence


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch):
    """The benchmark sets this for good, and other tests share the process."""
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "false")


def detail(answer, lead):
    return {"answer": answer, "spans": [[0, 3, -0.1]], "no_answer": -0.1 - lead}


def test_calibration_is_measured_on_the_articles_that_it_was_not_fitted_on():
    """The model is sure of half of the questions. It is right about all of those in one article, and 95% in another."""
    questions, details = [], []
    for at in range(800):
        article, is_sure = at // 400, at % 2 == 1
        has_answer = is_sure and (article == 0 or at % 40 != 1)
        questions.append(Question(str(at), "Who?", article, ("Ada",) * has_answer))
        details.append(detail("Ada" * is_sure, 9 if is_sure else -9))
    dev = Split([Context(article, "Ada wrote it.") for article in "ab"], questions)
    whole, first, second = answering.calibration(dev, details, Confidence(0.0))
    assert whole["F1"] == pytest.approx(98.75)
    assert (first["precision for 0.85"], second["precision for 0.85"]) == pytest.approx((0.95, 1.0))
    assert (first["coverage"], second["coverage"]) == (0.5, 0.5)
    assert (first["error"], second["error"]) == pytest.approx((0.025, 0.025), abs=0.01)


def test_what_int8_loses_is_measured_against_the_stored_answers_to_the_same_questions(monkeypatch):
    names = [f"name{at}" for at in range(40)]
    dev = Split([Context("", name) for name in names], [Question(n, "Who?", at, (n,)) for at, n in enumerate(names)])
    monkeypatch.setattr(answering, "ours", lambda _: lambda pairs: ["", *(context for _, context in pairs[1:])])
    [row] = answering.accuracy("int8", dev, [detail(name, 1) for name in names], 10)
    assert (row["torch F1"], row["int8 F1"], row["lost"]) == pytest.approx((100, 90, 10))


def test_details_without_raw_scores_are_refused(dev_is_train_folder, tmp_path):
    (tmp_path / "details.jsonl").write_text('{"id": "0", "answer": ""}\n')
    given = ["--data", dev_is_train_folder, "--details", tmp_path / "details.jsonl", "--only", "calibration"]
    with pytest.raises(SystemExit, match="--raw-scores"):
        answering.main(list(map(str, given)))


@pytest.mark.slow
def test_the_memory_is_that_of_a_real_predict_command(tiny_reader, dev_is_train_folder, monkeypatch, capsys):
    monkeypatch.setattr(answering, "LONG_CONTEXT", 110_000)
    given = ["--model", tiny_reader, "--data", dev_is_train_folder, "--only", "memory", "--thin", "--asked", 3]
    answering.main([*map(str, given), "--json"])
    [row] = json.loads(capsys.readouterr().out)
    assert row["case"] == "3 questions on 110,000 characters"
    assert 0.1 < row["peak GB"] < 1.5
