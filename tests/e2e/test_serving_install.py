"""`pip install ./serving` in a fresh environment, which then answers and serves without torch."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.support.documents import write_docx, write_pdf
from tests.support.helpers import ROOT, finish, wait_until
from tests.support.servers import ask

WHEELS = Path(sys.prefix) / "wheels"
"""Where `make` downloads the install's libraries, as the tests themselves reach no package index."""


def project(folder):
    return tomllib.loads((ROOT / folder / "pyproject.toml").read_text())["project"]


def test_it_pins_the_tested_versions_of_the_whole_products_libraries():
    serving, whole = project("serving"), project(".")
    assert serving["version"] == f"{whole['version']}+serving"
    assert set(serving["dependencies"]) <= set((ROOT / "constraints.txt").read_text().splitlines())
    names = {each.partition(">")[0] for each in whole["dependencies"]}
    assert {each.partition("=")[0] for each in serving["dependencies"]} <= names - {"torch", "transformers"}


@pytest.mark.slow
@pytest.mark.skipif(not WHEELS.is_dir(), reason="`make test` downloads the wheels")
def test_a_fresh_install_answers_from_documents_and_serves_them(cli, tmp_path, tiny_download):
    source, fresh = tmp_path / "source", tmp_path / "fresh"
    for name in ("pipeline", "search_spaces", "serving", "spantune", "trainables"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__", "build", "*.egg-info"))
    env = {"PATH": os.environ["PATH"], "SPANTUNE_CACHE": str(tmp_path / "cache"), "OMP_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", fresh], check=True)
    pip = [sys.executable, "-m", "pip", "--python", fresh / "bin" / "python", "install", "--quiet", "--no-compile"]
    subprocess.run([*pip, "--no-index", "--find-links", WHEELS, "./serving"], cwd=source, env=env, check=True)
    shutil.rmtree(source)
    assert not list(fresh.glob("lib/*/site-packages/torch"))

    def start(*arguments):
        command, pipes = (
            [fresh / "bin" / "spantune", *arguments],
            {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE},
        )
        return subprocess.Popen(command, env=env, text=True, **pipes)

    assert cli("export", tiny_download, "model", "--int8")[0] == 0
    (folder := Path("documents")).mkdir()
    write_pdf(folder / "a.pdf", "It was written by Ada.")
    write_docx(folder / "b.docx", "Bob read it.")
    (folder / "c.md").write_text("It is *long*.")
    Path("asked.csv").write_text("question,context\nWho wrote it?,Ada wrote it.\n")
    for asked in (["asked.csv"], ["--question", "Who?", "--documents", "documents", "--top-k", "5"]):
        asked = ["predict", "model", *asked, "--threshold", "0"]
        assert finish(start(*asked))[0] == cli(*asked)[1]
    assert "`pip install .`" in finish(start("predict", tiny_download, "asked.csv"), status=1)[1]

    server = start("serve", "model", "--documents", "documents", "--port", "0")
    try:
        host, port = server.stdout.readline().rsplit(":", 1)
        assert host == "http://127.0.0.1"
        assert [ask(int(port), path)[0] for path in ("/", "/static/page.js", "/docs")] == [200] * 3
        assert ask(int(port), "/", {"inputs": {"question": "Who?", "context": "Ada"}})[0] == 200
        for file in folder.iterdir():
            file.unlink()
        (folder / "new.txt").write_text("Added later.")
        wait_until(lambda: json.loads(ask(int(port), "/health")[1])["documents"] == 1)
        found = json.loads(ask(int(port), "/ask", {"question": "When?", "threshold": 0})[1])
        assert {each["document"] for each in found} == {"new.txt"}
    finally:
        server.send_signal(signal.SIGTERM)
    assert "Traceback" not in finish(server, status=143)[1]
