"""Several answers, several documents, long contexts, and a threshold for each call."""

import json
from dataclasses import asdict
from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from spantune import Answerer, InputError
from spantune._mlflow import _load_pyfunc
from tests.support.exports import refused
from trainables.batching.ranking import Passage, PassageIndex
from trainables.batching.windows import Windows
from trainables.inference import answering, documents
from trainables.inference.documents import pool
from trainables.scoring.spans import NBestSpans

FILLER = "Nothing much happens here on most days. " * 400


def without_sources(answer):
    return {name: value for name, value in answer.items() if name not in ("sources", "page", "sentence")}


@pytest.fixture
def windows_read(monkeypatch):
    seen, sliding = [], Windows.sliding
    monkeypatch.setattr(Windows, "sliding", lambda *given: seen.append(sliding(*given)) or seen[-1])
    return seen


@pytest.mark.parametrize("kind", ["finetune", "hub_classifier", "ensemble"])
def test_answers_are_distinct_ranked_and_placed_in_their_documents(made, pairs, kind):
    texts = {"empty": "", "long": f"🙂\ud800 {FILLER}{pairs[0][1]}", "other": pairs[-1][1]}
    found = Answerer(made.folder / kind).ask(pairs[0][0], texts, top_k=5, threshold=0)
    assert len({each.answer.lower() for each in found}) == 5
    assert [each.confidence for each in found] == sorted((each.confidence for each in found), reverse=True)
    for each in found:
        assert texts[each.document][each.start : each.end] == each.answer != ""
    for one, other in combinations(found, 2):
        assert one.document != other.document or one.end <= other.start or other.end <= one.start


def test_the_best_of_one_document_is_the_answer_to_that_context(model, pairs):
    answerer = Answerer(model)
    for one, ranked in zip(answerer.answer_many(pairs), answerer.ask_many(pairs), strict=True):
        expected = [pytest.approx(asdict(one) | {"document": 0}, abs=1e-4)] if one.answer else []
        assert [without_sources(asdict(each)) for each in ranked[:1]] == expected
    assert answerer.ask("Who?", []) == answerer.ask("Who?", " ") == []


def test_spans_rank_by_their_lead_over_no_answer_and_a_repeat_is_no_rival():
    passages = [Passage(0, 0, "Bob Ada"), Passage(1, 100, "ADA wrote")]
    starts, ends = np.array([[0, 4], [0, 0]]), np.array([[3, 7], [3, 9]])
    found = NBestSpans(np.arange(2), starts, ends, np.array([[-1.0, -2], [-3, -4]]), np.array([-1.0, -9]))
    pooled = pool(passages, found, 3)
    assert pooled.answers == [[(1, 100, 103, 6)], [(0, 0, 3, 0)]]
    assert pooled.predictions.scores[0, :4].tolist() == [-3, -4, -9, -np.inf]


@pytest.mark.parametrize(("filler", "needle"), [(FILLER, "Lovelace"), ("这里什么也没有。" * 300, "北京大学")])
def test_passages_cover_the_text_and_the_best_holds_the_rare_word(filler, needle):
    text = f"{filler}{needle} {filler}".strip()
    index = PassageIndex(["Short.", text])
    covered = {at for each in index.passages[1:] for at in range(each.start, each.start + len(each.text))}
    assert covered == set(range(len(text)))
    [best] = index.best(f"{filler[:7]} {needle}?", 1)
    assert needle in best.text
    assert text[best.start :].startswith(best.text)


def test_a_long_context_costs_its_best_passages_unless_all_is_asked_for(made, model, pairs, windows_read, monkeypatch):
    def tokens_read(folder, **options):
        windows_read.clear()
        Answerer(folder).answer(pairs[0][0], FILLER + pairs[0][1], **options)
        return sum(each.size.sum() for each in windows_read)

    whole = tokens_read(model)
    assert tokens_read(model, passages=2) < whole / 8
    assert tokens_read(made.folder / "scratch") < 100 < 3000 < tokens_read(made.folder / "scratch", passages="all")
    monkeypatch.setattr(documents, "LONGEST_READ_WHOLE", 1000)
    assert tokens_read(model) == tokens_read(model, passages=8) < whole == tokens_read(model, passages="all")
    mixed = [(pairs[0][0], FILLER), pairs[0], (pairs[1][0], FILLER + pairs[1][1]), pairs[1]]
    answerer = Answerer(model)
    for pair, each in zip(mixed, answerer.answer_many(mixed, threshold=0), strict=True):
        assert asdict(each) == pytest.approx(asdict(answerer.answer(*pair, threshold=0)), abs=1e-3)


@pytest.mark.parametrize("kind", ["scratch", "bidaf_classifier"])
def test_work_goes_in_parts_of_bounded_size_with_the_same_answers(made, pairs, windows_read, monkeypatch, kind):
    answerer, asked = Answerer(made.folder / kind), [("Who?", ""), *pairs]
    whole = answerer.answer_many(asked)
    windows_read.clear()
    monkeypatch.setattr(answering, "TOKENS_AT_ONCE", 1)
    assert [each.answer for each in answerer.answer_many(asked)] == [each.answer for each in whole]
    assert {len(each.data.labels) for each in windows_read} == {1}


def test_a_threshold_is_the_least_confidence_of_an_answer(model, pairs):
    answerer = Answerer(model)
    forced = answerer.answer_many(pairs, threshold=0)
    assert all(each.answer for each in forced)
    middle = float(np.median([each.confidence for each in forced]))
    expected = [each.answer if each.confidence >= middle else "" for each in forced]
    assert [each.answer for each in answerer.answer_many(pairs, threshold=middle)] == expected
    assert "" in expected


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"threshold": 90}, "from 0 to 1"),
        ({"threshold": float("nan")}, "from 0 to 1"),
        ({"top_k": 0}, "top_k is 0"),
        ({"passages": "every"}, "or 'all'"),
        ({"documents": {"a": None}}, "document 'a' is None"),
        ({"documents": 7}, "a list of texts"),
    ],
)
def test_a_bad_option_is_named(model, options, expected):
    with pytest.raises(InputError, match=expected):
        Answerer(model).ask("Who?", **{"documents": "A fox."} | options)


def test_predict_reads_a_folder_as_people_save_one(cli, model, pairs, tmp_path):
    texts = {"a.TXT": pairs[0][1], "más/b.markdown": pairs[-1][1]}
    (tmp_path / "docs" / "más").mkdir(parents=True)
    for (name, text), encoding in zip(texts.items(), ("utf-8-sig", "utf-16"), strict=True):
        (tmp_path / "docs" / name).write_text(text, encoding)
    for name in ("._a.txt", "scan.pdf"):
        (tmp_path / "docs" / name).write_bytes(b"\0\5\xff")
    (tmp_path / "asked.txt").write_text(f"{pairs[0][0]}\r\n\r\n{pairs[-1][0]}")
    options = ["--documents", "docs", "--top-k", 2, "--threshold", 0]
    expected = [asdict(each) for each in Answerer(model).ask(pairs[0][0], texts, top_k=2, threshold=0)]
    _, out, err = cli("predict", model, "--question", pairs[0][0], *options)
    assert json.loads(out) == json.loads(json.dumps(expected))
    assert "'scan.pdf': not read" in err
    answers = json.loads(cli("predict", model, "asked.txt", *options, "--details", "details.jsonl")[1])
    first = json.loads((tmp_path / "details.jsonl").read_text().splitlines()[0])
    assert list(answers) == ["row-0", "row-1"]
    assert [*map(without_sources, first["answers"])] == [
        pytest.approx(without_sources(each), abs=1e-4) for each in expected
    ]
    assert "is an input" in refused(cli("predict", model, "asked.txt", *options, "-o", "docs/a.TXT", "--overwrite"))
    (tmp_path / "none").mkdir()
    assert "holds no document" in refused(cli("predict", model, "asked.txt", "--documents", "none"))


def test_a_served_model_takes_the_same_options_as_params(model, pairs):
    served, answerer = _load_pyfunc(str(model)), Answerer(model)
    question, texts = pairs[0][0], {"a": pairs[0][1], "b": pairs[-1][1]}
    table = pd.DataFrame({"question": question, "context": texts.values(), "document": texts.keys()})
    found = answerer.ask(question, texts, threshold=0)
    expected = [{"question": question, **without_sources(asdict(each))} for each in found]
    assert served.predict(table, {"top_k": 3, "threshold": 0.0}).to_dict("records") == expected
    assert list(served.predict(table, {"top_k": 0, "threshold": 1.0})["answer"]) == ["", ""]
