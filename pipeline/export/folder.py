"""Writes a trial's model, its card and its manifest into a new folder."""

import shutil
from pathlib import Path

from pipeline.export.card import model_card
from pipeline.export.facts import describe
from pipeline.store.runs import Run
from pipeline.store.trials import TrialRecord
from spantune._manifest import CARD, check_model, files_in, write_manifest
from trainables.models.pretrained import PLAIN_TRANSFORMERS
from trainables.storage import MODEL_RECORD, read_record


def write_export(run: Run, trial: TrialRecord, folder: Path) -> None:
    model = run.existing_model(trial.phase.study, trial.number)
    check_model(model)
    for name, file in files_in(model).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        # No link, and not the mode either: safetensors leaves its files readable by their owner alone.
        shutil.copyfile(file, folder / name)
    facts = describe(run, trial)
    card = model_card(facts, PLAIN_TRANSFORMERS in read_record(folder / MODEL_RECORD))
    (folder / CARD).write_text(card, encoding="utf-8")
    write_manifest(folder, facts)
