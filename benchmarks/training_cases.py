"""What `benchmarks.training` times: for each case, the product's loop and its baselines on the same data."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch

from benchmarks import baselines
from benchmarks.small import small_settings
from search_spaces.loading import load_search
from trainables.batching.config import WindowConfig
from trainables.batching.corpus import Corpus, learn_tokenizer, load_corpus, load_word_corpus
from trainables.batching.windows import Windows
from trainables.core.registry import find_stage
from trainables.datasets.dataset import Dataset
from trainables.models.bidaf import BidafEncoder, BidafSolver
from trainables.models.config import BidafConfig, EncoderConfig
from trainables.models.encoder import Encoder
from trainables.models.heads import SpanModel
from trainables.models.pretrained import fetch_encoder
from trainables.models.word_vectors import WordVectors
from trainables.tasks.config import PretrainingObjectiveConfig
from trainables.tasks.pretraining import PretrainingTask
from trainables.tasks.span import SpanTask
from trainables.tokenization.config import TokenizerConfig
from trainables.training.device import Device, cpu_has_bf16
from trainables.training.loop import Trainer

OURS = "ours"
EVERY_LENGTH = 160
"""Steps after which a GPU has its kernels and graphs for the common lengths."""


@dataclass(frozen=True)
class Setting:
    dataset: Dataset
    cache: Path
    model: str
    reader: str = "deepset/roberta-base-squad2"
    is_small: bool = False


class Contender(NamedTuple):
    take_step: baselines.TakeStep
    batch_size: int
    flops_per_example: float | None
    """What the model needs, without padding."""


class Case(NamedTuple):
    build: Callable[[str, Setting], Contender]
    targets: dict[str, float | None]
    """By baseline."""
    warm_up_steps: int = 3


def electra_style(layers: int, width: int) -> Callable[[str, Setting], Contender]:
    def build(who: str, setting: Setting) -> Contender:
        config, device = _config(setting, "electra", "paper", "pretrain", layers=layers, width=width), Device.choose()
        corpus, length = _bpe_corpus(config, setting), config.block_length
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
    """Both sides have the search's dropout and batch size, and train every weight."""

    def build(who: str, setting: Setting) -> Contender:
        from trainables.models.hub_encoder import HubSolver
        from trainables.models.starting import start_from

        config = _config(setting, search, scale, phase, **changes)
        folder = fetch_encoder(setting.reader if search == "adapt" else setting.model, setting.cache)
        if who == OURS:
            model: Any = start_from(folder, "", HubSolver, config.dropout, keep_head=True, seed=0).model
        else:
            model = baselines.pretrained_solver(folder, config.dropout, "eager" if "eager" in who else None)
        sizes = (model.encoder.pretrained if who == OURS else model).config
        shape = EncoderConfig(layers=sizes.num_hidden_layers, width=sizes.hidden_size, head_width=2)
        corpus, device = (
            load_corpus(folder, setting.dataset, setting.cache),
            Device.choose(who == OURS or "bf16" in who),
        )
        return _on_spans(who, corpus, config, model, shape, device)

    return build


def small_encoder(**changes: Any) -> Callable[[str, Setting], Contender]:
    def build(who: str, setting: Setting) -> Contender:
        config = _config(setting, "transformer", "cpu", "scratch", **changes if who == OURS else {"focus_length": None})
        corpus = _bpe_corpus(config, setting)
        size = corpus.tokenizer.size
        model = SpanModel(Encoder(config, size)) if who == OURS else baselines.untrained_solver(size, config)
        return _on_spans(who, corpus, config, model, config, Device.choose())

    return build


def bidaf(who: str, setting: Setting) -> Contender:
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
HUB_TARGETS = {"padded fp32": 3.5 if cpu_has_bf16() else 2.0, "dynamic padding, bf16": None}
CPU_CASES = {
    "ALBERT-base": Case(hub_encoder("albert", "gpu", "solver", batch_size=4), HUB_TARGETS, warm_up_steps=1),
    "RoBERTa-base": Case(
        hub_encoder("adapt", "cpu", "adapt"),
        HUB_TARGETS | {"dynamic padding, bf16, eager": None},
        warm_up_steps=1,
    ),
    "cpu-scale encoder": Case(small_encoder(), {"padded": 2.0, "dynamic padding": None}),
    "The same on whole contexts": Case(small_encoder(focus_length=None), {"padded": 2.0, "dynamic padding": None}),
}


def _config(setting: Setting, search: str, scale: str, name: str, **changes: Any) -> Any:
    phase = load_search(search, scale).phases[name]
    config_type = find_stage(phase.stage).config_type
    small = small_settings(config_type.model_fields) if setting.is_small else {}
    return config_type(**phase.config | changes | small)


def _bpe_corpus(config: Any, setting: Setting) -> Corpus:
    tokenizer = learn_tokenizer(config.part(TokenizerConfig), setting.dataset, setting.cache)
    return load_corpus(tokenizer, setting.dataset, setting.cache)


def _on_spans(
    who: str, corpus: Corpus, config: Any, model: torch.nn.Module, shape: EncoderConfig, device: Device
) -> Contender:
    windows = Windows.for_training(corpus.train, config.part(WindowConfig), 0)
    flops = _encoder_flops(shape, float(windows.lengths.mean()), float((windows.lengths**2).mean()))
    if who == OURS:
        return _ours(SpanTask(corpus, windows.config, device, 0).trainer(model, config), config.batch_size, flops)
    take_step = baselines.finetuning(model, windows, config.batch_size, device, "padded" in who, "compile" in who)
    return Contender(take_step, config.batch_size, flops)


def _ours(trainer: Trainer, batch_size: int, flops: float | None) -> Contender:
    def take_step() -> None:
        trainer.take_step()
        if trainer.fast_path.note:
            raise RuntimeError(trainer.fast_path.note)

    return Contender(take_step, batch_size, flops)


def _encoder_flops(shape: EncoderConfig, tokens: float, squared_tokens: float) -> float:
    """Forward and backward: the matrices, then attention."""
    weights = (4 + 2 * shape.feed_forward_ratio) * shape.width**2
    return shape.layers * (6 * weights * tokens + 12 * shape.width * squared_tokens)
