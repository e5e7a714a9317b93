"""The same rows, written in every format that is read."""

import csv
import io
import json
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq


class Row(NamedTuple):
    id: str
    context: str
    question: str
    answer: str = ""
    start: int | None = None


def _json(value):
    return json.dumps(value, ensure_ascii=False)


def _lines(values):
    return "".join(f"{_json(value)}\n" for value in values)


def _qa(row):
    answers = [{"text": row.answer, "answer_start": row.start}] * bool(row.answer)
    return {"id": row.id, "question": row.question, "answers": answers, "is_impossible": not row.answer}


def _paragraphs(rows, qa=_qa):
    return [{"context": row.context, "qas": [qa(row)]} for row in rows]


def _hub_rows(rows):
    answers = ({"text": [r.answer] * bool(r.answer), "answer_start": [r.start] * bool(r.answer)} for r in rows)
    return [
        {"id": r.id, "context": r.context, "question": r.question, "answers": a}
        for r, a in zip(rows, answers, strict=True)
    ]


def _mrqa_qa(row, as_on_hub=False):
    found = [row.answer] * bool(row.answer)
    spans = [(row.start, row.start + len(text) - 1) for text in found]
    detected = [{"text": text, "char_spans": [span]} for text, span in zip(found, spans, strict=True)]
    if as_on_hub:
        detected = {"text": found, "char_spans": [{"start": [start], "end": [end]} for start, end in spans]}
    return {"qid": row.id, "question": row.question, "answers": found, "detected_answers": detected}


def _parquet(records):
    buffer = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(records), buffer)
    return buffer.getvalue()


def table(rows, header=("id", "context", "question", "answer", "answer_start"), **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n", **dialect).writerows([header, *rows])
    return buffer.getvalue()


def _packed(rows, show):
    records = _hub_rows(rows)
    return table([(r["id"], r["context"], r["question"], show(r["answers"])) for r in records], list(records[0]))


def _arrays(answers):
    return {"text": np.array(answers["text"], object), "answer_start": np.array(answers["answer_start"], np.int32)}


WRITERS = {
    "squad.json": lambda rows: _json({"data": [{"title": "T", "paragraphs": _paragraphs(rows)}]}),
    "haystack.json": lambda rows: _json(
        {"data": [{"paragraphs": [each | {"document_id": n}]} for n, each in enumerate(_paragraphs(rows))]}
    ),
    "cdqa.json": lambda rows: _json(
        {"data": [{"title": "T", "paragraphs": [{"context": "unused", "qas": []}, *_paragraphs(rows)]}]}
    ),
    "simpletransformers.json": lambda rows: _json(_paragraphs(rows)),
    "rows.json": lambda rows: _json({"data": _hub_rows(rows)}),
    "viewer.json": lambda rows: _json({"rows": [{"row_idx": 0, "row": row} for row in _hub_rows(rows)]}),
    "columns.json": lambda rows: _json(pa.Table.from_pylist(_hub_rows(rows)).to_pydict()),
    "rows.jsonl": lambda rows: _lines(_hub_rows(rows)),
    "lines.json": lambda rows: _lines(_hub_rows(rows)),
    "rows.parquet": lambda rows: _parquet(_hub_rows(rows)),
    "mrqa.jsonl": lambda rows: _lines([{"header": {"dataset": "D"}}, *_paragraphs(rows, _mrqa_qa)]),
    "mrqa.parquet": lambda rows: _parquet([{"context": row.context, **_mrqa_qa(row, True)} for row in rows]),
    "commas.csv": table,
    "semicolons.csv": lambda rows: table(
        rows, ("ID", "Context ", "QUESTION", "Answer Text", "Answer start"), delimiter=";"
    ),
    "haystack.csv": lambda rows: table(rows, ("question_id", "context", "question", "text", "answer_start")),
    "tabs.tsv": lambda rows: table(rows, delimiter="\t"),
    "json-cells.csv": lambda rows: _packed(rows, json.dumps),
    "numpy-cells.csv": lambda rows: _packed(rows, lambda answers: repr(_arrays(answers))),
}
