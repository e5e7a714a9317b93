"""`--refit`: trains the winning settings once more, on train and dev together.

Nothing is then held out, so the model takes its threshold, its calibration and its dev figures from its source trial.
"""

import itertools
from dataclasses import replace
from functools import partial
from pathlib import Path

from pipeline.engine.opening import PhaseOpener, PhaseSpec, gathered
from pipeline.engine.phase import PhaseRun
from pipeline.formatting import counted
from pipeline.plan.parents import parents_of
from pipeline.plan.planning import Plan
from pipeline.scheduling.costs import PhaseBudget
from pipeline.store.overlap import has_learned_dev
from pipeline.store.runs import Run
from pipeline.store.trials import TrialRecord, Trials, winners_key
from trainables.core.cache import cached
from trainables.core.checksums import check_saved, find_damage, fingerprint, write_checksums
from trainables.core.errors import Damaged
from trainables.core.reports import Report
from trainables.core.stage import find_stage
from trainables.core.storage import atomic_write
from trainables.datasets.dataset import ALL_LABELS, Dataset, write_splits
from trainables.inference.answering import spans_on_dev
from trainables.models.config import ModelRecord
from trainables.scoring.calibration import Calibration
from trainables.scoring.spans import NBestSpans

REFIT = "refit"
TIME_SHARE = 0.5
"""A refit's share of `--hours`, as a share of the last phase's."""
PLACEHOLDER_DEV_QUESTIONS = 8
"""The size of a refit's dev split. A stage ends by scoring dev, which tells nothing once dev is trained on."""


def open_refit(opener: PhaseOpener, source: TrialRecord, searched: Trials, budget: PhaseBudget | None) -> PhaseRun:
    """Opens the one trial that refits `source`, for as many passes over the data as its kept weights had."""
    plan, stage = opener.plan, find_stage(source.phase.stage)
    counts = {name: each["questions"] for name, each in plan.run.record.data_counts.items()}
    examples = round(_examples_kept(source) * (counts["train"] + counts["dev"]) / counts["train"])
    config = gathered(source.config, stage) | {"examples": max(1, examples), "keep_best": False, "evaluate_every": None}
    if "examples_share" in config:  # The examples that were kept are that share already.
        config["examples_share"] = 1.0
    settings = plan.search.phases[source.phase.name].model_copy(update={"trials": 1, "space": {}, "first_rung": None})
    parents = parents_of(settings, plan.run, searched, plan.in_other_runs)
    study, take_over = f"{REFIT}-of-{winners_key(searched)}", partial(_take_over, plan, source)
    spec = PhaseSpec(REFIT, study, settings, stage.config_type(**config), parents, adjust_report=take_over)
    opener = replace(opener, plan=replace(plan, dataset=with_dev_in_train(plan.dataset, plan.run.storage / "cache")))
    # A refit that --hours ended too early is made again in a new study, as there may be more time now.
    for attempt in itertools.count(2):
        phase = opener.open(spec, budget)
        if not any(_is_too_short(trial, source) for trial in phase.study.trials.values()):
            break
        spec = replace(spec, study=f"{study}-{attempt}")
    return phase


def why_not_kept(refit: TrialRecord, source: TrialRecord) -> str | None:
    """Says why a refit cannot take its source's place, if it cannot."""
    if refit.state != "complete":
        return f"the refit {refit.state} ({refit.error.partition(chr(10))[0]})"
    if _is_too_short(refit, source):
        return f"--hours cut the refit short at {counted(refit.examples, 'example')}"
    return None


def _is_too_short(refit: TrialRecord, source: TrialRecord) -> bool:
    return refit.is_cut_short and refit.examples < _examples_kept(source)


def _take_over(plan: Plan, source: TrialRecord, refit: TrialRecord, report: Report) -> Report:
    """Gives a refit that completes the threshold, the calibration, the dev spans and the dev figures of its source."""
    if report.kind != "complete":
        return report
    model = plan.run.existing_model(source.phase.study, source.number)
    spans = spans_on_dev(model, plan.dataset, plan.run.storage / "cache")
    threshold, calibration = ModelRecord.read(model).threshold, Calibration.read_if_present(model)
    lend_held_out_fit(plan, refit, spans, "dev", calibration, threshold=threshold)
    training = {name: x for name, x in report.metrics.items() if name.startswith(("train_", "kept_"))}
    return replace(report, metrics=source.metrics | training)


def lend_held_out_fit(
    plan: Plan, trial: TrialRecord, spans: NBestSpans, split: str, calibration: Calibration | None, **rule: float | bool
) -> None:
    """Gives a model that has learned a split the spans of models that have not, and what was fitted to those spans."""
    own = plan.run.trial_folder(trial.phase.study, trial.number)
    check_saved(own.model)
    ModelRecord.read(own.model).with_rule(**rule).write(own.model)
    if calibration:
        calibration.write(own.model)
    with atomic_write(own.dev_spans) as draft:
        spans.save(draft, plan.dataset.split(split), plan.dataset.key_of(split))
    write_checksums(own)


def check_borrowed_spans(run: Run, trial: TrialRecord) -> None:
    """Raises if a refit or an average has lost the spans that it took over. It learned dev, so must not answer it."""
    if has_learned_dev(run, trial):
        folder = run.trial_folder(trial.phase.study, trial.number)
        fault = find_damage(folder, folder.dev_spans) if folder.dev_spans.exists() else f"{folder.dev_spans} is missing"
        if fault:
            is_refit = trial.phase.name == REFIT
            remedy = "Copy the one of the trial that was refitted over it" if is_refit else "Restore it from a copy"
            raise Damaged(f"{fault}. {remedy}, or pass another --name.")


def _examples_kept(trial: TrialRecord) -> float:
    return trial.metrics.get("kept_examples", trial.examples)


def with_dev_in_train(dataset: Dataset, cache: Path) -> Dataset:
    """Returns the data set whose train split holds all labels, and whose dev split is only a placeholder."""

    def build(folder: Path) -> None:
        placeholder = dataset.split("dev").cut(PLACEHOLDER_DEV_QUESTIONS)
        write_splits({"train": dataset.split(ALL_LABELS), "dev": placeholder}, folder)

    return Dataset(cached(cache / f"data-{fingerprint([REFIT, dataset.key])}", build))
