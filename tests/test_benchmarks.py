"""The benchmarks' contenders really train, the GPU's too. Nothing here is timed."""

import pytest
import torch

from benchmarks import training_cases
from benchmarks.training_cases import GPU_CASES, OURS, Setting

TINY_ELECTRA = GPU_CASES["ELECTRA-style 6 x 256"]._replace(build=training_cases.electra_style(1, 64))
CASES = {
    "electra": TINY_ELECTRA,
    "albert": GPU_CASES["ALBERT-base"],
    "bidaf": GPU_CASES["BiDAF"],
    "encoder": training_cases.CPU_CASES["cpu-scale encoder"],
}


@pytest.mark.slow
@pytest.mark.parametrize(("case", "who"), [(name, who) for name, c in CASES.items() for who in (OURS, *c.targets)])
def test_a_contender_steps_on_finite_gradients(sample, cache, tiny_encoder, monkeypatch, case, who):
    norms, compiled, clip = [], [], torch.nn.utils.clip_grad_norm_
    monkeypatch.setattr(torch.nn.utils, "clip_grad_norm_", lambda *args, **keys: norms.append(clip(*args, **keys)))
    monkeypatch.setattr(torch, "compile", lambda model, **_: compiled.append(model) or model)
    CASES[case].build(who, Setting(sample, cache, str(tiny_encoder))).take_step()
    assert 0 < norms[0] < torch.inf
    assert who == OURS or bool(compiled) == ("compile" in who)
