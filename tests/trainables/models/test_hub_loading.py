"""No way of loading or building a `transformers` model fetches code."""

import json
import re
import shutil

import pytest
import transformers
from transformers.integrations import hub_kernels

from tests.support.helpers import ROOT
from trainables.core.errors import InputError
from trainables.models.hub_encoder import HubEncoder
from trainables.models.pretrained import fetch_encoder
from trainables.models.saved import SavedModel

KERNEL = "kernels-community/flash-attn2"
NAMING_CODE = [
    {},
    {"attn_implementation": KERNEL},
    {"attn_implementation": "flash_attention_2"},
    {"_attn_implementation": KERNEL, "_attn_implementation_internal": KERNEL},
    {"auto_map": dict.fromkeys(["AutoConfig", "AutoModel", "AutoModelForQuestionAnswering"], "own.Model")},
]


@pytest.fixture(autouse=True)
def fetched(monkeypatch):
    """What `transformers` asks the package `kernels` for. On a CPU that would mostly pass unseen."""
    asked = []

    def fetch(what, *_, **__):
        asked.append(what)
        raise FileNotFoundError("no kernel is fetched in a test")

    for name in ("get_kernel_hub", "_kernels_kernelize"):
        monkeypatch.setattr(hub_kernels, name, fetch, raising=False)
    return asked


def changed(source, folder, changes):
    shutil.copytree(source, folder)
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    (folder / "own.py").write_text("raise SystemExit('the checkpoint was run')")
    return folder


@pytest.mark.parametrize("changes", NAMING_CODE, ids=lambda changes: "+".join(changes))
def test_a_config_that_names_code_loads_with_the_installed_code(tiny_reader, tiny_encoder, tmp_path, fetched, changes):
    reader = fetch_encoder(str(changed(tiny_reader, tmp_path / "reader", changes)), tmp_path / "cache")
    fetch_encoder(str(changed(tiny_encoder, tmp_path / "encoder", changes)), tmp_path / "cache")
    solver = SavedModel.load(changed(reader, tmp_path / "export", changes)).model
    encoders = [solver.encoder, HubEncoder.load(tmp_path / "encoder")]
    encoders.append(HubEncoder.shaped_as(solver.encoder.describe() | changes))
    assert [each.train().pretrained.config._attn_implementation for each in encoders] == ["sdpa"] * 3
    assert fetched == []


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"quantization_config": {"quant_method": "eetq"}}, "quantized, which can need code from the hub"),
        ({"model_type": "yoso"}, "a yoso model runs code from the hub"),
        ({"model_type": "mra"}, "a mra model runs code from the hub"),
        ({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}, "own code is never run"),
    ],
)
def test_a_model_that_needs_code_from_the_hub_is_refused(tiny_reader, tmp_path, fetched, changes, cause):
    with pytest.raises(InputError, match=cause):
        fetch_encoder(str(changed(tiny_reader, tmp_path / "reader", changes)), tmp_path / "cache")
    with pytest.raises(ValueError, match=cause):
        HubEncoder.shaped_as(transformers.BertConfig.from_pretrained(tiny_reader).to_dict() | changes)
    assert fetched == []


def test_only_one_module_asks_transformers_for_a_model():
    packages = ("benchmarks", "pipeline", "search_spaces", "spantune", "trainables")
    files = (file for package in packages for file in (ROOT / package).rglob("*.py"))
    loading = re.compile(r"\.(from_pretrained|from_config|for_model)\(")
    assert [file.name for file in files if loading.search(file.read_text())] == ["hub_loading.py"]
