"""`spantune.pipeline`, as programs for `transformers` 4 make it and call it."""

import json
import shutil
import subprocess
import sys
from collections.abc import Iterator
from types import SimpleNamespace

import pytest
import torch
from transformers import AutoModelForQuestionAnswering, AutoTokenizer

from spantune import InputError, pipeline
from tests.support.pipeline_results import close
from trainables.inference.converting import write_int8
from trainables.inference.model_folders import find_model
from trainables.models.saved import SavedModel

TASK = "question-answering"
QUESTION, OTHER, CONTEXT = "Who built it?", "When was it?", "The bridge was built by the town in the first year."
ONE, TWO = ({"question": question, "context": CONTEXT} for question in (QUESTION, OTHER))


@pytest.fixture(scope="module")
def answer(tiny_reader):
    return pipeline(TASK, model=str(tiny_reader))


@pytest.fixture(scope="module")
def in_int8(tiny_reader, tmp_path_factory):
    folder = shutil.copytree(find_model(tiny_reader), tmp_path_factory.mktemp("int8") / "model")
    write_int8(SavedModel.load(folder), folder / "model.onnx", None)
    return folder


def test_one_question_gives_a_dict_however_it_is_given(answer):
    expected = answer(**ONE)
    assert {key: type(value) for key, value in expected.items()} == {
        "score": float,
        "start": int,
        "end": int,
        "answer": str,
    }
    assert expected["answer"] == CONTEXT[expected["start"] : expected["end"]] != ""
    example = SimpleNamespace(question_text=QUESTION, context_text=CONTEXT)
    for inputs in ([QUESTION, CONTEXT], [ONE], [[ONE]], [ONE | {"id": 7}], [example], [answer.create_sample(**ONE)]):
        assert answer(*inputs) == expected
    assert answer.predict(ONE) == expected
    assert answer(X=ONE) == answer(data=[ONE]) == answer(question=[QUESTION], context=CONTEXT) == expected


def test_several_questions_give_a_list(answer):
    expected, questions = close([answer(ONE), answer(TWO)]), [QUESTION, OTHER]
    assert answer([ONE, TWO]) == answer(ONE, TWO) == answer(iter([ONE, TWO])) == expected
    assert answer(question=questions, context=CONTEXT) == answer(question=questions, context=[CONTEXT] * 2) == expected
    assert answer({"question": questions, "context": [CONTEXT] * 2}, batch_size=1, padding="max_length") == expected
    assert [len(each) for each in answer([ONE, TWO], top_k=3)] == [3, 3]
    assert answer([]) == []


def test_a_generator_or_a_dataset_is_read_as_its_results_are(answer):
    examples = (each for each in (ONE, TWO))
    assert next(answer(examples)) == answer(ONE)
    assert list(examples) == [TWO]
    results = answer(torch.utils.data.Subset([ONE, TWO], [1, 0]), batch_size=2)
    assert isinstance(results, Iterator) and list(results) == close([answer(TWO), answer(ONE)])


def test_a_call_overrides_the_options_of_the_pipeline(tiny_reader, answer):
    made = pipeline(model=tiny_reader, tokenizer=tiny_reader, top_k=3, device=-1, framework="pt", batch_size=4)
    assert made(ONE) == made(ONE, top_k=None) == answer(ONE, top_k=3)
    assert made(ONE, topk=1) == answer(ONE)


def test_loaded_objects_answer_as_their_folder_does(tiny_reader, answer, tmp_path):
    model, tokenizer = (each.from_pretrained(tiny_reader) for each in (AutoModelForQuestionAnswering, AutoTokenizer))
    model.save_pretrained(tmp_path)
    for given in ((model, tokenizer), (model, None), (tmp_path, tokenizer), (str(tmp_path), str(tiny_reader))):
        assert pipeline(TASK, model=given[0], tokenizer=given[1])(ONE) == answer(ONE)
    model.qa_outputs.weight.data *= -1
    assert pipeline(TASK, model=model, tokenizer=tokenizer)(ONE) != answer(ONE)
    tokenizer.add_tokens(["unheard-of"])
    with pytest.raises(InputError, match="the model knows"):
        pipeline(TASK, model=model, tokenizer=tokenizer)


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        ({}, "hf:distilbert/distilbert-base-cased-distilled-squad"),
        ({"model": "hf:some/reader", "tokenizer": "some/reader"}, "hf:some/reader"),
        ({"model": "some/reader", "revision": "v2"}, "hf:some/reader@v2"),
    ],
)
def test_a_name_needs_no_prefix(tiny_reader, answer, monkeypatch, arguments, name):
    monkeypatch.setattr("spantune._pipeline_loading.find_model", {name: find_model(tiny_reader)}.__getitem__)
    assert pipeline(TASK, **arguments)(ONE) == answer(ONE)


def test_the_precision_can_be_chosen(tiny_reader, answer):
    score = pipeline(TASK, tiny_reader, torch_dtype=torch.bfloat16, device=torch.device("cpu"))(ONE)["score"]
    assert 0 < abs(score - answer(ONE)["score"]) < 0.1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"task": "summarization"}, "only 'question-answering'"),
        ({"trust_remote_code": True}, "never runs"),
        ({"framework": "tf"}, "framework is 'tf'"),
        ({"model_kwargs": {"load_in_8bit": True}}, "model_kwargs"),
        ({"config": "other"}, "config cannot be changed"),
        ({"token": "another"}, "HF_TOKEN"),
        ({"revision": "v2"}, "is a folder"),
        ({"device": "mps"}, "device is 'mps'"),
        ({"device": "cuda:99"}, "torch finds"),
        ({"device": "cpu", "device_map": "auto"}, "both device and device_map"),
        ({"dtype": "int8"}, "dtype is 'int8'"),
        ({"model": torch.nn.Linear(1, 1)}, "model is a Linear"),
        ({"model": "./absent"}, "no such folder"),
        ({"tokenizer": 3}, "fast tokenizer"),
        ({"max_length": 512}, "no option max_length"),
    ],
)
def test_what_cannot_be_honoured_is_refused(tiny_reader, arguments, message):
    with pytest.raises(ValueError, match=message):
        pipeline(**{"task": TASK, "model": tiny_reader} | arguments)


@pytest.mark.parametrize(
    ("inputs", "keywords", "message"),
    [
        ([], {"question": QUESTION}, "give a question and a context"),
        ([QUESTION], {}, "Give a dict"),
        ([ONE | {"top_k": 2}], {}, "top_k stands in an input"),
        ([], {"question": [QUESTION], "context": [CONTEXT] * 2}, "1 question and 2 contexts"),
        ([QUESTION, ""], {}, "is empty"),
        ([ONE], {"top_k": 0}, "top_k is 0"),
        ([ONE], {"batch_size": 0}, "batch_size is 0"),
        ([ONE], {"truncation": True}, "no option truncation"),
    ],
)
def test_a_bad_call_raises_both_kinds_of_error(answer, inputs, keywords, message):
    with pytest.raises(InputError, match=message) as caught:
        answer(*inputs, **keywords)
    assert isinstance(caught.value, ValueError)


def test_the_parts_of_the_old_pipeline_get_a_remedy(answer):
    with pytest.raises(AttributeError, match=r"no 'tokenizer'.*from_pretrained"):
        answer.tokenizer("a")


def test_a_model_in_onnx_keeps_its_device_and_its_tokenizer(in_int8, tiny_reader):
    with pytest.warns(UserWarning, match="the CPU does") as caught:
        pipeline(TASK, in_int8, device=0)
    assert caught[0].filename == __file__
    for arguments, message in [({"device": "cuda"}, "on the CPU"), ({"tokenizer": tiny_reader}, "own tokenizer")]:
        with pytest.raises(InputError, match=message):
            pipeline(TASK, in_int8, **arguments)


def test_int8_answers_without_torch_in_a_program_named_pipeline(in_int8, tmp_path):
    (tmp_path / "pipeline.py").write_text(
        "import json, sys\n"
        "sys.modules.update(torch=None, transformers=None)\n"
        "from spantune import pipeline\n"
        f"print(json.dumps(pipeline({TASK!r}, model=sys.argv[1], device=-1)({ONE!r}, top_k=2)))\n"
    )
    done = subprocess.run([sys.executable, tmp_path / "pipeline.py", in_int8], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == close(pipeline(TASK, in_int8)(ONE, top_k=2))
