import numpy as np
import pytest
import torch

from trainables.inference.torch_backend import _batch_rows
from trainables.training.device import Device

LENGTHS = np.array([100, 101, 102, 103, 104, 112, 200, 384])


def sizes_on(target, bf16):
    device = Device(torch.device(target), bf16, pad_to_multiple=8, evaluation_batch=4)
    return [len(LENGTHS[rows]) for rows in _batch_rows(LENGTHS, device)]


@pytest.mark.parametrize("bf16", [False, True])
def test_a_cpu_pads_no_short_window_to_a_long_one_and_a_gpu_fills_its_batches(bf16):
    assert sizes_on("cpu", bf16) == [4, 2, 1, 1]
    assert sizes_on("cuda", bf16) == [4, 4]
