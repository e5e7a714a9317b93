"""`--refit`: the winning settings once more, on train and dev together."""

import itertools
from dataclasses import replace
from pathlib import Path

import optuna

from pipeline.engine.budget import Allowance
from pipeline.engine.per_input import gathered
from pipeline.engine.phase import Listener, PhaseRun
from pipeline.plan.planning import Plan
from pipeline.store.runs import Run
from pipeline.store.study import PhaseStudy
from pipeline.store.trials import PhaseInfo, TrialRecord, Trials, winners_key
from trainables.core.errors import Damaged
from trainables.core.registry import find_stage
from trainables.core.reports import Report
from trainables.core.sealing import check_saved, fault_in, seal
from trainables.core.settings import StageConfig
from trainables.core.storage import cached, fingerprint, publishing
from trainables.datasets.dataset import Dataset, write_splits
from trainables.models.kinds import ModelRecord
from trainables.scoring.calibration import Calibration

REFIT = "refit"
TIME_SHARE = 0.5
"""Of the last phase's."""
TOKEN_DEV_QUESTIONS = 8
"""A stage ends by scoring dev, which tells nothing once dev is trained on."""


class Refit(PhaseRun):
    """Nothing is held out, so its model takes its threshold, its calibration and its dev figures from `source`."""

    def __init__(
        self,
        plan: Plan,
        source: TrialRecord,
        searched: Trials,
        storage: optuna.storages.BaseStorage,
        listener: Listener,
        allowance: Allowance | None,
    ) -> None:
        self._source, self._run, self._study_name = source, plan.run, f"{REFIT}-of-{winners_key(searched)}"
        self._storage, self._source_data = storage, plan.dataset
        counts = {name: each["questions"] for name, each in plan.run.record.data_counts.items()}
        # As many passes over the data as the winning weights had.
        examples = round(_examples_kept(source) * (counts["train"] + counts["dev"]) / counts["train"])
        config = gathered(source.config, find_stage(source.phase.stage))
        config |= {"examples": max(1, examples), "keep_best": False, "evaluate_every": None}
        if "examples_share" in config:  # the examples that were kept are that share already
            config["examples_share"] = 1.0
        changes = {"trials": 1, "config": config, "space": {}, "first_rung": None}
        phases = plan.search.phases | {REFIT: plan.search.phases[source.phase.name].model_copy(update=changes)}
        dataset = _with_dev_in_train(plan.dataset, plan.run.storage / "cache")
        plan = replace(plan, search=plan.search.model_copy(update={"phases": phases}), dataset=dataset)
        super().__init__(plan, REFIT, searched, storage, listener, allowance)

    def _described(self, info: PhaseInfo) -> PhaseInfo:
        """A refit that `--hours` ended too early is made again in a new study, as there may be more time now."""
        names = (self._study_name + (f"-{number}" if number > 1 else "") for number in itertools.count(1))
        studies = (PhaseStudy.open(self._storage, replace(info, study=name)) for name in names)
        return next(study.info for study in studies if not any(map(self._is_too_short, study.trials.values())))

    def _fitted_config(self, *_: object, **__: object) -> StageConfig:
        """Its length follows from the source's, and is not fitted to the data or the time again."""
        return self._stage.config_type(**self.phase.config)

    def record(self, number: int, report: Report) -> bool:
        if report.kind == "complete":
            self._take_over_from_source(number)
            own = {name: x for name, x in report.metrics.items() if name.startswith(("train_", "kept_"))}
            report = replace(report, metrics=self._source.metrics | own)
        return super().record(number, report)

    def why_not_kept(self) -> str | None:
        trial = self.study.trials[0]
        if trial.state != "complete":
            return f"the refit {trial.state} ({trial.error.partition(chr(10))[0]})"
        if self._is_too_short(trial):
            return f"--hours cut the refit short at {trial.examples:,} examples"
        return None

    def _is_too_short(self, trial: TrialRecord) -> bool:
        return trial.is_cut_short and trial.examples < _examples_kept(self._source)

    def _take_over_from_source(self, number: int) -> None:
        from trainables.inference.answering import dev_predictions  # slow to import

        source = self._run.existing_model(self._source.phase.study, self._source.number)
        spans = dev_predictions(source, self._source_data, self._run.storage / "cache")
        own = self._run.trial_folder(self.study.info.study, number)
        check_saved(own.model)
        record = ModelRecord.read(own.model)
        threshold = ModelRecord.read(source).threshold
        replace(record, rule={**(record.rule or {}), "threshold": threshold}).write(own.model)
        if calibration := Calibration.read(source):
            calibration.write(own.model)
        with publishing(own.dev_spans) as draft:
            spans.save(draft, self._source_data.split("dev"), self._source_data.key)
        seal(own)


def check_borrowed_spans(run: Run, trial: TrialRecord) -> None:
    """A refit was trained on dev, so it must not answer dev itself in place of the spans that it took over."""
    if trial.phase.study.startswith(f"{REFIT}-of-"):
        folder = run.trial_folder(trial.phase.study, trial.number)
        if (
            fault := fault_in(folder, folder.dev_spans)
            if folder.dev_spans.exists()
            else f"{folder.dev_spans} is missing"
        ):
            raise Damaged(f"{fault}. Copy the one of the trial that was refitted over it, or pass another --name.")


def _examples_kept(trial: TrialRecord) -> float:
    return trial.metrics.get("kept_examples", trial.examples)


def _with_dev_in_train(dataset: Dataset, cache: Path) -> Dataset:
    def build(folder: Path) -> None:
        train, dev = dataset.split("train"), dataset.split("dev")
        added = [replace(question, context=question.context + len(train.contexts)) for question in dev.questions]
        both = replace(train, contexts=[*train.contexts, *dev.contexts], questions=[*train.questions, *added])
        write_splits({"train": both, "dev": dev.cut(TOKEN_DEV_QUESTIONS)}, folder)

    return Dataset(cached(cache / f"data-{fingerprint([REFIT, dataset.key])}", build))
