"""A search's phases, with the time and disk that a rehearsal of each lets one expect."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from rich.filesize import decimal

from pipeline.cli.terminal import say
from pipeline.engine.cross_validation import has_few_labels, with_few_trials, without_race
from pipeline.execution.executor import Executor
from pipeline.execution.forecast import Cost, Rehearsal, phase_cost, rehearsal_inputs
from pipeline.execution.workers import Workers
from pipeline.formatting import counted, duration
from pipeline.notices import warn
from pipeline.plan.machine import trial_memory
from pipeline.plan.planning import Plan
from pipeline.plan.starts import conditions_with_starts
from pipeline.scheduling.costs import FEWEST_FOLDS
from pipeline.scheduling.rules import can_pause, may_fill_time, rungs_of, scheduler_for
from trainables.core.settings import StageConfig
from trainables.core.stage import BUILT_IN, find_stage


def print_forecast(plan: Plan, executor: Executor) -> None:
    """Rehearses each phase of a plan, and prints what the search would do and cost."""
    plan = with_few_trials(plan)
    if plan.run.record.cross_validates is not False and has_few_labels(plan) and not plan.defaults_only:
        plan = without_race(plan)
    run, nodes, costs = plan.run, executor.nodes(), []
    print(f"Run '{run.name}' at the {run.record.definition.scale} scale, on {run.data_description}")
    with tempfile.TemporaryDirectory(prefix=".dry-run-", dir=run.storage, ignore_cleanup_errors=True) as folder:
        rehearsal = Rehearsal(plan, Path(folder), executor.compute_at_once)
        models: dict[str, Path] = {}
        for name, phase in plan.search.phases.items():
            config = find_stage(phase.stage).config_type(**phase.config)
            config = config.fitted_to(run.record.data_counts["train"]["questions"])
            workers = Workers.sharing(nodes, phase, trial_memory(plan, phase))
            rungs = rungs_of(phase, config, run.record.data_counts["dev"]["questions"])
            _print_phase(plan, name, config, rungs, workers, workers.count_on(nodes))
            if phase.stage not in BUILT_IN or (inputs := rehearsal_inputs(plan, phase, models)) is None:
                print("  Not timed: a dry run does not start a stage of your own.")
                continue
            say(f"Timing a few steps of '{name}'...")
            rehearsed = rehearsal.run(phase.stage, config, inputs, workers.cpus)
            models[name] = rehearsed.model
            if workers.gpus and rehearsed.timing.is_on_a_cpu:
                warn(f"no GPU was free, so '{name}' was timed on a CPU. The real search will be far quicker.")
            costs.append(cost := phase_cost(plan, name, config, rehearsed, workers.count_on(nodes)))
            print(
                f"  About {duration(cost.trial_seconds)} for a whole trial on {rehearsed.timing.hardware}; "
                f"{duration(cost.seconds)} and {decimal(int(cost.bytes))} for the phase."
            )
            if cost.fills_time:
                remark = ", and its rungs follow from their speed" if phase.first_rung else ""
                print(f"  Its best trials train until its time ends{remark}.")
            if phase.trials == "auto":
                print(f"  About {counted(cost.trials, 'trial')} will fit its share of --hours.")
    if costs:
        _print_totals(plan, costs)


def _print_phase(plan: Plan, name: str, config: StageConfig, at: Sequence[int], workers: Workers, at_once: int) -> None:
    phase = plan.search.phases[name]
    conditions = conditions_with_starts(phase, plan.resources, {})
    searched = [key for key in phase.space if conditions.get(key, {}).get("model") != []]
    one_in = 1 / scheduler_for(phase, at, config.examples, can_pause(phase)).pass_share
    rungs = ", ".join(f"{rung:,}" for rung in at)
    per_gpu = f"; trials per GPU: {1 / workers.gpus:.3g}" if workers.gpus else ""
    trials = "as many trials as fit" if phase.trials == "auto" else counted(phase.trials, "trial")
    at_most = "at most " if may_fill_time(phase) else ""
    print(f"Phase '{name}' ({phase.stage}): {trials} of {at_most}{counted(config.examples, 'example')}")
    print(f"  Searches: {', '.join(searched) or 'nothing'}")
    if not may_fill_time(phase):
        print(f"  Rungs: {f'at {rungs} examples, each passing 1 in {one_in:.3g}' if rungs else 'none'}")
    print(f"  Workers: {at_once} at once, each with {workers}{per_gpu}")


def _print_totals(plan: Plan, costs: list[Cost]) -> None:
    needed, free = int(sum(cost.bytes for cost in costs)), shutil.disk_usage(plan.run.storage).free
    limit = ", or less by --hours" if plan.ends_at else ""
    print(f"Estimated time: {duration(sum(cost.seconds for cost in costs))} from the start{limit}.")
    print(f"Estimated disk: {decimal(needed)} in {plan.run.storage}, which has {decimal(free)} free.")
    print("Both go by trial 0's settings. The time leaves out encoding the data, compiling and --confirm.")
    if find_stage(list(plan.search.phases.values())[-1].stage).can_be_averaged and not plan.defaults_only:
        print(f"On small data, cross-validation adds {FEWEST_FOLDS} or more whole trials to both, within any --hours.")
    if needed > free:
        warn("the disk will probably fill. Free some, or name another --storage.")
