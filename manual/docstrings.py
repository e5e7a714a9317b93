"""Reads docstrings for the reference pages, also those below fields and constants, which Python does not keep."""

import ast
import inspect
from functools import cache
from itertools import pairwise
from textwrap import dedent
from types import ModuleType


def attribute_docstrings(cls: type) -> dict[str, str]:
    """Returns the docstring below each field of the class, by the field's name.

    Inherited fields are included. A field that a subclass declares again keeps its docstring unless it gets a new one.
    """
    return {name: text for base in reversed(cls.__mro__) for name, text in own_docstrings(base).items()}


@cache
def own_docstrings(cls: type) -> dict[str, str]:
    """Returns the docstring below each field that the class itself declares, in their order."""
    # Built-in bases, such as `object` and `tuple`, have neither fields nor source.
    if not inspect.get_annotations(cls):
        return {}
    [definition] = ast.parse(dedent(inspect.getsource(cls))).body
    assert isinstance(definition, ast.ClassDef)
    return _below_annotated_names(definition.body)


def constant_docstrings(module: ModuleType) -> dict[str, str]:
    """Returns the docstring below each of the module's constants that has a type annotation."""
    return _below_annotated_names(ast.parse(inspect.getsource(module)).body)


def details(docstring: str | None) -> str:
    """Returns a docstring without its first paragraph, which is written for a reader of the code."""
    return inspect.cleandoc(docstring or "").partition("\n\n")[2]


def _below_annotated_names(body: list[ast.stmt]) -> dict[str, str]:
    found = {}
    for pair in pairwise(body):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                found[name] = inspect.cleandoc(text)
    return found
