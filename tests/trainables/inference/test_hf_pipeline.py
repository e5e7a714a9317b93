"""The pipeline's windows, scores and bounds, on loaded models of every kind."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import pytest
import torch
from pydantic import ValidationError
from transformers import AutoModelForQuestionAnswering, AutoTokenizer, BertTokenizer

from spantune import Answerer, InputError
from tests.support.exports import KINDS
from tests.support.jobs import save_reader
from tests.support.pipeline_results import close
from trainables.inference import hf_pipeline
from trainables.inference.answering import load_model
from trainables.inference.converting import Conversion, write_int8
from trainables.inference.hf_pipeline import PipelineOptions, answer_as_pipeline
from trainables.models.config import ModelRecord
from trainables.models.pretrained import fetch_reader
from trainables.models.saved import SavedModel
from trainables.models.token_pruning import PruningSolver
from trainables.tokenization.trimming import trim_vocabulary
from trainables.training.device import Device

QUESTION = "Who  wrote?"
CONTEXT = "Ada wrote it, and ADA read\nit in 1843. Then Charles built an engine."


def answers(model, *pair, **options):
    return answer_as_pipeline(model, [pair or (QUESTION, CONTEXT)], PipelineOptions(**options))[0]


def in_fp32(folder):
    return load_model(folder, device=Device.named("cpu", "float32"))


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    """A reader that spells every word letter by letter, so that a span can cut one."""
    letters = "abcdefghijklmnopqrstuvwxyz0123456789,.?"
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{each}" for each in letters)]
    tokenizer = BertTokenizer(vocab={piece: number for number, piece in enumerate(pieces)})
    return save_reader(tmp_path_factory.mktemp("letters"), tokenizer)


@pytest.fixture(scope="module")
def fetched(checkpoint, cache):
    return fetch_reader(str(checkpoint), cache)


@pytest.fixture(scope="module")
def reader(fetched):
    return in_fp32(fetched)


@torch.no_grad()
def by_search(checkpoint, top_k=1, max_answer_len=15, max_seq_len=384, doc_stride=128, **flags):
    """Tries every span of each window that the tokenizer itself cuts."""
    model, tokenizer = (each.from_pretrained(checkpoint) for each in (AutoModelForQuestionAnswering, AutoTokenizer))
    pieces, aligns = tokenizer.backend_tokenizer, flags.get("align_to_words", True)
    asked, read = (pieces.encode(text, add_special_tokens=False) for text in (QUESTION, CONTEXT))
    read.truncate(max_seq_len - len(asked) - 3, doc_stride)
    found, empty = {}, []
    for part in [read, *read.overflowing]:
        ids = [2, *asked.ids, 3, *part.ids, 3]
        before = len(asked) + 2
        output = model(torch.tensor([ids]), token_type_ids=(torch.arange(len(ids)) >= before).long()[None])
        allowed = [*range(before, len(ids) - 1), 0]
        start, end = (side[0, allowed].softmax(0).tolist() for side in (output.start_logits, output.end_logits))
        empty.append(start[-1] * end[-1])
        spans = [
            (start[a] * end[b], a, b) for a, b in product(range(len(part)), repeat=2) if 0 <= b - a < max_answer_len
        ]
        for score, a, b in sorted(spans, reverse=True)[: 2 * top_k + 10 if aligns else top_k]:
            first, last = (part.word_to_chars(part.word_ids[at]) if aligns else part.offsets[at] for at in (a, b))
            text = CONTEXT[first[0] : last[1]]
            new = {"score": 0, "start": first[0], "end": last[1], "answer": text}
            found.setdefault(text.lower(), new)["score"] += score
    if flags.get("handle_impossible_answer"):
        found[""] = {"score": min(empty), "start": 0, "end": 0, "answer": ""}
    return close(sorted(found.values(), key=lambda each: -each["score"])[:top_k])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"top_k": 7, "max_answer_len": 3},
        {"top_k": 5, "align_to_words": False},
        {"top_k": 100, "handle_impossible_answer": True, "max_seq_len": 32, "doc_stride": 6},
        {"top_k": 4, "max_seq_len": 24, "doc_stride": 0, "align_to_words": False},
    ],
)
def test_a_download_answers_as_a_search_of_every_span(checkpoint, reader, options):
    assert answers(reader, **options) == by_search(checkpoint, **options)


def test_a_download_in_onnx_answers_as_in_torch(fetched, reader, tmp_path):
    Conversion(folder := shutil.copytree(fetched, tmp_path / "onnx"))
    options = {"top_k": 5, "max_seq_len": 32, "doc_stride": 6}
    assert answers(load_model(folder), **options) == close(answers(reader, **options))


def test_a_student_in_int8_gives_its_own_best_spans(tiny_reader, cache, tmp_path, pairs):
    folder = shutil.copytree(fetch_reader(str(tiny_reader), cache), tmp_path / "student")
    saved = SavedModel.load(folder)
    solver, (trimmed, _) = PruningSolver(saved.model, 1.0), trim_vocabulary(saved.tokenizer, pairs[0], 200)
    torch.nn.init.normal_(solver.routers)
    trimmed.save(folder)
    write_int8(SavedModel(solver, trimmed, saved.rule), folder / "model.onnx", None)
    ModelRecord.read(folder).with_rule(max_answer_words=5).write(folder)
    for name in ("cache.json", "pretrained.json"):
        (folder / name).unlink()
    expected = Answerer(folder).answer_many(pairs[:8], progress=False, threshold=0)
    found = answer_as_pipeline(load_model(folder), pairs[:8], PipelineOptions(align_to_words=False))
    assert [(each["start"], each["end"]) for (each,) in found] == [(each.start, each.end) for each in expected]


def test_answers_depend_on_no_other_pair_batch_or_thread(reader, monkeypatch):
    pairs, options = [(QUESTION, CONTEXT[:size]) for size in (70, 9, 70, 30, 50)], PipelineOptions(max_seq_len=40)
    with ThreadPoolExecutor(2) as pool:
        alone = list(pool.map(lambda pair: answer_as_pipeline(reader, [pair], options)[0], pairs))
    monkeypatch.setattr(hf_pipeline, "PAIRS_AT_ONCE", 3)
    monkeypatch.setattr("trainables.inference.torch_backend.WINDOWS_SORTED_TOGETHER", 4)
    assert answer_as_pipeline(reader, pairs, options, 2) == close(alone)


def test_only_so_much_of_a_question_is_read(reader):
    assert answers(reader, "Be brief. Who wrote?", CONTEXT, max_question_len=9) == answers(reader)
    assert answers(reader, "Be brief. Who wrote?", CONTEXT) != answers(reader)


def test_no_window_is_longer_than_the_model_reads(reader):
    long = (QUESTION, CONTEXT * 12)
    assert answers(reader, *long, max_seq_len=9999) == answers(reader, *long, max_seq_len=512) != answers(reader, *long)


def test_the_best_answer_outlives_the_dropping_of_candidates(reader, monkeypatch):
    options = {"max_seq_len": 24, "doc_stride": 0, "align_to_words": False, "top_k": 2}
    expected = answers(reader, **options)
    monkeypatch.setattr(hf_pipeline, "MOST_CANDIDATES", 4)
    assert answers(reader, **options) == expected


@pytest.mark.parametrize(
    ("pair", "options", "message"),
    [
        (("", "a"), {}, "question of pair 0 is empty"),
        (("a", None), {}, "context of pair 0 is of type NoneType"),
        (("a", "b\ud800"), {}, "not valid Unicode at character 1"),
        (("a" * 10_001, "b"), {}, "limit is 10,000"),
        (("a", "b" * 1_000_001), {}, "limit is 1,000,000"),
        ((QUESTION, CONTEXT), {"max_seq_len": 32, "doc_stride": 20}, "holds 20 of the context"),
        ((QUESTION, CONTEXT * 10), {"doc_stride": 371}, "leaves too few of them new"),
    ],
)
def test_bad_input_is_refused(reader, pair, options, message):
    with pytest.raises(InputError, match=message):
        answers(reader, *pair, **options)


@pytest.mark.parametrize(
    "options", [{"top_k": 101}, {"top_k": 0}, {"doc_stride": -1}, {"max_seq_len": 2**70}, {"k": 1}]
)
def test_options_out_of_bounds_are_refused(options):
    with pytest.raises(ValidationError, match=next(iter(options))):
        PipelineOptions(**options)


@pytest.mark.parametrize("kind", KINDS)
def test_an_export_abstains_where_its_answerer_does(made, kind, pairs):
    model, pairs = load_model(made.folder / kind), pairs[:12]
    expected = Answerer(made.folder / kind).answer_many(pairs, progress=False)
    found = answer_as_pipeline(model, pairs, PipelineOptions(top_k=3, handle_impossible_answer=True))
    assert [bool(each[0]["answer"]) for each in found] == [bool(each.answer) for each in expected]
    for (_, context), ranked in zip(pairs, found, strict=True):
        scores = [each["score"] for each in ranked]
        assert scores == sorted(scores, reverse=True) and scores[0] < 1.001
        assert len({context[each["start"] : each["end"]].lower() for each in ranked}) == 3
    short = answers(model, *pairs[0], max_seq_len=48, doc_stride=4, max_answer_len=1, top_k=5)
    assert [len(each["answer"].split()) for each in short] == [1] * 5


@pytest.mark.parametrize("kind", ["scratch", "bidaf", "hub", "ensemble"])
def test_a_context_without_words_gets_the_empty_answer(made, kind):
    model, empty = load_model(made.folder / kind), {"start": 0, "end": 0, "answer": ""}
    assert answers(model, " ", " ", handle_impossible_answer=True) == [{"score": 1.0, **empty}]
    beside_another = answer_as_pipeline(model, [(QUESTION, " "), (" ", CONTEXT)], PipelineOptions())
    assert beside_another[0] == [{"score": 0.0, **empty}] and beside_another[1][0]["answer"]


def test_a_fitted_threshold_and_answer_length_are_the_defaults(fetched, tmp_path):
    folder = shutil.copytree(fetched, tmp_path / "fitted")
    ModelRecord.read(folder).with_rule(max_answer_words=1, threshold=1000.0).write(folder)
    model = in_fp32(folder)
    assert {len(each["answer"].split()) for each in answers(model, top_k=10)} == {1}
    assert max(len(each["answer"].split()) for each in answers(model, top_k=10, max_answer_len=30)) > 1
    assert answers(model, handle_impossible_answer=True) == [{"score": 1.0, "start": 0, "end": 0, "answer": ""}]
