"""The leaderboard as a saved view of MLflow's: the columns and the order of its table, and its first charts."""

import json
import re
from collections.abc import Mapping
from typing import Any

from pipeline.store.record import PhaseDefinition
from pipeline.store.runs import Run
from pipeline.tracking.points import CROSS_VALIDATED, DEV, PROBE, PROBE_RUNG, RUNG, TEST, name_on
from pipeline.tracking.view import CURRENT_TAG, ORDER_TAG, as_key
from pipeline.views.leaderboard import SCORES
from search_spaces.schema import Origin

NAME, STATE, CREATED = "attributes.`Run Name`", "tags.`state`", "runDateAndNestInfo"
FIRST_WIDTHS = {NAME: 150, CREATED: 140, STATE: 130}
CHARTS = {f"{DEV}f1": "BAR", f"{RUNG}f1": "LINE", f"{RUNG}f1_area": "LINE"}
PROBE_CHARTS = {f"{PROBE}f1_area": "BAR", f"{PROBE_RUNG}f1_area": "LINE"}
FIRST_SECTION, MLFLOWS_SECTION = "F1", "Model metrics"


def saved_view(run: Run) -> str:
    """Returns the view as JSON. Without one, MLflow's table hides every metric, and its charts go by the alphabet."""
    record, phases = run.record, list(reversed(run.record.definition.phases.values()))
    chosen = [re.sub(":(min|max)$", "", metric) for phase in phases if (metric := phase.options.get("metric"))]
    has_probe, only_pretrains = any(phase.stage == "pretrain" for phase in phases), phases[0].stage == "pretrain"
    final = PROBE if only_pretrains else DEV
    metrics = dict.fromkeys(
        [
            *(name_on(final, name) for name in (*SCORES[:3], *chosen)),
            *([f"{CROSS_VALIDATED}f1"] if record.final and record.final.kind == "average" else []),
            *([f"{TEST}f1"] if record.has_test else []),
            *([f"{PROBE}f1_area"] if has_probe else []),
            "latency_ms",
            *(final + name for name in SCORES[3:]),
            "megabytes",
        ]
    )
    widths = {f"metrics.`{as_key(name)}`": _width_of(name) for name in metrics}
    searched = dict.fromkeys(key for phase in phases for key in _parameters(phase))
    columns = [STATE, *widths, *(f"params.`{as_key(key)}`" for key in searched)]
    return json.dumps(
        {
            "selectedColumns": columns,
            "columnOrder": [NAME, CREATED, *columns],
            "columnWidths": FIRST_WIDTHS | widths,
            "searchFilter": f"tags.{CURRENT_TAG} = 'true'",
            "orderByKey": f"tags.`{ORDER_TAG}`",
            "orderByAsc": True,
            **_charts(({} if only_pretrains else CHARTS) | (PROBE_CHARTS if has_probe else {})),
        }
    )


def _width_of(header: str) -> int:
    return 40 + 7 * len(header)


def _charts(kinds: Mapping[str, str]) -> dict[str, Any]:
    """Returns an open section of our charts, above the closed one that MLflow fills with every other metric."""
    return {
        "compareRunCharts": [
            {"uuid": key, "metricKey": key, "type": kind, "metricSectionId": FIRST_SECTION}
            | {"xAxisKey": "step", "useGlobalXaxisKey": True, "scaleType": "linear", "displayPoints": True}
            for key, kind in kinds.items()
        ],
        "compareRunSections": [
            {"uuid": name, "name": name, "display": name == FIRST_SECTION, "isReordered": True}
            for name in (FIRST_SECTION, MLFLOWS_SECTION)
        ],
        "isAccordionReordered": True,
    }


def _parameters(phase: PhaseDefinition) -> list[str]:
    """Names a phase's searched settings as they are logged. An ensemble's `weights` become one for each member."""
    if phase.stage != "ensemble" or "weights" not in phase.space:
        return list(phase.space)
    written = phase.options["inputs"]["members"]
    members = sum(Origin.parse(text).best for text in ([written] if isinstance(written, str) else written))
    return [*(key for key in phase.space if key != "weights"), *(f"weights_{n}" for n in range(1, members + 1))]
