"""All that a trial needs to go on, in one safetensors file."""

import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from trainables.core.formats import CHECKPOINT_FORMAT
from trainables.core.reports import Report
from trainables.core.storage import publishing
from trainables.training.loop import Trainer


@dataclass
class History:
    reports: list[Report] = field(default_factory=list)
    best_score: float | None = None
    best_examples: int = 0
    best_weights: dict[str, Tensor] = field(default_factory=dict)


def untied(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Copies on the CPU, which share no memory: safetensors refuses tied weights."""
    return {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}


def save_checkpoint(path: Path, trainer: Trainer, history: History) -> None:
    sections = {
        "model": trainer.model.state_dict(),
        "best": history.best_weights,
        "average": trainer.average.averages if trainer.average else {},
        "random": {trainer.device.target.type: trainer.device.random_state()},
    }
    for number, optimizer in enumerate(trainer.optimizers):
        for parameter, state in optimizer.state_dict()["state"].items():
            sections[f"optimizer.{number}.{parameter}"] = state
    tensors = {f"{section}/{name}": t for section, part in sections.items() for name, t in part.items()}
    record = {
        "format": CHECKPOINT_FORMAT.version,
        "step": trainer.step,
        "micro_batches": trainer.micro_batches,
        "best_score": history.best_score,
        "best_examples": history.best_examples,
        "reports": [asdict(report) for report in history.reports],
    }
    with publishing(path) as draft:
        save_file(untied(tensors), draft, metadata={"spantune": json.dumps(record)})


def load_checkpoint(path: Path, trainer: Trainer) -> History:
    sections: dict[str, dict[str, Tensor]] = defaultdict(dict)
    with safe_open(path, framework="pt") as file:
        record = json.loads(file.metadata()["spantune"])
        CHECKPOINT_FORMAT.check(record["format"], path)
        for key in file.keys():  # noqa: SIM118 (not a dict)
            section, name = key.split("/")
            sections[section][name] = file.get_tensor(key).clone()
    trainer.step, trainer.micro_batches = record["step"], record.get("micro_batches", 1)
    trainer.model.load_state_dict(sections["model"])
    if trainer.average:
        for name, average in trainer.average.averages.items():
            average.copy_(sections["average"][name])
    for number, optimizer in enumerate(trainer.optimizers):
        prefix = f"optimizer.{number}."
        state = {int(key.removeprefix(prefix)): part for key, part in sections.items() if key.startswith(prefix)}
        optimizer.load_state_dict({**optimizer.state_dict(), "state": state})
    # Absent when the trial has moved between a CPU and a GPU.
    if (random_state := sections["random"].get(trainer.device.target.type)) is not None:
        trainer.device.set_random_state(random_state)
    return History(
        [Report.from_stored(report) for report in record["reports"]],
        record["best_score"],
        record["best_examples"],
        sections["best"],
    )
