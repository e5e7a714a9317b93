"""Reads the docstrings that stand below a class's fields, which Python does not keep."""

import ast
import inspect
from functools import cache
from itertools import pairwise
from textwrap import dedent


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
    found = {}
    for pair in pairwise(definition.body):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                found[name] = inspect.cleandoc(text)
    return found
