"""`export`, on every kind of winner."""

import json
import shutil

import numpy as np
import pytest
import torch

from pipeline.export.destination import filling
from spantune import Answerer, InputError
from tests.support.exporting import contents, pairs_of, phase, train
from tests.support.exports import KINDS, refused
from tests.support.helpers import finish, start, write_json
from tests.support.jobs import complete
from trainables.batching.encoded import EncodedSplit
from trainables.batching.windows import Windows
from trainables.inference.answering import predict_split
from trainables.models import hub_encoder
from trainables.models.saved import SavedModel
from trainables.scoring.metrics import judge, summarise
from trainables.scoring.spans import NBestSpans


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
    assert "| `threshold` |" not in card  # left at its default
    assert f"took {made.rows['ensemble']['metrics']['latency_ms']:,.1f} ms" in card
    assert "training answers, none is cut or lost" in (made.folder / "scratch" / "README.md").read_text()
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
    saved = NBestSpans.load(job.trial.folder.dev_spans, sample.key)
    loaded = predict_split(folder, split)
    np.testing.assert_array_equal(loaded.scores, saved.scores)


def test_a_hub_solver_in_the_earlier_layout_gives_the_same_answers(made, pairs, tmp_path, monkeypatch):
    saved = SavedModel.load(made.folder / "hub")
    saved.model.encoder.pretrained.pooler = torch.nn.Linear(32, 32)
    monkeypatch.setattr(hub_encoder, "save_solver", lambda *_: False)
    saved.save(tmp_path)
    shutil.copy(made.folder / "hub" / "calibration.json", tmp_path)
    assert Answerer(tmp_path).answer_many(pairs) == Answerer(made.folder / "hub").answer_many(pairs)


def test_newer_dev_spans_are_refused(made, tmp_path):
    with np.load(next(made.home.rglob("dev-spans.npz"))) as stored:
        assert stored["format"] == 1
        np.savez(tmp_path / "newer.npz", **{**stored, "format": 2})
    with pytest.raises(InputError, match="Upgrade Spantune"):
        NBestSpans.load(tmp_path / "newer.npz", "any data")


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
    monkeypatch.setattr("pipeline.export.preparing.write_manifest", fail)
    assert [cli("export", "hub", name, "--overwrite", "--home", made.home)[0] for name in ("model", "new")] == [1, 1]
    assert contents(tmp_path) == before


def test_a_killed_exports_draft_is_cleared_and_a_living_ones_is_not(cli, made, tmp_path):
    killed = tmp_path / ".spantune-killed.partial"
    with filling(tmp_path / "other", overwrite=False) as living:
        for draft in killed, living:
            draft.mkdir(exist_ok=True)
            (draft / "model.json").write_text("half")
        assert cli("export", "scratch", "model", "--home", made.home)[0] == 0
        assert not killed.exists()
        assert living.exists()


def test_what_answers_no_questions_is_explained(cli, made, home, tmp_path):
    pretrained = next((made.home / "storage" / "trials").glob("pretrain-*/*/0/model"))
    assert "only pretrained" in refused(cli("predict", pretrained, "sample"))
    train(home, "own", "sample", one={"stage": "tests.support.toy_stage:Toy"})
    assert (
        "your own stage 'tests.support.toy_stage:Toy'"
        in finish(start("export", "own", "new", cwd=tmp_path), status=2)[1]
    )
    with pytest.raises(AssertionError, match="no trial of phase"):
        train(home, "diverged", "sample", one=phase("scratch", learning_rate=1e30))
    assert "has no winner yet" in refused(cli("export", "diverged", "new"))
    assert not (tmp_path / "new").exists()
