"""The service's answers, its messages and its behaviour under load, over real connections."""

import json
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from http.client import HTTPConnection
from types import SimpleNamespace

import pytest
from huggingface_hub import InferenceClient

from pipeline.serving import admission, batching
from pipeline.serving.app import build_app
from pipeline.serving.batching import Batcher
from spantune import InputError
from tests.pipeline.serving.conftest import running
from tests.support.exports import refused
from tests.support.helpers import wait_until
from trainables.inference.answerer import model_of
from trainables.inference.folder_index import FolderIndex
from trainables.inference.hf_pipeline import PipelineOptions, answer_as_pipeline

QUESTION, CONTEXT = "Who wrote it?", "It was written by Ada in 1843."
ASKED = {"question": QUESTION, "context": CONTEXT}


def send(port, path, body=None, **headers):
    connection = HTTPConnection("127.0.0.1", port, timeout=60)
    content = json.dumps(body) if isinstance(body, dict) else body
    connection.request("GET" if body is None else "POST", path, content, {"Content-Type": "application/json"} | headers)
    with connection.getresponse() as response:
        result = response.status, json.loads(response.read())
    connection.close()
    return result


def test_the_routes_answer_as_python_does(port, answerer, folder):
    expected = asdict(answerer.answer(QUESTION, CONTEXT, threshold=0))
    assert send(port, "/answer", ASKED | {"threshold": 0}) == (200, expected)
    for sent, documents in ((None, folder), ({"a": CONTEXT}, {"a": CONTEXT}), ([str(folder)], {0: str(folder)})):
        status, found = send(port, "/ask", {"question": QUESTION, "documents": sent, "top_k": 2, "threshold": 0})
        expected = json.loads(
            json.dumps([asdict(each) for each in answerer.ask(QUESTION, documents, top_k=2, threshold=0)])
        )
        assert (status, len(found)) == (200, 2)
        for each, own in zip(found, expected, strict=True):
            assert each.pop("passage")[each["start"] - each.pop("passage_start") :].startswith(each["answer"])
            assert each == own
    assert send(port, "/health") == (200, {"status": "ok", "documents": 2})
    assert set(send(port, "/openapi.json")[1]["paths"]) == {"/", "/answer", "/ask", "/health"}


def test_hugging_faces_client_gets_the_pipelines_answers(port, answerer):
    def local(context, **options):
        return answer_as_pipeline(model_of(answerer), [(QUESTION, context)], PipelineOptions(**options))[0]

    client = InferenceClient(f"http://127.0.0.1:{port}")
    assert [dict(client.question_answering(**ASKED))] == local(CONTEXT)
    options = {"top_k": 3, "max_answer_len": 2, "handle_impossible_answer": True}
    assert list(map(dict, client.question_answering(**ASKED, **options))) == local(CONTEXT, **options)
    assert send(port, "/", {"inputs": ASKED, "parameters": {"topk": 2, "top_k": None}})[1] == local(CONTEXT, top_k=2)
    status, several = send(port, "/", {"inputs": [ASKED | {"context": "Bob"}, ASKED | {"context": "Ada"}]})
    assert (status, [each["answer"] for each in several]) == (200, ["Bob", "Ada"])


@pytest.mark.parametrize(
    ("path", "body", "status", "message"),
    [
        ("/ask", "{", 422, "must be a JSON object"),
        ("/ask", "[]", 422, "must be a JSON object"),
        ("/ask", b"\xff\xfe\xfd", 400, "parsing the body"),
        ("/ask", {"question": " "}, 422, "question: is empty."),
        ("/ask", {"question": "\ud800"}, 422, "question: Input should be a valid string"),
        ("/ask", ASKED, 422, "context: is no field of this request. /answer takes it."),
        ("/ask", {"question": "Who?", "topk": 2}, 422, "topk: is no field of this request. See /docs."),
        ("/ask", {"question": "Who?", "documents": {"a": 1}}, 422, "documents.a: Input should be a valid string."),
        ("/ask", {"question": "Who?", "documents": ["a" * 600_000] * 2}, 422, "the limit is 1,000,000"),
        ("/ask", {"question": "Who?", "passages": "all"}, 422, "up to 100 passages"),
        ("/answer", ASKED | {"threshold": float("nan")}, 422, "threshold: "),
        ("/answer", ASKED | {"context": "a" * admission.LARGEST_BODY}, 413, "limit of 8 MiB"),
        ("/", {"inputs": {"question": "Who?"}}, 422, "inputs.context: Field required."),
        ("/", {"inputs": ASKED, "parameters": {"top_k": 0}}, 422, "parameters.top_k: "),
        ("/", {"inputs": ASKED | {"context": CONTEXT * 99}, "parameters": {"doc_stride": 9999}}, 422, "doc_stride"),
        ("/predict", ASKED, 404, "/docs"),
    ],
    ids=range(16),
)
def test_a_bad_request_gets_a_short_message(port, path, body, status, message):
    got, result = send(port, path, body)
    assert (got, list(result)) == (status, ["error"])
    assert message in result["error"]
    assert len(result["error"]) < 250
    if status != 404:
        assert str(status) in send(port, "/openapi.json")[1]["paths"][path]["post"]["responses"]


def test_documents_must_come_from_somewhere(port_without_documents):
    assert "--documents" in send(port_without_documents, "/ask", {"question": QUESTION})[1]["error"]


def test_a_folder_that_is_gone_gives_no_answers(answerer, folder, tmp_path):
    index = FolderIndex(shutil.copytree(folder, tmp_path / "copy"))
    index.refresh()
    shutil.rmtree(index.path)
    with pytest.raises(InputError, match="no such folder"):
        index.refresh()
    with running(build_app(answerer, index)) as port:
        assert send(port, "/ask", {"question": QUESTION})[0] == 503


def test_a_local_server_answers_to_no_other_name(port):
    assert send(port, "/ask", {"question": QUESTION}, Host="pages.example")[0] == 403


def test_a_port_in_use_is_named(cli, port, tiny_download):
    assert f"port {port} (Address already in use)" in refused(cli("serve", tiny_download, "--port", port))


@pytest.fixture
def held(answerer, monkeypatch):
    """Keeps the model busy until `go` is set, and records its batches and the requests that were queued."""
    state = SimpleNamespace(go=threading.Event(), batches=[], queued=[])
    answer_many, submit = answerer.answer_many, Batcher.submit

    def slowly(pairs, **options):
        state.batches.append([question for question, _ in pairs])
        state.go.wait(60)
        if "Fail?" in state.batches[-1]:
            raise RuntimeError("/srv/secret/model.py broke")
        if "Panic?" in state.batches[-1]:
            raise BaseException("as a library in Rust does")
        return answer_many(pairs, **options)

    monkeypatch.setattr(answerer, "answer_many", slowly)
    monkeypatch.setattr(Batcher, "submit", lambda *given: state.queued.append(submit(*given)) or state.queued[-1])
    with ThreadPoolExecutor(16) as pool:

        def queue(port, body):
            count, reply = len(state.queued), pool.submit(send, port, "/answer", body)
            wait_until(lambda: len(state.queued) > count and state.batches)
            return reply

        state.queue = queue
        yield state
        state.go.set()


def test_waiting_requests_share_a_batch_and_keep_their_own_answers(port, held, monkeypatch):
    monkeypatch.setattr(batching, "MOST_REQUESTS", 3)
    bodies = [{"question": str(n), "context": word, "threshold": 0 if n != 2 else 1} for n, word in enumerate("abcdef")]
    replies = [held.queue(port, body) for body in bodies]
    held.go.set()
    assert [reply.result()[1]["answer"] for reply in replies] == ["a", "b", "", "d", "e", "f"]
    assert held.batches == [["0"], ["1", "3", "4"], ["2"], ["5"]]


@pytest.mark.parametrize("bad", ["Fail?", "Panic?"])
def test_a_fault_fails_one_request_and_shows_no_path(port, held, bad):
    replies = [held.queue(port, ASKED | {"question": question}) for question in ("First?", bad, "Last?")]
    held.go.set()
    assert [reply.result()[0] for reply in replies] == [200, 500, 200]
    assert replies[1].result()[1] == {"error": "The server failed on this request. Its log has the cause."}


@pytest.mark.parametrize(
    ("limit", "value"), [("MOST_REQUESTS_HELD", 2), ("MOST_BYTES_HELD", 2 * len(json.dumps(ASKED)))]
)
def test_load_beyond_a_limit_is_shed_until_there_is_room(port, held, monkeypatch, limit, value):
    monkeypatch.setattr(admission, limit, value)
    replies = [held.queue(port, ASKED) for _ in range(2)]
    assert send(port, "/answer", ASKED)[0] == 503
    assert send(port, "/health")[0] == 200
    held.go.set()
    assert [reply.result()[0] for reply in replies] == [200, 200]
    wait_until(lambda: send(port, "/answer", ASKED)[0] == 200, seconds=30)


def test_a_request_whose_client_left_is_not_answered(port, held):
    held.queue(port, ASKED)
    leaving = HTTPConnection("127.0.0.1", port)
    leaving.request("POST", "/answer", json.dumps(ASKED | {"question": "Gone?"}), {"Content-Type": "application/json"})
    wait_until(lambda: len(held.queued) == 2)
    leaving.close()
    wait_until(held.queued[1].cancelled, seconds=30)
    held.go.set()
    assert send(port, "/answer", ASKED)[0] == 200
    assert held.batches == [[QUESTION], [QUESTION]]


def test_a_request_that_never_ends_gives_up_its_place(port, monkeypatch):
    monkeypatch.setattr(admission, "BODY_SECONDS", 0.05)
    with socket.create_connection(("127.0.0.1", port), timeout=30) as client:
        client.sendall(b"POST /answer HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: 9\r\n\r\n{")
        assert client.recv(12) == b"HTTP/1.1 408"
