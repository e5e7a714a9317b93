import json

import pytest
from ray._private.ray_constants import DASHBOARD_CLIENT_MAX_SIZE

from pipeline.cluster.bundle import HeadPlaces, pack_search, write_command
from pipeline.plan.request import SearchRequest
from tests.support.helpers import finish, start
from trainables.core.errors import InputError


def test_data_that_rays_job_server_would_refuse_gets_our_own_message(tmp_path):
    with (data := tmp_path / "questions.json").open("wb") as file:
        file.truncate(DASHBOARD_CLIENT_MAX_SIZE - 1000)
    (job := tmp_path / "job").mkdir()
    with pytest.raises(InputError, match=r"questions\.json: over 99 MiB.* Copy it to the cluster's storage"):
        pack_search(SearchRequest("electra", data=str(data)), HeadPlaces(None, None, None), job)


def test_the_head_runs_the_command_that_was_sent_and_returns_its_status(tmp_path):
    (tmp_path / "Zoë's $data.csv").write_text("context,question,answer\nAda wrote it.,Who?,Ada\n")
    write_command(["data", "Zoë's $data.csv", "--json"], tmp_path)
    assert json.loads(finish(start(module="pipeline.cluster.job_main", cwd=tmp_path))[0])["questions"] == 1
    write_command(["data", "missing.csv"], tmp_path)
    assert "missing.csv" in finish(start(module="pipeline.cluster.job_main", cwd=tmp_path), status=2)[1]
