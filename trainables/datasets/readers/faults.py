"""Why a row gives no question, while the rest of its file is still read."""

import re
from typing import Any, NamedTuple

_ERROR = re.compile(r"#(N/A|NAME\?|(VALUE|REF|DIV/0|NUM|NULL|SPILL|CALC|ERROR)!)|Err:\d{3}")


class Fault(NamedTuple):
    note: str
    """The key of `NOTES` that counts it."""
    cause: str


class NoValue(str):
    """A cell that has no value. The text says what it holds instead."""


UNSAVED_FORMULA = NoValue("a formula with no saved value")


def error_cell(shown: str) -> NoValue:
    return NoValue(f"the error {shown}")


def cell_fault(value: Any, field: str, context: str = "") -> Fault | None:
    """A spreadsheet writes its errors into a CSV as text. Text that the context holds too is no error."""
    if type(value) is str and _ERROR.fullmatch(value) and value not in context:
        value = error_cell(value)
    if not isinstance(value, NoValue):
        return None
    return Fault("unsaved_formulas" if value == UNSAVED_FORMULA else "rows_with_errors", f"'{field}' holds {value}")


def text_fault(text: str, field: str) -> Fault | None:
    """A context and a question must also hold something."""
    return cell_fault(text, field) if text else Fault("incomplete_rows", f"'{field}' is empty")
