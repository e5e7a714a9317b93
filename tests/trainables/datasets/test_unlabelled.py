import json

import pytest

from trainables.core.errors import InputError
from trainables.datasets.options import ReadOptions
from trainables.datasets.unlabelled import Unlabelled, fetch_unlabelled

WHO, TEXT = "Who built the café?", "Ada built the café."
SQUAD = {"data": [{"paragraphs": [{"context": TEXT, "qas": [{"question": WHO}]}, {"context": "More.", "qas": []}]}]}


def read(tmp_path, name, content, encoding="utf-8", **options):
    (tmp_path / name).write_text(content, encoding, newline="")
    return Unlabelled.read(fetch_unlabelled(str(tmp_path / name), tmp_path / "cache", **options)).pairs


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.txt", f"{WHO} \r\n\r\n{WHO}\r\n", [(WHO, "")]),
        ("a.md", f"{TEXT}\n{WHO}\nMore.", [(WHO, ""), ("", f"{TEXT}\nMore.")]),
        ("a.csv", f"Question\n{WHO}\n\n", [(WHO, "")]),
        ("a.csv", f"id;text\n1;{TEXT}\n", [("", TEXT)]),
        ("a.csv", f"question,context\n{WHO},{TEXT}\n,More.\nWhy?,\n", [(WHO, TEXT), ("", "More."), ("Why?", "")]),
        ("a.jsonl", f"{json.dumps({'question': WHO})}\n{json.dumps({'context': TEXT})}", [(WHO, ""), ("", TEXT)]),
        ("a.json", json.dumps([WHO, TEXT]), [(WHO, ""), ("", TEXT)]),
        ("a.json", json.dumps(SQUAD), [(WHO, TEXT), ("", "More.")]),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_questions_and_documents_are_read_alone_or_in_pairs(tmp_path, name, content, expected, encoding):
    assert read(tmp_path, name, content, encoding) == expected


def test_the_users_column_names_apply(tmp_path):
    reading = ReadOptions.parse({"question": "frage"}, None, None)
    assert read(tmp_path, "a.csv", f"frage\n{WHO}\n", reading=reading) == [(WHO, "")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", " \n", "the file is empty"),
        ("a.csv", "question\n", "holds no question and no context"),
        ("a.csv", "price,size\n1,2\n", "column among 'price', 'size'"),
        ("a.jsonl", '{"question": ["Who?"]}', "must be text"),
        ("a.json", "[3]", "expected an object"),
    ],
)
def test_a_file_without_text_is_refused_with_the_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, name, content)
