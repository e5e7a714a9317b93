"""A search's phases, with the time and disk that a rehearsal of each lets one expect."""

import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from rich.filesize import decimal

from pipeline.display.estimate import expected_examples, survival_chance
from pipeline.display.messages import duration, say
from pipeline.dry_run.rehearsal import Rehearsal, Rehearsed, size_of
from pipeline.parents import by_role, models_needed
from pipeline.planning import Plan
from pipeline.tuning.executor import RayExecutor
from pipeline.tuning.workers import Workers
from search_spaces.inputs import origins
from search_spaces.schema import Phase, Range
from trainables.stages.registry import BUILT_IN, find_stage
from trainables.training.config import StageConfig, TrainingConfig


@dataclass(frozen=True)
class Cost:
    trial_seconds: float
    seconds: float
    bytes: float


def print_forecast(plan: Plan, executor: RayExecutor) -> None:
    run, nodes, costs = plan.run, executor.nodes(), []
    print(f"Run '{run.name}' at the {run.record.definition['scale']} scale, on {run.data_description}")
    with tempfile.TemporaryDirectory(prefix=".dry-run-", dir=run.storage, ignore_cleanup_errors=True) as folder:
        rehearsal = Rehearsal(plan, Path(folder), executor.compute_at_once)
        models: dict[str, Path] = {}
        for name, phase in plan.search.phases.items():
            config = find_stage(phase.stage).config_type(**phase.config)
            config = config.fitted_to(run.record.data_counts["train"]["questions"])
            workers = Workers.sharing(nodes, phase)
            _print_phase(name, phase, config, workers, workers.count_on(nodes))
            if phase.stage not in BUILT_IN or (inputs := _inputs(plan, phase, models)) is None:
                print("  Not timed: a dry run does not start a stage of your own.")
                continue
            say(f"Timing a few steps of '{name}'...")
            rehearsed = rehearsal.run(phase.stage, config, inputs, workers.cpus)
            models[name] = rehearsed.model
            if workers.gpus and rehearsed.timing.is_on_a_cpu:
                say(f"warning: no GPU was free, so '{name}' was timed on a CPU. The real search will be far quicker.")
            costs.append(cost := _cost(plan, name, config, rehearsed, workers.count_on(nodes)))
            print(
                f"  About {duration(cost.trial_seconds)} for a whole trial on {rehearsed.timing.hardware}; "
                f"{duration(cost.seconds)} and {decimal(int(cost.bytes))} for the phase."
            )
    if costs:
        _print_totals(plan, costs)


def _print_phase(name: str, phase: Phase, config: StageConfig, workers: Workers, at_once: int) -> None:
    rungs = ", ".join(f"{rung:,}" for rung in phase.rungs(config.examples))
    per_gpu = f"; trials per GPU: {1 / workers.gpus:.3g}" if workers.gpus else ""
    trials = f"{phase.trials} trial{'s' * (phase.trials > 1)}"
    print(f"Phase '{name}' ({phase.stage}): {trials} of {config.examples:,} examples")
    print(f"  Searches: {', '.join(phase.space) or 'nothing'}")
    print(f"  Rungs: {f'at {rungs} examples, each passing 1 in {phase.reduction}' if rungs else 'none'}")
    print(f"  Workers: {at_once} at once, each with {workers}{per_gpu}")


def _inputs(plan: Plan, phase: Phase, models: dict[str, Path]) -> dict[str, Path] | None:
    found: list[tuple[str, Path]] = []
    for role, origin in origins(phase):
        if origin.run:
            found += [(role, parent.model) for parent in plan.in_other_runs[origin]]
        elif origin.phase in models:
            found += [(role, models[origin.phase])] * min(origin.best, plan.search.phases[origin.phase].trials)
        else:
            return None
    return by_role(phase, found)


def _cost(plan: Plan, name: str, config: StageConfig, rehearsed: Rehearsed, at_once: int) -> Cost:
    phase, timing, dev = plan.search.phases[name], rehearsed.timing, plan.run.record.data_counts["dev"]["questions"]
    unit = timing.evaluation_seconds / rehearsed.config.evaluation_cost(rehearsed.dev_questions)
    rungs, at_rung, example, ending = phase.rungs(config.examples), 0.0, timing.example_seconds, 0.0
    if isinstance(config, TrainingConfig):
        at_rung = unit * config.evaluation_cost(min(dev, config.rung_questions))
        example += at_rung / config.evaluate_every if config.evaluate_every else 0
        ending = at_rung if config.keep_best else 0
    ending += unit * config.evaluation_cost(dev)

    def trial(survival: float) -> float:
        training = example * expected_examples(0, rungs, config.examples, survival)
        return training + at_rung * sum(survival**n for n in range(len(rungs))) + ending * survival ** len(rungs)

    whole, pruned = trial(1), trial(survival_chance(phase.reduction, phase.trials))
    # The workers finish unevenly, by about half a trial.
    seconds = max(whole, (whole + (phase.trials - 1) * pruned + (at_once - 1) * whole / 2) / at_once)
    kept = min(phase.trials, models_needed(plan.search, name) + 1) * size_of(rehearsed.model.parent)
    sizes = phase.space.get("vocab_size", [None])
    vocabularies = phase.trials if isinstance(sizes, Range) else min(phase.trials, len(sizes))
    return Cost(whole, seconds, kept + at_once * timing.checkpoint_bytes + vocabularies * rehearsed.cache_bytes)


def _print_totals(plan: Plan, costs: list[Cost]) -> None:
    needed, free = int(sum(cost.bytes for cost in costs)), shutil.disk_usage(plan.run.storage).free
    limit = ", or less by --hours" if plan.ends_at else ""
    print(f"Estimated time: {duration(sum(cost.seconds for cost in costs))} from the start{limit}.")
    print(f"Estimated disk: {decimal(needed)} in {plan.run.storage}, which has {decimal(free)} free.")
    print("Both go by trial 0's settings. The time leaves out encoding the data, compiling and --confirm.")
    if needed > free:
        say("warning: the disk will probably fill. Free some, or name another --storage.")
