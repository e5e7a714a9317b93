"""Assembles the report's sections into one HTML page that stands alone."""

import base64
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from pipeline.formatting import counted, describe_counts, visible, without_passwords
from pipeline.report.analyses import ANSWER_TITLES, answer_panels, classifier_reports, f1_against_latency, score_table
from pipeline.report.mistakes import Kind, kinds_of_answer
from pipeline.report.opening import (
    baselines_table,
    front_table,
    gauges,
    leaderboards,
    notes_on,
    settings_table,
    tiles,
    verdict_wording,
)
from pipeline.report.panels import Panel, clipped
from pipeline.report.results import NoAnswers, RunResults, load_answers
from pipeline.report.search import importance, learning_curves, loss_curves, parallel_coordinates, score_against_compute
from pipeline.store.runs import Run
from pipeline.store.study import read_phases
from pipeline.views.leaderboard import define

PHASE_PANELS = (score_against_compute, learning_curves, loss_curves, importance, parallel_coordinates)


@dataclass(frozen=True)
class Analysis:
    """The page's two sections on the winner: its panels, and its answers by kind or the reason for having none."""

    panels: list[Panel]
    kinds: list[Kind] = field(default_factory=list)
    why_no_answers: str = ""
    label: str = "dev"
    """What the page calls the questions that were answered."""


def render_report(run: Run) -> str:
    """Returns the HTML report of a run. It writes and prints nothing, and may run on any thread."""
    return render(RunResults.of(run, read_phases(run)))


def render(results: RunResults) -> str:
    """Returns the HTML report of results that have already been read."""
    environment = Environment(
        loader=PackageLoader("pipeline.report"),
        autoescape=True,
        finalize=_as_text,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"clipped": clipped, "counted": counted}
    searched = [phase for phase in reversed(results.phases) if phase.trials and not phase.trials[0].phase.is_untrained]
    script = environment.get_template("links.js.jinja").render()
    return environment.get_template("page.html.jinja").render(
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        run=results.run,
        results=results,
        wording=verdict_wording(results),
        gauges=list(gauges(results.verdict)) if results.verdict else [],
        tiles=list(tiles(results)),
        notes=list(notes_on(results, results.best)) if results.best else [],
        baselines=list(baselines_table(results, results.best)) if results.best else [],
        settings=[
            settings_table(each, each.best)
            for each in reversed(results.phases)
            if each.best and each.best.params and not each.best.phase.is_untrained
        ],
        leaderboards=[*front_table(results), *leaderboards(results)],
        glossary=define({name for trial in results.trials for name in trial.metrics}),
        histories={phase.name: [make(phase) for make in PHASE_PANELS] for phase in searched},
        analysis=_analysis(results),
        facts=list(_facts(results)),
    )


def _as_text(value: object) -> object:
    """Hides passwords and shows control characters. Every value passes here before it is escaped as HTML."""
    if not isinstance(value, str) or isinstance(value, Markup):
        return value
    return visible(without_passwords(value), keep="\t\n\r")


def _analysis(results: RunResults) -> Analysis:
    if results.best is None:
        reason = f"There is no winner: no trial of '{results.phases[-1].name}' is complete."
        return Analysis([Panel("Scores and analyses", None, reason)], why_no_answers=reason)
    recorded = [score_table(results, results.best), *classifier_reports(results, results.best)]
    costs = f1_against_latency(results, results.best)
    try:
        answers = load_answers(results.run, results.best)
    except NoAnswers as reason:
        missing = [Panel(title, None, str(reason)) for title in ANSWER_TITLES]
        return Analysis([*recorded, costs, *missing], why_no_answers=str(reason))
    return Analysis([*recorded, *answer_panels(answers), costs], kinds_of_answer(answers), label=answers.label)


def _facts(results: RunResults) -> Iterator[tuple[str, str]]:
    """Yields the labels and values of the page's last section, which describes the run."""
    record = results.run.record
    yield "Data", results.run.data_description
    yield from ((split.capitalize(), describe_counts(counts)) for split, counts in record.data_counts.items())
    yield "Phases", ", then ".join(f"{name} (stage {phase.stage})" for name, phase in record.definition.phases.items())
    yield "Scale and seed", f"{record.definition.scale}, {record.definition.seed}"
    if record.warm_start:
        yield "Warm start", f"from run '{record.warm_start.run}'"
    if times := [entry.time for trial in results.trials for entry in trial.entries]:
        yield "Last report", f"{datetime.fromtimestamp(max(times), UTC):%Y-%m-%d %H:%M} UTC"
