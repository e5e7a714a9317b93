"""All that a trial needs to go on, in one safetensors file."""

import json
import zlib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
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
    restart_note: str = ""
    """Says so, if the trial lost a checkpoint and started again."""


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
        "loss_scale": trainer.loss_scale.state if trainer.loss_scale else {},
        "random": {trainer.device.target.type: trainer.device.random_state()},
    }
    for number, optimizer in enumerate(trainer.optimizers):
        for parameter, state in optimizer.state_dict()["state"].items():
            sections[f"optimizer.{number}.{parameter}"] = state
    tensors = _unshared({f"{section}/{name}": t for section, part in sections.items() for name, t in part.items()})
    record = {
        "format": CHECKPOINT_FORMAT.version,
        "step": trainer.step,
        "micro_batches": trainer.micro_batches,
        "has_left_fp16": trainer.has_left_fp16,
        "best_score": history.best_score,
        "best_examples": history.best_examples,
        "evaluation_seconds": history.evaluation_seconds,
        "restart_note": history.restart_note,
        "reports": [asdict(report) for report in history.reports],
    }
    text = json.dumps(record)
    with publishing(path) as draft:
        save_file(tensors, draft, metadata={"spantune": text, "crc32": _checksum(text, tensors)})
    trace_of(path).touch()


def trace_of(checkpoint: Path) -> Path:
    """An empty file, by which a checkpoint that was deleted is told from one that was never written."""
    return checkpoint.with_name(".checkpointed")


def _checksum(record: str, tensors: Mapping[str, Tensor]) -> str:
    """Reads the tensors where they lie."""
    checksum = zlib.crc32(record.encode())
    for name, tensor in sorted(tensors.items()):
        checksum = zlib.crc32(f"{name} {tensor.dtype} {list(tensor.shape)}".encode(), checksum)
        checksum = zlib.crc32(tensor.detach().reshape(-1).view(torch.uint8).numpy().data, checksum)
    return f"{checksum:08x}"


def _read(path: Path) -> tuple[dict[str, Any], dict[str, dict[str, Tensor]]]:
    """The record, and the tensors by section."""
    with safe_open(path, framework="pt") as file:
        metadata = file.metadata()
        record = json.loads(metadata["spantune"])
        CHECKPOINT_FORMAT.check(record["format"], path)
        tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118 (not a dict)
    # Earlier releases wrote no checksum.
    if "crc32" in metadata and metadata["crc32"] != _checksum(metadata["spantune"], tensors):
        raise ValueError("wrong checksum")
    sections: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, tensor in tensors.items():
        section, name = key.split("/")
        sections[section][name] = tensor if section == "model" else tensor.clone()  # those are kept
    return record, sections


def load_checkpoint(path: Path, trainer: Trainer) -> History:
    """Puts the trainer where the checkpoint was. Without a sound one, the trial starts from its beginning."""
    try:
        record, sections = _read(path)
    except FileNotFoundError:
        return _restart(path, "missing") if trace_of(path).exists() else History()
    except (SafetensorError, ValueError, KeyError, TypeError):
        return _restart(path, "damaged")
    trainer.step, trainer.micro_batches = record["step"], record.get("micro_batches", 1)
    load_trained_weights(trainer.model, sections["model"])
    if trainer.average:
        for name, average in trainer.average.averages.items():
            average.copy_(sections["average"][name])
    if trainer.loss_scale and record.get("has_left_fp16"):
        trainer.leave_fp16()
    if trainer.loss_scale:
        for name, stored in sections["loss_scale"].items():  # none, if it has not trained in fp16 so far
            trainer.loss_scale.state[name].copy_(stored)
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
        record.get("restart_note", ""),
    )


def _restart(path: Path, fault: str) -> History:
    return History(restart_note=f"warning: {path} was {fault}, so its trial started again from the beginning.")
