"""What the benchmarks of documents and of the server count. Nothing here is timed."""

import os
from dataclasses import asdict, replace

from benchmarks import documents, serving
from pipeline.serving.app import build_app
from spantune import Answer, Answerer
from tests.pipeline.serving.conftest import running


def test_both_indexes_are_held_to_the_labelled_answer(sample, tmp_path):
    in_memory, on_disk = documents.search(sample.split("train"), tmp_path)
    assert on_disk["in the best 1"] == in_memory["in the best 32"] == 1


def test_an_answer_on_another_page_is_counted_as_wrong(tmp_path, monkeypatch):
    monkeypatch.setattr(documents, "pages_of", lambda _: ["Ada came.", "It was writ-\nten by Ada in\n1843."])
    answer = Answer("Ada", 0, 3, 1.0, "a.pdf", page=2, sentence="It was written by Ada in 1843.")
    assert documents.is_on_its_page(answer, tmp_path)
    assert not documents.is_on_its_page(replace(answer, page=1), tmp_path)


def test_a_reply_that_differs_from_pythons_is_counted(tiny_download):
    answerer, pairs = Answerer(tiny_download), [("Who?", "Ada wrote it.")]
    expected = asdict(answerer.answer(*pairs[0]))
    with running(build_app(answerer, None)) as port:
        server = serving.Server(os.getpid(), f"127.0.0.1:{port}", 0)
        same, other = (serving.under_load(server, pairs, [each], 1, 1) for each in (expected, expected | {"end": -1}))
    assert same["not as in Python"] == 0 < other["not as in Python"] == other["requests"]
