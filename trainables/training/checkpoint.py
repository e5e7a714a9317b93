"""All that a trial needs to go on, in one safetensors file."""

import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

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
    evaluation_seconds: float = 0.0
    """Kept so that a trial with a deadline need not measure it again after a pause."""


def untied(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Copies on the CPU, which share no memory: safetensors refuses tied weights."""
    return {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}


def trained_weights(model: nn.Module) -> dict[str, Tensor]:
    """The model's state without its frozen weights, which a trial that goes on gets from where it first did."""
    frozen = {name for name, weight in model.named_parameters(remove_duplicate=False) if not weight.requires_grad}
    return {name: tensor for name, tensor in model.state_dict().items() if name not in frozen}


def load_trained_weights(model: nn.Module, weights: Mapping[str, Tensor]) -> None:
    frozen = model.state_dict().keys() - trained_weights(model).keys()
    model.load_state_dict({name: tensor for name, tensor in model.state_dict().items() if name in frozen} | {**weights})


def _unshared(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """As `untied`, but it copies only what it must. A copy of all would double a large trial's memory."""
    result, seen = {}, set()
    for name, tensor in tensors.items():
        storage = tensor.untyped_storage().data_ptr()
        result[name] = tensor.to("cpu", copy=storage in seen).contiguous()
        seen.add(storage)
    return result


def save_checkpoint(path: Path, trainer: Trainer, history: History) -> None:
    sections = {
        "model": trained_weights(trainer.model),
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
        "evaluation_seconds": history.evaluation_seconds,
        "reports": [asdict(report) for report in history.reports],
    }
    with publishing(path) as draft:
        save_file(_unshared(tensors), draft, metadata={"spantune": json.dumps(record)})


def load_checkpoint(path: Path, trainer: Trainer) -> History:
    """Puts the trainer where the checkpoint was. Without one that can be read, the trial starts from its beginning."""
    sections: dict[str, dict[str, Tensor]] = defaultdict(dict)
    try:
        with safe_open(path, framework="pt") as file:
            record = json.loads(file.metadata()["spantune"])
            CHECKPOINT_FORMAT.check(record["format"], path)
            for key in file.keys():  # noqa: SIM118 (not a dict)
                section, name = key.split("/")
                tensor = file.get_tensor(key)
                sections[section][name] = tensor if section == "model" else tensor.clone()  # those are kept
    except (FileNotFoundError, SafetensorError):
        return History()
    trainer.step, trainer.micro_batches = record["step"], record.get("micro_batches", 1)
    load_trained_weights(trainer.model, sections["model"])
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
        record.get("evaluation_seconds", 0.0),
    )
