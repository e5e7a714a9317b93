from functools import partial

import pytest
import torch

from trainables.training import fast_path


@pytest.fixture
def compile_with(monkeypatch):
    def choose(backend):
        monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))

    fast_path._compiled.cache_clear()
    yield choose
    fast_path._compiled.cache_clear()
