"""The benchmark of runtimes, on a tiny reader. Nothing here is timed."""

import json
import sys

import pytest

from benchmarks import runtimes
from trainables.inference.converting import write_int8
from trainables.inference.model_folders import ONNX_FILE
from trainables.models.pretrained import fetch_reader


def test_another_runtimes_logits_are_decoded_as_our_own_scores(tiny_reader, sample, tmp_path, monkeypatch):
    # The contender computes in fp32, and bf16 would reorder the nearly equal scores of an untrained reader.
    monkeypatch.setattr("trainables.training.device.cpu_has_bf16", lambda: False)
    folder, split = fetch_reader(str(tiny_reader), tmp_path), sample.split("dev").cut(6)
    pairs, reader = runtimes.pairs_of(split), runtimes.Reader(folder, split, tmp_path)
    expected = runtimes.Answerer(folder).answer_many(pairs, progress=False)
    write_int8(reader.saved, folder / ONNX_FILE, None)
    contender = runtimes.Contender(folder, reader, reader.transformers())
    for pair in pairs:
        contender.answer(*pair)
    assert contender.answers == [each.answer for each in expected]
    assert any(contender.answers)


def test_openvinos_telemetry_cannot_be_imported_by_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino_telemetry", sys)
    monkeypatch.setattr(runtimes, "import_module", lambda _: __import__("openvino_telemetry"))
    with pytest.raises(ImportError, match="openvino_telemetry"):
        runtimes.Reader.openvino(None)


@pytest.mark.slow
def test_each_installed_runtime_gets_a_row(tiny_reader, dev_is_train_folder, monkeypatch, capsys):
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "false")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr(runtimes, "find_spec", lambda _: None)
    given = ["--model", tiny_reader, "--data", dev_is_train_folder, "--questions", 5, "--examples", 3, "--json"]
    runtimes.main(list(map(str, given)))
    out, err = capsys.readouterr()
    assert [row["case"].partition(",")[0] for row in json.loads(out)] == [
        "Spantune",
        "transformers",
        "ONNX Runtime's optimizer",
    ]
    assert "'Attention': 3" in err
    assert "OpenVINO is left out" in err
