"""Stages by name: the built-in ones, and `package.module:Class`."""

import importlib
import inspect
import sys
from pathlib import Path
from typing import Any

from trainables.core.errors import InputError, suggest
from trainables.core.settings import StageConfig
from trainables.core.stage import Stage

BUILT_IN = {
    "adapt": "trainables.stages.hub:Adapt",
    "bidaf": "trainables.stages.bidaf:Bidaf",
    "bidaf_classifier": "trainables.stages.bidaf:BidafClassifier",
    "ensemble": "trainables.stages.ensemble:Ensemble",
    "finetune": "trainables.stages.finetune:Finetune",
    "hub": "trainables.stages.hub:Hub",
    "hub_classifier": "trainables.stages.hub:HubClassifier",
    "pretrain": "trainables.stages.pretrain:Pretrain",
    "scratch": "trainables.stages.scratch:Scratch",
    "untrained": "trainables.stages.untrained:Untrained",
}


def look_for_stages_in(folder: Path | None) -> None:
    """Lets Python import a user's own stages from this folder."""
    if folder and str(folder) not in sys.path:
        sys.path.append(str(folder))  # It goes last, so that a user's file shadows no library.


def find_stage(name: str) -> Stage[Any]:
    """Returns the stage with a built-in name or at `package.module:Class`. Raises InputError if there is none."""
    module_name, colon, class_name = BUILT_IN.get(name, name).partition(":")
    if not colon:
        raise InputError(f"unknown stage '{name}'. {suggest(name, BUILT_IN)}")
    try:
        found = getattr(importlib.import_module(module_name), class_name)
    except Exception as error:  # A user's module may raise anything.
        raise InputError(
            f"stage '{name}' cannot be imported ({error}). Check its name, and put its module beside the search file."
        ) from error
    complete = all(hasattr(found, attribute) for attribute in ("config_type", "version"))
    if not (isinstance(found, type) and issubclass(found, Stage) and complete) or inspect.isabstract(found):
        raise InputError(f"'{name}' is not a stage. Subclass Stage, with config_type, version and run.")
    if not (isinstance(found.config_type, type) and issubclass(found.config_type, StageConfig)):
        raise InputError(f"'{name}' is not a stage. Make its config_type a subclass of StageConfig.")
    return found()
