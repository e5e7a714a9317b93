"""Saves and loads all that a trial needs to go on, as one safetensors file."""

import json
import zlib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from trainables.core.reports import Report
from trainables.core.storage import Record, atomic_write
from trainables.core.upgrades import CHECKPOINT_FORMAT
from trainables.training.loop import Trainer


@dataclass
class History:
    """What a trial has achieved so far: its reports, and the weights of its best evaluation."""

    reports: list[Report] = field(default_factory=list)
    best_score: float | None = None
    best_examples: int = 0
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    evaluation_seconds: float = 0.0
    """How long an evaluation takes, so that a trial with a deadline need not measure that again after a pause."""
    restart_note: str = ""
    """The warning for the user if the trial lost a checkpoint and started again."""

    def remember_if_best(self, model: nn.Module, score: float, examples: int) -> None:
        """Keeps a copy of the model's weights if their score is the best so far."""
        if self.best_score is None or score > self.best_score:
            self.best_score, self.best_examples = score, examples
            self.best_weights = untied(trained_weights(model))


class CheckpointRecord(Record):
    """All of a checkpoint that is not a tensor. It is kept as JSON in the file's metadata."""

    stored_as = CHECKPOINT_FORMAT

    step: int
    micro_batches: int
    has_left_fp16: bool
    best_score: float | None
    best_examples: int
    evaluation_seconds: float
    restart_note: str
    reports: list[Report]


def untied(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Copies tensors to the CPU so that they share no memory, because safetensors refuses tied weights."""
    return {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}


def trained_weights(model: nn.Module) -> dict[str, Tensor]:
    """Returns a model's state without its frozen weights, which a resumed trial loads from where it first did."""
    frozen = {name for name, weight in model.named_parameters(remove_duplicate=False) if not weight.requires_grad}
    return {name: tensor for name, tensor in model.state_dict().items() if name not in frozen}


def load_trained_weights(model: nn.Module, weights: Mapping[str, Tensor]) -> None:
    """Loads what `trained_weights` returned, and leaves the frozen weights as they are."""
    frozen = model.state_dict().keys() - trained_weights(model).keys()
    model.load_state_dict({name: tensor for name, tensor in model.state_dict().items() if name in frozen} | {**weights})


def _unshared(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Does what `untied` does, but copies only what it must. A copy of all would double a large trial's memory."""
    result, seen = {}, set()
    for name, tensor in tensors.items():
        storage = tensor.untyped_storage().data_ptr()
        result[name] = tensor.to("cpu", copy=storage in seen).contiguous()
        seen.add(storage)
    return result


def save_checkpoint(path: Path, trainer: Trainer, history: History) -> None:
    """Atomically writes the weights, the optimizers, the random state and the history, with a checksum."""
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
    record = CheckpointRecord(
        step=trainer.step,
        micro_batches=trainer.micro_batches,
        has_left_fp16=trainer.has_left_fp16,
        best_score=history.best_score,
        best_examples=history.best_examples,
        evaluation_seconds=history.evaluation_seconds,
        restart_note=history.restart_note,
        reports=history.reports,
    )
    text = json.dumps({"format": CHECKPOINT_FORMAT.version, **record.model_dump()})
    with atomic_write(path) as draft:
        save_file(tensors, draft, metadata={"spantune": text, "crc32": _checksum(text, tensors)})
    trace_of(path).touch()


def trace_of(checkpoint: Path) -> Path:
    """Returns the path of an empty file by which a deleted checkpoint is told from one that was never written."""
    return checkpoint.with_name(".checkpointed")


def _checksum(record: str, tensors: Mapping[str, Tensor]) -> str:
    """Returns the CRC-32 of the record and the tensors, without copying the tensors."""
    checksum = zlib.crc32(record.encode())
    for name, tensor in sorted(tensors.items()):
        checksum = zlib.crc32(f"{name} {tensor.dtype} {list(tensor.shape)}".encode(), checksum)
        checksum = zlib.crc32(tensor.detach().reshape(-1).view(torch.uint8).numpy().data, checksum)
    return f"{checksum:08x}"


def _read(path: Path) -> tuple[CheckpointRecord, dict[str, dict[str, Tensor]]]:
    """Returns a checkpoint's record, and its tensors by section."""
    with safe_open(path, framework="pt") as file:
        metadata = file.metadata()
        stored = json.loads(metadata["spantune"])
        CHECKPOINT_FORMAT.check(stored["format"], path)
        tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118 (not a dict)
    # Earlier releases wrote no checksum.
    if "crc32" in metadata and metadata["crc32"] != _checksum(metadata["spantune"], tensors):
        raise ValueError("wrong checksum")
    sections: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, tensor in tensors.items():
        section, name = key.split("/")
        sections[section][name] = tensor if section == "model" else tensor.clone()  # These outlive the file's map.
    return CheckpointRecord.model_validate(CHECKPOINT_FORMAT.upgrade(stored)), sections


def load_checkpoint(path: Path, trainer: Trainer) -> History:
    """Puts the trainer where the checkpoint was. Without a sound one, the trial starts from its beginning."""
    try:
        record, sections = _read(path)
    except FileNotFoundError:
        return _restart(path, "missing") if trace_of(path).exists() else History()
    except (SafetensorError, ValueError, KeyError, TypeError):
        return _restart(path, "damaged")
    if not _has_same_weights(sections, trainer):
        return _restart(path, "written while other weights were trained")
    trainer.step, trainer.micro_batches = record.step, record.micro_batches
    load_trained_weights(trainer.model, sections["model"])
    if trainer.average:
        for name, average in trainer.average.averages.items():
            average.copy_(sections["average"][name])
    if trainer.loss_scale and record.has_left_fp16:
        trainer.leave_fp16()
    if trainer.loss_scale:
        for name, stored in sections["loss_scale"].items():  # There are none if it has not trained in fp16 so far.
            trainer.loss_scale.state[name].copy_(stored)
    for number, optimizer in enumerate(trainer.optimizers):
        prefix = f"optimizer.{number}."
        state = {int(key.removeprefix(prefix)): part for key, part in sections.items() if key.startswith(prefix)}
        optimizer.load_state_dict({**optimizer.state_dict(), "state": state})
    # The random state is absent when the trial has moved between a CPU and a GPU.
    if (random_state := sections["random"].get(trainer.device.target.type)) is not None:
        trainer.device.set_random_state(random_state)
    return History(
        record.reports,
        record.best_score,
        record.best_examples,
        sections["best"],
        record.evaluation_seconds,
        record.restart_note,
    )


def _has_same_weights(sections: Mapping[str, Mapping[str, Tensor]], trainer: Trainer) -> bool:
    """Tells whether the first optimizer's state, which is stored by number, fits the weights with those numbers."""
    weights = (weight for group in trainer.optimizers[0].param_groups for weight in group["params"])
    shapes = {f"optimizer.0.{number}": weight.shape for number, weight in enumerate(weights)}
    states = (
        (key, state) for key, part in sections.items() if key.startswith("optimizer.0.") for state in part.values()
    )
    return all(state.shape == shapes.get(key) for key, state in states if state.ndim)


def _restart(path: Path, fault: str) -> History:
    return History(restart_note=f"warning: {path} was {fault}, so its trial started again from the beginning.")
