"""Cross-validation of the winning settings on small data, and the average that it makes."""

import json
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import optuna
import pytest
import torch
from safetensors.torch import load_file

import spantune
from pipeline.compare.comparison import compare, find_system
from pipeline.engine.best_settings import best_search_file
from pipeline.engine.cross_validation import NO_TIME, divide_into_folds, is_worthwhile, plan_folds
from pipeline.engine.opening import PhaseOpener
from pipeline.engine.soup import beats_its_members
from pipeline.errors import SearchFailed
from pipeline.execution.executor import run_in_process
from pipeline.execution.launch import carry_out
from pipeline.export.options import ExportOptions
from pipeline.export.preparing import write_export
from pipeline.plan.advice import advice
from pipeline.plan.machine import Sharing
from pipeline.report.page import render_report
from pipeline.scheduling.costs import SECONDS_TO_START, fit_folds
from pipeline.store.study import read_phases
from pipeline.store.trials import Entry, PhaseInfo, TrialRecord, ranked
from pipeline.store.winner import rescored, run_winner
from tests.support.helpers import finish, mlflow_runs, start, wait_until
from tests.support.report_runs import Page
from tests.support.watching import Watch
from trainables.core.errors import InputError
from trainables.core.job import Job
from trainables.core.reports import Report
from trainables.core.settings import StageConfig
from trainables.datasets.dataset import ALL_LABELS
from trainables.datasets.examples import Context, Question, Split
from trainables.datasets.splitting import articles_of
from trainables.inference.answering import predict_split, saved_spans, threshold_of
from trainables.models.config import ModelRecord
from trainables.models.saved import save_average
from trainables.scoring.spans import NBestSpans

WORDS = ["the", "of", "and", "in", "to", "was", "is", "it", "on", "by", "with", "for"]


@pytest.fixture(scope="module")
def labels(tmp_path_factory):
    """Sixty questions on twenty articles, whose answer follows a rule that a tiny model learns."""
    rows = ["title,context,question,answer"]
    for at in range(60):
        filler = [WORDS[(at * step) % 11] for step in (1, 2, 3)] + [WORDS[at // 11]]
        filler.insert(at % 5, "for")
        rows.append(f"{at % 20},{' '.join(filler)},what {at}?,for")
    path = tmp_path_factory.mktemp("labels") / "labels.csv"
    path.write_text("\n".join(rows))
    return path


@pytest.fixture
def adapting(plan_of, tiny_reader, labels):
    def plan(*options, trials=1, **changes):
        reading = {"model": str(tiny_reader), "cpu_bf16": False}
        config = {"max_epochs": 2, "batch_size": 16, "learning_rate": 0.02, "cpu_bf16": False} | changes
        tuned = {"stage": "adapt", "inputs": {"reader": "untrained"}, "first_rung": None, "config": config}
        return plan_of(
            trials,
            *("--data", labels, *options),
            untrained={"stage": "untrained", "config": reading, "space": {}},
            tuned=tuned | {"space": {"learning_rate": [0.02, 0.021, 0.022]}},
        )

    return plan


@pytest.mark.slow
def test_every_label_is_held_out_once_and_the_winner_is_the_average(adapting, summary, cli, monkeypatch, tmp_path):
    jobs, weights, answers, run_job = [], [], {}, Job.run

    def watched(job):
        jobs.append(job)
        for report in run_job(job):
            if report.kind == "complete" and job.stage == "adapt":
                dev = job.trial.dataset.split("dev")
                spans = predict_split(job.trial.folder.model, dev)
                answers.update(zip((question.id for question in dev.questions), spans.confidence, strict=True))
                weights.append(load_file(job.trial.folder.model / "model.safetensors"))
            yield report

    monkeypatch.setattr(Job, "run", watched)
    run, text = summary(adapting("--refit"))
    best, everything = run_winner(run), run.dataset.split(ALL_LABELS)
    assert [job.stage for job in jobs] == ["untrained", *["adapt"] * 5, "average"]
    for job in jobs[1:-1]:
        learned, held_out = map(job.trial.dataset.split, ("train", "dev"))
        assert not articles_of(learned) & articles_of(held_out)
        assert len(learned.questions) + len(held_out.questions) == len(answers) == 60

    folder = run.trial_folder(best.phase.study, 0)
    spans = saved_spans(folder, run.dataset.key_of(ALL_LABELS))
    assert spans.confidence == pytest.approx([answers[question.id] for question in everything.questions], abs=1e-3)
    assert spans.metrics(everything).items() <= best.metrics.items()
    assert threshold_of(folder.model) == best.metrics["threshold"]
    for name, tensor in load_file(folder.model / "model.safetensors").items():
        torch.testing.assert_close(tensor, torch.stack([each[name] for each in weights]).mean(dim=0))
    assert not run.trial_folder(run.record.folds.study, 0).path.exists()

    assert "Winner: average-0\n  It averages the weights of 5 models" in text
    assert f"Cross-validated: F1 {best.metrics['f1']:.2f}" in text
    assert (
        f"60 questions of train and dev, each held out in turn, the winner, average-0, has {best.metrics['f1']:.2f}"
        in text
    )
    page = Page(render_report(run))
    assert "Its answers to 60 held-out questions" in page.text
    assert "F1 on train and dev" in page.text and "F1 on dev" not in page.text
    assert page.row("Winner") == ["average-0", f"{best.metrics['f1']:.2f}"]  # Its latency compares with no download's.
    assert "average-0, is not drawn, as its F1 is on other questions" in page.text
    (row,) = compare([find_system("toy", run.home, None)], None, None)["systems"]
    held_out = NBestSpans.joined([spans.select(np.arange(48, 60))])
    assert row["metrics"]["f1"] == held_out.metrics(run.dataset.split("dev"), best.metrics["threshold"])["f1"]
    assert "held-out answers" in row["warnings"][0]
    write_export(run, best, tmp_path / "out", ExportOptions(precision=0.5))
    assert json.loads((tmp_path / "out" / "export.json").read_text())["export"]["dev"]["questions"] == 60
    assert [each.phase for each in spantune.open_run("toy", home=run.home.path).trials].count("fold") == 4

    assert run_winner(summary(adapting())[0]).key == best.key
    assert len(jobs) == 7
    with pytest.raises(InputError, match="run:toy/tuned did not learn its own dev"):
        adapting("--name", "next", model="run:toy")
    with pytest.raises(InputError, match="has learned this data's dev questions"):
        adapting("--name", "next", model=str(tmp_path / "out"))
    from_best_trial = adapting("--name", "next", model="run:toy/tuned")
    assert from_best_trial.run.record.cross_validates is False
    assert not any("trained on the contexts" in remark for remark in advice(from_best_trial))
    assert f"{best.metrics['f1']:.2f} cross-validated F1" in cli("export", "toy", tmp_path / "plain")[2]

    # The download has to beat the average on all labels, whatever it scored on dev.
    download = read_phases(run)["untrained"][0]
    assert rescored(run, download, best).metrics["questions"] == 60
    run.record.final.rivals[download.key] |= {"f1": 101.0, "em": 102.0}
    assert run_winner(run).kind == "untrained"
    assert "101.00 F1 on train and dev EM 102.00" in Page(render_report(run)).text


@pytest.mark.slow
def test_folds_go_on_after_a_stop_and_are_planned_anew_after_a_failure(adapting, summary, jobs, monkeypatch):
    def without_later_folds(phase):
        phase.most_trials = 2 if phase.study.info.name == "fold" else phase.most_trials
        run_in_process(phase)
        phase.most_trials, phase._decision = phase.settings.trials, None

    with pytest.raises(SearchFailed, match="phase 'fold' stopped early"):
        carry_out(adapting(max_epochs=0.4), without_later_folds)
    with monkeypatch.context() as patch:
        patch.setattr(Job, "run", lambda job: (each for each in [Report("diverged", 0, error="nan")]))
        run, text = summary(adapting(max_epochs=0.4))
    assert "fold-2 diverged (nan), so there is no cross-validated average" in text
    assert (run.record.folds, run.record.final) == (None, None)
    assert summary(adapting(max_epochs=0.4))[0].record.final.kind == "average"
    assert len(jobs) == 2 + 2 + 4 + 1


@pytest.mark.slow
def test_folds_run_through_ray_and_go_on_after_a_kill(adapting, labels, home, tmp_path):
    adapting()
    command = ("search", tmp_path / "toy.yaml", "--data", labels, "--home", home, "--trials", 1)
    process = start(*command)
    watch = Watch(process)
    try:
        assert any("fold-0 complete" in line for line in process.stderr)
        watch.look()
    finally:
        process.kill()
    finish(process, status=-9)
    assert wait_until(watch.all_gone, seconds=30)
    out, err = finish(start(*command))
    assert ("fold-0 started" in err, "fold-3 complete" in err) == (False, True)
    assert "Winner: average-0" in out
    states = {run.info.run_name: run.info.status for run in mlflow_runs(home)[1]}
    assert states == dict.fromkeys(
        ["untrained-0", "tuned-0", *(f"fold-{n}" for n in range(4)), "average-0"], "FINISHED"
    )


def test_without_folds_the_best_trials_make_a_soup_that_has_not_learned_dev(
    adapting, summary, jobs, monkeypatch, plan_of, labels
):
    monkeypatch.setattr(
        "trainables.inference.finishing.choose_decoding", lambda spans, _: (spans.by_expected_f1(), True)
    )
    monkeypatch.setattr("pipeline.engine.cross_validation.MOST_LABELS", 0)
    monkeypatch.setattr("pipeline.engine.soup.members_of", lambda trials, _: ranked(trials))
    monkeypatch.setattr("pipeline.engine.soup.beats_its_members", lambda *_: True)  # Tiny models tie.
    run, text = summary(adapting(trials=2))
    best, members = run_winner(run), read_phases(run)["tuned"]
    assert f"Winner: soup-0\n  It averages the weights of {members[0].name}, {members[1].name}" in text
    assert "and the soup" in text
    model, *others = (run.trial_folder(trial.phase.study, trial.number).model for trial in (best, *members))
    weights = [load_file(each / "model.safetensors") for each in others]
    for name, tensor in load_file(model / "model.safetensors").items():
        torch.testing.assert_close(tensor, (weights[0][name] + weights[1][name]) / 2)
    dev = run.dataset.split("dev")
    assert predict_split(model, dev).metrics(dev).items() <= best.metrics.items()
    assert ModelRecord.read(model).rule["expected_f1"]
    assert [job.trial.seed for job in jobs[1:3]] == [0, 1000]
    assert f"--seed {1000 * ranked(members)[0].number}`" in best_search_file(run)
    assert "soup-0" in render_report(run)
    assert run_winner(summary(adapting(trials=2))[0]).key == best.key
    assert [job.stage for job in jobs] == ["untrained", "adapt", "adapt", "average"]
    monkeypatch.setattr("pipeline.engine.driver.final_trial", lambda *_: best)  # As if no new trial were the best.
    assert len(summary(adapting(trials=3))[0].record.final.trials) == 3
    adapting("--name", "next", model="run:toy")
    start = {"stage": "untrained", "config": {"model": "run:toy", "cpu_bf16": False}, "space": {}}
    again, _ = summary(plan_of(1, "--data", labels, "--name", "again", untrained=start))
    assert ModelRecord.read(again.existing_model("untrained", 0)).rule["expected_f1"]


def test_a_soup_that_loses_is_deleted_and_not_made_again(adapting, summary, jobs, monkeypatch):
    monkeypatch.setattr("pipeline.engine.cross_validation.MOST_LABELS", 0)
    monkeypatch.setattr("pipeline.engine.soup.members_of", lambda trials, _: ranked(trials))
    monkeypatch.setattr("pipeline.engine.soup.beats_its_members", lambda *_: False)
    for _ in range(2):
        assert "Winner: tuned-" in summary(adapting(trials=2))[1]
        assert [job.stage for job in jobs] == ["untrained", "adapt", "adapt", "average"]
        assert not jobs[-1].trial.folder.path.exists()


@pytest.mark.parametrize(("f1", "is_kept"), [(50.8, True), (50.75, False)])
def test_a_soup_has_to_beat_its_best_member_less_half_of_its_lead(f1, is_kept):
    soup, *members = (SimpleNamespace(metrics={"f1": each}) for each in (f1, 51, 50))
    assert beats_its_members(soup, members) == is_kept


def test_it_takes_time_for_every_model_and_a_trained_head(adapting, summary, tiny_encoder, monkeypatch):
    monkeypatch.setattr("pipeline.engine.driver.notify", (notes := []).append)
    run, _ = summary(replace(adapting(), ends_at=time.time()))
    assert (run.record.cross_validates, run.record.folds, NO_TIME in notes) == (False, None, True)

    def is_chosen(**changes):
        plan = replace(adapting("--name", "other", **changes), run=run)
        return is_worthwhile(PhaseOpener(plan, None), "tuned", read_phases(run), None)

    assert [is_chosen(), is_chosen(keep_head=False), is_chosen(model=str(tiny_encoder))] == [True, False, False]


@pytest.mark.parametrize("point", [{"examples_share": 0.25}, {}], ids=["searched", "cut short"])
def test_a_short_winner_does_not_make_the_folds_short(adapting, point):
    plan = adapting()
    phase = PhaseInfo("tuned", "tuned", "adapt", "f1", {"examples": 96, "examples_share": 1}, list(point), {})
    source = TrialRecord(phase, 1, "complete", point, 0.0, (Entry(0.0, Report("complete", 24)),))
    opener = SimpleNamespace(
        plan=plan,
        storage=optuna.storages.InMemoryStorage(),
        workers=lambda _: Sharing(1, 1),
        fitted=lambda *_: StageConfig(examples=96),
    )
    folds = plan_folds(opener, source, {}, None)
    assert (folds.count, folds.examples) == (4, 1.5 * 48)


def test_folds_are_whole_articles_of_about_equal_size():
    sizes = [9, 1, 4, 5, 3, 2, 3]
    questions = [Question(f"{at}/{n}", "?", at) for at, size in enumerate(sizes) for n in range(size)]
    folds = divide_into_folds(Split([Context(str(at), "text") for at in range(len(sizes))], questions), 3)
    assert [sum(sizes[int(article)] for article in fold) for fold in folds] == [9, 9, 9]


@pytest.mark.parametrize(
    ("seconds", "at_once", "most", "expected"),
    [
        (240, 2, 99, (4, 100)),
        (300, 2, 99, (4, 130)),
        (320, 2, 99, (6, 86.67)),
        (240, 4, 99, (8, 100)),
        (240, 2, 3, (3, 100)),
        (200, 1, 99, (2, 80)),
        (10_000, 2, 99, (12, 1646.67)),
        (150, 1, 99, None),
        (-5, 2, 99, None),
    ],
)
def test_folds_fill_the_time_in_whole_rounds(seconds, at_once, most, expected):
    """The source trains an example a second, and takes 20 seconds besides."""
    reports = [
        Report("progress", 5, seconds=10),
        Report("progress", 95, seconds=90),
        Report("complete", 100, seconds=10),
    ]
    source = TrialRecord(None, 0, "complete", {}, 0.0, tuple(Entry(0.0, report) for report in reports))
    assert fit_folds(source, 100, seconds + SECONDS_TO_START, at_once, most, 2) == pytest.approx(expected, abs=0.01)


def test_models_of_different_shapes_are_not_averaged(tiny_reader, tiny_download, tmp_path):
    with pytest.raises(InputError, match="one shape and one tokenizer"):
        save_average([tiny_reader, tiny_download], tmp_path / "model")
