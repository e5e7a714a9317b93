"""The rows in which the speed benchmarks set a figure of ours beside a baseline's."""

import platform
from typing import Any

from trainables.core.hardware import granted_cores

Row = dict[str, Any]


def row(case: str, ours: float, baseline: float, unit: str, target: float | None = None, **more: Any) -> Row:
    """Returns a row whose speedup is above 1 where ours is better.

    A unit that ends in "/s" is a speed, and any other a cost.
    """
    speedup = ours / baseline if unit.endswith("/s") else baseline / ours
    targets = {} if target is None else {"target": target}
    return {"case": case, "ours": ours, "baseline": baseline, "speedup": speedup, **targets, "unit": unit, **more}


def cpu_name() -> str:
    """Names the processor, as in "AMD EPYC"."""
    import torch

    return str(torch.cpu.get_capabilities()["cpu_name"])


def cpu_description() -> str:
    """Names the cores that this process may use, as in "2 cores, x86_64"."""
    return f"{granted_cores()} cores, {platform.machine()}"


def print_rows(rows: list[Row], extra: tuple[str, ...] = ()) -> None:
    """Prints the rows as a table under their hardware. `extra` names further keys to show."""
    columns = ("ours", "baseline", "speedup", "target", *extra)
    print(f"On {rows[0]['hardware']}")
    print(f"{'case':<56}{'unit':<12}" + "".join(f"{column:>14}" for column in columns))
    for each in rows:
        cells = ("" if each.get(column) is None else f"{each[column]:.5g}" for column in columns)
        print(f"{each['case']:<56}{each['unit']:<12}" + "".join(f"{cell:>14}" for cell in cells))
