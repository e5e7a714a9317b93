from functools import partial

import pytest
import torch

from trainables.training import compiling


@pytest.fixture
def compile_with(monkeypatch):
    def choose(backend):
        monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))

    compiling._compiled.cache_clear()
    yield choose
    compiling._compiled.cache_clear()
