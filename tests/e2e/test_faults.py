"""Trials that fail, and memory and disk that run out, without workers."""

import errno
import json
import os
import signal
import sqlite3
from unittest import mock

import optuna
import pytest
import torch
from safetensors.torch import load_file
from sqlalchemy import event

from pipeline.engine import driver
from pipeline.errors import SearchFailed
from pipeline.execution.executor import run_in_process
from pipeline.execution.launch import carry_out
from pipeline.execution.ray_private import signals_held
from pipeline.store.runs import Home, sqlite_uri
from pipeline.store.study import read_phases
from tests.pipeline.engine.test_study import open_phase, rung
from tests.support.jobs import complete, without_timings
from tests.support.toy_stage import Toy, write_search
from trainables.core.cache import cached
from trainables.core.errors import NewerFormat
from trainables.core.storage import atomic_write
from trainables.core.upgrades import Format
from trainables.inference import torch_backend
from trainables.training import checkpoint, rungs
from trainables.training.loop import Trainer

CHILD = {"stage": "tests.support.toy_stage:ToyChild", "inputs": {"parent": "one"}}


def with_memory_for(monkeypatch, rows):
    forward = Trainer._forward

    def limited(self, batch):
        if len(batch["id"]) > rows:
            self.model.zero_grad(set_to_none=False)
            next(self.model.parameters()).sum().backward()  # a backward pass that got halfway
            raise torch.OutOfMemoryError("CUDA out of memory")
        return forward(self, batch)

    monkeypatch.setattr(Trainer, "_forward", limited)


@pytest.mark.parametrize("case", ["scratch", "bidaf", "hub_classifier"])
def test_short_memory_halves_the_micro_batch_and_the_gradients_stay(make_job, monkeypatch, case):
    gradients, clip = [], torch.nn.utils.clip_grad_norm_

    def keep_and_clip(parameters, *arguments, **options):
        parameters = list(parameters)
        gradients.append(torch.cat([each.grad.flatten() for each in parameters if each.grad is not None]))
        clip(parameters, *arguments, **options)

    whole, parts = (make_job(case, examples=48, dropout=0, no_answer_weight=3, cpu_bf16=False) for _ in range(2))
    monkeypatch.setattr(torch.nn.utils, "clip_grad_norm_", keep_and_clip)
    expected = complete(whole)
    with_memory_for(monkeypatch, rows=2)
    reports = complete(parts)
    assert len(gradients) == 12
    assert (gradients[6] - gradients[0]).norm() < 1e-4 * gradients[0].norm()
    assert reports[0].metrics == pytest.approx(expected[0].metrics, rel=1e-4)
    assert "in 4 parts" in reports[0].note


def test_pretraining_goes_on_in_parts_too(make_job, monkeypatch):
    with_memory_for(monkeypatch, rows=4)
    assert "in 2 parts" in complete(make_job("pretrain replaced_tokens", examples=48))[0].note


def test_a_trial_ends_when_even_one_example_does_not_fit(make_job, monkeypatch):
    with_memory_for(monkeypatch, rows=0)
    assert [report.kind for report in make_job("scratch").run()] == ["out_of_memory"]


def test_evaluation_halves_its_batch_too(make_job, monkeypatch):
    expected, predict = without_timings(complete(make_job("scratch", examples=48)))[-1], torch_backend.predict

    def limited(model, windows, word_limit, device, kept):
        if device.evaluation_batch > 4:
            raise RuntimeError("DefaultCPUAllocator: can't allocate memory")
        return predict(model, windows, word_limit, device, kept)

    monkeypatch.setattr(torch_backend, "predict", limited)
    found = without_timings(complete(make_job("scratch", examples=48)))[-1]
    assert found.metrics == pytest.approx(expected.metrics, abs=1e-3)


def test_a_trial_saves_between_rungs_that_lie_far_apart(make_job, monkeypatch):
    monkeypatch.setattr(rungs, "CHECKPOINT_SECONDS", 0)
    job = make_job("scratch", rungs=())
    assert next(job.run()).kind == "progress"
    assert load_file(job.trial.folder.checkpoint)


def test_the_first_few_failing_alike_stop_the_search(plan_of):
    plan = plan_of(20, one={"config": {"fate": "raise"}})
    with pytest.raises(SearchFailed, match=r"(?s)first 3 trials failed alike.*a plain bug"):
        carry_out(plan, run_in_process)
    assert len(read_phases(plan.run)["one"]) == 3


def test_the_first_few_failing_in_different_ways_do_not(plan_of):
    phase = {"config": {"fate": "raise"}, "space": {"fate": ["memory", "infinite", "fine"]}}
    assert read_phases(carry_out(plan_of(6, one=phase), run_in_process))["one"][0].state == "complete"


def test_a_fault_that_begins_later_does_not_use_up_the_trials(plan_of, tmp_path):
    space = {"fate": ["unlucky"], "quality": {"low": 0, "high": 1}}
    phase = {"config": {"gate": str(tmp_path / "mended")}, "space": space, "first_rung": None}
    with pytest.raises(SearchFailed, match=r"(?s)8 trials in a row failed alike.*not mounted"):
        carry_out(plan_of(11, one=phase), run_in_process)
    (tmp_path / "mended").touch()
    states = [trial.state for trial in read_phases(carry_out(plan_of(11, one=phase), run_in_process))["one"]]
    assert states == ["complete"] * 3 + ["failed"] * 8


def test_a_network_disk_that_goes_away_fails_no_trial(plan_of, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(SearchFailed, match="a disk has failed"):
        patch.setattr(Toy, "run", mock.Mock(side_effect=OSError(errno.ESTALE, os.strerror(errno.ESTALE))))
        carry_out(plan_of(2, one={"first_rung": None}), run_in_process)
    again = carry_out(plan_of(2, one={"first_rung": None}), run_in_process)
    assert [trial.state for trial in read_phases(again)["one"]] == ["complete"] * 2


def test_storage_that_was_moved_into_the_home_is_found(plan_of, tmp_path, home):
    carry_out(plan_of(1, "--storage", tmp_path / "shared"), run_in_process)
    (tmp_path / "shared").rename(home / "storage")
    run = carry_out(plan_of(2), run_in_process)
    assert run.existing_model("one", 0).is_relative_to(home)
    assert not (tmp_path / "shared").exists()


@pytest.mark.parametrize("signals", [1, 2])
def test_one_signal_waits_for_rays_start_and_a_second_does_not(signals):
    done, before = [], signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), signals_held():
            for step in range(signals):
                signal.raise_signal(signal.SIGTERM)
                done.append(step)
            signal.signal(signal.SIGTERM, signal.SIG_IGN)  # as Ray puts in its own
    finally:
        signal.signal(signal.SIGTERM, before)
    assert done == [0]


def test_deaths_are_counted_since_the_last_report_and_never_for_a_lost_node(plan_of):
    phase = open_phase(plan_of(1))

    def lose_worker(times, is_suspect):
        for _ in range(times):
            phase.take_back(phase.next_job()[0], is_suspect)
        return phase.study.trials[0].state

    assert (lose_worker(9, is_suspect=False), lose_worker(2, is_suspect=True)) == ("running", "running")
    phase.record(0, rung(1))
    assert (lose_worker(2, is_suspect=True), lose_worker(1, is_suspect=True)) == ("running", "failed")


def on_disk(run, phase):
    return {trial.number for trial in read_phases(run)[phase] if folder_of(run, trial).path.exists()}


def folder_of(run, trial):
    return run.trial_folder(trial.phase.study, trial.number)


def test_after_30_trials_only_the_best_few_trial_0_and_inputs_keep_weights(plan_of):
    phases = {"one": {"config": {"quality": 0}, "keep_models": 2}, "two": CHILD | {"trials": 5}}
    former = read_phases(carry_out(plan_of(None, "--set=one.trials=2", **phases), run_in_process))["one"][0].number
    run = carry_out(plan_of(None, "--set=one.trials=30", **phases), run_in_process)
    best = {name: [trial.number for trial in trials] for name, trials in read_phases(run).items()}
    assert former not in [0, *best["one"][:2]]
    assert on_disk(run, "one") == {0, former, *best["one"][:2]}
    assert on_disk(run, "two") == {0, *best["two"][:3]}
    assert not list(run.storage.rglob("checkpoint*"))


def test_a_running_trial_keeps_its_checkpoint_while_others_end(plan_of):
    phase = open_phase(plan := plan_of(6))
    phase.next_job()
    number, job = phase.next_job()
    phase.record(number, next(job.run()))
    run_in_process(phase)
    assert plan.run.trial_folder("one", number).checkpoint.exists()


def test_a_disk_that_fills_under_a_checkpoint_halts_the_trial_and_it_goes_on_unharmed(make_job, monkeypatch):
    expected, job = complete(make_job("scratch", rungs=(40, 120))), make_job("scratch", rungs=(40, 120))
    save = checkpoint.save_file

    def fill_at_the_second(tensors, path, **options):
        if job.trial.folder.checkpoint.exists():
            path.write_bytes(b"half of it")
            with open("/dev/full", "wb", buffering=0) as full:  # noqa: PTH123
                full.write(b"the rest")
        save(tensors, path, **options)

    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "save_file", fill_at_the_second)
        assert list(job.run())[-1].kind == "halted"
    assert set(job.trial.folder.path.iterdir()) == {
        job.trial.folder.checkpoint,
        checkpoint.trace_of(job.trial.folder.checkpoint),
    }
    assert without_timings(complete(job)) == without_timings(expected)


def test_a_full_disk_fails_no_trial_and_the_search_resumes(plan_of, tmp_path):
    phase = {"first_rung": None, "config": {"fate": "full_disk", "gate": str(tmp_path / "freed")}}
    with pytest.raises(SearchFailed, match="the disk is full"):
        carry_out(plan_of(3, one=phase), run_in_process)
    (tmp_path / "freed").touch()
    trials = read_phases(carry_out(plan_of(3, one=phase), run_in_process))["one"]
    assert [(trial.phase.study, trial.state) for trial in trials] == [("one", "complete")] * 3


def test_a_disk_that_fills_under_the_study_stops_the_command_and_it_resumes(cli, tmp_path, home, monkeypatch):
    file = write_search(tmp_path / "toy.yaml", **{f"phase{number}": {} for number in range(6)})
    open_storage = driver.open_storage

    def with_no_room_to_grow(run):
        storage = open_storage(run)
        storage.engine.dispose()
        event.listen(storage.engine, "connect", lambda connection, _: connection.execute("PRAGMA max_page_count=1"))
        return storage

    with monkeypatch.context() as patch:
        patch.setattr(driver, "open_storage", with_no_room_to_grow)
        status, _, err = cli("train", file, "--data", "sample")
    assert (status, "error: the disk is full" in err) == (1, True)
    status, out, _ = cli("train", file, "--data", "sample", "--json")
    assert [row["state"] for row in json.loads(out)["trials"]] == ["complete"] * 6
    assert sqlite3.connect(home / "runs/toy/study.db").execute("PRAGMA integrity_check").fetchone() == ("ok",)


def test_a_run_or_a_study_in_a_newer_format_is_refused(plan_of, home):
    run = carry_out(plan_of(1), run_in_process)
    optuna.load_study(study_name="one", storage=sqlite_uri(run.study_file)).set_user_attr("format", 99)
    with pytest.raises(NewerFormat, match="Upgrade Spantune"):
        read_phases(run)
    file = home / "runs/toy/run.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format": 99}))
    with pytest.raises(NewerFormat, match=r"run\.json"):
        Home(home).find_run("toy")


def test_a_cached_folder_in_a_newer_format_is_refused(tmp_path):
    folder = cached(tmp_path / "tokens", lambda _: None)
    (folder / "cache.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(NewerFormat):
        cached(folder, lambda _: None)


def test_a_checkpoint_in_a_newer_format_halts_the_search_and_stays(make_job, monkeypatch):
    job = make_job("scratch")
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "CHECKPOINT_FORMAT", Format("checkpoint", 99))
        next(report for report in job.run() if report.kind == "rung")
    (last,) = job.run()
    assert (last.kind, "Upgrade Spantune" in last.error, job.trial.folder.checkpoint.exists()) == ("halted", True, True)


def test_what_a_killed_writer_left_is_cleared_by_the_next(tmp_path):
    (tmp_path / ".model.draft").mkdir()
    with atomic_write(tmp_path / "model") as draft:
        draft.write_text("whole")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("model", "whole")]
