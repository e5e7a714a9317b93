"""`predict` and the Python API."""

import io
import json
import shutil
import subprocess
import sys
from dataclasses import asdict

import numpy as np
import pytest
import torch

from spantune import Answerer, InputError, Prediction
from tests.support.exporting import contents, pairs_of
from tests.support.exports import refused
from tests.support.helpers import ROOT, example, qa, squad, write_json
from trainables.batching.encoded import EncodedSplit
from trainables.datasets.examples import Context, Question, Split
from trainables.inference import documents as _documents
from trainables.inference import progress as _progress
from trainables.scoring.confidence import Confidence
from trainables.scoring.metrics import NEVER
from trainables.scoring.spans import NBestSpans


def test_the_command_and_the_api_give_the_same_answer_offsets_and_confidence(cli, made, model, pairs, tmp_path):
    found = Answerer(model).answer_many(pairs)
    cli("predict", model, made.data, "-o", "new/answers.json", "--details", "details.jsonl")
    details = [json.loads(line) for line in (tmp_path / "details.jsonl").read_text().splitlines()]
    assert json.loads((tmp_path / "new" / "answers.json").read_text()) == {d.pop("id"): d["answer"] for d in details}
    assert details == [asdict(each) for each in found]
    assert {bool(each.answer) for each in found} == {True, False}
    for (_, context), each in zip(pairs, found, strict=True):
        assert (context[each.start : each.end], 0 <= each.confidence <= 1) == (each.answer, True)
    single = json.loads(cli("predict", model, "--question", pairs[0][0], "--context", pairs[0][1])[1])
    assert single == pytest.approx(asdict(found[0]), abs=1e-4)


def test_a_questions_spaces_are_collapsed_as_in_a_data_file(model, monkeypatch):
    answerer, seen, encode = Answerer(model), [], EncodedSplit.encode
    monkeypatch.setattr(EncodedSplit, "encode", lambda split, *rest: seen.append(split) or encode(split, *rest))
    answerer.answer(" Who  is\nit? ", " A  fox.")
    assert pairs_of(seen[0]) == [("Who is it?", " A  fox.")]


@pytest.mark.parametrize("kind", ["finetune", "bidaf_classifier"])
def test_batches_shrink_until_they_fit_in_memory(made, pairs, kind):
    def overflow(_, inputs):
        if len(inputs[0]["id"]) > 2:
            raise torch.OutOfMemoryError("out of memory")

    answerer = Answerer(made.folder / kind)
    expected = [each.answer for each in answerer.answer_many(pairs)]
    answerer._reader.model._backend.model.register_forward_pre_hook(overflow)
    assert [each.answer for each in answerer.answer_many(pairs)] == expected


def test_questions_need_no_answers_and_ids_stay_text(cli, model, tmp_path):
    questions = [{"id": each, "question": "Who?"} for each in (7, "007", "黑\x1b[2J\x9b")]
    out = cli("predict", model, write_json(tmp_path / "asked.json", squad(("T", "A fox.", questions))))[1]
    assert list(json.loads(out)) == ["7", "007", "黑\x1b[2J\x9b"]
    assert "黑\\u001b[2J\\u009b" in out


def test_a_guessed_encoding_is_told_and_an_ascii_output_stays_json(cli, model, tmp_path, monkeypatch):
    (tmp_path / "asked.csv").write_text(
        "id,context,question\nMálaga,El café está en Málaga y el niño vivió allí.,¿Dónde está el niño?\n", "cp1252"
    )
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(out := io.BytesIO(), "ascii"))
    assert "code page 1252" in cli("predict", model, "asked.csv")[2]
    assert list(json.loads(out.getvalue())) == ["Málaga"]


def test_a_trial_scores_chinese_by_its_context_as_evaluate_does():
    split = Split([Context("", "这座楼建于1998年春天。")], [Question("q", "哪年?", 0, ("1998",))])
    found = NBestSpans(np.arange(1), np.array([[5]]), np.array([[10]]), np.zeros((1, 1)), np.zeros(1))
    assert found.texts(split) == ["1998年"]
    assert found.choices(split).forced[0].f1 == pytest.approx(2 / 3)


@pytest.mark.parametrize("kind", ["ensemble", "bidaf"])
def test_a_loaded_model_needs_no_files_and_takes_any_text(made, pairs, tmp_path, kind):
    state = torch.get_rng_state()
    answerer = Answerer(shutil.copytree(made.folder / kind, tmp_path / "model"))
    shutil.rmtree(tmp_path / "model")
    assert answerer.answer_many([]) == []
    assert answerer.answer("Who?", "") == answerer.answer("Who?", " \n") == Prediction("", 0, 0, 1.0)
    question, context = pairs[0]
    odd = [("Who is it " * 200, context), (question, f"🙂\ud800\x00 {context}"), (question, "")]
    odd.append((question, (context * 1000)[:100_000]))
    for (_, text), each in zip(odd, answerer.answer_many(iter(odd)), strict=True):
        assert (text[each.start : each.end], 0 <= each.confidence <= 1) == (each.answer, True)
    assert torch.equal(state, torch.get_rng_state())


def test_a_large_input_goes_in_parts_and_the_progress_adds_up(made, pairs, monkeypatch, capsys):
    answerer = Answerer(made.folder / "ensemble")
    whole = answerer.answer_many(pairs, progress=False)
    monkeypatch.setattr(_documents, "QUESTIONS_AT_ONCE", 5)
    monkeypatch.setattr(_progress, "SECONDS_BETWEEN_LINES", 0)
    assert [each.answer for each in answerer.answer_many(pairs)] == [each.answer for each in whole]
    out, err = capsys.readouterr()
    percents = [int(line.split()[-1].rstrip("%")) for line in err.splitlines()]
    assert (out, percents, percents[0] < 20, percents[-1]) == ("", sorted(percents), True, 100)
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    answerer.answer_many(pairs)
    out, err = capsys.readouterr()
    assert (out, "━" in err, "100%" in err) == ("", True, True)


def test_an_uncalibrated_confidence_is_the_chance_of_an_answer_times_the_spans_share():
    scores = np.log([[0.6, 0.2], [0.1, 0.1]])
    found = NBestSpans(np.arange(2), np.zeros((2, 2)), np.ones((2, 2)), scores, np.log([0.2, 0.4]))
    np.testing.assert_allclose(Confidence(0.0).decide(found)[1], [0.75 * 0.75, 0.8])
    np.testing.assert_allclose(Confidence(-NEVER).decide(found)[1], [0.75, 0.5])


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        (("Who?", "A fox."), "pair 0 is 'Who"),
        ([{"question": "Who?", "context": "A fox."}], r"\(question, context\) pairs"),
        ([("Who?", "A fox."), ("Who?", None)], "the context of pair 1 is None"),
        ([("Who?", "A fox."), (" ", "A fox.")], "the question of pair 1 is empty"),
        ([("Who?", "x" * 1_000_001)], "pair 0: the context has 1,000,001 characters"),
    ],
)
def test_the_api_names_a_bad_pair(model, asked, expected):
    with pytest.raises(InputError, match=expected):
        Answerer(model).answer_many(asked)


def test_the_manuals_example_and_predict_import_no_ray_mlflow_or_optuna(made, tmp_path):
    shutil.copytree(made.folder / "bidaf_classifier", tmp_path / "my-model")
    script = f"""
import sys
from pipeline.cli import main
assert main(["predict", "my-model", "no-such-data"]) == 2 and "torch" not in sys.modules
{example("guides/python.md", "python", 1)}
assert main(["predict", "my-model", "sample", "-o", "answers.json"]) == 0
print(sorted(sys.modules.keys() & {{"ray", "mlflow", "optuna"}}))
"""
    ran = subprocess.run(
        [sys.executable, "-c", f"import sys; sys.path.insert(0, {str(ROOT)!r})\n{script}"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert ran.returncode == 0, ran.stderr
    assert ran.stdout.startswith("Prediction(answer=")
    assert ran.stdout.endswith("\n[]\n")


def in_a_newer_format(path):
    write_json(path, json.loads(path.read_text()) | {"format": 99})


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-1] ^= 1
    path.write_bytes(content)


def without_manifest_or_weights(folder):
    (folder / "export.json").unlink()
    (folder / "model.safetensors").write_text("cut short")


@pytest.mark.parametrize(
    ("damage", "expected"),
    [
        (shutil.rmtree, "model: no such folder"),
        (lambda f: [path.unlink() for path in f.glob("*.json")], "is not a model's folder"),
        (lambda f: (f / "tokenizer.json").unlink(), "tokenizer.json: is missing"),
        (lambda f: flip_a_bit(f / "model.safetensors"), "model.safetensors: is damaged"),
        (lambda f: (f / "model.json").write_text("[]"), "model.json: missing or damaged"),
        (lambda f: in_a_newer_format(f / "export.json"), "Upgrade Spantune"),
        (lambda f: in_a_newer_format(f / "model.json"), "Upgrade Spantune"),
        (without_manifest_or_weights, "the model is damaged"),
    ],
)
def test_a_damaged_or_newer_model_is_named(cli, model, damage, expected):
    damage(model)
    assert expected in refused(cli("predict", model, "sample"))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], "nothing to answer"),
        (["--question", "Who?"], "both --question and --context"),
        (["data.json", "--question", "Who?"], "not both"),
        (["--question", "Who?", "--context", "A fox.", "--details", "new"], "--details is for DATA"),
        (["data.json", "-o", "mine.txt"], "pass --overwrite"),
        (["data.json", "-o", "new", "--details", "mine.txt"], "pass --overwrite"),
        (["--question", "Who?", "--context", "A fox.", "-o", "mine.txt"], "pass --overwrite"),
        (["data.json", "-o", "new", "--details", "./new"], "both -o and --details"),
        (["data.json", "-o", "model", "--overwrite"], "is a folder"),
        (["data.json", "-o", "mine.txt/new"], "is not a folder"),
        (["data.json", "-o", "data.json", "--overwrite"], "is an input"),
        (["data.json", "-o", "link.json", "--overwrite"], "is an input"),
        (["data.json", "-o", "model/model.json", "--overwrite"], "is an input"),
    ],
)
def test_predict_refuses_and_changes_nothing(cli, model, tmp_path, arguments, expected):
    (tmp_path / "link.json").symlink_to(write_json(tmp_path / "data.json", squad(("T", "A fox.", [qa("q")]))))
    (tmp_path / "mine.txt").write_text("mine")
    before = contents(tmp_path)
    assert expected in refused(cli("predict", "model", *arguments))
    assert contents(tmp_path) == before


def test_predict_overwrites_when_asked(cli, model):
    (model / "answers.json").write_text("old")
    (model / "README.md").write_text("A card of my own.")
    assert cli("predict", model, "sample", "-o", model / "answers.json", "--overwrite")[0] == 0
    assert json.loads((model / "answers.json").read_text())
