"""The ways into Spantune, also from a folder with a module that has the name of one of our packages."""

import json
import subprocess
import sys

import pytest

from tests.support.helpers import finish, start

THEIRS = "raise SystemExit('the user module ran')"


def python(code, folder):
    return subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True)


def test_python_m_spantune_runs_a_command_and_returns_its_status(tmp_path):
    assert json.loads(finish(start("data", "sample", "--json", module="spantune", cwd=tmp_path))[0])["questions"] > 0
    assert "missing.csv" in finish(start("data", "missing.csv", module="spantune", cwd=tmp_path), status=2)[1]


@pytest.mark.parametrize("file", ["{}.py", "{}/__init__.py"])
@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("spantune", "pipeline"),
        ("spantune", "search_spaces"),
        ("spantune", "trainables"),
        ("pipeline.search", "search_spaces"),
        ("pipeline.search", "trainables"),
    ],
)
def test_a_command_names_the_module_that_hides_ours_and_does_not_run_it(tmp_path, module, name, file):
    (theirs := tmp_path / file.format(name)).parent.mkdir(exist_ok=True)
    theirs.write_text(THEIRS)
    _, err = finish(start("--help", module=module, cwd=tmp_path), status=1)
    assert f"{tmp_path / file.format(name).partition('/')[0]} hides Spantune's package '{name}'" in err


@pytest.mark.parametrize("call", ["search('electra', 'sample', scale='smoke')", "open_run()"])
def test_a_program_beside_its_own_pipeline_is_stopped_only_where_it_needs_ours(tmp_path, call):
    (tmp_path / "pipeline.py").write_text(THEIRS)
    done = python(f"import spantune; print(spantune.Answerer.__name__); spantune.{call}", tmp_path)
    assert done.stdout == "Answerer\n"
    assert f"{tmp_path / 'pipeline.py'} hides Spantune's package 'pipeline'" in done.stderr
