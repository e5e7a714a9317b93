"""Saves a model as a folder that stands alone, and loads one to answer with or to start a trial from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn

from trainables.batching.config import WindowConfig
from trainables.batching.corpus import load_tokenizer
from trainables.core.checksums import file_fingerprint, loading
from trainables.core.errors import InputError
from trainables.core.settings import Settings
from trainables.core.storage import link_folder
from trainables.models.bidaf import BidafEncoder, BidafSolver
from trainables.models.config import (
    KINDS,
    TRANSFORMERS_SOLVER,
    BidafConfig,
    EncoderConfig,
    ModelKind,
    ModelRecord,
    is_saved_model,
)
from trainables.models.encoder import Encoder, WordTable, WordVectors
from trainables.models.heads import Classifier, LanguageModel, ReplacementDetector, SpanModel
from trainables.tokenization.tokenizers import HubTokenizer
from trainables.tokenization.tokens import PIECES_FILE, AnyTokenizer
from trainables.training.checkpoint import untied

WEIGHTS = "model.safetensors"
CANNOT_BE_AVERAGED = "only single models of one shape and one tokenizer can be averaged. Use the stage ensemble."


class AnswerRule(Settings):
    """How a model reads its input, and when it answers."""

    windows: WindowConfig
    """How a question and its context are cut into windows."""
    max_answer_words: int
    """The most words that an answer may have."""
    threshold: float
    """The log-odds of an answer above which the model answers."""
    cpu_bf16: bool = False
    """Whether the model was scored in bf16 where a CPU has the instructions."""
    expected_f1: bool = False
    """Whether the answer is the span with the best expected F1, and not the likeliest."""

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        """Makes the rule from `model.json`, with the former value for each switch that it or its windows lack."""
        return super().from_stored({**stored, "windows": WindowConfig.from_stored(stored["windows"])})


@dataclass(frozen=True)
class SavedModel:
    """A network with all that it needs to be used on its own: its tokenizer and its rule for answering."""

    model: nn.Module
    """The network, which is an `encoder` with a head."""
    tokenizer: AnyTokenizer
    rule: AnswerRule | None = None
    """How the model reads and when it answers. None for a model that was only pretrained."""

    def save(self, folder: Path) -> None:
        """Writes the weights, the tokenizer and `model.json` into a folder."""
        folder.mkdir(exist_ok=True)
        self.tokenizer.save(folder)
        kind, shape = _describe(self.model, self.rule is not None)
        if self._save_for_transformers(folder):
            kind = TRANSFORMERS_SOLVER
        else:
            save_file(untied(self.model.state_dict()), folder / WEIGHTS)
        ModelRecord(kind=kind, rule=None if self.rule is None else self.rule.model_dump(), **shape).write(folder)

    def _save_for_transformers(self, folder: Path) -> bool:
        if self.rule is None or not isinstance(self.tokenizer, HubTokenizer) or isinstance(self.model, Classifier):
            return False
        from trainables.models.hub_encoder import save_solver

        return save_solver(self.model, self.tokenizer, self.rule.windows.window_length, folder)

    @classmethod
    def load(cls, folder: Path, dropout: float | None = None) -> "SavedModel":
        """Loads the model in a folder. `dropout` replaces the one that it was trained with, unless it is None."""
        record, tokenizer = ModelRecord.read(folder), load_tokenizer(folder)
        with loading(folder):
            model = _load_network(record, folder, tokenizer.size, dropout)
        return cls(model, tokenizer, None if record.rule is None else AnswerRule.from_stored(record.rule))


def save_average(models: Sequence[Path], folder: Path) -> None:
    """Saves a model with the mean of these models' weights, and all else of the first. It holds one model in memory."""
    tokenizers = {tuple(map(file_fingerprint, model.glob(PIECES_FILE))) for model in models}
    if not all((model / WEIGHTS).exists() for model in models) or len(tokenizers) > 1:
        raise InputError(CANNOT_BE_AVERAGED)
    mean = untied(load_file(models[0] / WEIGHTS))
    for count, model in enumerate(models[1:], start=2):
        weights = load_file(model / WEIGHTS)
        if {name: each.shape for name, each in weights.items()} != {name: each.shape for name, each in mean.items()}:
            raise InputError(CANNOT_BE_AVERAGED)
        for name, tensor in mean.items():
            if tensor.is_floating_point():
                tensor.lerp_(weights[name], 1 / count)  # A weight that was frozen in all stays exactly as it was.
    link_folder(models[0], folder)
    (folder / WEIGHTS).unlink()  # Writing through the link would change the first model.
    save_file(mean, folder / WEIGHTS, metadata={"format": "pt"})


def _describe(model: Any, answers: bool) -> tuple[ModelKind, dict[str, Any]]:
    """Returns a network's kind and the shape of its parts, as `model.json` stores them."""
    encoder, head = model.encoder, "classifier" if isinstance(model, Classifier) else "solver"
    if not isinstance(encoder, Encoder | BidafEncoder):
        return KINDS[f"hub_{head}"], {"hub": encoder.describe()}
    family = "encoder" if isinstance(encoder, Encoder) else "bidaf"
    shape = {family: encoder.config.model_dump()}
    if encoder.words is not None:
        shape["words"] = asdict(encoder.words.table)
    if isinstance(model, ReplacementDetector):
        return KINDS["replacement_detector"], shape | {"generator": model.generator.encoder.config.model_dump()}
    pretrained = "span_selector" if isinstance(model, SpanModel) else "language_model"
    return KINDS[f"{family}_{head}" if answers else pretrained], shape


def _load_network(record: ModelRecord, folder: Path, vocab_size: int, dropout: float | None) -> nn.Module:
    if record.kind == TRANSFORMERS_SOLVER:
        from trainables.models.hub_encoder import load_solver  # transformers takes seconds to import.

        return load_solver(folder, dropout)
    model = _build_hub(record, folder, dropout) if "hub" in record.shape else _build_own(record, vocab_size, dropout)
    model.load_state_dict(load_file(folder / WEIGHTS))
    return model


def _build_own(record: ModelRecord, vocab_size: int, dropout: float | None) -> nn.Module:
    """Builds BiDAF or our Transformer with random weights, in the shape that `_describe` stored."""
    shape, changed = record.shape, {} if dropout is None else {"dropout": dropout}
    words = WordVectors(WordTable(**shape["words"])) if "words" in shape else None
    if "bidaf" in shape:
        assert record.rule is not None and words is not None
        config = BidafConfig.from_stored(shape["bidaf"] | changed)
        bidaf = BidafEncoder(config, words, record.rule["windows"]["question_length"])
        return Classifier(bidaf) if record.kind.is_classifier else BidafSolver(bidaf)
    encoder = Encoder(EncoderConfig.from_stored(shape["encoder"] | changed), vocab_size, words)
    if "generator" in shape:
        return ReplacementDetector(encoder, shape["generator"]["layers"])
    return LanguageModel(encoder) if record.kind.predicts_tokens else SpanModel(encoder)


def _build_hub(record: ModelRecord, folder: Path, dropout: float | None) -> nn.Module:
    """Builds a hub encoder and its head with random weights."""
    from trainables.models.hub_encoder import HubEncoder, HubSolver

    encoder = HubEncoder.shaped_as(record.shape["hub"], dropout)
    with safe_open(folder / WEIGHTS, framework="pt") as file:
        has_pooler = any(".pooler." in key for key in file.keys())  # noqa: SIM118 (not a dict)
    if not has_pooler and hasattr(encoder.pretrained, "pooler"):  # It started from a reader, which has none.
        setattr(encoder.pretrained, "pooler", None)  # noqa: B010 (typed as a module)
    return Classifier(encoder) if record.kind.is_classifier else HubSolver(encoder)


class Start(NamedTuple):
    """The network that a trial starts from, and a note for the user."""

    model: nn.Module
    note: str
    """A sentence on which weights were loaded, and which are new."""


def start_from(
    folder: Path, name: str, with_head: Callable[[Any], nn.Module], dropout: float | None, keep_head: bool, seed: int
) -> Start:
    """Loads a folder's encoder and adds a head. With `keep_head`, a saved head of the same kind is used again."""
    loaded = None
    if is_saved_model(folder):
        loaded = SavedModel.load(folder, dropout).model
        encoder = loaded.get_submodule("encoder")
    else:
        from trainables.models.hub_encoder import HubEncoder  # transformers takes seconds to import.

        encoder = HubEncoder.load(folder, dropout)
    torch.manual_seed(seed)
    model = with_head(encoder)
    head = "classifier's head" if isinstance(model, Classifier) else "span head"
    if keep_head and loaded is not None and type(loaded) is type(model):
        return Start(loaded, f"Loaded from {name}: the encoder and its trained {head}. No weights are new.")
    new = _count_weights(model) - _count_weights(encoder)
    return Start(model, f"Loaded from {name}: the encoder. The {head} is new, with {new:,} random weights.")


def _count_weights(module: nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters())
