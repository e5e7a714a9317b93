"""The manual: its generated pages are current, its links lead somewhere, and its examples load."""

import json
import re
import shutil
import subprocess
import sys

import pytest

from manual.pages import reference_pages
from search_spaces.loading import load_search
from tests.support.helpers import ROOT, example


def build_site(root, site):
    command = [sys.executable, "-m", "mkdocs", "build", "--site-dir", site]
    return subprocess.run(command, cwd=root, capture_output=True, text=True)


def test_the_generated_pages_are_current():
    stale = [path.name for path, text in reference_pages().items() if path.read_text(encoding="utf-8") != text]
    assert stale == [], "run `make docs`"


def test_the_options_that_the_manual_names_exist():
    commands = set(re.findall(r"--[\w-]+", (ROOT / "docs/reference/commands.md").read_text()))
    pages = [ROOT / "README.md", *ROOT.glob("docs/guides/*.md"), *ROOT.glob("docs/reference/*.md")]
    named = {option for page in pages for option in re.findall(r"[` ](--[\w-]+)[^`\n]*`", page.read_text())}
    assert named - commands == {"--time"}  # That one is Slurm's.


def test_the_site_builds_with_no_broken_link(tmp_path):
    built = build_site(ROOT, tmp_path)
    assert built.returncode == 0, built.stderr
    assert 'href="docs/guides/own-data.html"' in (tmp_path / "index.html").read_text()


@pytest.mark.parametrize("link", ["docs/gone.md", "docs/results.md#gone"])
def test_a_broken_link_fails_the_build(tmp_path, link):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/results.md").write_text("# Results")
    (tmp_path / "README.md").write_text(f"[Gone]({link})")
    shutil.copytree(ROOT / "manual", tmp_path / "manual")
    (tmp_path / "mkdocs.yml").write_text((ROOT / "mkdocs.yml").read_text().partition("\nnav:")[0])
    built = build_site(tmp_path, tmp_path / "site")
    assert built.returncode == 1
    assert f"contains a link '{link}'" in built.stderr


@pytest.mark.parametrize(("scale", "trials"), [("smoke", 2), ("cpu", 8)])
def test_the_example_search_file_loads(tmp_path, scale, trials):
    (tmp_path / "mine.yaml").write_text(example("guides/search-files.md", "yaml"))
    assert load_search(str(tmp_path / "mine.yaml"), scale).phases["spans"].trials == trials


def test_the_example_data_is_read_without_repairs(cli, tmp_path):
    (tmp_path / "data.json").write_text(example("reference/data.md", "json"))
    counts = json.loads(cli("data", "data.json", "--json")[1])
    assert [counts[key] for key in ("questions", "unanswerable", "repaired", "left_out")] == [2, 1, 0, 0]
