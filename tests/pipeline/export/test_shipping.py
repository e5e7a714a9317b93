"""Downloads, ONNX and int8, and exports for a precision or a latency."""

import json
import shutil
import subprocess
import sys
from dataclasses import asdict

import pytest
import yaml

from benchmarks import answering as benchmark
from pipeline.export.mlflow_format import write_mlflow_model
from spantune import Answerer
from tests.support.exporting import command, contents, phase, train
from tests.support.exports import refused
from tests.support.helpers import ROOT
from tests.support.servers import ask, serving
from trainables.inference import converting, quantizing
from trainables.scoring.metrics import judge
from trainables.stages.base import fetch_model

WITHOUT_TORCH = """
import json, os, sys
sys.modules.update(dict.fromkeys("torch transformers safetensors onnx pyarrow scipy pandas yaml chardet".split()))

class Watch:
    def find_spec(self, name, *_):
        assert name != "onnxruntime" or os.environ["ORT_DISABLE_TELEMETRY"] == "1"

os.environ.pop("ORT_DISABLE_TELEMETRY", None)
sys.meta_path.insert(0, Watch())
from spantune import Answerer
print(json.dumps([each.answer for each in Answerer(sys.argv[1]).answer_many(json.load(sys.stdin), threshold=0)]))
"""


def facts_of(folder):
    return json.loads((folder / "export.json").read_text())


def header_of(folder):
    return yaml.safe_load((folder / "README.md").read_text().split("---\n")[1])


@pytest.fixture(scope="module")
def int8(made, download, tmp_path_factory):
    folder = tmp_path_factory.mktemp("int8") / "model"
    command("export", download, folder, "--int8", "--mlflow", "--data", made.data)
    return folder


def test_a_download_answers_and_is_exported_as_it_is(cli, made, download, pairs, tmp_path):
    before = contents(download)
    expected = [each.answer for each in Answerer(made.folder / "hub").answer_many(pairs, threshold=0)]
    found = json.loads(cli("predict", download, made.data, "--threshold", 0)[1]).values()
    assert sum(map(str.__eq__, found, expected)) >= len(pairs) / 2  # a download may give longer answers
    assert cli("export", download, "model")[0] == 0
    assert Answerer(tmp_path / "model").answer_many(pairs) == Answerer(download).answer_many(pairs)
    assert "is not calibrated" in (tmp_path / "model" / "README.md").read_text()
    assert contents(download) == before


def test_a_hub_model_is_named_with_its_licence_and_scores_in_the_header(cli, made, download, tmp_path, monkeypatch):
    snapshot = shutil.copytree(download, tmp_path / ("a" * 40))
    (snapshot / "README.md").write_text("---\nlicense: cc-by-4.0\n---\n")
    config = json.loads((snapshot / "config.json").read_text())
    (snapshot / "config.json").write_text(json.dumps({key: config[key] for key in config.keys() - {"spantune"}}))
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: str(snapshot))
    assert cli("export", "hf:someone/reader", "model", "--data", made.data)[0] == 0
    cli("predict", "model", made.data, "-o", "answers.json")
    f1 = json.loads(cli("evaluate", made.data, "answers.json", "--json")[1])["f1"]
    header = header_of(tmp_path / "model")
    assert (header["base_model"], header["license"]) == (["someone/reader"], "cc-by-4.0")
    assert header["model-index"][0]["results"][0]["metrics"][0] == {"type": "f1", "value": round(f1, 2)}


def test_an_export_that_was_put_on_the_hub_answers_as_it_did(made, pairs, monkeypatch):
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: str(made.folder / "ensemble"))
    assert Answerer("hf:someone/mine").answer_many(pairs) == Answerer(made.folder / "ensemble").answer_many(pairs)


@pytest.mark.slow
def test_onnx_gives_the_answers_of_torch_for_a_classifier_and_our_own_encoder(cli, made, pairs, tmp_path):
    assert cli("export", "hub_classifier", "model", "--onnx", "--home", made.home)[0] == 0
    assert not list(tmp_path.rglob("*.safetensors"))
    converted, original = Answerer(tmp_path / "model"), Answerer(made.folder / "hub_classifier")
    asked = [*pairs, ("Who?", "A"), ("Who?", ""), (pairs[0][0], pairs[0][1] * 9)]
    expected = [pytest.approx(asdict(each), abs=0.03) for each in original.answer_many(asked, threshold=0)]
    assert [asdict(each) for each in converted.answer_many(asked, threshold=0)] == expected
    several = [[each.answer for each in model.ask(*pairs[0], threshold=0)] for model in (converted, original)]
    assert several[0] == several[1]
    assert str(ROOT).encode() not in (tmp_path / "model" / "model.onnx").read_bytes()


@pytest.mark.slow
def test_int8_of_a_classifier_and_our_own_encoder_mostly_answers_as_torch_does(cli, made, pairs, tmp_path):
    status, _, err = cli("export", "hub_classifier", "model", "--int8", "--home", made.home)
    assert status == 0, err
    assert [b"MatMulInteger" in graph.read_bytes() for graph in tmp_path.glob("model/**/model.onnx")] == [True] * 2
    models = Answerer(tmp_path / "model"), Answerer(made.folder / "hub_classifier")
    found = zip(*(model.answer_many(pairs, threshold=0) for model in models), strict=True)
    assert sum(ours.answer == theirs.answer for ours, theirs in found) >= 0.7 * len(pairs)


@pytest.mark.slow
def test_int8_states_its_own_score_and_answers_without_torch_or_telemetry(cli, made, download, int8, pairs):
    cli("predict", int8, made.data, "-o", "answers.json")
    scores = json.loads(cli("evaluate", made.data, "answers.json", "--json")[1])
    assert facts_of(int8)["export"]["conversion"]["f1_after"] == pytest.approx(scores["f1"])
    assert b"DynamicQuantizeLinear" in (int8 / "model.onnx").read_bytes()
    script = [sys.executable, "-c", WITHOUT_TORCH, int8]
    found = json.loads(subprocess.check_output(script, input=json.dumps(pairs), text=True, cwd=ROOT))
    expected = [each.answer for each in Answerer(download).answer_many(pairs, threshold=0)]
    assert sum(ours == theirs for ours, theirs in zip(found, expected, strict=True)) >= 0.7 * len(pairs)


def test_an_mlflow_model_with_networks_of_both_kinds_requires_both_runtimes(download, int8, tmp_path):
    for number, member in enumerate((fetch_model(str(download), tmp_path / "cache"), int8), start=1):
        shutil.copytree(member, tmp_path / "model" / "members" / str(number))
    write_mlflow_model(tmp_path / "model")
    required = {line.partition("==")[0] for line in (tmp_path / "model/requirements.txt").read_text().split()}
    assert required >= {"onnxruntime", "torch", "transformers"}


@pytest.mark.slow
def test_mlflow_serves_a_quantised_download(int8, pairs, free_port, tmp_path):
    folder = shutil.copytree(int8, tmp_path / "model")
    requirements = (folder / "requirements.txt").read_text()
    assert ("onnxruntime==" in requirements, "torch" in requirements) == (True, False)
    (folder / "requirements.txt").write_text(requirements + "boto3\n")
    question, context = pairs[0]
    expected = [each.answer for each in Answerer(folder).ask(question, [context], top_k=2, threshold=0)]
    asked = {"dataframe_records": [{"question": question, "context": context}], "params": {"top_k": 2, "threshold": 0}}
    with serving(["models", "serve", "-m", str(folder), "--env-manager", "local"], free_port, "/ping", tmp_path):
        status, body = ask(free_port, "/invocations", asked)
    assert (status, len(expected)) == (200, 2)
    assert [row["answer"] for row in json.loads(body)["predictions"]] == expected


@pytest.mark.slow
def test_a_whole_ensemble_is_converted(cli, made, pairs, tmp_path):
    home = shutil.copytree(made.home, tmp_path / "home")
    pair = phase("ensemble", {"members": ["run:hub", "run:scratch"]})
    row = train(home, "pair", made.data, "--metric=megabytes:max", only=pair)
    assert cli("export", "pair", "model", "--onnx", "--home", home)[0] == 0
    assert len(list((tmp_path / "model").rglob("model.onnx"))) == 2
    found = [Answerer(each).answer_many(pairs, threshold=0) for each in (tmp_path / "model", row["model"])]
    assert [each.answer for each in found[0]] == [each.answer for each in found[1]]


@pytest.mark.slow
def test_int8_leaves_layers_in_fp32_until_it_loses_at_most_a_point(cli, made, tmp_path, monkeypatch):
    def badly_smoothed(product, layer, matrix, constants, smoothed=quantizing._smoothed):
        return smoothed(product, layer, -matrix, constants)

    monkeypatch.setattr(quantizing, "_smoothed", badly_smoothed)
    status, _, err = cli("export", "finetune", "model", "--int8", "--home", made.home)
    assert status == 0, err
    assert "of the layers left in fp32" in err
    cli("predict", "model", made.data, "-o", "answers.json")
    f1 = json.loads(cli("evaluate", made.data, "answers.json", "--json")[1])["f1"]
    assert f1 >= made.rows["finetune"]["metrics"]["f1"] - 1


def test_an_export_keeps_the_precision_that_it_states(cli, made, pairs, dev_is_train, tmp_path):
    status, _, err = cli("export", "finetune", "model", "--precision", 0.5, "--home", made.home)
    assert status == 0, err
    found = zip(Answerer(tmp_path / "model").answer_many(pairs), dev_is_train.split("dev").questions, strict=True)
    right = [judge(each.answer, question.answers).f1 >= 0.5 for each, question in found if each.answer]
    assert sum(right) / len(right) == facts_of(tmp_path / "model")["export"]["precision"]["precision"] >= 0.5
    assert f"covers {len(right) / len(pairs):.1%}" in err


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["bidaf", "--onnx"], "this model is a bidaf_solver"),
        (["ensemble", "--int8"], "members/3 is a bidaf_classifier"),
        (["hub", "--precision", 0.9], "dev is too small"),
        (["hub", "--precision", 90], "such as 0.9"),
        (["hub", "--max-latency", 1e-9], "The fastest, only-0"),
        (["hub", "--data", "absent.csv"], "no such file"),
        (["hf:someone/reader", "--precision", 0.9], "Name them with --data"),
        (["someone/reader"], "write hf:OWNER/NAME"),
    ],
)
def test_what_cannot_be_done_is_refused_and_leaves_nothing(cli, made, tmp_path, arguments, expected):
    assert expected in refused(cli("export", arguments[0], "new/model", *arguments[1:], "--home", made.home))
    assert not contents(tmp_path)


def test_an_encoder_that_cannot_be_traced_is_refused_by_name(cli, made, tmp_path, monkeypatch):
    monkeypatch.setattr("torch.onnx.export", lambda *_, **__: 1 / 0)
    status, _, err = cli("export", "hub", "model", "--onnx", "--home", made.home)
    assert status == 2
    assert "the 'albert' encoder cannot be converted" in err
    assert not contents(tmp_path)


@pytest.mark.slow
def test_an_int8_graph_that_does_not_run_is_refused_even_without_dev(cli, tiny_reader, tmp_path, monkeypatch):
    def broken_in_int8(graph, target, share_in_fp32, write=converting.BertGraph.write):
        return write(graph, target, 1) if share_in_fp32 == 1 else target.write_bytes(b"broken")

    monkeypatch.setattr(converting.BertGraph, "write", broken_in_int8)
    status, _, err = cli("export", tiny_reader, "model", "--int8")
    assert status == 2
    assert "the 'bert' encoder cannot be converted" in err
    assert not contents(tmp_path)


@pytest.mark.slow
def test_the_benchmarks_contenders_give_the_same_kind_of_answers(made, download, int8, monkeypatch, capsys):
    monkeypatch.setattr(benchmark, "start_up", lambda _: 0.0)
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "false")
    given = ["--model", download, "--int8", int8, "--data", made.data, "--json", "--only", "speed"]
    benchmark.main(list(map(str, given)))
    contenders = json.loads(capsys.readouterr().out)
    plain, _, ours, _ = ([value for name, value in row.items() if name.startswith("F1")] for row in contenders)
    assert ours == pytest.approx(plain, abs=10)
