"""What can take the place of the last phase's best trial: a download, a refit or an ensemble."""

import json
import shutil
import time
from dataclasses import replace

import numpy as np
import pytest

import spantune
from pipeline.engine import ensembling, evaluator
from pipeline.engine.ensembling import held_out_gain
from pipeline.errors import SearchFailed
from pipeline.execution.launch import carry_out
from pipeline.report.page import render_report
from pipeline.store.study import read_phases
from pipeline.store.winner import run_winner
from tests.support.helpers import TINY_MODEL
from tests.support.report_runs import Page
from trainables.core.errors import InputError
from trainables.core.job import Job
from trainables.core.reports import Report
from trainables.datasets.examples import Context, Question, Split
from trainables.models.config import ModelRecord
from trainables.scoring.spans import keep_best_spans

SCRATCH = {
    "stage": "scratch",
    "first_rung": None,
    "config": TINY_MODEL | {"examples": 40, "batch_size": 8},
    "space": {"learning_rate": [0.01]},
}


@pytest.fixture
def adapting(plan_of, tiny_download, all_alike_folder):
    """Plans a search whose trial 0 learns nothing, and whose trial 1 has this rate."""

    def plan(rate, *options, examples=640):
        reading = {"model": str(tiny_download), "window_length": 256, "stride": 128, "cpu_bf16": False}
        training = reading | {"examples": examples, "batch_size": 8, "learning_rate": 1e-30, "max_epochs": 100}
        return plan_of(
            2,
            *("--data", all_alike_folder, *options),
            untrained={"stage": "untrained", "config": reading, "space": {"model": [reading["model"]]}},
            tuned={"stage": "hub", "first_rung": None, "config": training, "space": {"learning_rate": [rate]}},
        )

    return plan


@pytest.mark.slow
def test_the_verdict_holds_the_winner_to_the_download_and_then_to_trial_0(adapting, summary, models_read, cli, home):
    run, text = summary(adapting(0.005, "--hours", 1))
    against = run.record.verdict.untrained
    assert run_winner(run).name == "tuned-1"
    assert against.trained_f1 == pytest.approx(run.record.test_scores[run_winner(run).key]["f1"])
    assert against.gain == pytest.approx(against.trained_f1 - against.untrained_f1)
    on_test = f"On {run.record.data_counts['test']['questions']} test questions the winner, tuned-1, has"
    assert f"Verdict: a real gain over the downloaded model. {on_test}" in text
    assert f"\n  Did tuning the settings help? A real gain over the default settings. {on_test}" in text
    page = Page(render_report(run))
    assert f"Downloaded model {against.untrained_f1:.2f} F1 on test" in page.text
    assert page.row("Downloaded model")[1:3] == [
        f"{f1:.2f}" for f1 in (read_phases(run)["untrained"][0].metrics["f1"], against.untrained_f1)
    ]
    assert len(models_read) == len(set(models_read)) <= 3

    before = list(models_read)
    summary(adapting(0.005, "--hours", 1))
    compared = json.loads(cli("compare", "run:toy/untrained", "toy", "--json", "--home", home)[1])["systems"][1]
    assert [compared[key] for key in ("gain", "low", "high")] == pytest.approx(
        [against.gain, against.low, against.high]
    )
    assert models_read == before


@pytest.mark.slow
def test_the_download_wins_where_training_does_not_help(adapting, summary, jobs, tmp_path):
    run, text = summary(adapting(1e-29, "--refit", "--confirm", 1, examples=8))
    assert "Verdict: training did not help, so the download wins. On" in text
    assert "dev questions the best trained model, tuned-0" in text
    assert "nothing to --refit" in text
    assert len(jobs) == 3
    opened = spantune.open_run("toy", home=run.home.path)
    assert opened.winner.phase == "untrained"
    assert opened.winner.test_metrics["questions"] == run.record.data_counts["test"]["questions"]
    assert opened.verdict["is_real"] is False
    assert json.loads((opened.export(tmp_path / "out") / "export.json").read_text())["trial"] == "untrained-0"


@pytest.mark.slow
def test_hours_keeps_back_what_the_download_took_on_test_for_two_more_models(adapting, summary, jobs, monkeypatch):
    monkeypatch.setattr(evaluator, "_time", lambda *_: 400.0)
    plan = adapting(0.005, "--hours", 1, examples=8)
    summary(plan)
    assert 2 * 400 < plan.ends_at - jobs[-1].trial.deadline < 3 * 400


def test_a_test_split_without_answers_is_not_judged_on(plan_of, all_alike_folder, summary, tmp_path):
    folder = shutil.copytree(all_alike_folder, tmp_path / "data")
    document = json.loads((folder / "test.json").read_text())
    for paragraph in (paragraph for article in document["data"] for paragraph in article["paragraphs"]):
        paragraph["qas"] = [{"id": qa["id"], "question": qa["question"], "answers": []} for qa in paragraph["qas"]]
    (folder / "test.json").write_text(json.dumps(document))
    hopeless = SCRATCH | {"config": SCRATCH["config"] | {"examples": 240, "learning_rate": 1e-9}}
    run, text = summary(plan_of(2, "--data", folder, one=hopeless))
    assert run.record.verdict.default.split == "dev"
    assert run.record.test_scores == {}
    assert "the answers count as withheld" in text


def test_a_refit_trains_on_dev_too_and_keeps_the_threshold(plan_of, summary, jobs, tmp_path):
    run, _ = summary(plan_of(2, one=SCRATCH))
    source, counts = run_winner(run), run.record.data_counts
    for options in (["--refit"], ["--refit"], []):
        run, text = summary(plan_of(2, *options, one=SCRATCH))
    (job,) = jobs[2:]
    trained_on = {question.id for question in job.trial.dataset.split("train").questions}
    assert trained_on == {question.id for name in ("train", "dev") for question in run.dataset.split(name).questions}
    assert job.config["examples"] == round(40 * len(trained_on) / counts["train"]["questions"])
    assert job.config["learning_rate"] == source.config["learning_rate"]

    best = run_winner(run)
    assert best.metrics["f1"] == source.metrics["f1"]
    assert run.record.test_scores[best.key]["threshold"] == source.metrics["threshold"]
    assert f"Winner on the SAMPLE: refit-0\n  It has the settings of {source.name}, trained again" in text
    exported = spantune.open_run("toy", home=run.home.path).export(tmp_path / "out")
    weights = (exported / "model.safetensors").read_bytes()
    assert weights == (job.trial.folder.model / "model.safetensors").read_bytes()


def test_a_refit_that_diverges_leaves_the_winner(plan_of, summary, monkeypatch):
    summary(plan_of(1, one=SCRATCH))
    monkeypatch.setattr(Job, "run", lambda job: (each for each in [Report("diverged", 0, error="nan")]))
    run, text = summary(plan_of(1, "--refit", one=SCRATCH))
    assert run_winner(run).name == "one-0"
    assert "the refit diverged (nan), so one-0 stays the winner" in text


def test_a_refit_that_is_stopped_before_it_starts_says_how_to_go_on(plan_of, summary):
    summary(plan_of(1, one=SCRATCH))
    with pytest.raises(SearchFailed, match="phase 'refit' stopped early"):
        carry_out(plan_of(1, "--refit", one=SCRATCH), execute=lambda phase: None)


def test_a_refit_is_refused_for_a_stage_that_is_not_ours(plan_of):
    with pytest.raises(InputError, match="--refit needs a last stage"):
        plan_of(2, "--refit")


QUESTIONS = 300
DEV = Split(
    [Context(f"article {n}", "right wrong") for n in range(QUESTIONS // 10)],
    [Question(str(n), "Which?", n // 10, ("right",), 0, 5) for n in range(QUESTIONS)],
)


def model_that_errs_on(is_wrong):
    rows, right = np.arange(QUESTIONS), np.where(is_wrong, 0.4, 0.9)
    spans = np.array([(row, *span) for span in ((0, 5), (6, 11)) for row in rows])
    return keep_best_spans(rows, spans, np.log(np.concatenate([right, 1 - right])), np.full(QUESTIONS, -9.0))


def test_an_ensemble_gains_only_where_its_members_err_apart():
    numbers = np.arange(QUESTIONS)
    size, apart = held_out_gain([model_that_errs_on(numbers % 5 == n) for n in range(2)], DEV)
    assert size == 2
    assert apart["gain"] == pytest.approx(20)
    assert apart["is_real"]
    assert held_out_gain([model_that_errs_on(numbers % 5 == 0)] * 3, DEV)[1]["gain"] == 0
    luck = held_out_gain([model_that_errs_on(numbers == n) for n in range(2)], DEV)[1]
    assert luck["gain"] > 0
    assert not luck["is_real"]


@pytest.mark.slow
def test_an_ensemble_wins_only_with_a_real_gain_and_time_to_score_it(
    plan_of, all_alike_folder, summary, models_read, monkeypatch, tmp_path
):
    def run_job(job):
        """No tiny model can be relied on to gain, so the ensemble's F1 on dev is raised."""
        for report in real_run(job):
            yield replace(report, metrics=report.metrics | {"f1": 101.0}) if job.stage == "ensemble" else report

    def search(*options, **changes):
        one = SCRATCH | {"config": SCRATCH["config"] | {"examples": 400, "max_epochs": 100}}
        return summary(replace(plan_of(2, "--data", all_alike_folder, *options, one=one), **changes))

    real_run, judge = Job.run, ensembling.held_out_gain
    run, text = search()
    single = run_winner(run).name
    assert not run.record.verdict.ensemble.is_real
    assert "was not kept. Cross-validated on dev" in text

    monkeypatch.setattr(Job, "run", run_job)
    monkeypatch.setattr(ensembling, "held_out_gain", lambda *given: (2, judge(*given)[1] | {"is_real": True}))
    run, text = search(ends_at=time.time())
    assert run_winner(run).name == single
    assert "--hours is used up" in text

    run, text = search()
    members = [trial.name for trial in read_phases(run)["one"]]
    assert f"Winner: ensemble-0\n  It is an ensemble of {', '.join(members)}" in text
    assert run.record.verdict.default.winner_f1 == pytest.approx(run.record.test_scores[run_winner(run).key]["f1"])
    assert len(models_read) == 2
    exported = spantune.open_run("toy", home=run.home.path).export(tmp_path / "out")
    assert ModelRecord.read(exported).kind.name == "ensemble"

    for options in (["--no-ensemble"], []):
        assert run_winner(search(*options)[0]).name == single
