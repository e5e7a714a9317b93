"""The winners of a home's runs, in groups whose scores are on the same questions."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from pipeline.store.runs import Home, Run
from pipeline.store.study import read_phases
from pipeline.store.winner import Winner, current_verdict, run_winner
from pipeline.views.verdict import Wording, word_verdict
from pipeline.views.winner import headline_scores
from trainables.core.errors import InputError

ONLY_DEFAULTS = Wording("only the default settings were tried")
RUNNING = Wording("still running", "Its winner can still change.")
STOPPED = Wording("not finished", "Repeat its command to go on.")


class Questions(NamedTuple):
    """What a score was measured on. Scores can be compared only where this is the same."""

    data: str
    """The data set's key, which identifies its content."""
    split: str
    is_probe: bool
    """Whether the scores are a probe's, as the run only pretrains."""


@dataclass(frozen=True)
class Standing:
    """How one run stands. It has no `run` if it cannot be read, and then its wording says why."""

    name: str
    wording: Wording
    run: Run | None = None
    winner: Winner | None = None
    questions: Questions | None = None
    scores: Mapping[str, float] = field(default_factory=dict)
    """The winner's metrics on `questions`."""


def standings(home: Home) -> dict[Questions | None, list[Standing]]:
    """Returns the runs by what their winners were scored on, each group with the best F1 first.

    A winner stands with its test scores if it has any, as dev chose it. The group of the run that was worked on last
    comes first, and the runs without a winner come last, under None.
    """
    groups: dict[Questions | None, list[Standing]] = defaultdict(list)
    for name in reversed(home.run_names()):
        try:
            standing = _standing_of(home.find_run(name))
        except InputError as error:
            standing = Standing(name, Wording("cannot be read", str(error)))
        groups[standing.questions].append(standing)
    return {
        questions: sorted(groups[questions], key=lambda standing: -standing.scores.get("f1", 0.0))
        for questions in sorted(groups, key=lambda questions: questions is None)
    }


def _standing_of(run: Run) -> Standing:
    phases = read_phases(run)
    if current_verdict(run, phases):
        wording = word_verdict(run, phases) or ONLY_DEFAULTS
    else:
        wording = RUNNING if run.has_driver() else STOPPED
    if (winner := run_winner(run, phases)) is None:
        return Standing(run.name, wording, run)
    split, scores = headline_scores(run, winner)
    questions = Questions(run.record.definition.data, split, winner.phase.stage == "pretrain")
    return Standing(run.name, wording, run, winner, questions, scores)
