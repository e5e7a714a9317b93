"""Averages the weights of a phase's best trials into a model soup, where the run does not cross-validate.

The soup has learned only what its members have, so dev scores it and fits its threshold as for any trial.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace

from pipeline.engine.evaluator import Evaluator
from pipeline.engine.opening import PhaseOpener, PhaseSpec
from pipeline.plan.parents import best_of, parents_of
from pipeline.plan.planning import Plan
from pipeline.scheduling.costs import PhaseBudget
from pipeline.store.trials import TrialRecord, Trials, ranked
from search_spaces.schema import Phase
from trainables.batching.config import WindowConfig
from trainables.core.checksums import fingerprint
from trainables.core.reports import Report
from trainables.core.stage import find_stage
from trainables.models.config import ModelRecord, is_saved_model

SOUP = "soup"
"""The name of the soup's one-trial phase."""
AVERAGE = "average"
"""The stage that averages."""
SECONDS_TO_AVERAGE = 25.0
"""The time that is kept back for starting a worker, and for writing and timing an average."""
STANDARD_ERRORS = 2
"""How many standard errors a member may lie below the best trial on dev. Luck alone often makes a gap of one."""
READING_KEYS = frozenset({"model", "segmentation", "keep_head", *WindowConfig.model_fields})
"""The settings that models must share to be averaged, as they decide the start and what a model reads."""


def can_be_averaged(plan: Plan, name: str, searched: Trials) -> bool:
    """Says whether a phase's stage allows it, and every trial starts from a trained head. Random heads do not mix."""
    phase = plan.search.phases[name]
    if not find_stage(phase.stage).can_be_averaged:
        return False
    starts = [parent.model for parent in parents_of(phase, plan.run, searched, plan.in_other_runs).values()]
    configs = phase.outermost_configs()
    starts += [folder for config in configs for folder in plan.resources.of_trial(phase.stage, config).values()]
    return all(config["keep_head"] for config in configs) and all(
        is_saved_model(start) and not ModelRecord.read(start).kind.is_classifier for start in starts
    )


def is_tried(plan: Plan, name: str, searched: Trials) -> bool:
    """Says whether a run that does not cross-validate averages the best trials of its last phase, `name`."""
    is_ranked_by_f1 = plan.search.phases[name].ranking("f1") in (("f1", False), ("f1_area", False))
    return plan.run.record.tries_soup and not plan.refit and is_ranked_by_f1 and can_be_averaged(plan, name, searched)


def is_expected(opener: PhaseOpener, name: str, searched: Trials, budget: PhaseBudget | None) -> bool:
    """Says whether to keep time for a soup, which takes two trials that can finish, side by side or in turn."""
    phase = opener.plan.search.phases[name]
    if not (budget and phase.most_trials > 1 and is_tried(opener.plan, name, searched)):
        return False
    in_time, in_full = (opener.fitted(name, searched, each).examples for each in (budget, None))
    return opener.workers(phase).at_once > 1 or in_time == in_full


def members_of(trials: Sequence[TrialRecord], evaluator: Evaluator) -> list[TrialRecord]:
    """Returns the best trial, and the others with its start and windows that are not clearly below it on dev."""
    best, *others = (trial for trial in ranked(trials) if trial.state == "complete")
    members = [best]
    for trial in others:
        if all(trial.config.get(key) == best.config.get(key) for key in READING_KEYS) and evaluator.has_model(trial):
            losses = evaluator.scores(best, "dev").f1_by_question - evaluator.scores(trial, "dev").f1_by_question
            members += [trial] if losses.mean() <= STANDARD_ERRORS * losses.std() / math.sqrt(len(losses)) else []
    return members


def soup_spec(opener: PhaseOpener, members: Sequence[TrialRecord], name: str = SOUP) -> PhaseSpec:
    """Specifies the one trial that averages these members, of which the first is the best."""
    plan = opener.plan
    models = [parent for trial in members for parent in best_of(plan.run, [trial], 1)]
    parents = {f"members_{at}": parent for at, parent in enumerate(models, start=1)}
    # Its latency is measured on as many cores as that of the trials, so that the two compare.
    cpus = opener.workers(plan.search.phases[members[0].phase.name]).cpus
    settings = Phase(stage=AVERAGE, trials=1, first_rung=None, cpus_per_trial=cpus)
    study = f"{name}-of-{fingerprint([trial.key for trial in members])[:8]}"
    found = {key: x for key, x in members[0].metrics.items() if not key.startswith(("train_", "kept_"))}

    def with_findings_on_the_data(_: TrialRecord, report: Report) -> Report:
        """Adds what only a training reports, such as the answers that its windows miss."""
        return replace(report, metrics=found | report.metrics) if report.kind == "complete" else report

    config = find_stage(AVERAGE).config_type()
    return PhaseSpec(name, study, settings, config, parents, adjust_report=with_findings_on_the_data)


def beats_its_members(soup: TrialRecord, members: Sequence[TrialRecord]) -> bool:
    """Says whether a soup is more than halfway from its members' mean to the best, whose lead on dev is partly luck."""
    scores = [member.metrics["f1"] for member in members]
    return soup.metrics["f1"] > (statistics.fmean(scores) + max(scores)) / 2
