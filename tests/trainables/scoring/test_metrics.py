import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.helpers import qa, squad, write_json
from trainables.core.reports import is_collapsed, ranking_score
from trainables.datasets.readers.reading import read_split
from trainables.scoring.metrics import Choices, is_unspaced, judge, summarise


@pytest.mark.parametrize(
    ("prediction", "answers", "em", "f1"),
    [
        ("The  Cat!", ["a cat"], 1, 1),
        ("black cat", ["cat", "black dog house"], 0, 2 / 3),
        ("cat cat", ["cat"], 0, 2 / 3),
        ("", [], 1, 1),
        ("cat", [], 0, 0),
        ("", ["cat"], 0, 0),
        ("", [".", "cat"], 0, 0),
        ("“cat”", ["cat"], 0, 0),
    ],
)
def test_a_question_is_scored_by_the_official_rules(prediction, answers, em, f1):
    outcome = judge(prediction, answers)
    assert (outcome.em, outcome.f1) == (em, pytest.approx(f1))


@pytest.mark.parametrize(
    ("context", "prediction", "answer", "em", "f1"),
    [
        ("他在北京大学读书。", "北京", "北京大学", 0, 2 / 3),
        ("他在北京大学读书。", "“北京 大学”。", "北京大学", 1, 1),
        ("防守只丢了 308分", "308分", "308", 0, 2 / 3),
        ("胡萝卜含维生素A", "维生素", "维生素A", 0, 6 / 7),
        ("東京タワーは高い。", "タワー", "東京タワー", 0, 3 / 4),
        ("It is called the Yuan dynasty (元朝) in China.", "元", "元朝", 0, 0),
        ("", "北京", "北京大学", 0, 2 / 3),
    ],
)
def test_chinese_and_japanese_go_by_character_unless_english_quotes_them(context, prediction, answer, em, f1):
    outcome = judge(prediction, [answer], context)
    assert (outcome.em, outcome.f1) == (em, pytest.approx(f1))
    assert Choices.judge([prediction], np.ones(1), [[answer]], [context]).forced == [outcome]


def test_no_context_of_squad_is_taken_for_chinese(shared_data):
    assert not any(is_unspaced(context.text) for context in read_split(shared_data / "squad" / "dev.json.gz").contexts)


def test_evaluate_scores_every_question_in_its_own_language(cli, tmp_path):
    articles = [("zh", "丢了 308分", [qa(1, "308", 3)]), ("fr", "un café", [qa(2, "café", 3), qa(3, "absent", 0)])]
    predictions = write_json(tmp_path / "p.json", {"1": "308分", "2": "cafe\u0301", "3": "un"})
    scores = json.loads(cli("evaluate", write_json(tmp_path / "d.json", squad(*articles)), predictions, "--json")[1])
    assert (scores["questions"], scores["f1"], "na" in scores) == (3, pytest.approx(100 * (2 / 3 + 1) / 3), False)


def test_with_no_unanswerable_question_the_model_always_answers():
    choices = Choices.judge(["x", "y"], np.array([2.0, -50.0]), [["x"], ["x"]])
    assert choices.metrics()["a"] == 100


def test_table_6_of_paper_1():
    answerable = [judge("x", ["x"])] * 1034 + [judge("y", ["x"])] * 1034 + [judge("", ["x"])] * 842
    metrics = summarise(answerable + [judge("", [])] * 1847 + [judge("x", [])] * 1321)
    rounded = {name: round(metrics[name], 2) for name in ("a", "na", "avna", "f1_a", "em_a")}
    assert rounded == {"a": 71.07, "na": 58.30, "avna": 64.41, "f1_a": 50, "em_a": 50}


def test_area_and_threshold_of_a_worked_example():
    choices = Choices.judge(["x", "x", "x y z", "x"], np.array([3.0, 2.0, 1.0, 0.5]), [["x"], [], ["x"], []])
    assert choices.f1_curve().tolist() == [50, 75, 50, 62.5, 37.5]
    assert choices.fit_threshold() == 2.5
    metrics = choices.metrics(2.5)
    assert [metrics[k] for k in ("f1", "f1_area", "forced_f1", "f1_unfitted", "abstain_f1")] == [75, 55, 75, 37.5, 50]


@given(st.lists(st.tuples(st.sampled_from(["x", "x y", "z"]), st.integers(-3, 3), st.booleans()), min_size=1))
def test_no_threshold_beats_the_fitted_one_even_with_ties(rows):
    spans, confidence, answerable = zip(*rows, strict=True)
    choices = Choices.judge(spans, np.array(confidence, float), [["x"] * has for has in answerable])
    best = max(choices.metrics(threshold - 0.5)["f1"] for threshold in range(-3, 5))
    assert choices.metrics(choices.fit_threshold())["f1"] == pytest.approx(best)


def test_a_collapsed_model_never_outranks_one_that_is_learning():
    stuck = {"f1": 52.9, "abstain_f1": 52.1, "f1_area": 30}
    starting = {"f1": 52.1, "abstain_f1": 52.1, "f1_area": 41}
    learning = {"f1": 53.2, "abstain_f1": 52.1, "f1_area": 40}
    assert [is_collapsed(m) for m in (stuck, starting, learning)] == [True, True, False]
    assert ranking_score(stuck, "f1") < ranking_score(starting, "f1") < ranking_score(learning, "f1")
    assert ranking_score(learning, "f1_area") < ranking_score(starting, "f1_area")


@pytest.mark.parametrize(
    ("system", "expected"),
    [
        ("bert", [78.97335, 81.82636, 81.35415]),
        ("bidaf-elmo", [65.43271, 67.58551, 68.20780]),
        ("empty", [52.12241, 52.12241, 0]),
    ],
)
def test_evaluate_gives_the_official_scorers_figures(cli, shared_data, tmp_path, system, expected):
    predictions = shared_data / "predictions" / f"{system}.json"
    if system == "empty":
        ids = json.loads((shared_data / "predictions" / "bert.json").read_text())
        predictions = write_json(tmp_path / "empty.json", dict.fromkeys(ids, ""))
    scores = json.loads(cli("evaluate", shared_data / "squad" / "dev.json.gz", predictions, "--json")[1])
    assert [round(scores[name], 5) for name in ("em", "f1", "has_answer_f1")] == expected


def test_evaluate_ignores_extra_ids_and_scores_missing_ones_zero(cli, tmp_path):
    data = write_json(tmp_path / "d.json", squad(("t", "red fox", [qa(7, "fox", 4), qa("007")])))
    status, out, err = cli("evaluate", data, write_json(tmp_path / "p.json", {"7": "fox", "9": ""}), "--json")
    scores = json.loads(out)
    assert (status, scores["f1"], scores["avna"], scores["missing"], scores["extra"]) == (0, 50, 50, 1, 1)
    assert "'007'" in err
