"""`export`, `predict` and the Python API, on every kind of winner."""

import io
import json
import re
import shutil
import subprocess
import sys
from dataclasses import asdict
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from spantune import Answerer, InputError, Prediction, _answerer, _progress
from spantune._confidence import confidence_in
from tests.exporting import LEARNING, command, contents, new_home, pairs_of, phase, train
from tests.helpers import ROOT, example, finish, qa, squad, start, write_json
from tests.jobs import complete
from trainables.data.encoded import EncodedSplit
from trainables.data.examples import Context, Question, Split
from trainables.data.windows import Windows
from trainables.models import plain_transformers
from trainables.models.saved import SavedModel
from trainables.scoring.abstaining import NEVER
from trainables.scoring.metrics import judge, summarise
from trainables.scoring.predictions import Predictions

KINDS = ["scratch", "finetune", "bidaf", "bidaf_classifier", "hub", "hub_classifier", "ensemble"]


@pytest.fixture(scope="module")
def made(tmp_path_factory, empty_mlflow_db, dev_is_train_folder, tiny_encoder):
    """A run and an export of each kind. The home is moved afterwards, so no export can lean on it."""
    folder = tmp_path_factory.mktemp("with space")
    home, hub = new_home(folder, empty_mlflow_db), {"model": str(tiny_encoder)}
    runs = {
        "pretrain": phase("pretrain", examples=16),
        "scratch": phase("scratch", **LEARNING, focus_length=40),
        "finetune": phase("finetune", {"encoder": "run:pretrain"}, **LEARNING),
        "bidaf": phase("bidaf", examples=96),
        "bidaf_classifier": phase("bidaf_classifier", {"solver": "run:finetune"}, examples=32, vectors="learned"),
        "hub": phase("hub", **hub),
        "hub_classifier": phase("hub_classifier", {"solver": "run:scratch"}, **hub, examples=32),
        "ensemble": phase("ensemble", {"members": ["run:hub", "run:scratch", "run:bidaf_classifier"]}),
    }
    rows = {name: train(home, name, dev_is_train_folder, only=each) for name, each in runs.items()}
    for name in KINDS:
        command("export", name, folder / name, "--home", home)
    return SimpleNamespace(folder=folder, rows=rows, home=home.rename(folder / "moved"), data=dev_is_train_folder)


@pytest.fixture
def model(made, tmp_path):
    return shutil.copytree(made.folder / "finetune", tmp_path / "model")


@pytest.fixture
def pairs(dev_is_train):
    return pairs_of(dev_is_train.split("dev"))


def refused(result):
    status, out, err = result
    assert (status, out, err.count("\n")) == (2, "", 1), err
    return err


@pytest.mark.parametrize("kind", KINDS)
def test_predict_and_evaluate_give_the_leaderboards_scores_exactly(cli, made, kind):
    assert cli("predict", made.folder / kind, made.data, "-o", "answers.json")[:2] == (0, "")
    scores = json.loads(cli("evaluate", made.data, "answers.json", "--json")[1])
    names = ("f1", "em", "avna", "a", "na")
    assert [scores[name] for name in names] == [made.rows[kind]["metrics"][name] for name in names]
    assert scores["a"] > 0  # or always abstaining would pass


def test_the_splits_of_a_single_file_cut_short_are_reproduced_too(cli, home, sample, tmp_path):
    row = train(home, "cut", "sample", "--set", "max_questions=12", one=phase("scratch"))
    cli("export", "cut", "model")
    for name, expected in (("dev", row["metrics"]), ("test", row["test"])):
        answers = json.loads(cli("predict", "model", "sample", "--split", name, "--max-questions", 12)[1])
        asked = sample.split(name).cut(12).questions
        assert list(answers) == [question.id for question in asked]
        assert summarise([judge(answers[q.id], q.answers) for q in asked])["f1"] == expected["f1"]
    card = (tmp_path / "model" / "README.md").read_text()
    assert f"| `f1` | {row['metrics']['f1']:.2f} | {row['test']['f1']:.2f} |" in card
    assert "model-written" in card
    assert "at most 12 questions" in card
    assert f"| dev ({row['metrics']['questions']:.0f} questions) |" in card


def test_an_export_is_real_copies_that_name_no_path(made, tmp_path_factory):
    for file in (path for kind in KINDS for path in (made.folder / kind).rglob("*") if path.is_file()):
        assert (file.is_symlink(), file.stat().st_nlink) == (False, 1)
        assert str(tmp_path_factory.getbasetemp()).encode() not in file.read_bytes(), file
        assert file.suffix in (".json", ".md", ".safetensors")


def test_the_card_tells_data_settings_scores_and_lineage(made, tiny_encoder):
    card = (made.folder / "ensemble" / "README.md").read_text()
    assert f"| `f1` | {made.rows['ensemble']['metrics']['f1']:.2f} |" in card
    assert f"`{made.data.name}`" in card
    assert "| `rule` | `weighted` |" in card
    assert f"model `{tiny_encoder.name}`" in card
    assert "\n      - `encoder`: `only-0` of run `pretrain`, stage `pretrain`" in card
    facts = json.loads((made.folder / "ensemble" / "export.json").read_text())
    assert facts["inputs"]["members_3"]["inputs"]["solver"]["scores"]["dev"] == made.rows["finetune"]["metrics"]


def test_a_parent_whose_run_is_gone_is_still_named(cli, made, tmp_path):
    shutil.rmtree(shutil.copytree(made.home, tmp_path / "spantune-runs") / "runs" / "pretrain")
    assert cli("export", "finetune", "model")[0] == 0
    assert "`only-0` of run `pretrain`, of which no record" in (tmp_path / "model" / "README.md").read_text()


@torch.no_grad()
def assert_same_logits(folder, split):
    from transformers import AutoModelForQuestionAnswering, AutoTokenizer

    theirs, loading = AutoModelForQuestionAnswering.from_pretrained(folder, output_loading_info=True)
    assert not any(loading.values())
    inputs = AutoTokenizer.from_pretrained(folder)(*map(list, zip(*pairs_of(split), strict=True)), padding=True)
    output = theirs(**inputs.convert_to_tensors("pt"))
    saved, numbers = SavedModel.load(folder), np.arange(len(split.questions))
    windows = Windows.sliding(EncodedSplit.encode(split, saved.tokenizer), saved.rule.windows, numbers)
    batch = {name: torch.from_numpy(each) for name, each in windows.gather(numbers).items()}
    ours = saved.model.eval().span(saved.model.encoder(batch).last_hidden_state)
    torch.testing.assert_close(torch.stack([output.start_logits, output.end_logits], dim=-1), ours)


def test_plain_transformers_loads_a_hub_encoder_and_gives_the_same_logits(made, sample):
    for folder in made.folder / "hub", made.folder / "ensemble" / "members" / "1":
        assert_same_logits(folder, sample.split("dev"))
    assert "AutoModelForQuestionAnswering" in (made.folder / "hub" / "README.md").read_text()


@pytest.mark.parametrize(
    ("kind", "is_plain"), [("bert", True), ("distilbert", True), ("roberta", True), ("modernbert", False)]
)
def test_other_encoders_load_there_unless_their_head_is_another(
    make_job, tiny_encoder, sample, tmp_path, kind, is_plain
):
    from transformers import AutoConfig, AutoModel

    shutil.copytree(tiny_encoder, tmp_path, dirs_exist_ok=True)
    shape = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1, "num_labels": 3, "pad_token_id": 0}
    AutoModel.from_config(AutoConfig.for_model(kind, **shape)).save_pretrained(tmp_path)
    job = make_job("hub", model=str(tmp_path), examples=8, rungs=())
    complete(job)
    folder, split = job.trial.folder.model, sample.split("dev")
    assert (folder / "config.json").exists() == is_plain
    if is_plain:
        assert_same_logits(folder, split)
    saved = Predictions.load(job.trial.folder.dev_spans, sample.key)
    loaded = Answerer(folder)._model.answer(split, lambda _: None).predictions
    np.testing.assert_array_equal(loaded.scores, saved.scores)


def test_a_hub_solver_in_the_earlier_layout_gives_the_same_answers(made, pairs, tmp_path, monkeypatch):
    saved = SavedModel.load(made.folder / "hub")
    saved.model.encoder.pretrained.pooler = torch.nn.Linear(32, 32)
    monkeypatch.setattr(plain_transformers, "save_solver", lambda *_: False)
    saved.save(tmp_path)
    assert Answerer(tmp_path).answer_many(pairs) == Answerer(made.folder / "hub").answer_many(pairs)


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
    answerer._model._model.register_forward_pre_hook(overflow)
    assert [each.answer for each in answerer.answer_many(pairs)] == expected


def test_questions_need_no_answers_and_ids_stay_text(cli, model, tmp_path):
    questions = [{"id": each, "question": "Who?"} for each in (7, "007", "黑\x1b[2J\x9b")]
    out = cli("predict", model, write_json(tmp_path / "asked.json", squad(("T", "A fox.", questions))))[1]
    assert list(json.loads(out)) == ["7", "007", "黑\x1b[2J\x9b"]
    assert "黑\\u001b[2J\\u009b" in out


def test_a_guessed_encoding_is_told_and_an_ascii_output_stays_json(cli, model, tmp_path, monkeypatch):
    (tmp_path / "asked.csv").write_text("id,context,question\nMálaga,The café is in Málaga.,Where?\n", "cp1252")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(out := io.BytesIO(), "ascii"))
    assert "code page 1252" in cli("predict", model, "asked.csv")[2]
    assert list(json.loads(out.getvalue())) == ["Málaga"]


def test_a_trial_scores_chinese_by_its_context_as_evaluate_does():
    split = Split([Context("", "这座楼建于1998年春天。")], [Question("q", "哪年?", 0, ("1998",))])
    found = Predictions(np.arange(1), np.array([[5]]), np.array([[10]]), np.zeros((1, 1)), np.zeros(1))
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
    monkeypatch.setattr(_answerer, "QUESTIONS_AT_ONCE", 5)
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


def test_confidence_is_the_chance_of_an_answer_times_the_spans_share():
    scores = np.log([[0.6, 0.2], [0.1, 0.1]])
    found = Predictions(np.arange(2), np.zeros((2, 2)), np.ones((2, 2)), scores, np.log([0.2, 0.4]))
    np.testing.assert_allclose(confidence_in(found, 0.0), [0.75 * 0.75, 0.8])
    np.testing.assert_allclose(confidence_in(found, -NEVER), [0.75, 0.5])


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
{example("models.md", "python")}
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


def test_the_manuals_transformers_example_runs(made, tmp_path, monkeypatch):
    shutil.copytree(made.folder / "hub", tmp_path / "my-hub-model")
    monkeypatch.chdir(tmp_path)
    exec(re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "models.md").read_text(), re.DOTALL)[1], names := {})
    assert names["output"].start_logits.isfinite().all()


def test_newer_dev_spans_are_refused(made, tmp_path):
    with np.load(next(made.home.rglob("dev-spans.npz"))) as stored:
        assert stored["format"] == 1
        np.savez(tmp_path / "newer.npz", **{**stored, "format": 2})
    with pytest.raises(InputError, match="Upgrade Spantune"):
        Predictions.load(tmp_path / "newer.npz", "any data")


def in_format_2(path):
    write_json(path, json.loads(path.read_text()) | {"format": 2})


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
        (lambda f: in_format_2(f / "export.json"), "Upgrade Spantune"),
        (lambda f: in_format_2(f / "model.json"), "Upgrade Spantune"),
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


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["hub", "model"], "pass --overwrite"),
        (["hub", "mine", "--overwrite"], "is not an export"),
        (["hub", ".", "--overwrite"], "is not an export"),
        (["hub", "mine/export.json", "--overwrite"], "is a file"),
        (["hub", "model", "--overwrite"], "config.json is no part of the earlier export"),
        (["pretrain", "new"], "only pretrains"),
        (["hubb", "new"], "Did you mean 'hub'?"),
    ],
)
def test_export_refuses_and_changes_nothing(cli, made, model, tmp_path, arguments, expected):
    (tmp_path / "mine").mkdir()
    write_json(tmp_path / "mine" / "export.json", {"format": 1, "files": {}})
    (model / "config.json").write_text("mine")
    before = contents(tmp_path)
    assert expected in refused(cli("export", *arguments, "--home", made.home))
    assert contents(tmp_path) == before


def test_overwriting_replaces_the_earlier_export_and_keeps_the_users_files(cli, made, tmp_path):
    assert cli("export", "ensemble", ".", "--home", made.home)[:2] == (0, f"{tmp_path}\n")
    (tmp_path / "notes.txt").write_text("mine")
    assert cli("export", "hub", ".", "--overwrite", "--home", made.home)[0] == 0
    assert contents(tmp_path) == contents(made.folder / "hub") | {"notes.txt": b"mine"}


def test_a_full_disk_leaves_the_earlier_export(cli, made, model, tmp_path, monkeypatch):
    def fail(*_):
        raise OSError("No space left on device")

    before = contents(tmp_path)
    monkeypatch.setattr("pipeline.export.folder.write_manifest", fail)
    assert [cli("export", "hub", name, "--overwrite", "--home", made.home)[0] for name in ("model", "new")] == [1, 1]
    assert contents(tmp_path) == before


def test_what_answers_no_questions_is_explained(cli, made, home, tmp_path):
    pretrained = next((made.home / "storage" / "trials").glob("pretrain-*/*/0/model"))
    assert "only pretrained" in refused(cli("predict", pretrained, "sample"))
    train(home, "own", "sample", one={"stage": "tests.toy_stage:Toy"})
    assert "your own stage 'tests.toy_stage:Toy'" in finish(start("export", "own", "new", cwd=tmp_path), status=2)[1]
    with pytest.raises(AssertionError, match="no trial of phase"):
        train(home, "diverged", "sample", one=phase("scratch", learning_rate=1e30))
    assert "has no winner yet" in refused(cli("export", "diverged", "new"))
    assert not (tmp_path / "new").exists()
