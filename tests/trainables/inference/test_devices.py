"""Answering leaves the caller's GPUs alone, and survives one that cannot take the model."""

import pytest
import torch

from spantune import Answerer
from trainables.core.errors import InputError
from trainables.inference.answering import load_model
from trainables.stages.base import fetch_model
from trainables.training.device import Device

PAIR = ("Who wrote it?", "It was written by Ada.")


@pytest.fixture
def reader(tiny_reader, tmp_path):
    return fetch_model(str(tiny_reader), tmp_path)


def add_a_full_gpu(monkeypatch):
    move = torch.nn.Module.to

    def to(module, target):
        if target.type == "cuda":
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 MiB")
        return move(module, target)

    monkeypatch.setattr(torch.nn.Module, "to", to)
    monkeypatch.setattr(Device, "choose", lambda *_: Device(torch.device("cuda"), True, 32, 128))


def test_a_full_gpu_leaves_the_answering_to_the_cpu(reader, monkeypatch, caplog):
    expected = Answerer(reader).answer_many([PAIR], threshold=0)
    add_a_full_gpu(monkeypatch)
    assert Answerer(reader).answer_many([PAIR], threshold=0) == expected
    assert "so it runs on the CPU (CUDA out of memory" in caplog.text


def test_a_full_gpu_that_was_asked_for_is_named(reader, monkeypatch):
    add_a_full_gpu(monkeypatch)
    with pytest.raises(InputError, match=r"cannot run on cuda \(CUDA out of memory"):
        load_model(reader, device=Device.choose())


def test_converting_a_download_does_not_reseed_the_gpus(tiny_reader, tmp_path, monkeypatch):
    seeds = []
    monkeypatch.setattr(torch.cuda, "manual_seed_all", seeds.append)
    fetch_model(str(tiny_reader), tmp_path)
    assert not seeds
