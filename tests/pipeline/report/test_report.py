"""The `report` command, and the report of runs that were really made."""

import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace

from pipeline.cli.summary import print_results
from pipeline.execution.executor import run_in_process
from pipeline.execution.launch import carry_out
from pipeline.report.page import render_report
from pipeline.store.study import read_phases
from tests.support.helpers import ROOT, TINY_MODEL
from tests.support.report_runs import Page

BRIEF = {"examples": 32, "batch_size": 16}
TINY_BIDAF = BRIEF | {"width": 8, "vectors": "learned", "vector_width": 8}
IN_A_FRESH_PROCESS = """
import sys
from pathlib import Path
from pipeline.report.page import render_report
from pipeline.store.runs import Home
assert "Wrong answers" in render_report(Home(Path(sys.argv[1])).find_run(None))
assert not sys.modules.keys() & {"torch", "ray", "mlflow", "matplotlib.pyplot"}
"""


def suggested_commands(run, capsys):
    print_results(run)
    lines = capsys.readouterr().out.splitlines()
    commands = [shlex.split(line.partition(" -m pipeline ")[2]) for line in lines if " -m pipeline " in line]
    return {command[0]: command for command in commands}


def test_the_command_writes_one_page_and_never_over_another_unasked(cli, plan_of, tmp_path, capsys):
    suggested = suggested_commands(carry_out(plan_of(3), run_in_process), capsys)
    assert list(suggested) == ["ui", "report"]  # a user's own stage cannot be exported
    path = tmp_path / "toy-report.html"
    assert cli(*suggested["report"])[:2] == (0, f"{path}\n")
    page = Page(path.read_text())
    assert "tests.support.toy_stage:Toy is a stage of your own" in page.text
    assert "This run used the bundled sample." in page.text

    path.write_text("mine")
    status, _, error = cli("report")
    assert (status, path.read_text()) == (2, "mine")
    assert "--overwrite" in error
    assert cli("report", "toy", "--overwrite") == (0, f"{path}\n", "")
    assert cli("report", "-o", "new folder/a b.html")[0] == 0
    assert Page((tmp_path / "new folder" / "a b.html").read_text()).text == Page(path.read_text()).text == page.text
    assert "Did you mean 'toy'?" in cli("report", "toi")[2]
    assert "is a folder" in cli("report", "-o", "new folder", "--overwrite")[2]


def test_an_ensemble_with_a_classifier_gets_every_analysis_with_no_network_torch_or_ray(plan_of, home, cli, capsys):
    once = {"space": {}, "first_rung": None}
    plan = plan_of(
        None,
        solver=once | {"trials": 1, "stage": "scratch", "config": TINY_MODEL | BRIEF},
        gate=once | {"trials": 1, "stage": "bidaf_classifier", "inputs": {"solver": "solver"}, "config": TINY_BIDAF},
        both={
            "stage": "ensemble",
            "trials": 4,
            "metric": "megabytes:max",  # by F1, one of its members would win
            "inputs": {"members": ["solver", "gate"]},
            "space": {"weights": {"low": 0, "high": 1}, "threshold": {"low": -2, "high": 2}},
        },
    )
    run = carry_out(plan, run_in_process)
    page, phases = Page(render_report(run)), read_phases(run)
    gate, best = phases["gate"][0], phases["both"][0]
    assert page.row("Answerable")[:2] == [f"{gate.metrics[f'answerable_{x}']:.2f}" for x in ("precision", "recall")]
    assert page.row("Accuracy")[2] == f"{gate.metrics['accuracy']:.2f}"
    assert [page.row("F1")[at] for at in (0, -2)] == [
        f"{metrics['f1']:.2f}" for metrics in (best.metrics, run.record.test_scores[best.key])
    ]
    assert (
        f"for {best.metrics['f1']:.2f} F1. An unfitted threshold of 0 gives {best.metrics['f1_unfitted']:.2f}"
        in page.text
    )
    assert page.tags["polyline"] == 4
    assert page.marks
    assert page.row("weights_2 (gate-0)")[0] == f"{best.params['weights_2']:.3g}"
    assert f"has {max(gate.metrics['f1'], phases['solver'][0].metrics['f1']):.2f} dev F1 alone" in page.text
    assert "This phase has one trial" in page.text
    assert "No verdict yet" not in page.text

    assert not re.search(r"https?:|url\((?!#)|@import", page.html)
    assert all(value.startswith(("#", "data:")) for name, value in page.attributes if name.endswith(("src", "href")))
    fresh = subprocess.run([sys.executable, "-c", IN_A_FRESH_PROCESS, home], cwd=ROOT, capture_output=True, text=True)
    assert (fresh.returncode, fresh.stdout, fresh.stderr) == (0, "", "")

    assert cli(*suggested_commands(run, capsys)["export"])[:2] == (0, f"{home.parent / 'toy-model'}\n")

    shutil.rmtree(run.storage / "cache")
    assert Page(render_report(run)).marks == page.marks  # from the run's own copy
    shutil.rmtree(run.data_copy)
    assert "Repeat the run's command" in Page(render_report(run)).text


def test_a_single_trial_that_only_pretrains_says_what_it_cannot_show(plan_of):
    config = TINY_MODEL | BRIEF | {"block_length": 48, "probe_examples": 16}
    plan = plan_of(1, one={"stage": "pretrain", "config": config, "space": {}, "first_rung": None})
    text = Page(render_report(carry_out(replace(plan, defaults_only=True), run_in_process))).text
    assert "Verdict Nothing to compare" in text
    assert "Its scores are those of the probe" in text
    assert "Wrong answers The last phase only pretrains" in text
