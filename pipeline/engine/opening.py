"""Puts a phase together before it runs: its inputs, its study, its points, its scheduler and its jobs."""

import gc
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import optuna

from pipeline.engine.phase import Listener, PhaseRun
from pipeline.engine.sampler import Points, Sampler
from pipeline.formatting import counted
from pipeline.notices import notify
from pipeline.plan.machine import Sharing, trial_memory
from pipeline.plan.parents import Parent, models_needed, parents_of
from pipeline.plan.planning import Plan
from pipeline.plan.starts import conditions_with_starts
from pipeline.scheduling.costs import SPARE_LENGTH, PhaseBudget, rung_evaluation_cost
from pipeline.scheduling.rules import can_pause, may_fill_time, rungs_of, scheduler_for
from pipeline.store.cleanup import keep_as_input, uses_folder
from pipeline.store.study import PhaseStudy, has_trials
from pipeline.store.trials import PhaseInfo, TrialRecord, Trials
from search_spaces.schema import MOST_AUTO_TRIALS, Conditions, Phase, conditions_of
from trainables.core.checksums import fingerprint, folder_fingerprint
from trainables.core.errors import InputError
from trainables.core.hardware import release_freed_memory
from trainables.core.job import Job, examples_a_second
from trainables.core.reports import Report
from trainables.core.settings import StageConfig
from trainables.core.stage import PhaseFacts, Stage, TrialContext, TrialFolder, find_stage
from trainables.core.storage import remove
from trainables.training.config import TRAINING_COST, TrainingConfig

STEPS_TIMED, PRETRAINED_STEPS_TIMED = 100, 40
"""The steps of the job that times a phase. A pretrained encoder gets fewer, as its steps are slow."""


@dataclass(frozen=True)
class PhaseSpec:
    """What one study is to try. A searched phase, the folds, a finalist and a rerun differ only in this."""

    name: str
    study: str
    settings: Phase
    config: StageConfig
    """Trial 0's config, as it is run."""
    parents: Mapping[str, Parent]
    """The model behind each of the stage's inputs."""
    adjust_job: Callable[[TrialRecord, Job], Job] = lambda _, job: job
    adjust_report: Callable[[TrialRecord, Report], Report] = lambda _, report: report
    is_rerun: bool = False
    needs_all: bool = False
    """Whether every trial must run, however late it is."""
    fills_time: bool = False
    """Whether the trials train until the phase's time ends."""
    varies_seed: bool = False
    """Whether each trial has a seed of its own."""


@dataclass(frozen=True)
class PhaseOpener:
    """Opens the phases of one run, whose studies share a storage and a listener."""

    plan: Plan
    storage: optuna.storages.BaseStorage
    listener: Listener = lambda _phase, _trial: None
    compute: Callable[[Callable[[], float]], float] = lambda work: work()
    """Times a stage where the trials will run."""

    def open_searched(self, name: str, earlier: Trials, budget: PhaseBudget | None = None) -> PhaseRun:
        """Opens a phase of the search file, on the winners of the `earlier` phases."""
        plan, settings = self.plan, self.plan.search.phases[name]
        parents = parents_of(settings, plan.run, earlier, plan.in_other_runs)
        study = f"{name}-{content_key(parents)}" if parents else name
        is_begun = has_trials(self.storage, study)
        may_race = may_fill_time(settings) and not plan.confirm  # Reruns need trials of a known length.
        if is_begun:
            config = find_stage(settings.stage).config_type(**settings.config)
            config = config.fitted_to(plan.dataset.counts()["train"]["questions"])
        else:
            config = self.fitted(name, earlier, None if may_race else budget)
        settings = settings.model_copy(update={"keep_models": models_needed(plan.search, name)})
        spec = PhaseSpec(name, study, settings, config, parents, varies_seed=find_stage(settings.stage).can_be_averaged)
        if budget and may_race and not is_begun:
            spec = self._filling_time(spec, budget)
            budget = replace(budget, start=time.time())  # The timing may have had to encode all of the data.
        return self.open(spec, budget)

    def open(self, spec: PhaseSpec, budget: PhaseBudget | None = None) -> PhaseRun:
        """Opens the study of a spec, which may have been begun before."""
        plan, settings, record = self.plan, spec.settings, self.plan.run.record
        for parent in spec.parents.values():
            keep_as_input(parent.model)
        dev_questions = plan.dataset.counts()["dev"]["questions"]
        conditions = conditions_with_starts(settings, plan.resources, spec.parents)
        sampler, info = _describe(spec, conditions, record.definition.seed, dev_questions)
        study = PhaseStudy.open(self.storage, info)
        info = study.info  # A study that was begun before keeps its length and its rungs.
        examples = info.config["examples"]
        rungs = settings.rungs(examples) if info.rungs is None else tuple(info.rungs)
        points = Points(sampler, info.config, record.warm_start.points.get(spec.name, []) if record.warm_start else [])
        # Downloads are only scored, and a later phase chooses among them, so none may be left out.
        tries_all = find_stage(settings.stage).is_untrained and bool(settings.space) and not plan.defaults_only
        at_rung = rung_evaluation_cost(spec.config, dev_questions)
        # A phase that --hours ended stays ended, until --trials exceeds the number that was asked for then.
        ended_at = record.out_of_time.get(info.study, 0)
        return PhaseRun(
            run=plan.run,
            settings=settings,
            study=study,
            points=points,
            scheduler=scheduler_for(settings, rungs, examples, info.promotes, info.fills_time),
            stops=(*rungs, examples),
            finish_cost=1 + spec.config.evaluation_cost(dev_questions) / max(1, at_rung),
            trial_memory=trial_memory(plan, settings),
            most_trials=_most_trials(settings, study, points, tries_all),
            budget=budget,
            tries_all=tries_all or spec.needs_all,
            is_out_of_time=ended_at >= (1 if settings.trials == "auto" else settings.trials),
            is_rerun=spec.is_rerun,
            job_of=partial(self._job, spec, rungs, budget),
            adjust_report=lambda trial, report: _checked(trial, spec.adjust_report(trial, report)),
            listener=self.listener,
        )

    def workers(self, settings: Phase) -> Sharing:
        """Returns how the trials of a phase will share the machines."""
        return self.plan.sharing(settings, trial_memory(self.plan, settings))

    def fitted(self, name: str, earlier: Trials, budget: PhaseBudget | None) -> StageConfig:
        """Returns trial 0's config for a new study, with the length that its stage fits to the data and the time."""
        plan, settings = self.plan, self.plan.search.phases[name]
        stage, parents = find_stage(settings.stage), parents_of(settings, plan.run, earlier, plan.in_other_runs)
        facts = PhaseFacts(
            dataset=plan.dataset,
            cache=plan.run.storage / "cache",
            inputs={role: parent.model for role, parent in parents.items()},
            resources=plan.resources.of_trial(settings.stage, settings.config),
            seconds=budget.seconds if budget else None,
            cpus=self.workers(settings).cpus,
            throughput={role: parent.throughput for role, parent in parents.items()},
            choices={key: values for key, values in settings.space.items() if isinstance(values, list)},
        )
        return stage.fitted(stage.config_type(**settings.config), facts)

    def _filling_time(self, spec: PhaseSpec, budget: PhaseBudget) -> PhaseSpec:
        """Times trial 0, and returns the spec with trials that fill the time, unless they end sooner by themselves."""
        plan, stage, config = self.plan, spec.settings.stage, spec.config
        assert isinstance(config, TrainingConfig)
        notify(f"Timing a few steps of '{spec.name}', to fit its trials to the time.")
        steps = PRETRAINED_STEPS_TIMED if find_stage(stage).is_pretrained else STEPS_TIMED
        short = config.shortened(steps, config.batch_size).model_dump()
        folder = TrialFolder(plan.run.trial_folder(spec.study, 0).path.with_name("timing"))
        job = Job(stage, short, self._context(spec, folder, short), uses=uses_folder(plan.run))
        # A job that fails has no speed. Trial 0 will then report the cause, and other settings may work.
        speed = self.compute(partial(examples_a_second, job, self.workers(spec.settings).cpus))
        remove(folder.path)
        gc.collect()  # A trainer is held in cycles.
        release_freed_memory()
        in_time = speed * (budget.deadline - time.time())
        if not speed or in_time > SPARE_LENGTH * config.examples:
            return spec
        # Scoring dev can take a fifth of the time, and the schedule should end near where the training will.
        in_time -= config.evaluation_cost(plan.dataset.counts()["dev"]["questions"]) / TRAINING_COST
        examples = min(config.examples, max(config.batch_size, round(SPARE_LENGTH * in_time)))
        return replace(spec, config=config.model_copy(update={"examples": examples}), fills_time=True)

    def _context(self, spec: PhaseSpec, folder: TrialFolder, config: Mapping[str, Any]) -> TrialContext:
        """Returns what a job of the phase is given, without rungs or a deadline."""
        plan = self.plan
        return TrialContext(
            dataset=plan.dataset,
            cache=plan.run.storage / "cache",
            folder=folder,
            inputs={role: parent.model for role, parent in spec.parents.items()},
            rungs=(),
            seed=plan.run.record.definition.seed,
            resources=plan.resources.of_trial(spec.settings.stage, config),
        )

    def _job(self, spec: PhaseSpec, rungs: tuple[int, ...], budget: PhaseBudget | None, trial: TrialRecord) -> Job:
        plan, run, stage = self.plan, self.plan.run, spec.settings.stage
        config = gathered(trial.config, find_stage(stage))
        context = self._context(spec, run.trial_folder(trial.phase.study, trial.number), config)
        deadline = budget.deadline if budget else None
        context = replace(context, rungs=rungs, deadline=deadline, seed=trial.seed(context.seed))
        return spec.adjust_job(trial, Job(stage, config, context, plan.stage_folder, uses_folder(run)))


def content_key(parents: Mapping[str, Parent]) -> str:
    """Keys a study by the content of its input models, so that trials with different parents are never compared."""
    return fingerprint({role: folder_fingerprint(parent.model) for role, parent in parents.items()})[:8]


def _describe(spec: PhaseSpec, written: Conditions, seed: int, dev_questions: int) -> tuple[Sampler, PhaseInfo]:
    """Returns the sampler of a spec's space, and what a new study stores about its trials."""
    settings, stage = spec.settings, find_stage(spec.settings.stage)
    defaults = spread(spec.config.model_dump(mode="json"), stage, spec.parents, by_position=True)
    conditions = spread(conditions_of(type(spec.config), written), stage, spec.parents)
    sampler = Sampler(settings.sampler, spread(settings.space, stage, spec.parents), seed, defaults, conditions)
    rank_by, minimizes = settings.ranking(stage.ranked_by(spec.config))
    return sampler, PhaseInfo(
        name=spec.name,
        study=spec.study,
        stage=settings.stage,
        rank_by=rank_by,
        config=defaults,
        searched=list(sampler.space),
        parents={role: parent.name for role, parent in spec.parents.items()},
        minimizes=minimizes,
        rungs=list(rungs_of(settings, spec.config, dev_questions)),
        promotes=can_pause(settings),
        fills_time=spec.fills_time,
        varies_seed=spec.varies_seed,
    )


def _most_trials(settings: Phase, study: PhaseStudy, points: Points, tries_all: bool) -> int:
    """Caps the trials at the number of points, as a repeat would tell nothing new of the settings."""
    asked, count = MOST_AUTO_TRIALS if tries_all else settings.most_trials, points.count(study.trials)
    if not settings.space or count >= asked:
        return asked
    if not tries_all and len(study.trials) < count:
        size = counted(int(count), "different trial")
        notify(f"The space of '{study.info.name}' holds only {size}, so the phase ends there.")
    return int(count)


def _checked(trial: TrialRecord, report: Report) -> Report:
    """Fails a trial that completes without the metric that ranks it."""
    metrics, wanted = trial.metrics | report.metrics, trial.phase.rank_by
    if report.kind != "complete" or wanted in metrics:
        return report
    cause = f"it reports no metric '{wanted}' to be ranked by, only {', '.join(sorted(metrics))}"
    return replace(report, kind="failed", error=cause)


def spread(
    values: Mapping[str, Any], stage: Stage[Any], inputs: Collection[str], by_position: bool = False
) -> dict[str, Any]:
    """Turns each setting that has a value for each model of an input into `weights_1`, `weights_2` and so on.

    With `by_position` a list holds each model's value. Otherwise every model gets the same.
    """
    result = {key: value for key, value in values.items() if key not in stage.per_input}
    for key in values.keys() & stage.per_input:
        role = stage.per_input[key]
        count = len(_numbered(role, inputs))
        each = values[key] if by_position and isinstance(values[key], list) else [values[key]] * count
        if len(each) != count:
            listed = f"{counted(len(each), 'value')} for {counted(count, role.removesuffix('s'))}"
            raise InputError(f"{key} lists {listed}. Give one for each, or one for all.")
        result |= {f"{key}_{number}": value for number, value in enumerate(each, start=1)}
    return result


def gathered(config: Mapping[str, Any], stage: Stage[Any]) -> dict[str, Any]:
    """Undoes `spread`, for the config that the stage takes. A switch that the study lacks keeps its former value."""
    result = stage.config_type.former_values() | dict(config)
    for key in stage.per_input:
        result[key] = [result.pop(name) for name in _numbered(key, config)]
    return result


def _numbered(stem: str, names: Collection[str]) -> list[str]:
    return [name for number in range(1, len(names) + 1) if (name := f"{stem}_{number}") in names]
