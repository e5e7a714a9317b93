"""Which trial of a run is exported, if any can be."""

from pipeline.notices import notify
from pipeline.store.runs import Run
from pipeline.store.trials import TrialRecord, winner
from trainables.core.errors import InputError
from trainables.core.registry import BUILT_IN, find_stage
from trainables.stages.base import AnsweringStage


def is_exportable(stage: str) -> bool:
    """A user's own stage is not, because its model may need its code. So its module is never imported here."""
    return stage in BUILT_IN and isinstance(find_stage(stage), AnsweringStage)


def find_winner(run: Run) -> TrialRecord:
    """The best complete trial of the last phase."""
    name, phase = list(run.record.definition.phases.items())[-1]
    if phase.stage not in BUILT_IN:
        raise InputError(
            f"run '{run.name}' ends in your own stage '{phase.stage}', whose model only your code can load. "
            f"Take its files from the winner's folder under {run.storage / 'trials'}."
        )
    if not is_exportable(phase.stage):
        raise InputError(
            f"run '{run.name}' only pretrains, so its winner answers no questions. "
            f"Export a run that finetunes it, with `encoder: run:{run.name}` as its input."
        )

    from pipeline.store.study import read_phases  # imports Optuna

    trials = read_phases(run).get(name, [])
    best = winner(trials)
    if best is None:
        raise InputError(
            f"run '{run.name}' has no winner yet: no trial of its last phase, '{name}', is complete. "
            "Wait for the search, or repeat its command to go on with it."
        )
    if any(trial.state == "running" for trial in trials):
        notify(f"warning: '{name}' has unfinished trials. {best.name} is the best so far.")
    return best
