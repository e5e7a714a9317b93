"""Makes an export an MLflow model, with a signature, pinned requirements and its code. Nothing is pickled."""

import platform
import shutil
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path

import yaml
from mlflow import pyfunc
from mlflow.entities import LoggedModel
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

from pipeline.export.conversion import networks_of
from trainables.inference.model_folders import ONNX_FILE
from trainables.models.config import ModelRecord

TOKENIZING = ("icu4py", "numpy", "pydantic", "regex", "rich", "sentencex", "tokenizers")
INPUTS = {"question": "string", "context": "string"}
OUTPUTS = {"answer": "string", "start": "long", "end": "long", "confidence": "double"}
PARAMS = (("top_k", "long", 0), ("threshold", "double", -1.0), ("passages", "long", 0), ("all_text", "boolean", False))


def write_mlflow_model(folder: Path, data: str | None = None, logged: LoggedModel | None = None) -> None:
    """Adds MLflow's files to `folder`, for the export that lies there or in its subfolder `data`.

    MLflow's `save_model` is not used, as it would copy the weights twice and take in the current folder's uv project.
    """
    root = Path(__file__).parents[2]
    for package in ("spantune", "trainables"):  # Spantune is not on PyPI, so its code is copied.
        for file in (root / package).rglob("*.py"):
            copy = folder / "code" / file.relative_to(root)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
    _write_environment(folder)
    model = Model(signature=_signature())
    if logged is not None:
        model.artifact_path, model.run_id = logged.artifact_location, logged.source_run_id
        model.model_id = model.model_uuid = logged.model_id
    pyfunc.add_to_model(model, "spantune._mlflow", data, "code", "conda.yaml", "python_env.yaml")
    model.save(str(folder / "MLmodel"))


def _signature() -> ModelSignature:
    def columns(required: Mapping[str, str], *optional: str) -> Schema:
        specs = [ColSpec(kind, name) for name, kind in required.items()]
        return Schema([*specs, *(ColSpec("string", name, required=False) for name in optional)])

    params = ParamSchema([ParamSpec(*each) for each in PARAMS])
    return ModelSignature(columns(INPUTS, "document"), columns(OUTPUTS, "question", "document"), params)


def _write_environment(folder: Path) -> None:
    names = [*TOKENIZING, "mlflow", "pandas"]
    networks = networks_of(folder)
    # An ensemble or a classifier may join a converted network to one that needs torch.
    in_torch = [ModelRecord.read(network).kind for network in networks if not (network / ONNX_FILE).exists()]
    if len(in_torch) < len(networks):
        names.append("onnxruntime")
    if in_torch:
        names += ["safetensors", "torch", *["transformers"] * any(kind.needs_transformers for kind in in_torch)]
    pins = [f"{name}=={version(name).partition('+')[0]}" for name in names]  # PyPI has no torch 2.x+cpu.
    python = platform.python_version()
    files = {
        "requirements.txt": "\n".join(pins) + "\n",
        "python_env.yaml": yaml.safe_dump(
            {"python": python, "build_dependencies": ["pip"], "dependencies": ["-r requirements.txt"]}
        ),
        "conda.yaml": yaml.safe_dump(
            {
                "name": "mlflow-env",
                "channels": ["conda-forge"],
                "dependencies": [f"python={python}", "pip", {"pip": pins}],
            }
        ),
    }
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8", newline="\n")
