"""The page of a home's winners, on which `spantune ui` opens. It is made from the runs' own files at each visit."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from pipeline.compare.standings import Questions, Standing, standings
from pipeline.export.facts import without_path
from pipeline.formatting import counted, visible, without_passwords
from pipeline.store.runs import Home
from pipeline.store.winner import Winner
from pipeline.tracking.view import trials_page
from pipeline.views.leaderboard import metric_text

SPLITS = {
    "test": ("test", "Test played no part in choosing these winners."),
    "dev": ("dev", "Dev also chose these winners, so the scores lean high."),
}
CROSS_VALIDATED = (
    "train and dev, cross-validated",
    "Each question was answered by a model that had not learned it. The scores chose the settings, so they lean high.",
)
PROBE = "These runs only pretrain. The scores are those of the probe, a short finetune of a copy."


class Table(NamedTuple):
    """The runs whose winners were scored on the same questions, or those that have no winner."""

    title: str
    note: str
    rows: Sequence[Standing]


def render_winners(home: Home, experiments: Mapping[str, str]) -> str:
    """Returns the page. `experiments` has the id of the experiment of each run in the served MLflow, by run id."""
    groups = standings(home)
    names = {questions.data: _data_name(rows[0]) for questions, rows in groups.items() if questions}
    namesakes = Counter(names.values())
    tables = [
        _table(questions, rows, namesakes[_data_name(rows[0])] > 1) if questions else Table("No winner", "", rows)
        for questions, rows in groups.items()
    ]
    environment = Environment(
        loader=PackageLoader("pipeline.tracking", ""),
        autoescape=True,
        finalize=lambda value: visible(without_passwords(str(value))),
        undefined=StrictUndefined,
    )
    return environment.get_template("winners.html.jinja").render(
        tables=tables,
        trials={run_id: f"./{trials_page(experiment)}" for run_id, experiment in experiments.items()},
        metric_text=metric_text,
        timed_on=_timed_on,
        winners_name=_winners_name,
    )


def _table(questions: Questions, rows: Sequence[Standing], has_namesake: bool) -> Table:
    """Titles a group. Where other data has the same name, as a file has once it is edited, the key tells them apart."""
    split, note = SPLITS.get(questions.split, CROSS_VALIDATED)
    scores, version = rows[0].scores, f" (version {questions.data.removeprefix('data-')[:6]})" * has_namesake
    size = f"There are {counted(round(scores['questions']), 'question')}. " if scores.get("questions", 0) > 1 else ""
    floor = f"Always abstaining scores {scores['abstain_f1']:.2f} F1. " if scores.get("abstain_f1") else ""
    title = f"{_data_name(rows[0])}{version}: scores on {split}{', of the probe' * questions.is_probe}"
    return Table(title, size + floor + (PROBE if questions.is_probe else note), rows)


def _data_name(standing: Standing) -> str:
    assert standing.run is not None
    label = standing.run.record.data_label
    return standing.run.data_description.replace(label, without_path(label), 1)


def _winners_name(standing: Standing) -> str:
    """Names the winner, and the trial whose dev scores stand for a refit's, as the refit has learned dev."""
    winner, questions = standing.winner, standing.questions
    assert winner and questions
    is_borrowed = winner.kind == "refit" and questions.split == "dev"
    return f"{winner.name}, with the scores of {winner.made_from[0]}" if is_borrowed else winner.name


def _timed_on(winner: Winner) -> str:
    """Says where a winner's latency was measured, as times on different hardware cannot be compared."""
    return "int8, one CPU thread" if winner.phase.trades_for_speed else winner.device.rpartition("; ")[2]
