"""`benchmarks.gpu` without a GPU: a whole rehearsal, the real commands as plans, and what must not stop it."""

import json
import shlex
import sys
from dataclasses import dataclass

import pytest
import torch
from filelock import FileLock

from benchmarks.gpu import __main__ as program
from benchmarks.gpu import schedule
from benchmarks.gpu.machine import Machine
from benchmarks.gpu.steps import STEPS, Reading, Speed, Step, Training
from benchmarks.training_cases import GPU_CASES
from pipeline.cli import build_parser
from pipeline.cli.options import request_from
from pipeline.plan.planning import make_plan
from tests.support.helpers import finish, start, wait_until
from tests.support.stand_in_torch import stand_in
from tests.support.watching import is_alive

NAMES = [step.name for step in STEPS]
HANGS = """
import os, pathlib, subprocess, sys, time
if not os.fork():
    orphan = subprocess.Popen(["sleep", "600"], start_new_session=True)
    pathlib.Path(sys.argv[1]).write_text(f"{os.getppid()} {orphan.pid}")
    os._exit(0)
time.sleep(600)
"""


def results_in(path):
    return json.loads(path.read_text())["results"]


@pytest.mark.slow
def test_a_rehearsal_takes_every_step_and_is_never_taken_for_a_gpu(tmp_path, tiny_encoder, home, capsys):
    out, work = tmp_path / "out.json", tmp_path / "work"
    work.mkdir()
    home.rename(work / "runs")
    options = ["--minutes", "60", "--out", str(out), "--work", str(work), "--model", str(tiny_encoder)]
    elsewhere = {"MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path / 'theirs.db'}", "SPANTUNE_STORAGE": str(tmp_path / "x")}
    shown, _ = finish(start(*options, "--rehearse", module="benchmarks.gpu", cwd=tmp_path, env=elsewhere), seconds=1800)
    results = {result["step"]: result for result in results_in(out)}
    assert [(name, result["state"]) for name, result in results.items()] == [(name, "done") for name in NAMES]
    assert shown.startswith("REHEARSAL")
    for result in results.values():
        assert (result["rehearsal"], result["hardware"][:3]) == (True, "CPU")
        assert torch.__version__.startswith(result["torch"])
    assert not any((tmp_path / name).exists() for name in ("theirs.db", "x"))

    figures = {name: result["figures"] for name, result in results.items()}
    assert figures["fast-path"]["passed"]
    assert [row["phase"] for row in figures["electra"]["trials"]] == ["pretrain", "pretrain", "finetune", "finetune"]
    assert [row["phase"] for row in figures["albert-classifier"]["trials"]] == ["classifier", "input"]
    assert figures["albert-classifier"]["metrics"]["forced_f1"] == figures["albert"]["metrics"]["forced_f1"]
    timed = {row["case"] for step in STEPS if isinstance(step, Speed) for row in figures[step.name]["rows"]}
    against = {f"{name}, against {who}" for name, case in GPU_CASES.items() for who in case.targets}
    assert timed == against | {"ELECTRA-style 6 x 256, 3 trials at once against one"}

    before = out.read_bytes()
    assert program.main([*options, "--rehearse"]) == 0
    assert program.main([*options, "--dry-run"]) == 2
    assert "holds a rehearsal" in capsys.readouterr().err
    assert out.read_bytes() == before


def test_the_real_commands_are_planned_at_their_full_size(tmp_path, tiny_encoder, capsys):
    options = ["--out", str(tmp_path / "out.json"), "--data", "sample", "--model", str(tiny_encoder)]
    assert program.main(["--minutes", "300", "--dry-run", *options]) == 0
    commands = [shlex.split(line)[2:] for line in capsys.readouterr().out.splitlines() if line.startswith("python")]
    requests = {
        step.name: request_from(build_parser().parse_args(command[1:]))
        for step, command in zip(STEPS, commands, strict=True)
        if isinstance(step, Training)
    }
    searches = {name: make_plan(request).search for name, request in requests.items()}
    assert {search.max_questions for search in searches.values()} == {None}
    assert searches["electra"].phases["pretrain"].config["width"] == 256
    assert searches["albert"].phases["solver"].config["model"] == str(tiny_encoder)
    assert [phase.time_share for phase in searches["albert-classifier"].phases.values()] == [1, 1]
    assert {"vectors": "learned", "examples": 3_900_000}.items() <= searches["bidaf"].phases["bidaf"].config.items()
    assert 60 * requests["transformer"].hours == pytest.approx(10, rel=1e-3)
    assert not any("--rehearse" in command for command in commands)


@pytest.mark.parametrize("left", [3, 9, 30, 60, 600])
def test_a_step_ends_within_the_minutes_and_a_search_leaves_room_for_others(left):
    allowed = {step.name: schedule.budget_for(step, STEPS[n + 1 :], left, False) for n, step in enumerate(STEPS)}
    assert all(0 < each.planned < each.limit < left for each in allowed.values() if each)
    assert all(allowed.values()) == (left >= 9)
    if left >= 30:
        assert left - allowed["electra"].planned >= sum(step.least for step in STEPS[2:6])


@pytest.mark.parametrize(("cards", "cause"), [("V100", "no kernels for the Tesla V100"), ("cpu-build", "CPU build")])
def test_it_refuses_a_machine_with_no_working_gpu(tmp_path, monkeypatch, cards, cause):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    out = tmp_path / "out.json"
    _, err = finish(start("--minutes=9", f"--out={out}", module="benchmarks.gpu", env=stand_in(tmp_path, cards)), 2)
    assert cause in err and "--rehearse" in err and "Traceback" not in err
    assert not out.exists()


def test_a_missing_model_fails_its_step_on_the_first_gpu_that_works(tmp_path, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    out, cards = tmp_path / "out.json", stand_in(tmp_path, "V100,T4")
    options = ["--minutes=9", f"--out={out}", "--data=sample", "--model=./absent: [1]", "--step=albert"]
    finish(start(*options, module="benchmarks.gpu", cwd=tmp_path, env=cards), 1)
    [result] = results_in(out)
    assert (result["state"], result["rehearsal"]) == ("failed", False)
    assert result["hardware"].startswith("Tesla T4, fp16")
    assert "'./absent: [1]': no such folder" in result["summary"]


@dataclass(frozen=True, kw_only=True)
class Script(Step):
    """It prints the device that it ran on."""

    code: str

    def arguments(self, attempt):
        (attempt.work / "logs").mkdir(parents=True, exist_ok=True)
        (attempt.work / f"{self.name}.py").write_text(self.code)
        return [self.name, str(attempt.work / "pids")]

    def read(self, attempt):
        [device] = attempt.file("out").read_text().splitlines()
        return Reading("fine", {}, frozenset([device]))


@pytest.fixture
def run_scripts(tmp_path, monkeypatch):
    def run(*options, least=0.1, **scripts):
        steps = [Script(name, least, 0 if code == HANGS else 9, code=code) for name, code in scripts.items()]
        monkeypatch.setattr(program, "STEPS", steps)
        monkeypatch.setattr(program, "BY_NAME", {step.name: step for step in steps})
        return program.main(["--minutes=9", f"--out={tmp_path / 'out.json'}", f"--work={tmp_path}", *options])

    machine = Machine("H100", "H100, bf16", {"PYTHONPATH": str(tmp_path)})
    monkeypatch.setattr(program, "choose_machine", lambda rehearsal: machine)
    return run


def test_it_survives_bad_steps_and_goes_on_from_its_file(run_scripts, tmp_path, monkeypatch):
    monkeypatch.setattr(schedule, "OVERRUN_MINUTES", 0.02)
    out, good = tmp_path / "out.json", "print('H100')"
    sees_the_file = f"import json; assert len(json.load(open({str(out)!r}))['results']) == 4; {good}"
    bad = {"fails": "raise SystemExit('broken')", "hangs": HANGS, "on_cpu": "print('CPU')", "silent": ""}
    assert run_scripts(**bad, works=sees_the_file) == 1
    assert [result["state"] for result in results_in(out)] == ["failed", "timed out", "failed", "failed", "done"]
    assert results_in(out)[0]["output_tail"] == ["broken"]
    assert "ran on CPU" in results_in(out)[2]["summary"]

    assert run_scripts(fails=good, works=good, untried=good) == 0
    assert run_scripts("--step=works", fails=good, works=good) == 0
    assert [result["step"] for result in results_in(out)[5:]] == ["untried", "fails", "works"]


def test_it_refuses_too_little_time_a_file_in_use_and_one_that_is_not_its_own(run_scripts, tmp_path, capsys):
    out = tmp_path / "out.json"
    assert run_scripts(least=10, long="") == 2
    with FileLock(tmp_path / ".out.json.lock"):
        assert run_scripts(one="") == 2
    for text in ('{"rehearsal": false, "results": []}', '{"data": []}', '{"rehearsal": tr'):
        out.write_text(text)
        assert (run_scripts("--rehearse", one=""), out.read_text()) == (2, text)
    causes = ["fits into --minutes", "another benchmark", "a GPU's results", "not from this", "damaged"]
    assert all(cause in line for cause, line in zip(causes, capsys.readouterr().err.splitlines(), strict=True))


def test_a_steps_processes_end_with_a_killed_benchmark_and_no_others_do(tmp_path):
    pids, command = tmp_path / "pids", [sys.executable, "-c", HANGS, str(tmp_path / "pids")]
    (tmp_path / "driver.py").write_text(
        "from pathlib import Path; from benchmarks.supervisor import run_within\n"
        f"run_within(600, {command!r}, {{}}, Path('out'), Path('log'))"
    )
    (tmp_path / "bystander.py").write_text("import time; time.sleep(600)")
    with start(module="bystander", cwd=tmp_path) as bystander, start(module="driver", cwd=tmp_path) as driver:
        try:
            started = [int(pid) for pid in wait_until(lambda: pids.exists() and pids.read_text()).split()]
            assert all(map(is_alive, started))
            driver.kill()
            wait_until(lambda: not any(map(is_alive, started)))
            assert bystander.poll() is None
        finally:
            driver.kill()
            bystander.kill()
