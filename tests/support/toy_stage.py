"""A stage whose score is a setting, so that tests of the search know what should happen."""

import os
import time
from pathlib import Path

import psutil
import yaml

from tests.support.helpers import wait_until
from trainables.core.reports import Report
from trainables.core.settings import StageConfig
from trainables.core.stage import Input, Stage
from trainables.training.config import TrainingConfig


class ToyConfig(TrainingConfig):
    quality: float = 0.5
    fate: str = "fine"
    gate: str = ""
    """A file that must exist before a trial other than the default goes past its first rung."""
    meeting: str = ""
    """A folder in which a trial waits for a second one."""
    hoard_megabytes: int = 0


class Toy(Stage):
    config_type = ToyConfig
    version = 1
    makes = ("toy",)

    def run(self, config, trial):
        metrics = {"f1": 60 + config.quality, "f1_area": config.quality, "abstain_f1": 50, "pid": os.getpid()}
        metrics["visible_gpus"] = len([gpu for gpu in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if gpu])
        metrics["node"] = int(os.environ.get("TOY_NODE") or os.environ.get("RAY_CLOUD_INSTANCE_ID", "0")[-5:])
        if config.hoard_megabytes:
            import torch

            metrics["megabytes"] = psutil.Process().memory_info().rss >> 20
            hoard = [torch.ones(config.hoard_megabytes << 20, dtype=torch.uint8)]
            hoard.append(hoard)  # in a cycle, as a trainer is
        trial.folder.path.mkdir(parents=True, exist_ok=True)
        trial.folder.checkpoint.touch()
        if config.fate == "full_disk" and not Path(config.gate).exists():
            Path("/dev/full").write_text("weights")
        if config.fate == "raise":
            raise KeyError("a plain bug")
        if config.fate == "cuda" or "TOY_GPU_IS_BROKEN" in os.environ:
            os.environ["TOY_GPU_IS_BROKEN"] = "yes"
            raise RuntimeError("CUDA error: device-side assert triggered")
        if config.fate == "unlucky" and not Path(config.gate).exists():
            raise OSError("the share is not mounted")
        if config.fate == "memory":
            raise MemoryError("too large")
        if config.fate == "infinite":
            metrics["f1_area"] = float("inf")
        if config.meeting:
            (Path(config.meeting) / trial.folder.path.name).mkdir(parents=True, exist_ok=True)
            wait_until(lambda: len(list(Path(config.meeting).iterdir())) > 1)
        for rung in trial.rungs:
            yield Report("rung", rung, metrics)
            while config.gate and config.quality != 0.5 and not Path(config.gate).exists():
                time.sleep(0.05)
        died_before = trial.folder.path / "died"
        trial.folder.model.mkdir(parents=True, exist_ok=True)
        if config.fate == "die" or (config.fate == "die_once" and not died_before.exists()):
            died_before.touch()
            os._exit(1)
        (trial.folder.model / "quality").write_text(str(config.quality))
        yield Report("complete", config.examples, metrics)


class Climber(Stage):
    """Resumes from a checkpoint. Its score goes by its quality, and before `misleads_until` ranks backwards."""

    version = 1
    resumes = True

    class config_type(StageConfig):
        examples: int = 1000
        quality: float = 0.5
        misleads_until: int = 0
        diverges_above: float = 2
        optimizer: str = "adam"
        momentum: float = 0.9
        hangs: bool = False

    def run(self, config, trial):
        trial.folder.path.mkdir(parents=True, exist_ok=True)
        reached = int(trial.folder.checkpoint.read_text()) if trial.folder.checkpoint.exists() else 0
        while config.hangs:
            time.sleep(1)
        for examples in (*trial.rungs, config.examples):
            if examples > reached:
                self.train(examples - reached)
                trial.folder.checkpoint.write_text(str(reached := examples))
            area = examples / 100 + (1 - config.quality if examples < config.misleads_until else config.quality)
            if config.quality > config.diverges_above and examples > trial.rungs[0]:
                area = float("nan")
            metrics = {"f1_area": area, "f1": 60 + config.quality, "abstain_f1": 50, "val/loss": 1 + config.quality}
            if examples < config.examples:
                yield Report("rung", examples, metrics)
        trial.folder.model.mkdir(exist_ok=True)
        yield Report("complete", config.examples, metrics)

    def train(self, examples):
        """Tests put a clock here."""


CLIMBER = {"stage": "tests.support.toy_stage:Climber"}


class ToyChild(Toy):
    inputs = {"parent": Input("toy")}


class Untyped(Toy):
    config_type = dict


def write_search(path, **phases):
    defaults = {"stage": "tests.support.toy_stage:Toy", "space": {"quality": {"low": 0, "high": 1}}}
    phases = {name: defaults | phase for name, phase in phases.items()}
    path.write_text(yaml.safe_dump({"phases": phases}, sort_keys=False))
    return path
