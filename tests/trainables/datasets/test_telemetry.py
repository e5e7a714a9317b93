"""A download sends no telemetry, against a stand-in for the hub on loopback."""

import json
import os
import re
import subprocess
import sys

import pytest

from tests.support.helpers import ROOT, STARTUP, finish
from tests.support.servers import StandInHub, in_a_thread

CONTENT = b"question,context,answer\n"
BARE_AGENT = r"unknown/None; hf_hub/[\w.]+; python/[\w.]+"
ASK = "spantune.Answerer('hf:owner/reader')"
PROGRAMS = {
    "command line": "from pipeline.cli import main; main(['predict', 'hf:owner/reader', 'asked.csv'])",
    "after the hub's import": f"from huggingface_hub import snapshot_download; import spantune; {ASK}",
    "logged model": "from spantune._mlflow import _load_pyfunc; _load_pyfunc('hf:owner/reader')",
    "own stage on a worker": "import trainables.core.job, huggingface_hub as hub; hub.model_info('owner/reader')",
}


class Hub(StandInHub):
    """It has one data set, whose file Xet offers too. It keeps each request's path and user agent."""

    def reply(self):
        self.server.asked.append((self.path, self.headers["User-Agent"]))
        listing = json.dumps([{"type": "file", "path": "all.csv", "size": len(CONTENT), "oid": self.COMMIT}]).encode()
        body = (
            CONTENT if self.path.endswith("all.csv") else listing if "/datasets/owner/data/tree" in self.path else b""
        )
        xet = {"X-Xet-Hash": "b" * 64, "X-Xet-Refresh-Route": f"{self.server.address}/xet-token"}
        return 200 if body else 404, body, xet


@pytest.fixture
def run(tmp_path):
    """Runs a program as a user who has turned nothing off. Returns the hub's requests."""
    with in_a_thread(Hub) as server:
        server.asked = []
        env = {key: value for key, value in os.environ.items() if not re.search("^HF_|TELEMETRY|DO_NOT_TRACK", key)}
        env |= {"HF_ENDPOINT": server.address, "HF_HOME": str(tmp_path / "hf")}
        env["PYTHONPATH"] = f"{ROOT}{os.pathsep}{STARTUP}"
        (tmp_path / "asked.csv").write_text("question,context\nWho?,Ada.\n")

        def run(program, status, **settings):
            options = {"cwd": tmp_path, "env": env | settings, "stderr": subprocess.PIPE}
            finish(subprocess.Popen([sys.executable, "-c", program], text=True, **options), status)
            return server.asked

        yield run


@pytest.mark.parametrize("who", PROGRAMS)
def test_the_hub_hears_only_of_the_model_that_is_asked_for(run, who):
    asked = run(PROGRAMS[who], status=int(who != "command line"))  # the hub has no such model
    assert {("owner/reader" in path, bool(re.fullmatch(BARE_AGENT, agent))) for path, agent in asked} == {(True, True)}


def test_a_xet_session_and_an_origin_of_the_users_program_are_neither_used_nor_changed(run):
    program = f"""
from huggingface_hub import constants
from huggingface_hub.utils._xet import get_xet_session
get_xet_session()
from trainables.datasets.split_files import download_dataset
assert download_dataset("hf:owner/data")[0]["all"][0].read_bytes() == {CONTENT!r}
assert (constants.HF_HUB_DISABLE_XET, constants.HF_HUB_USER_AGENT_ORIGIN) == (False, "notebook")
"""
    asked = run(program, status=0, HF_HUB_USER_AGENT_ORIGIN="notebook")
    assert {("owner/data" in path, bool(re.fullmatch(BARE_AGENT, agent))) for path, agent in asked} == {(True, True)}


def test_the_hubs_own_warnings_are_off_from_the_first_download():
    program = """
from trainables.core.hub import reaching_hub
with reaching_hub("A model", "the name"):
    from huggingface_hub import _snapshot_download
    _snapshot_download.logger.warning("No files matched.")
"""
    assert subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, check=True).stderr == b""
