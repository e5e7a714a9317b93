"""Reads what the report shows: a run's phases and trials, and its winner's answers on dev."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from pipeline.report.panels import Key, evenly_chosen
from pipeline.store.overlap import scored_on
from pipeline.store.runs import Run
from pipeline.store.trials import STATE_ORDER, TrialRecord, Trials, best_complete
from pipeline.store.verdict import Verdict
from pipeline.store.winner import Winner, current_verdict, run_winner, trials_outside_phases
from search_spaces.schema import Dimension
from trainables.core.checksums import find_damage
from trainables.core.errors import InputError
from trainables.core.stage import BUILT_IN
from trainables.datasets.examples import Split, fixed_subset
from trainables.inference.answering import saved_spans
from trainables.scoring.calibration import Calibration
from trainables.scoring.confidence import Confidence
from trainables.scoring.metrics import Choices, Outcome
from trainables.scoring.spans import NBestSpans

MOST_TRIALS_DRAWN = 120
ROLES = ("winner", "default", *STATE_ORDER)
READ_ERRORS = (OSError, ValueError, KeyError, TypeError, InputError)


@dataclass(frozen=True)
class PhaseResults:
    """A phase's search space and its trials."""

    run: Run
    name: str
    space: Mapping[str, Dimension]
    trials: Sequence[TrialRecord]
    """The trials, best first. There are none until the phase begins."""

    @cached_property
    def best(self) -> TrialRecord | None:
        """The phase's best complete trial, if it has one."""
        return best_complete(self.trials)

    def role(self, trial: TrialRecord) -> str:
        """Returns what a trial is coloured as: "winner", "default", or else its state."""
        return "winner" if trial is self.best else "default" if trial.number == 0 else trial.state

    def legend(self, trials: Sequence[TrialRecord], shape: str = "line") -> list[Key]:
        """Returns a legend entry for each role that these trials have."""
        labels = {"winner": f"best: trial {self.best.number}" if self.best else "", "default": "defaults: trial 0"}
        labels["pruned"] = "pruned: stopped early"
        labels["running"] = "running or paused" if any(trial.is_paused for trial in trials) else "running"
        present = set(map(self.role, trials))
        return [Key(labels.get(role, role), role, shape) for role in ROLES if role in present]

    def drawn(self, trials: Sequence[TrialRecord]) -> tuple[list[TrialRecord], str]:
        """Chooses as many of the trials as a chart can show, and returns them with a note if some are left out.

        They come in drawing order, so the winner is last and lies on top.
        """
        kept = {0, *(trial.number for trial in evenly_chosen(trials, MOST_TRIALS_DRAWN))}
        chosen = [trial for trial in reversed(trials) if trial.number in kept]
        chosen.sort(key=lambda trial: -ROLES.index(self.role(trial)))
        note = f" Drawn: {len(chosen)} of {len(trials):,} trials, evenly from best to worst."
        return chosen, note if len(chosen) < len(trials) else ""


@dataclass(frozen=True)
class RunResults:
    """A run with its phases' trials and its winner, from which every section of the page is made."""

    run: Run
    phases: Sequence[PhaseResults]
    with_final: Sequence[PhaseResults]
    """The phases, and then as phases of their own the best input from another run and a kept finalist."""
    best: Winner | None
    """The run's winner. It may be of an earlier phase than the last, or of none."""

    @classmethod
    def of(cls, run: Run, trials: Mapping[str, Sequence[TrialRecord]]) -> "RunResults":
        """Gathers a run's results from the ranked trials of each phase that has begun."""
        defined = run.record.definition.phases
        phases = [PhaseResults(run, name, each.space, trials.get(name, [])) for name, each in defined.items()]
        others = [PhaseResults(run, each.phase.name, {}, [each]) for each in trials_outside_phases(run, trials)]
        return cls(run, phases, phases + others, run_winner(run, trials))

    @property
    def trials(self) -> list[TrialRecord]:
        """All trials of the run, including those outside its phases."""
        return [trial for phase in self.with_final for trial in phase.trials]

    @property
    def by_phase(self) -> Trials:
        """The trials of each phase, best first."""
        return {phase.name: phase.trials for phase in self.phases}

    @property
    def verdict(self) -> Verdict | None:
        """The verdict, or None while the run is unfinished."""
        return current_verdict(self.run, self.by_phase) if self.best else None


class NoAnswers(Exception):
    """The winner's answers on dev are not available. The message tells the page's reader why."""


@dataclass(frozen=True)
class DevAnswers:
    """The winner's answers to the dev questions, with the threshold at which it abstains."""

    label: str
    """What the page calls these questions: "dev", or "held-out" for a cross-validated average."""
    split: Split
    predictions: NBestSpans
    choices: Choices
    threshold: float
    confidence: Confidence

    @cached_property
    def outcomes(self) -> list[Outcome]:
        """The score of each dev question at the winner's threshold."""
        return self.choices.at(self.threshold)


def load_answers(run: Run, best: TrialRecord) -> DevAnswers:
    """Reads the spans that the winner saved on dev, and the questions that they answer, or raises `NoAnswers`."""
    folder = run.trial_folder(best.phase.study, best.number)
    spans = folder.dev_spans
    if best.phase.stage == "pretrain":
        raise NoAnswers("The last phase only pretrains, so its model answers no questions.")
    try:
        if not spans.exists() and best.phase.stage not in BUILT_IN:
            raise NoAnswers(f"{best.phase.stage} is a stage of your own, which reports scores but not its answers.")
        if not spans.exists():
            raise NoAnswers(f"The winner's {spans.name} is gone from the run's storage, or that is not mounted here.")
        if not (dataset := run.dataset).folder.exists():
            raise NoAnswers("The data is no longer in the run's storage. Repeat the run's command to read it again.")
        name = scored_on(run, best)
        split, predictions = dataset.split(name), saved_spans(folder, dataset.key_of(name))
        if fault := find_damage(folder, folder.model / Calibration.file_name):
            raise NoAnswers(f"{fault}. Restore it from a copy.")
        calibration = Calibration.read_if_present(folder.model)
    except READ_ERRORS as error:
        raise NoAnswers(f"The winner's {spans.name} or the cached data cannot be read ({error}).") from error
    if predictions is None or len(predictions.questions) != len(split.questions):
        raise NoAnswers(f"The winner's {spans.name} is not about this run's dev questions.")
    choices = predictions.choices(split)
    threshold = best.metrics["threshold"] if "threshold" in best.metrics else choices.fit_threshold()
    label = "dev" if name == "dev" else "held-out"
    return DevAnswers(label, split, predictions, choices, threshold, Confidence(threshold, calibration))


def scores_on_part_of_dev(run: Run, trials: Iterable[TrialRecord], questions: int) -> dict[int, dict[str, float]]:
    """Scores complete trials on the questions that rungs score, by their numbers. It takes their saved spans."""
    scores: dict[int, dict[str, float]] = {}
    dev = cache(lambda: run.dataset.split("dev"))
    for trial in trials:
        folder = run.trial_folder(trial.phase.study, trial.number)
        with suppress(*READ_ERRORS):
            if folder.dev_spans.exists() and (spans := saved_spans(folder, run.dataset.key)):
                rows = np.array(fixed_subset(len(spans.questions), questions))
                scores[trial.number] = spans.select(rows).metrics(dev())
    return scores
