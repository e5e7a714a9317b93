"""The winner and the models that it is compared with, each with its F1 on every split where that is known."""

from collections.abc import Iterator
from typing import NamedTuple

from pipeline.store.front import name_of, teacher_of
from pipeline.store.overlap import has_learned_dev, scored_on
from pipeline.store.runs import Run
from pipeline.store.trials import TrialRecord, Trials
from pipeline.store.verdict import Gain, Verdict
from pipeline.store.winner import (
    Winner,
    best_input,
    best_trained,
    best_untrained,
    current_verdict,
    final_trial,
    input_name,
    rescored,
)


class Contender(NamedTuple):
    """A model in the role that it has in the verdict, with its F1 by split."""

    role: str
    name: str
    f1: dict[str, float]
    latency_ms: float | None = None
    """Only in a run that trades F1 for speed. Elsewhere each phase times its models on another share of the machine."""


def contenders(run: Run, phases: Trials, best: Winner) -> list[Contender]:
    """Returns the winner and then its baselines, the most telling one first, with F1 only where the winner has one.

    A refit that has no test score has none at all, and then the trial that it repeats stands first.
    """
    on_test, verdict, found = f1_on_test(run, phases), current_verdict(run, phases), dict[str, Contender]()
    trained = best_trained(run, phases)
    is_timed_alike = trained is not None and trained.phase.trades_for_speed
    for role, name, trial in (("Winner" if verdict else "Best so far", best.name, best), *_baselines(run, phases)):
        # A refit has only borrowed its dev figures.
        is_refit = has_learned_dev(run, trial) and scored_on(run, trial) == "dev"
        f1 = {} if is_refit else {scored_on(run, trial): trial.metrics["f1"]}
        if (final := final_trial(run, phases)) and (again := rescored(run, trial, final)) is not trial:
            f1[scored_on(run, final)] = again.metrics["f1"]
        f1 |= {"test": on_test[trial.key]} if trial.key in on_test else {}
        found.setdefault(
            trial.key, Contender(role, name, f1, trial.metrics.get("latency_ms") if is_timed_alike else None)
        )
    own = {scored_on(run, best): best.metrics, "test": run.record.test_scores.get(best.key, {})}
    floor = {split: metrics["abstain_f1"] for split, metrics in own.items() if metrics.get("abstain_f1")}
    models = [*found.values(), Contender("Always abstaining", "", floor)]
    first = models[0] if models[0].f1 else next(model for model in models if model.name == best.made_from[0])
    others = (
        model._replace(f1={split: f1 for split, f1 in model.f1.items() if split in first.f1})
        for model in models
        if model is not first
    )
    return [first, *(model for model in others if model.f1)]


def f1_on_test(run: Run, phases: Trials) -> dict[str, float]:
    """Returns the F1 on test of each winner and of each model that the verdict scored there, by the trial's key."""
    verdict, trained = current_verdict(run, phases), best_trained(run, phases)
    compared = _compared(run, phases, verdict, trained) if verdict and trained else ()
    found = {trial.key: f1 for trial, f1, gain in compared if trial and gain.split == "test"}
    return found | {key: metrics["f1"] for key, metrics in run.record.test_scores.items() if "f1" in metrics}


def _baselines(run: Run, phases: Trials) -> Iterator[tuple[str, str, TrialRecord]]:
    """Yields the role, the name and the trial of each model that the winner may be compared with."""
    trained, verdict = best_trained(run, phases), current_verdict(run, phases)
    assert trained is not None
    if trained.phase.trades_for_speed:
        if trained.phase.parents:
            yield "Teacher", name_of(teacher := teacher_of(phases, trained)), teacher
        if download := verdict and _fast_download(phases, verdict):
            yield "Downloaded model", name_of(download), download
    else:
        if download := best_untrained(phases):
            yield "Downloaded model", download.config["model"], download
        if start := best_input(run, phases):
            yield "Model that it builds on", input_name(start), start
    if (default := _default(trained, phases)) and not trained.phase.is_untrained:
        yield "Default settings", default.name, default
    yield "Best single trial", trained.name, trained
    if final := final_trial(run, phases):
        yield "Best trained model", final.name, final


def _compared(
    run: Run, phases: Trials, verdict: Verdict, trained: TrialRecord
) -> Iterator[tuple[TrialRecord | None, float, Gain]]:
    """Yields each baseline of a verdict, with its F1 and the comparison that this is from."""
    if verdict.untrained:
        yield best_untrained(phases), verdict.untrained.start_f1, verdict.untrained
    if verdict.input:
        yield best_input(run, phases), verdict.input.start_f1, verdict.input
    if speed := verdict.speed:
        yield teacher_of(phases, trained), speed.teacher.rival_f1, speed.teacher
        if speed.download:
            yield _fast_download(phases, verdict), speed.download.rival_f1, speed.download
    if verdict.default and not verdict.seeds:  # The figures of reruns are no trial's own.
        yield _default(trained, phases), verdict.default.default_f1, verdict.default
        if added := verdict.default.added:
            yield trained, added.best_f1, added


def _default(trained: TrialRecord, phases: Trials) -> TrialRecord | None:
    return next(
        (trial for trial in phases[trained.phase.name] if trial.number == 0 and trial.state == "complete"), None
    )


def _fast_download(phases: Trials, verdict: Verdict) -> TrialRecord | None:
    """Returns the download that a verdict sets beside a student."""
    rival = verdict.speed and verdict.speed.download
    downloads = (trial for trials in phases.values() for trial in trials if trial.phase.is_untrained)
    return next((trial for trial in downloads if rival and name_of(trial) == rival.model), None)
