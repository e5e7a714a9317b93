"""The reference of the Python API, made from its signatures and docstrings.

A docstring is paragraphs, and sections in Google's style, such as `Args:` above indented lines of `name: text`.
Names that share a description share a line, as in `device, device_map: text`.
"""

import ast
import inspect
import re
import textwrap
from itertools import groupby
from pathlib import Path
from typing import Any

import spantune
from manual.docstrings import attribute_docstrings
from manual.markdown import code, join
from trainables import extending

ROOT = Path(__file__).resolve().parents[2]
LINE_WIDTH = 88

PUBLISHED = {
    "QuestionAnsweringPipeline": ["__call__"],
    "Stage": ["config_type", "version", "makes", "inputs", "resumes", "run", "score"],
    "StageConfig": ["examples"],
    "Trial": ["dataset", "folder", "inputs", "rungs", "seed", "cache", "deadline"],
    "Report": ["kind", "examples", "metrics"],
    "Input": ["kind"],
}
"""The members that users can rely on, for the classes that also have members for Spantune's own use."""
MADE_BY_USERS = ("Answerer", "Report", "Input")
"""The classes whose constructors are shown."""


def page() -> str:
    """Returns the page."""
    return join(
        "# Python API",
        "The names on this page stay stable. `import spantune` loads neither torch, Ray, Optuna nor MLflow. "
        "[The guide](../guides/python.md) has examples, and [Commands](commands.md) has the options.",
        "## Searching",
        *_entries(spantune, "search", "open_run", "Run", "TrialResult", "InputError"),
        "## Answering",
        "[Models](models.md) explains confidence, documents and passages.",
        *_entries(spantune, "Answerer", "Prediction", "Answer", "Source"),
        "## The transformers pipeline",
        *_entries(spantune, "pipeline", "QuestionAnsweringPipeline"),
        "## The MLflow model",
        _mlflow_model(),
        "## A stage of your own",
        "Import these names from `trainables.extending`. [The guide](../guides/extending.md) has a whole stage.",
        *_entries(extending, "Stage", "StageConfig", "Trial", "Report", "Input", "answer_metrics"),
    )


def members(name: str, cls: type) -> list[str]:
    """Returns the names of the members that are published of the class with this public name."""
    own = [*inspect.get_annotations(cls), *vars(cls)]
    return PUBLISHED.get(name) or [member for member in dict.fromkeys(own) if not member.startswith("_")]


def _entries(module: object, *names: str) -> list[str]:
    found = {name: getattr(module, name) for name in names}
    return [
        join(f"### `{name}`", (_class if inspect.isclass(each) else _function)(name, each))
        for name, each in found.items()
    ]


def _class(name: str, cls: type) -> str:
    """Describes a class, with its fields and short properties as a list, and its other members under headings.

    Neighbours with the same docstring share an item of the list.
    """
    described, listed, headed = attribute_docstrings(cls), {}, []
    for member in members(name, cls):
        value = inspect.getattr_static(cls, member, None)
        text = _markdown(value.__doc__ if isinstance(value, property) else described.get(member))
        if inspect.isfunction(value):
            headed += [f"#### `{name}.{member}`", _function(member, value)]
        elif "\n- " in text:
            headed += [f"#### `{name}.{member}`", text]
        else:
            listed[member] = text
    items = [_item(list(names), text) for text, names in groupby(listed, listed.__getitem__)]
    constructor = _signature(name, cls) if name in MADE_BY_USERS else ""
    return join(constructor, _markdown(cls.__doc__), "\n".join(items), *headed)


def _function(name: str, function: Any) -> str:
    return join(_signature(name, function), _markdown(function.__doc__))


def _signature(name: str, called: Any) -> str:
    """Returns a signature without its annotations, which each version of Python prints in another way."""
    parameters = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(called).parameters.values()
        if each.name != "self" and each.name in PUBLISHED.get(name, [each.name])
    ]
    text = name + str(inspect.Signature(parameters)).replace("<factory>", "...")
    return code(textwrap.wrap(text, LINE_WIDTH, subsequent_indent=" " * (len(name) + 1)), "python")


def _markdown(docstring: str | None) -> str:
    """Returns a docstring with each paragraph on one line, and each section as a list."""
    blocks = []
    for block in inspect.cleandoc(docstring or "").split("\n\n"):
        if re.match(r"\w+:\n", block):
            title, *lines = re.split(r"\n {4}(?=\S)", block)
            items = [_item(names.split(", "), text) for names, text in (line.split(": ", 1) for line in lines)]
            blocks += ["" if title == "Args:" else title, "\n".join(items)]
        else:
            blocks.append(" ".join(block.split()))
    return join(*blocks)


def _item(names: list[str], text: str) -> str:
    return "- " + ", ".join(f"`{name}`" for name in names) + ": " + " ".join(text.split())


def _mlflow_model() -> str:
    """Describes the logged model from its source, as MLflow is slow to import and sends telemetry by default."""
    served = _definitions(_parse("spantune/_mlflow.py"))["_Served"]
    signature = _definitions(_parse("pipeline/export/mlflow_format.py"))
    inputs, outputs, params = (ast.literal_eval(signature[name]) for name in ("INPUTS", "OUTPUTS", "PARAMS"))
    serving = [
        "export MLFLOW_TRACKING_URI=sqlite:///spantune-runs/mlflow.db MLFLOW_DISABLE_TELEMETRY=true",
        "mlflow models serve -m models:/NAME@winner --env-manager local --port 5001",
        "# In a second terminal:",
        "curl http://127.0.0.1:5001/invocations -H 'Content-Type: application/json' \\",
        """  -d '{"dataframe_records": [{"question": "Who wrote it?", "context": "It was written by Ada."}]}'""",
    ]
    schemas = [
        "inputs:  " + ", ".join(f"{name} ({kind})" for name, kind in inputs.items()),
        "outputs: " + ", ".join(f"{name} ({kind})" for name, kind in outputs.items()),
        "params:  " + ", ".join(f"{name}={default}" for name, _, default in params),
    ]
    return join(
        _markdown(ast.get_docstring(served)),
        code(serving, "sh"),
        "### `predict`",
        code(schemas, "text"),
        _markdown(ast.get_docstring(_definitions(served)["predict"])),
    )


def _parse(file: str) -> ast.Module:
    return ast.parse((ROOT / file).read_text(encoding="utf-8"))


def _definitions(parent: ast.Module | ast.ClassDef) -> dict[str, Any]:
    """Returns the classes, the functions and the assigned values of a module or a class, by name."""
    found: dict[str, ast.AST] = {}
    for node in parent.body:
        match node:
            case ast.Assign(targets=[ast.Name(id=name)]):
                found[name] = node.value
            case ast.ClassDef(name=name) | ast.FunctionDef(name=name):
                found[name] = node
    return found
