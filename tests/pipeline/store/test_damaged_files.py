"""Weights that are damaged are refused by name, and a cache that is damaged is made again."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from benchmarks.faults.damage import HARMS, Ending, ending_of, judge, truncate, zero
from pipeline.execution.executor import run_in_process
from pipeline.execution.launch import carry_out
from pipeline.store.runs import Home
from pipeline.store.study import read_phases
from tests.support.exporting import LEARNING, command, contents, new_home, phase, train
from tests.support.exports import refused
from tests.support.jobs import complete, without_timings
from tests.support.toy_stage import write_search
from trainables.core import checksums
from trainables.core.cache import cached
from trainables.core.checksums import check_saved, folder_fingerprint, write_checksums
from trainables.core.errors import InputError
from trainables.core.stage import TrialFolder
from trainables.datasets.dataset import Dataset
from trainables.stages.base import fetch_model

CHILD = {"stage": "tests.support.toy_stage:ToyChild", "inputs": {"parent": "one"}}


@pytest.fixture(scope="module")
def sound(tmp_path_factory, empty_mlflow_db, dev_is_train_folder):
    home = new_home(tmp_path_factory.mktemp("sound"), empty_mlflow_db)
    row = train(home, "real", dev_is_train_folder, only=phase("scratch", **LEARNING | {"examples": 160}))
    return home, row


@pytest.fixture
def trial(sound, tmp_path):
    """The one trial of the run `real`, in the default home."""
    home = shutil.copytree(sound[0], tmp_path / "spantune-runs")
    return Home(home).find_run("real").trial_folder("only", 0)


def taking(tmp_path, data, only):
    return "train", write_search(tmp_path / "next.yaml", only=only | {"space": {}}), "--scale=smoke", "--data", data


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("name", ["model.safetensors", "tokenizer.json", "calibration.json"])
def test_a_damaged_model_is_refused_wherever_it_is_used(cli, trial, tmp_path, dev_is_train_folder, name, harm):
    HARMS[harm](file := trial.model / name)
    for arguments in (["export", "real", "new"], ["compare", "real"], ["predict", trial.model, "sample"]):
        assert str(file) in refused(cli(*arguments))
    for only in (
        phase("ensemble", {"members": ["run:real", "run:real"]}),
        phase("scratch", model="run:real"),
        phase("scratch", model=str(trial.model)),
    ):
        assert str(file) in refused(cli(*taking(tmp_path, dev_is_train_folder, only)))
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(("name", "harm"), [("model.safetensors", "truncated"), ("tokenizer.json", "deleted")])
def test_a_model_without_checksums_is_exported_only_if_it_loads(cli, trial, name, harm):
    trial.checksums.unlink()
    assert cli("export", "real", "whole")[0] == 0
    HARMS[harm](trial.model / name)
    assert str(trial.model) in refused(cli("export", "real", "new"))


def test_damaged_checksums_are_named(cli, trial):
    zero(trial.checksums)
    assert str(trial.checksums) in refused(cli("export", "real", "new"))


@pytest.mark.parametrize("harm", ["zeroed", "deleted"])
def test_damaged_answers_on_dev_are_given_again(cli, sound, trial, tmp_path, dev_is_train_folder, harm):
    HARMS[harm](trial.dev_spans)
    status, _, err = cli("export", "real", "new")
    assert (status, str(trial.dev_spans) in err) == (0, True)
    only = phase("ensemble", {"members": ["run:real", "run:real"]})
    status, out, err = cli(*taking(tmp_path, dev_is_train_folder, only), "--json")
    assert (status, err.count("answers the dev questions again")) == (0, 1), err
    assert json.loads(out)["metrics"]["f1"] == sound[1]["metrics"]["f1"]


def test_a_refit_is_sealed_with_what_it_took_over_and_never_answers_dev_itself(cli, sound, trial, dev_is_train_folder):
    again = ["train", sound[0].parent / "search.yaml", "--name=real", "--data", dev_is_train_folder, "--refit"]
    command(*again)
    refit = TrialFolder(next(trial.path.parents[1].glob("refit-of-*/0")))
    check_saved(refit.model)
    assert refit.dev_spans.read_bytes() == trial.dev_spans.read_bytes()
    refit.dev_spans.unlink()
    run = Home(Path("spantune-runs")).find_run("real")
    run.record.verdict = None  # as if it was killed just before
    run.save()
    status, _, err = cli(*again)
    assert (status, f"{refit.dev_spans} is missing" in err) == (2, True)


def test_a_damaged_runner_up_is_left_out_with_a_warning(cli, home, tmp_path, dev_is_train_folder, without_ray):
    only = phase("scratch", examples=16) | {"space": {"dropout": [0.1, 0.2]}}
    search = ["search", write_search(tmp_path / "two.yaml", only=only), "--trials=2", "--data", dev_is_train_folder]
    command(*search)
    run = Home(home).find_run("two")
    assert run.record.verdict.runner_up
    zero(file := run.trial_folder("only", read_phases(run)["only"][1].number).model / "model.safetensors")
    status, _, err = cli(*search)
    assert (status, err.count(str(file)), Home(home).find_run("two").record.verdict.runner_up) == (0, 1, None)


def test_the_model_of_a_users_own_stage_is_checked_before_a_later_phase(plan_of):
    run = carry_out(plan_of(1, one={}, two=CHILD), run_in_process)
    model = run.trial_folder("one", 0).model
    assert [path.name for path in model.iterdir()] == ["quality"]  # or the keys of later phases would change
    (model / "quality").write_text("0.9")
    with pytest.raises(InputError, match="model/quality is damaged"):
        carry_out(plan_of(1, one={}, two=CHILD), run_in_process)
    (model / "quality").write_text("0.5")
    assert carry_out(plan_of(1, one={}, two=CHILD), run_in_process).record.studies == run.record.studies


def test_an_input_that_is_damaged_during_a_search_halts_it_and_fails_no_trial(make_job, trial):
    job = make_job("scratch")
    zero(trial.model / "model.safetensors")
    (last,) = replace(job, trial=replace(job.trial, inputs={"encoder": trial.model})).run()
    assert (last.kind, "model.safetensors is damaged" in last.error) == ("halted", True)


def test_questions_that_are_deleted_during_a_search_halt_it_and_fail_no_trial(make_job, tmp_path):
    (last,) = make_job("scratch", dataset=Dataset(tmp_path / "cache" / "data-0123456789abcdef")).run()
    assert (last.kind, "cache.json is missing" in last.error) == ("halted", True)


def test_a_log_that_is_still_open_may_grow(tmp_path):
    folder = TrialFolder(tmp_path)
    folder.model.mkdir()
    (folder.model / "weights").write_text("sound")
    with (folder.model / "train.log").open("a") as log:
        write_checksums(folder)
        log.write("a later trial's line")
    check_saved(folder.model)
    (folder.model / "weights").write_text("other")
    with pytest.raises(InputError, match="weights is damaged"):
        check_saved(folder.model)


def test_a_folders_fingerprint_is_what_it_was(tmp_path):
    (tmp_path / "part").mkdir()
    (tmp_path / "part/b").write_text("two")
    (tmp_path / "a").write_text("one")
    assert folder_fingerprint(tmp_path) == "24d2eef19397ed3c"  # stored studies are named by it


def save_numbers(folder):
    np.save(folder / "numbers.npy", np.arange(1, 5000))


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("name", ["numbers.npy", "cache.json"])
def test_a_damaged_cache_is_made_again_with_a_note(tmp_path, capsys, monkeypatch, name, harm):
    monkeypatch.setattr(checksums, "SETTLED_SECONDS", 60)
    before = contents(folder := cached(tmp_path / "numbers", save_numbers))
    HARMS[harm](folder / name)
    assert contents(cached(folder, save_numbers)) == before
    cached(folder, lambda _: pytest.fail("it is sound"))
    assert capsys.readouterr().err.count(f"note: {folder / name} is") == 1


def test_a_file_is_read_once_until_it_is_written_to(tmp_path, monkeypatch):
    folder, read, hashed = cached(tmp_path / "numbers", save_numbers), [], checksums.file_fingerprint
    monkeypatch.setattr(checksums, "SETTLED_SECONDS", -60)
    monkeypatch.setattr(checksums, "file_fingerprint", lambda path: read.append(path) or hashed(path))
    for _ in range(3):
        cached(folder, save_numbers)
    assert len(read) == 1
    truncate(folder / "numbers.npy")
    assert len(np.load(cached(folder, save_numbers) / "numbers.npy")) == 4999


def test_a_cache_without_checksums_is_kept_unless_it_cannot_be_read(tmp_path):
    folder = cached(tmp_path / "numbers", save_numbers)
    (folder / "cache.json").write_text('{"format": 1}')
    cached(folder, lambda _: pytest.fail("it is sound"))
    truncate(folder / "numbers.npy")
    assert len(np.load(cached(folder, save_numbers) / "numbers.npy")) == 4999


def test_a_worker_makes_its_tokens_again_and_says_so_in_its_reports(make_job, tmp_path):
    def job():
        made = make_job("scratch", examples=32)
        return replace(made, trial=replace(made.trial, cache=tmp_path))

    expected = complete(job())[-1]
    zero(file := next(tmp_path.glob("encoded-*/dev/tokens.npy")))
    found = complete(job())[-1]
    assert f"{file} is damaged" in found.note
    assert without_timings([found])[0].metrics == without_timings([expected])[0].metrics


def test_damaged_questions_are_read_again_for_the_cache_and_for_the_runs_copy(cli, home, tmp_path):
    again = ["train", write_search(tmp_path / "toy.yaml", one={}), "--data=sample"]
    command(*again)
    run = Home(home).find_run("toy")
    before = contents(folder := run.dataset.folder)
    zero(folder / "dev-questions.parquet")  # the copy is a hard link
    status, _, err = cli(*again)
    assert (status, err.count("is made again")) == (0, 2)
    assert contents(folder) == contents(run.data_copy) == before


def test_the_weights_that_a_run_began_from_are_copied_again(cli, trial, tmp_path, dev_is_train_folder):
    again = taking(tmp_path, dev_is_train_folder, phase("scratch", model="run:real", examples=8))
    command(*again)
    before = contents(folder := next(tmp_path.glob("spantune-runs/storage/cache/model-*")))
    zero(folder / "model.safetensors")
    assert (cli(*again)[0], contents(folder)) == (0, before)
    zero(folder / "model.safetensors")
    shutil.rmtree(tmp_path / "spantune-runs/runs/real")
    assert f"{folder / 'model.safetensors'} is damaged, and cannot be made again" in refused(cli(*again))


def test_a_download_that_a_run_is_pinned_to_is_fetched_again(tiny_reader, tmp_path, monkeypatch):
    from trainables.models import pretrained

    monkeypatch.setattr(pretrained, "_download", lambda *_: tiny_reader)
    before = contents(folder := fetch_model("owner/reader", tmp_path))
    zero(folder / "model.safetensors")
    assert contents(fetch_model("owner/reader", tmp_path, folder.name)) == before


def test_the_next_export_clears_even_an_empty_draft_beside_or_in_its_folder(cli, trial, tmp_path):
    drafts = [tmp_path / ".spantune-a.partial", tmp_path / "new/.spantune-b.partial"]
    for draft in drafts:
        draft.mkdir(parents=True)
    assert cli("export", "real", "new")[0] == 0
    assert not any(draft.exists() for draft in drafts)


@pytest.mark.parametrize(
    ("ending", "outcome"),
    [
        (Ending({"f1": 60, "em": 50}, ""), "same_results"),
        (Ending({"f1": 60, "em": 50}, "spans.npz is made again"), "same_results_with_a_note"),
        (Ending({"f1": 60}, "without spans.npz"), "partial_results"),
        (Ending(None, "spans.npz is damaged"), "refusals"),
        (Ending(None, "something is damaged"), "files_not_named"),
        (Ending({"f1": 60}, ""), "files_not_named"),
        (Ending({"f1": 59, "em": 50}, "spans.npz"), "wrong_scores"),
        (ending_of(lambda: {}["spans.npz"]), "tracebacks"),
    ],
)
def test_the_benchmark_tells_each_outcome(ending, outcome):
    assert judge(ending, {"f1": 60, "em": 50}, Path("trial/spans.npz")) == outcome
