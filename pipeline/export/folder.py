"""Writes a trial's model, its card and its manifest into a new folder."""

import shutil
from pathlib import Path

from pipeline.export.card import model_card
from pipeline.export.destination import check_destination, filling
from pipeline.export.facts import describe
from pipeline.export.winner import find_winner
from pipeline.store.runs import Run
from pipeline.store.trials import TrialRecord
from trainables.core.errors import InputError
from trainables.inference.manifest import CARD, check_model, files_in, write_manifest
from trainables.models.kinds import TRANSFORMERS_SOLVER, ModelRecord


def write_export(run: Run, trial: TrialRecord, folder: Path) -> None:
    model = run.existing_model(trial.phase.study, trial.number)
    check_model(model)
    for name, file in files_in(model).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        # No link, and not the mode either: safetensors leaves its files readable by their owner alone.
        shutil.copyfile(file, folder / name)
    facts = describe(run, trial)
    card = model_card(facts, ModelRecord.read(folder).kind == TRANSFORMERS_SOLVER)
    (folder / CARD).write_text(card, encoding="utf-8")
    write_manifest(folder, facts)


def export_winner(run: Run, folder: Path, overwrite: bool) -> TrialRecord:
    if folder.is_relative_to(run.storage.resolve() / "trials"):
        raise InputError(f"{folder} lies among the trials' own files. Name a folder outside {run.storage}.")
    check_destination(folder, overwrite)
    best = find_winner(run)
    with filling(folder, overwrite) as draft:
        write_export(run, best, draft)
    return best
