"""A model as a folder that stands alone: weights, config, tokenizer and threshold."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn

from trainables.batching.config import WindowConfig
from trainables.batching.corpus import load_tokenizer
from trainables.core.settings import Settings
from trainables.core.storage import loading
from trainables.models.bidaf import BidafEncoder, BidafSolver
from trainables.models.classifier import Classifier
from trainables.models.config import BidafConfig, EncoderConfig
from trainables.models.encoder import Encoder
from trainables.models.heads import LanguageModel, ReplacementDetector, SpanModel
from trainables.models.kinds import KINDS, TRANSFORMERS_SOLVER, ModelKind, ModelRecord
from trainables.models.word_vectors import WordTable, WordVectors
from trainables.tokenization.hub_tokenizer import HubTokenizer
from trainables.tokenization.tokens import AnyTokenizer
from trainables.training.checkpoint import untied

WEIGHTS = "model.safetensors"


class AnswerRule(Settings):
    """How a model reads its input, and when it answers."""

    windows: WindowConfig
    max_answer_words: int
    threshold: float
    cpu_bf16: bool = False
    """Whether it was scored in bf16 where a CPU has the instructions."""

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        return super().from_stored({**stored, "windows": WindowConfig.from_stored(stored["windows"])})


@dataclass(frozen=True)
class SavedModel:
    model: nn.Module
    """An `encoder` with a head."""
    tokenizer: AnyTokenizer
    rule: AnswerRule | None = None
    """None for a model that was only pretrained."""

    def save(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        self.tokenizer.save(folder)
        kind, shape = _describe(self.model, self.rule is not None)
        if self._save_for_transformers(folder):
            kind = TRANSFORMERS_SOLVER
        else:
            save_file(untied(self.model.state_dict()), folder / WEIGHTS)
        ModelRecord(kind, shape, None if self.rule is None else self.rule.model_dump()).write(folder)

    def _save_for_transformers(self, folder: Path) -> bool:
        if self.rule is None or not isinstance(self.tokenizer, HubTokenizer) or isinstance(self.model, Classifier):
            return False
        from trainables.models.plain_transformers import save_solver

        return save_solver(self.model, self.tokenizer, self.rule.windows.window_length, folder)

    @classmethod
    def load(cls, folder: Path, dropout: float | None = None) -> "SavedModel":
        """`dropout` replaces the one that it was trained with."""
        record, tokenizer = ModelRecord.read(folder), load_tokenizer(folder)
        if dropout is not None:
            own = {key: {**record.shape[key], "dropout": dropout} for key in record.shape.keys() & {"encoder", "bidaf"}}
            record = replace(record, shape={**record.shape, **own, "hub_dropout": dropout})
        loader = record.kind.find_loader()
        with loading(folder):
            model = loader(record, folder, tokenizer.size)
        return cls(model, tokenizer, None if record.rule is None else AnswerRule.from_stored(record.rule))


def _describe(model: Any, answers: bool) -> tuple[ModelKind, dict[str, Any]]:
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


def load_language_model(record: ModelRecord, folder: Path, vocab_size: int) -> nn.Module:
    return _with_weights(LanguageModel(_encoder(record, vocab_size)), folder)


def load_replacement_detector(record: ModelRecord, folder: Path, vocab_size: int) -> nn.Module:
    return _with_weights(ReplacementDetector(_encoder(record, vocab_size), record.shape["generator"]["layers"]), folder)


def load_encoder_solver(record: ModelRecord, folder: Path, vocab_size: int) -> nn.Module:
    return _with_weights(SpanModel(_encoder(record, vocab_size)), folder)


def load_bidaf(record: ModelRecord, folder: Path, vocab_size: int) -> nn.Module:
    assert record.rule is not None
    config, question_length = BidafConfig.from_stored(record.shape["bidaf"]), record.rule["windows"]["question_length"]
    encoder = BidafEncoder(config, _word_vectors(record.shape["words"]), question_length)
    return _with_weights(Classifier(encoder) if record.kind.is_classifier else BidafSolver(encoder), folder)


def load_hub(record: ModelRecord, folder: Path, vocab_size: int) -> nn.Module:
    from trainables.models.hub_encoder import HubEncoder, HubSolver  # transformers takes seconds to import

    encoder = HubEncoder.shaped_as(record.shape["hub"], record.shape.get("hub_dropout"))
    with safe_open(folder / WEIGHTS, framework="pt") as file:
        has_pooler = any(".pooler." in key for key in file.keys())  # noqa: SIM118 (not a dict)
    if not has_pooler and hasattr(encoder.pretrained, "pooler"):  # it started from a reader, which has none
        setattr(encoder.pretrained, "pooler", None)  # noqa: B010 (typed as a module)
    return _with_weights(Classifier(encoder) if record.kind.is_classifier else HubSolver(encoder), folder)


def load_transformers_solver(record: ModelRecord, folder: Path, vocab_size: int) -> nn.Module:
    from trainables.models.plain_transformers import load_solver

    return load_solver(folder, record.shape.get("hub_dropout"))


def _encoder(record: ModelRecord, vocab_size: int) -> Encoder:
    words = _word_vectors(record.shape["words"]) if "words" in record.shape else None
    return Encoder(EncoderConfig.from_stored(record.shape["encoder"]), vocab_size, words)


def _word_vectors(stored: Mapping[str, Any]) -> WordVectors:
    return WordVectors(WordTable(words=stored["words"], width=stored["width"], frozen=stored["frozen"]))


def _with_weights(model: nn.Module, folder: Path) -> nn.Module:
    model.load_state_dict(load_file(folder / WEIGHTS))
    return model
