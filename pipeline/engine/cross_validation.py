"""Cross-validates the winning settings on small data, and averages the models that this trains into the winner.

Dev is the first fold, and the search has already trained a model without it. Train is divided by article into the
other folds, and each is held out from one more training, which learns from dev too. So every label is answered by a
model that never saw it. Those answers give the average its scores, its threshold and its calibration, while its weights
have learned from all labels.
"""

import itertools
import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from pipeline.engine.opening import PhaseOpener, PhaseSpec, gathered
from pipeline.engine.refit import lend_held_out_fit, with_dev_in_train
from pipeline.engine.soup import AVERAGE, can_be_averaged, soup_spec
from pipeline.formatting import counted
from pipeline.plan.parents import parents_of
from pipeline.plan.planning import Plan
from pipeline.scheduling.costs import PhaseBudget, fit_folds
from pipeline.scheduling.promotion import Promotion
from pipeline.scheduling.rules import may_fill_time
from pipeline.store.record import Folds
from pipeline.store.study import has_trials
from pipeline.store.trials import TrialRecord, Trials, winners_key
from pipeline.store.winner import FOLD, best_untrained
from search_spaces.schema import ancestors
from trainables.core.cache import cached
from trainables.core.checksums import fingerprint
from trainables.core.job import Job
from trainables.core.reports import Report
from trainables.core.stage import find_stage
from trainables.datasets.dataset import ALL_LABELS, Dataset, write_splits
from trainables.datasets.examples import Split
from trainables.datasets.splitting import articles_of
from trainables.inference.answering import spans_on_dev
from trainables.scoring.calibration import Calibration
from trainables.scoring.spans import NBestSpans, choose_decoding

EXPLORING_SHARE = 0.42
"""The share of the last phase's time that its own trials get. The folds get the rest."""
EXPLORING_TRIALS = 8
"""The most trials that a search sized by its hours gets on small data. So few dev questions cannot rank more."""
FEWEST_LABELS, MOST_LABELS = 50, 1000
"""The sizes of train and dev together that are cross-validated. With more, the folds take time that training needs."""
FEWEST_PASSES = 1.5
"""With time for fewer passes in each model, one longer training is the better use of it."""
TIMING_QUESTIONS = 16
"""A fold has no rungs, and scores only so many questions to learn how long its last evaluation will take."""
NO_TIME = (
    "note: there is too little time to cross-validate, so only dev chooses the winner. A new run with more --hours, or "
    "with a smaller model, learns from all of train and dev and is judged on all of them."
)


def has_few_labels(plan: Plan) -> bool:
    """Says whether the data is of a size that is cross-validated, where the stage and the time allow it."""
    return FEWEST_LABELS <= _labels(plan) <= MOST_LABELS


def _labels(plan: Plan) -> int:
    return sum(plan.run.record.data_counts[split]["questions"] for split in ("train", "dev"))


def with_few_trials(plan: Plan) -> Plan:
    """Returns the plan with a number of trials in place of `auto`, if the data is small."""
    is_open = list(plan.search.phases.values())[-1].trials == "auto"
    return _with_race_changed(plan, trials=EXPLORING_TRIALS) if is_open and _labels(plan) <= MOST_LABELS else plan


def without_race(plan: Plan) -> Plan:
    """Returns the plan with no race in its last phase. Cross-validation needs a few short trials, side by side."""
    return _with_race_changed(plan, pruner=Promotion.name)


def _with_race_changed(plan: Plan, **changes: object) -> Plan:
    """Returns the plan with these changes to its last phase, if that is a race of models that can be averaged."""
    name, last = list(plan.search.phases.items())[-1]
    if not (may_fill_time(last) and find_stage(last.stage).can_be_averaged):
        return plan
    phases = plan.search.phases | {name: last.model_copy(update=changes)}
    return replace(plan, search=plan.search.model_copy(update={"phases": phases}))


def is_worthwhile(opener: PhaseOpener, name: str, searched: Trials, whole: PhaseBudget | None) -> bool:
    """Says whether the phase `name` is to be cross-validated, given the `whole` time of its trials and its folds."""
    plan = opener.plan
    train, dev = (plan.run.record.data_counts[split]["questions"] for split in ("train", "dev"))
    if not (has_few_labels(plan) and can_be_averaged(plan, name, searched)):
        return False
    if _has_trained_before(plan, name) or len(articles_of(plan.dataset.split("train"))) < 2:
        return False
    if whole is None:
        return True
    # Every label has to be answered too, which on long documents can take longer than a training.
    reader = best_untrained(searched)
    left = replace(whole, start=whole.start + (reader.seconds * train / dev if reader else 0.0))
    in_time, in_full = (
        opener.fitted(name, searched, each).examples for each in (left.first_part(EXPLORING_SHARE), None)
    )
    return in_time >= _fewest_examples(plan, name, in_full)


def _fewest_examples(plan: Plan, name: str, in_full: int) -> int:
    """Returns the examples of `FEWEST_PASSES`, or of a trial with no time limit, `in_full`, if that is shorter."""
    train = plan.run.record.data_counts["train"]["questions"]
    # A pass counts windows, of which a question may have many.
    one_pass = max(train, in_full / plan.search.phases[name].config["max_epochs"])
    return round(min(in_full, FEWEST_PASSES * one_pass))


def _has_trained_before(plan: Plan, name: str) -> bool:
    """Says whether a phase builds on one that trains. A start that has seen a fold makes its answers worthless."""
    phases = plan.search.phases
    earlier = (find_stage(phases[str(origin.phase)].stage) for origin in ancestors(phases, name) if not origin.run)
    return not all(stage.is_untrained for stage in earlier)


def divide_into_folds(train: Split, count: int) -> list[frozenset[str]]:
    """Deals the articles out to folds of about equal size, the largest article first."""
    sizes = Counter(train.contexts[question.context].article for question in train.questions)
    folds: list[Counter[str]] = [Counter() for _ in range(count)]
    for article in sorted(sizes, key=lambda article: (-sizes[article], article)):
        min(folds, key=Counter.total)[article] = sizes[article]
    return [frozenset(fold) for fold in folds]


def plan_folds(opener: PhaseOpener, source: TrialRecord, searched: Trials, budget: PhaseBudget | None) -> Folds | None:
    """Chooses how many folds to train with the settings of `source`, and for how long. None if too few would fit."""
    plan, name = opener.plan, source.phase.name
    train, dev = (plan.run.record.data_counts[split]["questions"] for split in ("train", "dev"))
    kept, share = source.metrics.get("kept_examples", source.examples), source.config["examples_share"]
    in_full = opener.fitted(name, searched, None).examples
    # Only a trial that the time held back may grow, and no further than its settings allow.
    longest = kept if kept < source.examples else max(kept, share * in_full)
    # So few dev questions often prefer a short trial by luck, which must not make every fold as short.
    is_short_by_chance = "examples_share" in source.params or source.is_cut_short
    fewest = _fewest_examples(plan, name, in_full) if is_short_by_chance else 0
    seconds = budget.deadline - time.time() if budget else math.inf
    workers = opener.workers(plan.search.phases[name]).at_once
    most = len(articles_of(plan.dataset.split("train")))
    if not (fitted := fit_folds(source, max(source.examples, fewest), seconds, workers, most, train / dev)):
        return None
    count, affordable = fitted
    learned_share = (dev + train - train / count) / train
    allowed = min(learned_share * max(longest if budget else kept, fewest), plan.search.phases[name].config["examples"])
    # Folds that came to nothing are tried again in a new study, as there may be more time now.
    names = (f"{FOLD}-of-{winners_key(searched)}-{attempt}" for attempt in itertools.count(1))
    study = next(name for name in names if not has_trials(opener.storage, name))
    return Folds(
        study=study, count=count, examples=max(1, round(min(affordable, allowed))), winners=winners_key(searched)
    )


def folds_spec(opener: PhaseOpener, source: TrialRecord, searched: Trials, folds: Folds) -> PhaseSpec:
    """Specifies one trial for each fold. They have the workers that `source` had, so that its speed holds for them."""
    plan, stage = opener.plan, find_stage(source.phase.stage)
    own = plan.search.phases[source.phase.name]
    changes = {"trials": folds.count, "space": {}, "first_rung": None, "keep_models": folds.count}
    settings = own.model_copy(update=changes | {"cpus_per_trial": opener.workers(own).cpus})
    length = {"examples": folds.examples, "examples_share": 1.0, "keep_best": False, "evaluate_every": None}
    config = stage.config_type(**gathered(source.config, stage) | length | {"rung_questions": TIMING_QUESTIONS})

    def adjust_job(trial: TrialRecord, job: Job) -> Job:
        dataset = _fold_dataset(plan, folds.count, trial.number)
        # Models that differ more make a better average, so each also takes its data in another order.
        return replace(job, trial=replace(job.trial, dataset=dataset, seed=job.trial.seed + 1 + trial.number))

    parents = parents_of(settings, plan.run, searched, plan.in_other_runs)
    return PhaseSpec(FOLD, folds.study, settings, config, parents, adjust_job, needs_all=True)


def why_not_averaged(trials: Sequence[TrialRecord]) -> str | None:
    """Says why these folds, or the trial that averaged them, cannot make a winner, if they cannot."""
    if not trials:
        return "--hours leaves no time for the folds"
    for trial in trials:
        if trial.state != "complete":
            return f"{trial.name} {trial.state} ({trial.error.partition(chr(10))[0]})"
        if trial.examples < trial.length / 2:
            return f"--hours cut {trial.name} short at {counted(trial.examples, 'example')}"
    return None


def average_spec(opener: PhaseOpener, members: Sequence[TrialRecord], folds: Sequence[TrialRecord]) -> PhaseSpec:
    """Specifies the one trial that averages the search's `members`, of which the first is the best, and the folds."""
    plan = opener.plan

    def adjust_job(_: TrialRecord, job: Job) -> Job:
        return replace(job, trial=replace(job.trial, dataset=with_dev_in_train(plan.dataset, job.trial.cache)))

    spec = soup_spec(opener, [*members, *folds], AVERAGE)
    return replace(spec, adjust_job=adjust_job, adjust_report=partial(_fit, plan, members[0], folds))


def _fit(plan: Plan, source: TrialRecord, folds: Sequence[TrialRecord], average: TrialRecord, report: Report) -> Report:
    """Scores a complete average by the held-out answers, and fits its decoding, threshold and calibration to them."""
    if report.kind != "complete":
        return report
    labels, spans = plan.dataset.split(ALL_LABELS), _held_out_spans(plan, source, folds)
    spans, expected_f1 = choose_decoding(spans, labels) if source.phase.rank_by == "f1" else (spans, False)
    metrics, fitted = spans.metrics(labels), Calibration.fit(spans, labels)
    lend_held_out_fit(plan, average, spans, ALL_LABELS, fitted, threshold=metrics["threshold"], expected_f1=expected_f1)
    cost = {name: report.metrics[name] for name in ("megabytes", "latency_ms")}
    return replace(report, metrics=source.metrics | metrics | cost | {"kept_examples": report.examples})


def _held_out_spans(plan: Plan, source: TrialRecord, folds: Sequence[TrialRecord]) -> NBestSpans:
    """Returns, for each question of train and then of dev, the spans of the model that did not learn from it."""
    train, cache = plan.dataset.split("train"), plan.run.storage / "cache"
    datasets = [*(_fold_dataset(plan, len(folds), trial.number) for trial in folds), plan.dataset]
    models = [plan.run.existing_model(trial.phase.study, trial.number) for trial in (*folds, source)]
    spans = NBestSpans.joined([spans_on_dev(model, data, cache) for model, data in zip(models, datasets, strict=True)])
    fold_of = {article: at for at, fold in enumerate(divide_into_folds(train, len(folds))) for article in fold}
    origins = [fold_of[train.contexts[question.context].article] for question in train.questions]
    origins += [len(folds)] * (len(spans.questions) - len(origins))
    # The spans stand fold after fold, which is the order that a stable sort by fold gives the questions.
    return NBestSpans.joined([spans.select(np.argsort(np.argsort(origins, kind="stable")))])


def _fold_dataset(plan: Plan, count: int, number: int) -> Dataset:
    """Returns the data set whose dev split is this fold of train, and whose train split is all other articles."""

    def build(folder: Path) -> None:
        train, labels = plan.dataset.split("train"), plan.dataset.split(ALL_LABELS)
        fold = divide_into_folds(train, count)[number]
        learned = labels.select(q for q in labels.questions if labels.contexts[q.context].article not in fold)
        held_out = train.select(q for q in train.questions if train.contexts[q.context].article in fold)
        write_splits({"train": learned, "dev": held_out}, folder)

    key = fingerprint([FOLD, plan.dataset.key, count, number])
    return Dataset(cached(plan.run.storage / "cache" / f"data-{key}", build))
