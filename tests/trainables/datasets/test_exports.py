"""The exports of Haystack, Prodigy, doccano and Argilla, and exports that were merged. All text is model-written."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.data_writers import table
from tests.support.helpers import qa, squad, write_json
from tests.trainables.datasets.test_tools import CASES, HEADER, spans
from trainables.core.errors import InputError
from trainables.datasets.options import ReadOptions
from trainables.datasets.readers.reading import read_split

TEXT = "A fox saw a fox den"
FOX, DEN = {"start": 12, "end": 15, "label": "ANSWER"}, {"start": 16, "end": 19, "label": "ANSWER"}


@pytest.fixture
def read(tmp_path):
    def read(rows, suffix="json", **options):
        path = tmp_path / f"d.{suffix}"
        if suffix == "parquet":
            pq.write_table(pa.Table.from_pylist(rows), path)
        elif suffix == "csv":
            path.write_text(table([row.values() for row in rows], rows[0]))
        else:
            write_json(path, rows)
        return read_split(path, **options)

    return read


def test_haystacks_csv_has_its_answers_at_300():
    split = read_split(CASES / "haystack-window.csv")
    assert ([q.start for q in split.questions], spans(split)) == ([300] * 3, ["March", "Ivo Marsh", "bronze"])


def test_haystacks_window_may_open_the_document_or_have_windows_line_ends(read):
    document = "line\r\n" * 100 + "tea or tea " + "x" * 400
    rows = [
        {
            "text": text,
            "answer_start": at,
            "question": "Q",
            "context": document[max(0, at - 300) : at + 300 + len(text)],
        }
        for text, at in (("tea", 607), ("line", 6))
    ]
    split = read(rows, "csv")
    assert split.contexts[0].text[: split.questions[0].start].endswith("tea or ")
    assert split.questions[1].start == 5


def test_haystacks_angle_brackets_are_the_contexts():
    question = read_split(CASES / "haystack-angle.json").questions[0]
    assert (question.answers, question.start, question.end) == (("<8 degrees",), 18, 28)


def test_prodigy_gives_the_spans_of_accepted_tasks():
    split = read_split(CASES / "prodigy.jsonl")
    assert (spans(split), split.notes) == (["Hana Voss", "carp", "in May"], {"rejected_tasks": 1})
    assert [row.id for row in split.skipped] == ["row-2"]


def test_prodigy_joins_annotators_and_takes_no_token_for_a_span(read):
    task = {"text": TEXT, "tokens": [{"text": "A", "start": 0, "end": 1, "id": 0}], "_task_hash": 1, "answer": "accept"}
    rows = [
        task | {"meta": {"question": "Q"}, "spans": [DEN], "answer": "ignore"},
        task | {"meta": {"question": "Q"}, "spans": [FOX]},
        task | {"meta": {"question": "R"}},
    ]
    split = read(rows)
    assert [(q.id, q.answers, q.start) for q in split.questions] == [("row-0", ("fox",), 12), ("row-1", (), -1)]
    assert [q.id for q in read(rows, with_answers=False).questions] == ["row-0", "row-1"]


def test_an_answer_that_is_the_word_accept_is_text(read):
    assert spans(read([{"context": "They accept it", "question": "Q", "answer": "accept"}])) == ["accept"]


@pytest.mark.parametrize(
    "row",
    [
        {"text": TEXT, "question": "Q", "label": [[12, 15, "ANSWER"]], "Comments": []},
        {"text": TEXT, "question": "Q", "answer": "den", "label": [[12, 15, "ANSWER"]], "Comments": []},
        {"data": TEXT, "question": "Q", "label": [[12, 15, "ANSWER"]]},
        {"text": TEXT, "meta": {"question": "Q"}, "labels": [[12, 15, "ANSWER"]]},
        {"text": TEXT, "question": "Q", "entities": [{"id": 1, "label": "A", "start_offset": 12, "end_offset": 15}]},
    ],
    ids=["label", "imported answer", "data", "meta", "entities"],
)
def test_doccano_gives_its_spans(read, row):
    (question,) = read([{"id": 7, **row}]).questions
    assert (question.id, question.text, question.answers, question.start) == ("7", "Q", ("fox",), 12)


def test_doccano_counts_an_emoji_twice_and_has_not_reached_what_follows_its_last_span(read):
    labels = [[], [[7, 10, "ANSWER"]], [], []]
    split = read([{"text": "😀 red fox", "question": f"Q{n}", "label": label} for n, label in enumerate(labels)])
    assert (spans(split), split.notes) == ([None, "fox"], {"unannotated_tasks": 2})


@pytest.mark.parametrize("is_full", [True, False], ids=["JSON", "JSON-MIN"])
def test_label_studio_counts_an_emoji_once(read, is_full):
    data, span = {"text": "😀😀 red fox den", "question": "Q"}, {"start": 7, "end": 10, "labels": ["Answer"]}
    full = {"data": data, "annotations": [{"result": [{"from_name": "answer", "value": span}]}]}
    assert spans(read([full if is_full else data | {"answer": [span], "annotator": 1, "annotation_id": 1}])) == ["fox"]


def test_a_span_beyond_its_context_is_refused(read):
    with pytest.raises(InputError, match="holds no text of the context"):
        read([{"text": "fox", "question": "Q", "label": [[7, 10, "ANSWER"]]}])


@pytest.mark.parametrize("written", [float, str])
def test_a_spans_offsets_may_be_written_as_other_programs_do(read, written):
    task = {"text": TEXT, "question": "Q", "answer": "accept"}
    assert spans(read([task | {"spans": [{"start": written(16), "end": written(19)}]}])) == ["den"]
    with pytest.raises(InputError, match="must have whole numbers"):
        read([task | {"spans": [{"start": None, "end": written(19)}]}])


def test_entities_beside_the_answers_are_not_answers(read):
    assert spans(read([{"context": TEXT, "question": "Q", "answer": "den", "entities": [FOX]}])) == ["den"]


RESPONSES = [[([FOX], "submitted"), ([DEN], "submitted")], [([], "submitted")], [([DEN], "discarded")], []]


def nested(number, responses):
    listed = [{"value": value, "user_id": f"u{n}", "status": status} for n, (value, status) in enumerate(responses)]
    return {
        "id": f"r{number}",
        "fields": {"context": TEXT, "question": "Q"},
        "metadata": {},
        "suggestions": {"span": {"value": [DEN], "score": None, "agent": None}},
        "responses": {"span": listed} if listed else {},
        "_server_id": "s",
    }


def flat(number, responses):
    return {
        "id": f"r{number}",
        "_server_id": "s",
        "context": TEXT,
        "question": "Q",
        "span.responses": [value for value, _ in responses] or None,
        "span.responses.users": [f"u{n}" for n in range(len(responses))] or None,
        "span.responses.status": [status for _, status in responses] or None,
        "span.suggestion": [DEN],
    }


def version_1(number, responses):
    listed = nested(number, responses)["responses"].get("span", [])
    for each in listed:
        each["value"] = {key: [span[key] for span in each["value"]] for key in FOX}
    return {"context": TEXT, "question": "Q", "span": listed, "span-suggestion": [DEN], "external_id": f"r{number}"}


@pytest.mark.parametrize(
    ("layout", "suffix"), [(nested, "json"), (flat, "json"), (flat, "parquet"), (flat, "csv"), (version_1, "parquet")]
)
def test_argilla_gives_the_submitted_spans(read, layout, suffix):
    split = read([layout(number, responses) for number, responses in enumerate(RESPONSES)], suffix)
    assert [(q.id, q.answers, q.start) for q in split.questions] == [("r0", ("fox", "den"), 12), ("r1", (), -1)]
    assert [row.id for row in split.skipped] == ["r2", "r3"]


def test_argillas_answer_may_be_typed(read):
    record = nested(0, []) | {"responses": {"reply": [{"value": "den", "user_id": "u"}]}}
    assert spans(read([record], reading=ReadOptions.parse(["answer=reply"]))) == ["den"]


def test_a_question_has_no_answer_if_most_annotators_found_none(read):
    found, none = ([FOX], "submitted"), ([], "submitted")
    split = read([nested(0, [found, none, none]), nested(1, [none, found])])
    assert (spans(split), split.notes["disputed_answers"]) == ([None, "fox"], 2)


def test_repeated_ids_are_made_unique_and_a_repeated_question_counts_once(read):
    merged = squad(("A", "a b", [qa(1, "a"), qa(1, "b")]), ("B", "c", [qa(1, "c"), qa("1/2"), qa(1, question="Who?")]))
    split = read(merged)
    assert [(q.id, q.answers) for q in split.questions] == [
        ("1", ("a", "b")),
        ("1/3", ("c",)),
        ("1/2", ()),
        ("1/4", ()),
    ]
    assert split.notes == {"joined_rows": 1, "repeated_ids": 2}
    assert [q.id for q in read(merged, with_answers=False).questions] == [q.id for q in split.questions]


def test_a_row_with_no_context_or_no_question_is_listed_and_the_rest_is_read(cli, tmp_path):
    rows = [("a fox", "Q", "fox"), ("", "R", "fox"), ("a den", " ", "den"), ("an owl", "Q", "owl")]
    (path := tmp_path / "d.csv").write_text(table(rows, HEADER))
    found = json.loads(cli("data", path, "--json")[1])
    assert found["questions"] == 2
    assert found["skipped"] == [
        {"place": f"{path}, row 3", "id": "row-1", "cause": "'context' is empty"},
        {"place": f"{path}, row 4", "id": "row-2", "cause": "'question' is empty"},
    ]
    assert f"Skipped:\n    {path}, row 3: 'context' is empty" in cli("data", path)[1]


def test_an_empty_paragraph_costs_only_its_questions(read):
    split = read(squad(("A", "", [qa(1)]), ("B", "b", [qa(2, "b")])))
    assert ([q.id for q in split.questions], [row.id for row in split.skipped]) == (["2"], ["1"])


def test_a_context_that_is_written_once_serves_the_rows_below(read):
    rows = [("a fox den", "fox"), ("", "den"), ("", ""), ("an old owl", "owl"), ("", "old")]
    split = read([{"context": context, "question": "Q", "answer": answer} for context, answer in rows], "csv")
    assert (spans(split), split.notes) == (["fox", "den", None, "owl", "old"], {"filled_contexts": 3})
