"""The rows that every speed benchmark gives."""

import json
import math
import platform
from typing import Any

from trainables.core.cores import granted_cores

Row = dict[str, Any]


def row(case: str, ours: float, baseline: float, unit: str, target: float | None = None, **more: Any) -> Row:
    """A unit that ends in "/s" is a speed, and any other a cost. Either way a speedup above 1 favours ours."""
    speedup = ours / baseline if unit.endswith("/s") else baseline / ours
    targets = {} if target is None else {"target": target}
    return {"case": case, "ours": ours, "baseline": baseline, "speedup": speedup, **targets, "unit": unit, **more}


def cpu_description() -> str:
    return f"{granted_cores()} cores, {platform.machine()}"


def print_rows(rows: list[Row], as_json: bool, extra: tuple[str, ...] = ()) -> None:
    if as_json:
        print(json.dumps([{key: _finite(value) for key, value in each.items()} for each in rows], indent=1))
        return
    columns = ("ours", "baseline", "speedup", "target", *extra)
    print(f"On {rows[0]['hardware']}")
    print(f"{'case':<56}{'unit':<12}" + "".join(f"{column:>14}" for column in columns))
    for each in rows:
        cells = ("" if each.get(column) is None else f"{each[column]:.5g}" for column in columns)
        print(f"{each['case']:<56}{each['unit']:<12}" + "".join(f"{cell:>14}" for cell in cells))


def _finite(value: Any) -> Any:
    """JSON has no infinity, which stands for "never"."""
    return None if isinstance(value, float) and not math.isfinite(value) else value
