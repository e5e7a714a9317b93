"""The cases that `benchmarks.training` times. Each builds the product's loop and its baselines on the same data."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch

from benchmarks import baselines
from benchmarks.small import small_settings
from search_spaces.loading import load_search
from trainables.batching.config import WindowConfig
from trainables.batching.corpus import learn_tokenizer, load_corpus, load_word_corpus
from trainables.batching.windows import Windows
from trainables.core.stage import find_stage
from trainables.datasets.dataset import Dataset
from trainables.models.bidaf import BidafEncoder, BidafSolver
from trainables.models.config import BidafConfig, EncoderConfig
from trainables.models.encoder import WordVectors
from trainables.models.pretrained import fetch_encoder
from trainables.tasks.config import PretrainingObjectiveConfig
from trainables.tasks.pretraining import PretrainingTask
from trainables.tasks.span import SpanTask
from trainables.tokenization.config import TokenizerConfig
from trainables.training.device import Device
from trainables.training.loop import Trainer

OURS = "ours"
EVERY_LENGTH = 160
"""The number of steps after which a GPU has its kernels and graphs for the common lengths."""


@dataclass(frozen=True)
class Setting:
    """The data and the pretrained models that all contenders share. `is_small` shrinks them for a rehearsal."""

    dataset: Dataset
    cache: Path
    model: str
    reader: str = "deepset/roberta-base-squad2"
    is_small: bool = False


class Contender(NamedTuple):
    """One side of a comparison, ready to take training steps."""

    take_step: baselines.TakeStep
    batch_size: int
    flops_per_example: float | None
    """The arithmetic that the model needs for an example, without padding."""


class Case(NamedTuple):
    """A model to train, with a function that builds either our side or a baseline by its name."""

    build: Callable[[str, Setting], Contender]
    targets: dict[str, float | None]
    """The names of the baselines, each with the speedup that we aim for, if any."""
    warm_up_steps: int = 3


def electra_style(layers: int, width: int) -> Callable[[str, Setting], Contender]:
    """Returns the builder of paper 1's pretraining, for an encoder of this size."""

    def build(who: str, setting: Setting) -> Contender:
        config, device = _config(setting, "electra", "paper", "pretrain", layers=layers, width=width), Device.choose()
        tokenizer = learn_tokenizer(config.part(TokenizerConfig), setting.dataset, setting.cache)
        corpus, length = load_corpus(tokenizer, setting.dataset, setting.cache), config.block_length
        head = 6 * config.width * (config.width + corpus.tokenizer.size) * length * (config.samples + config.mask_rate)
        flops = (1 + config.samples) * _encoder_flops(config, length, length**2) + head
        if who != OURS:
            return Contender(
                baselines.electra_style(corpus, config, device, "compile" in who), config.batch_size, flops
            )
        task = PretrainingTask(corpus, config.part(PretrainingObjectiveConfig), length, device, 0)
        return _ours(task.trainer(task.build_model(config.part(EncoderConfig)), config), config.batch_size, flops)

    return build


def hub_encoder(search: str, scale: str, phase: str, **changes: Any) -> Callable[[str, Setting], Contender]:
    """Returns the builder of a downloaded encoder's finetuning.

    Both sides have the search's dropout and batch size, and train every weight.
    """

    def build(who: str, setting: Setting) -> Contender:
        from trainables.models.hub_encoder import HubSolver
        from trainables.models.saved import start_from

        config = _config(setting, search, scale, phase, **changes)
        folder = fetch_encoder(setting.reader if search == "adapt" else setting.model, setting.cache)
        if who == OURS:
            model: Any = start_from(folder, "", HubSolver, config.dropout, keep_head=True, seed=0).model
        else:
            model = baselines.pretrained_solver(folder, config.dropout, "eager" if "eager" in who else None)
        sizes = (model.encoder.pretrained if who == OURS else model).config
        shape = EncoderConfig(layers=sizes.num_hidden_layers, width=sizes.hidden_size, head_width=2)
        corpus = load_corpus(folder, setting.dataset, setting.cache)
        device, size = Device.choose(who == OURS or "bf16" in who), config.batch_size
        windows = Windows.for_training(corpus.train, config.part(WindowConfig), 0)
        flops = _encoder_flops(shape, float(windows.lengths.mean()), float((windows.lengths**2).mean()))
        if who == OURS:
            return _ours(SpanTask(corpus, windows.config, device, 0).trainer(model, config), size, flops)
        take_step = baselines.finetuning(model, windows, size, device, "padded" in who, "compile" in who)
        return Contender(take_step, size, flops)

    return build


def bidaf(who: str, setting: Setting) -> Contender:
    """Builds one side of BiDAF's training at the paper's size, with random word vectors in place of GloVe."""
    config, device = _config(setting, "bidaf", "paper", "bidaf"), Device.choose()
    corpus, _ = load_word_corpus(config.part(TokenizerConfig), None, setting.dataset, setting.cache)
    frozen = torch.randn(corpus.tokenizer.size, config.vector_width).numpy()  # as costly as GloVe's
    words = WordVectors.starting_from(frozen, len(frozen), config.vector_width)
    model, windows = (
        BidafSolver(BidafEncoder(config.part(BidafConfig), words, config.question_length)),
        config.part(WindowConfig),
    )
    if who == OURS:
        return _ours(SpanTask(corpus, windows, device, 0).trainer(model, config), config.batch_size, None)
    take_step = baselines.bidaf(model, Windows.for_training(corpus.train, windows, 0), config.batch_size, device)
    return Contender(take_step, config.batch_size, None)


GPU_CASES = {
    "ELECTRA-style 12 x 768": Case(electra_style(12, 768), {"transformers": 2.2, "torch.compile": None}),
    "BiDAF": Case(bidaf, {"packed fp32": 2.0}, EVERY_LENGTH),
    "ELECTRA-style 6 x 256": Case(electra_style(6, 256), {"transformers": 8.0, "torch.compile": None}),
    "ALBERT-base": Case(
        hub_encoder("albert", "gpu", "solver", batch_size=32),
        {"padded": 3.0, "padded, torch.compile": None, "dynamic padding": None},
        EVERY_LENGTH,
    ),
}
CPU_CASES = {
    "RoBERTa-base": Case(
        hub_encoder("adapt", "cpu", "adapt"),
        dict.fromkeys(["padded fp32", "dynamic padding, bf16", "dynamic padding, bf16, eager"]),
        warm_up_steps=1,
    ),
}


def _config(setting: Setting, search: str, scale: str, name: str, **changes: Any) -> Any:
    phase = load_search(search, scale).phases[name]
    config_type = find_stage(phase.stage).config_type
    small = small_settings(config_type.model_fields) if setting.is_small else {}
    return config_type(**phase.config | changes | small)


def _ours(trainer: Trainer, batch_size: int, flops: float | None) -> Contender:
    def take_step() -> None:
        trainer.take_step()
        if trainer.fast_path.note:
            raise RuntimeError(trainer.fast_path.note)

    return Contender(take_step, batch_size, flops)


def _encoder_flops(shape: EncoderConfig, tokens: float, squared_tokens: float) -> float:
    """Counts an example's arithmetic, forward and backward, in the weight matrices and in attention."""
    weights = (4 + 2 * shape.feed_forward_ratio) * shape.width**2
    return shape.layers * (6 * weights * tokens + 12 * shape.width * squared_tokens)
