"""The search `shrink` on tiny models, whose latency is a function of their size and not a timing."""

import json
import re
from types import SimpleNamespace

import numpy as np
import pytest
import yaml
from transformers import AutoModelForQuestionAnswering, AutoTokenizer

from pipeline.cli import build_parser
from pipeline.cli.forecast import print_forecast
from pipeline.cli.options import request_from
from pipeline.engine.best_settings import best_search_file
from pipeline.engine.driver import TrialChanged
from pipeline.execution.executor import Executor, run_in_process
from pipeline.execution.launch import carry_out
from pipeline.plan.planning import make_plan
from pipeline.report.page import render_report
from pipeline.store.front import best_for_its_speed, front_of
from pipeline.store.study import read_phases
from pipeline.store.trials import Entry, PhaseInfo, TrialRecord
from pipeline.store.winner import run_winner
from spantune import Answerer
from tests.support.jobs import complete, save_reader
from trainables.core.errors import InputError
from trainables.core.reports import Report
from trainables.inference.answering import Network
from trainables.inference.model_folders import ONNX_FILE
from trainables.models.config import KINDS, ModelRecord
from trainables.models.pretrained import fetch_encoder
from trainables.models.saved import SavedModel
from trainables.stages.shrink import DistilConfig
from trainables.tasks import quantizing, shaping, student, transfer
from trainables.tasks.shaping import Start

LEARNS = {"max_questions": "null", "teacher.examples": 40, "shrink.examples": 800, "max_epochs": 99, "batch_size": 8}
LEARNS |= {"learning_rate": 0.003, "hidden_weight": 0, "label_weight": 0, "shrink.trials": 1}
SLOW = 9000.0
WIDE = {"hidden_size": 64, "num_attention_heads": 4, "intermediate_size": 512, "num_hidden_layers": 2}


@pytest.fixture(scope="module", autouse=True)
def latency_by_size():
    """A BERT takes a millisecond for each kilobyte of its graph, and any other model is slow."""

    def measure(model, dev, threads):
        is_bert = json.loads((model / "model.json").read_text()).get("hub", {}).get("model_type", "bert") == "bert"
        latency = (model / ONNX_FILE).stat().st_size / 1000 if is_bert and (model / ONNX_FILE).exists() else SLOW
        return {"latency_ms": latency, "megabytes": 9.0}

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(quantizing, "measure_cost", measure)
        yield


@pytest.fixture(scope="module")
def wide_reader(tiny_encoder, tmp_path_factory):
    folder = save_reader(tmp_path_factory.mktemp("wide"), AutoTokenizer.from_pretrained(tiny_encoder), **WIDE)
    model = AutoModelForQuestionAnswering.from_pretrained(folder)
    for weight in model.parameters():
        weight.data *= 0.2 if weight.ndim == 2 else 1
    model.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def uncut(wide_reader, cache, sample):
    return quantizing.time_in_int8(SavedModel.load(fetch_encoder(str(wide_reader), cache)), sample.split("dev"))


@pytest.fixture
def shrink(home, wide_reader, dev_is_train_folder):
    def plan(*options, **settings):
        given = dict.fromkeys(("teacher", "downloads.model", "small_encoder"), wide_reader) | {"model": "teacher"}
        words = ["search", "shrink", "--scale=smoke", f"--data={dev_is_train_folder}", f"--home={home}", *options]
        words += [f"--set={key}={value}" for key, value in (given | settings).items()]
        return make_plan(request_from(build_parser().parse_args(words)))

    return plan


@pytest.mark.slow
def test_a_student_learns_from_a_teacher_that_cannot_be_cut_and_ships(shrink, make_job, summary, cli, uncut, tmp_path):
    albert, budget = make_job("adapt").trial.inputs["reader"], round(uncut - 80)
    run, printed = summary(shrink(f"--max-latency={budget}", teacher=albert, **LEARNS))
    best, speed = run_winner(run), run.record.verdict.speed
    assert (best.name, best.metrics["kept_layers"]) == ("shrink-0", 2)
    assert best.metrics["kept_values"] < 16 * best.metrics["kept_heads"]
    assert 0.9 * budget < best.metrics["latency_ms"] <= budget
    assert best.metrics["f1"] > 80 and best.metrics["na"] > 50  # No label was used, so the teacher taught both.
    assert (speed.teacher.latency_ms, speed.download) == (SLOW, None)
    assert "Verdict: a student wins, with" in printed and f"the best dev F1 within {budget} ms" in printed
    assert f"and --max-latency is {budget}" in printed
    assert "The front of F1 against latency" in printed and "The front of F1 against latency" in render_report(run)

    assert cli("export", "shrink", "both")[0] == cli("export", "shrink", "small", "--int8")[0] == 0
    assert not (tmp_path / "small" / "model.safetensors").exists()
    dev = run.dataset.split("dev")
    pairs = [(each.text, dev.contexts[each.context].text) for each in dev.questions]
    answers = Answerer(tmp_path / "small").answer_many(pairs)
    assert answers == Answerer(tmp_path / "both").answer_many(pairs)
    answered = next(at for at, each in enumerate(answers) if each.answer)
    encoded = AutoTokenizer.from_pretrained(tmp_path / "both")(*pairs[answered], return_tensors="pt")
    logits = AutoModelForQuestionAnswering.from_pretrained(tmp_path / "both")(**encoded).start_logits[0]
    context = [at for at, side in enumerate(encoded.sequence_ids()) if side == 1]
    assert encoded.token_to_chars(context[logits[context].argmax()]).start == answers[answered].start
    assert "The fastest, shrink-0, takes" in cli("export", "shrink", "none", "--max-latency=1")[2]


def test_a_budget_that_nothing_meets_is_refused_with_the_least_latency_before_a_run_is_made(shrink, home):
    with pytest.raises(InputError, match=r"within --max-latency 1 on this machine. The smallest possible takes \d"):
        shrink("--max-latency=1")
    assert not (home / "runs" / "shrink").exists()


def test_a_killed_search_goes_on_with_the_same_student_and_labels(shrink, uncut, monkeypatch):
    def kill(event):
        if isinstance(event, TrialChanged) and event.trial.phase.name == "shrink" and event.trial.rung_entries:
            raise KeyboardInterrupt

    options = (f"--max-latency={uncut - 50}", "--set=shrink.trials=1")
    with pytest.raises(KeyboardInterrupt):
        carry_out(shrink(*options), run_in_process, listen=kill)
    monkeypatch.setattr(student, "shape_student", None)
    asked, predict = [], Network.predict
    monkeypatch.setattr(Network, "predict", lambda *given, **more: asked.append(more) or predict(*given, **more))
    phases = read_phases(run := carry_out(shrink(*options), run_in_process))
    assert [trial.state for trials in phases.values() for trial in trials] == ["complete", "pruned", "complete"]
    assert list(yaml.safe_load(best_search_file(run))["phases"]) == ["teacher", "shrink"]
    assert asked == [{}]  # The student answered dev, and the teacher nothing.
    assert {
        path.name for path in run.trial_folder(phases["shrink"][0].phase.study, 0).path.iterdir() if path.is_dir()
    } == {"model"}


def test_without_a_budget_students_rank_by_their_tradeoff_and_the_front_is_kept(shrink, summary, tmp_path):
    (tmp_path / "more.txt").write_text("Who built the harbour?\n")
    options = {"shrink.trials": 3, "first_rung": "null", "keep_models": 1}
    run, printed = summary(shrink(f"--unlabelled={tmp_path / 'more.txt'}", **options))
    phases = read_phases(run)
    teacher = phases["teacher"][0].metrics
    for each in (trial.metrics for trial in phases["shrink"]):
        assert each["tradeoff"] == pytest.approx(each["f1"] + 2 * np.log2(teacher["latency_ms"] / each["latency_ms"]))
    assert all(run.trial_folder(each.phase.study, each.number).model.is_dir() for each in front_of(phases))
    assert "the fastest model within 1 dev F1 of the teacher" in printed


@pytest.mark.parametrize(("stage", "key"), [("teacher", "teacher"), ("quantized", "model")])
def test_a_search_may_end_without_students(plan_of, summary, tiny_reader, stage, key):
    phase = {"stage": stage, "first_rung": None, "config": {key: str(tiny_reader), "examples": 8}, "space": {}}
    run, printed = summary(plan_of(1, spans=phase))
    assert run.record.verdict.speed is None and "Winner on the SAMPLE: spans-0" in printed
    assert "spans-0" in render_report(run)


def test_a_search_for_another_budget_does_not_ask_the_teacher_again(shrink, uncut, monkeypatch):
    carry_out(shrink(f"--max-latency={uncut - 50}", "--set=shrink.trials=1"), run_in_process)
    asked, predict = [], Network.predict
    monkeypatch.setattr(Network, "predict", lambda *given, **more: asked.append(more) or predict(*given, **more))
    run = carry_out(shrink(f"--max-latency={uncut - 40}", "--set=shrink.trials=1", "--name=more"), run_in_process)
    assert len(asked) == 1 + run.record.has_test  # Only the new student has answered.


@pytest.mark.parametrize(("agrees", "rate"), [(True, 0.001), (False, 0.003)])
def test_a_start_that_gives_the_teachers_answers_trains_at_a_third_of_the_rate(shrink, monkeypatch, agrees, rate):
    def stop(model, losses, batches, config, device):
        raise KeyboardInterrupt(config.learning_rate)

    monkeypatch.setattr(student, "agrees_with_teacher", lambda *given: agrees)
    monkeypatch.setattr(student, "Trainer", stop)
    with pytest.raises(KeyboardInterrupt) as stopped:
        carry_out(shrink("--set=shrink.trials=1", learning_rate=0.003), run_in_process)
    assert stopped.value.args == (pytest.approx(rate),)


@pytest.mark.parametrize(
    ("agrees", "spare", "is_searched", "is_replaced"),
    [(False, -50, True, True), (True, 50, True, True), (True, -50, True, False), (False, 50, False, False)],
)
def test_the_teacher_replaces_a_searched_start_that_answers_otherwise_or_needs_no_cut(
    shrink, wide_reader, uncut, monkeypatch, agrees, spare, is_searched, is_replaced
):
    def stop(start, config, trial):
        raise KeyboardInterrupt(config.model, start == trial.inputs["labels"])

    monkeypatch.setattr(transfer, "agrees_with_teacher", lambda *given: agrees)
    monkeypatch.setattr(student, "train_student", stop)
    plan = shrink(f"--max-latency={uncut + spare}", "--set=shrink.trials=1", model=wide_reader)
    if is_searched:
        plan.search.phases["shrink"].space["model"] = [str(wide_reader), "teacher"]
    with pytest.raises(KeyboardInterrupt) as stopped:
        carry_out(plan, run_in_process)
    assert stopped.value.args == ("teacher" if is_replaced else str(wide_reader), is_replaced)


@pytest.mark.parametrize(
    ("shape", "spare", "can"),
    [
        ({}, 2, True),
        ({}, 1.1, False),
        ({"num_hidden_layers": 5}, 99, False),
        ({"max_position_embeddings": 64}, 99, False),
    ],
)
def test_a_teacher_that_is_too_slow_too_large_or_too_short_replaces_no_start(
    wide_reader, cache, sample, tmp_path, shape, spare, can
):
    folder = save_reader(tmp_path, AutoTokenizer.from_pretrained(wide_reader), **WIDE | shape)
    start, teacher = (Start.load(fetch_encoder(str(each), cache)) for each in (wide_reader, folder))
    config = DistilConfig(examples=8, max_latency=spare * start.least_latency(DistilConfig(examples=8), sample))
    assert teacher.can_replace(start, config, sample) == can


@pytest.mark.parametrize(
    ("kept_tokens", "room", "options", "pruning"),
    [(20, 0.99, [], 0.5), (1, 0.99, [], 0), (1, 0.01, [], 0.5), (1, 0.99, ["--set=token_pruning=0.5"], 0.5)],
)
def test_trial_0_prunes_no_tokens_if_answers_are_long_unless_the_budget_or_the_user_asks(
    shrink, uncut, monkeypatch, kept_tokens, room, options, pruning
):
    def stop(start, config, trial):
        raise KeyboardInterrupt(config.token_pruning)

    monkeypatch.setattr(shaping, "LEAST_TOKENS", kept_tokens)
    monkeypatch.setattr(shaping, "THINNEST_SHARE", room)
    monkeypatch.setattr(student, "train_student", stop)
    with pytest.raises(KeyboardInterrupt) as stopped:
        carry_out(shrink(f"--max-latency={uncut - 50}", "--set=shrink.trials=1", *options), run_in_process)
    assert stopped.value.args == (pruning,)


@pytest.mark.parametrize(
    ("longest", "f1", "limit"),
    [(120, {120: 45, 60: 48, 40: 47}, 60), (120, {120: 45, 60: 45, 40: 45}, 120), (70, {70: 1, 35: 2, 23: 3}, 35)],
)
def test_a_student_takes_the_limit_on_answers_that_scores_best(tmp_path, monkeypatch, longest, f1, limit):
    def predict(model, dev):
        return SimpleNamespace(metrics=lambda dev: {"f1": f1[ModelRecord.read(model).rule["max_answer_words"]]})

    ModelRecord(kind=KINDS["hub_solver"], rule={"max_answer_words": longest}).write(tmp_path)
    monkeypatch.setattr(student, "predict_split", predict)
    student.fit_answer_limit(tmp_path, longest, None)
    assert ModelRecord.read(tmp_path).rule == {"max_answer_words": limit}


def test_a_student_whose_last_timing_is_disturbed_stays_within_its_budget(shrink, uncut, monkeypatch):
    monkeypatch.setattr(student, "cost_in_int8", lambda model, dev: {"latency_ms": SLOW, "megabytes": 9.0})
    run = carry_out(shrink(f"--max-latency={uncut - 50}", "--set=shrink.trials=1"), run_in_process)
    assert 0.9 * (uncut - 50) < read_phases(run)["shrink"][0].metrics["latency_ms"] <= uncut - 50


def test_an_ensemble_that_onnx_cannot_run_still_teaches(shrink, make_job):
    complete(bidaf := make_job("bidaf", examples=16, rungs=()))
    complete(job := make_job("ensemble", inputs=dict.fromkeys(("members_1", "members_2"), bidaf.trial.folder.model)))
    run = carry_out(shrink("--set=shrink.trials=1", teacher=job.trial.folder.model), run_in_process)
    assert {trial.state for trials in read_phases(run).values() for trial in trials} == {"complete"}


@pytest.mark.parametrize(
    ("budget", "download_f1", "winner"),
    [
        (None, 70, "shrink-1"),
        (None, 80, "downloads-0"),
        (30, 70, "shrink-0"),
        (45, 78, "downloads-0"),
        (99, 70, "teacher-0"),
    ],
)
def test_the_winner_is_the_best_within_the_budget_or_the_fastest_near_the_teacher(budget, download_f1, winner):
    def trial(name, stage, number, f1, latency, **parents):
        info = PhaseInfo(name, name, stage, "f1", {"max_latency": budget}, [], parents)
        report = Report("complete", 1, {"f1": f1, "latency_ms": latency})
        return TrialRecord(info, number, "complete", {}, 0.0, (Entry(0.0, report),))

    students = [trial("shrink", "distil", at, *x, labels="teacher-0") for at, x in enumerate([(75, 20), (79.2, 50)])]
    phases = {"teacher": [trial("teacher", "teacher", 0, 80, 90)], "shrink": students}
    phases["downloads"] = [trial("downloads", "quantized", 0, download_f1, 40)]
    assert best_for_its_speed(phases, students[0]).name == winner


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["adapt", "--max-latency=30"], "--max-latency is for the search shrink"),
        (["shrink", "--max-latency=0"], "not a number of milliseconds above 0"),
        (["shrink", "--metric=em"], "goes by F1 and latency alone"),
        (["shrink", "--refit"], "--refit cannot repeat a student"),
    ],
)
def test_options_that_do_not_fit_are_refused(cli, arguments, message):
    status, _, errors = cli("search", *arguments, "--data=sample")
    assert status and message in errors


def test_a_dry_run_forecasts_a_search_whose_download_is_too_slow(shrink, uncut, capsys):
    executor = Executor()
    print_forecast(executor.prepare(shrink(f"--max-latency={uncut - 50}", "--hours=1")), executor)
    assert re.search(r"About [89]:\d\d for a whole trial", capsys.readouterr().out)  # The teacher takes its share.


@pytest.mark.slow
def test_a_winner_that_has_learned_dev_gives_way_to_its_best_trial_as_the_teacher(shrink, plan_of, tiny_reader, home):
    phase = {"stage": "hub", "first_rung": None, "config": {"model": str(tiny_reader), "examples": 8}, "space": {}}
    carry_out(plan_of(1, "--name=mine", "--refit", spans=phase), run_in_process)
    plan = shrink("--data=sample", teacher="run:mine", max_questions="null")
    assert plan.search.phases["teacher"].config["teacher"] == "run:mine/spans"
