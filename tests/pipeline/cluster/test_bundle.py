import pytest
from ray._private.ray_constants import DASHBOARD_CLIENT_MAX_SIZE

from pipeline.cluster.bundle import HeadPlaces, pack_search
from pipeline.plan.request import SearchRequest
from trainables.core.errors import InputError


def test_data_that_rays_job_server_would_refuse_gets_our_own_message(tmp_path):
    with (data := tmp_path / "questions.json").open("wb") as file:
        file.truncate(DASHBOARD_CLIENT_MAX_SIZE - 1000)
    (job := tmp_path / "job").mkdir()
    with pytest.raises(InputError, match=r"questions\.json: over 99 MiB.* Copy it to the cluster's storage"):
        pack_search(SearchRequest("electra", data=str(data)), HeadPlaces(None, None, None), job)
