"""An export as an MLflow model: with a signature, pinned requirements and the code that runs it. Nothing is pickled."""

import platform
import shutil
from collections.abc import Mapping
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import yaml
from mlflow import pyfunc
from mlflow.entities import LoggedModel
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

from pipeline.export.folder import write_export
from pipeline.store.runs import Run
from pipeline.store.trials import TrialRecord
from trainables.core.storage import MODEL_RECORD
from trainables.models.kinds import ModelRecord

TOKENIZING = ("icu4py", "numpy", "pydantic", "regex", "rich", "sentencex", "tokenizers")
LIBRARIES = (*TOKENIZING, "mlflow", "pandas", "safetensors", "torch")
INPUTS = {"question": "string", "context": "string"}
OUTPUTS = {"answer": "string", "start": "long", "end": "long", "confidence": "double"}
PARAMS = (("top_k", "long", 0), ("threshold", "double", -1.0), ("passages", "long", 0), ("all_text", "boolean", False))


def write_mlflow_model(run: Run, trial: TrialRecord, logged: LoggedModel, folder: Path) -> None:
    """From its parts, as `save_model` would copy the weights twice and take in the current folder's uv project."""
    write_export(run, trial, folder / "data")
    for package in ("spantune", "trainables"):  # Spantune is not on PyPI
        spec = find_spec(package)
        assert spec is not None and spec.origin is not None
        source = Path(spec.origin).parent
        for file in source.rglob("*.py"):
            copy = folder / "code" / file.relative_to(source.parent)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
    _write_environment(folder)
    model = Model(
        artifact_path=logged.artifact_location,
        run_id=logged.source_run_id,
        model_id=logged.model_id,
        model_uuid=logged.model_id,
        signature=_signature(),
    )
    pyfunc.add_to_model(model, "spantune._mlflow", "data", "code", "conda.yaml", "python_env.yaml")
    model.save(str(folder / "MLmodel"))


def _signature() -> ModelSignature:
    def columns(required: Mapping[str, str], *optional: str) -> Schema:
        specs = [ColSpec(kind, name) for name, kind in required.items()]
        return Schema([*specs, *(ColSpec("string", name, required=False) for name in optional)])

    params = ParamSchema([ParamSpec(*each) for each in PARAMS])
    return ModelSignature(columns(INPUTS, "document"), columns(OUTPUTS, "question", "document"), params)


def _write_environment(folder: Path) -> None:
    has_hub_encoder = any(
        ModelRecord.read(path.parent).kind.needs_transformers for path in (folder / "data").rglob(MODEL_RECORD)
    )
    names = [*LIBRARIES, *["transformers"] * has_hub_encoder]
    pins = [f"{name}=={version(name).partition('+')[0]}" for name in names]  # PyPI has no torch 2.x+cpu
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
        (folder / name).write_text(text, encoding="utf-8")
