"""Downloads from a hub that is busy or denies access, against a stand-in on loopback."""

import json
from collections import Counter
from types import SimpleNamespace

import pytest
from huggingface_hub import constants, hf_api

from spantune._pipeline_loading import _tokenizer_folder
from tests.support.servers import StandInHub, in_a_thread
from trainables.core.hub import HubUnavailable
from trainables.datasets.split_files import download_dataset
from trainables.inference.model_folders import MANIFEST, _published_export
from trainables.models.pretrained import _download
from trainables.tokenization.vectors import _locate

CONTENT, FILES = b"content", ("all.csv", "model.safetensors", "tokenizer.json", MANIFEST)


class Hub(StandInHub):
    """It answers each request with its `status` for the first `refusals` times, and then serves it."""

    def reply(self):
        hub, request = self.server, (self.command, self.path)
        files = [name for name in FILES if ("datasets" in self.path) == name.endswith("csv")]
        listing = [{"type": "file", "path": name, "size": len(CONTENT), "oid": self.COMMIT} for name in files]
        told = listing if "/tree/" in self.path else {"id": "me/qa", "sha": self.COMMIT}
        body = json.dumps(told).encode() if "/api/" in self.path else CONTENT
        hub.asked[request] += 1
        status, body = (hub.status, b"No.") if hub.asked[request] <= hub.refusals else (200, body)
        return status, body, {"Retry-After": "7"}


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with in_a_thread(Hub) as server:
        server.asked, server.waits, address = Counter(), [], server.address
        settings = {"ENDPOINT": address, "HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": False}
        settings["HUGGINGFACE_CO_URL_TEMPLATE"] = address + "/{repo_id}/resolve/{revision}/{filename}"
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr(hf_api.api, "endpoint", address)
        monkeypatch.setattr("huggingface_hub.utils._http.time", SimpleNamespace(sleep=server.waits.append))
        yield server


def data_set():
    return download_dataset("hf:me/qa")[0]["all"][0].read_bytes()


def model():
    return (_download("me/qa", None) / "model.safetensors").read_bytes()


def export():
    return (_published_export("hf:me/qa") / "model.safetensors").read_bytes()


def tokenizer():
    return (_tokenizer_folder("hf:me/qa") / "tokenizer.json").read_bytes()


def glove():
    return _locate("glove.6B.100d")[0].read_bytes()


@pytest.mark.parametrize("download", [data_set, model, export, tokenizer, glove])
@pytest.mark.parametrize("status", [429, 503])
def test_a_download_waits_for_a_busy_hub_as_long_as_it_asks(hub, download, status):
    hub.status, hub.refusals = status, 2
    assert download() == CONTENT
    assert min(hub.waits) >= 7


@pytest.mark.parametrize("download", [data_set, model])
@pytest.mark.parametrize(("status", "cause"), [(429, "too many requests"), (503, "out of service"), (403, "access")])
def test_a_refusal_that_lasts_is_named_and_only_a_busy_hub_is_asked_again(hub, download, status, cause):
    hub.status, hub.refusals = status, 1000
    with pytest.raises(HubUnavailable, match=rf"\(status {status}\)\. The hub .*{cause}"):
        download()
    assert hub.asked.total() in ([1] if status == 403 else range(2, 13))


@pytest.mark.parametrize("download", [data_set, model])
def test_an_earlier_download_serves_while_the_hub_is_busy(hub, download):
    hub.status, hub.refusals = 503, 0
    download()
    hub.refusals = 1000
    assert download() == CONTENT
