"""A model as a folder that stands alone: weights, config, tokenizer and threshold."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save_file
from torch import nn

from trainables.data.config import WindowConfig
from trainables.data.corpus import load_tokenizer
from trainables.data.hub_tokenizer import HubTokenizer
from trainables.data.tokens import AnyTokenizer
from trainables.models.bidaf import BidafEncoder, BidafSolver
from trainables.models.classifier import Classifier
from trainables.models.config import BidafConfig, EncoderConfig
from trainables.models.encoder import Encoder
from trainables.models.heads import LanguageModel, ReplacementDetector, SpanModel
from trainables.models.pretrained import PLAIN_TRANSFORMERS
from trainables.models.word_vectors import WordTable, WordVectors
from trainables.settings import Settings
from trainables.storage import MODEL_RECORD, read_record, write_record
from trainables.training.checkpoint import untied

WEIGHTS = "model.safetensors"


class AnswerRule(Settings):
    """How a model reads its input, and when it answers."""

    windows: WindowConfig
    max_answer_words: int
    threshold: float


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
        record = _describe(self.model)
        if self._save_for_transformers(folder):
            record[PLAIN_TRANSFORMERS] = True
        else:
            save_file(untied(self.model.state_dict()), folder / WEIGHTS)
        write_record(folder / MODEL_RECORD, record | {"rule": None if self.rule is None else self.rule.model_dump()})

    def _save_for_transformers(self, folder: Path) -> bool:
        if self.rule is None or not isinstance(self.tokenizer, HubTokenizer) or isinstance(self.model, Classifier):
            return False
        from trainables.models.plain_transformers import save_solver

        return save_solver(self.model, self.tokenizer, self.rule.windows.window_length, folder)

    @classmethod
    def load(cls, folder: Path, dropout: float = 0.0) -> "SavedModel":
        record, tokenizer = read_record(folder / MODEL_RECORD), load_tokenizer(folder)
        if record.get(PLAIN_TRANSFORMERS):
            from trainables.models.plain_transformers import load_solver

            model: nn.Module = load_solver(folder)
        else:
            model = _build(record, tokenizer.size, dropout)
            model.load_state_dict(load_file(folder / WEIGHTS))
        return cls(model, tokenizer, None if record["rule"] is None else AnswerRule(**record["rule"]))


def _describe(model: Any) -> dict[str, Any]:
    encoder = model.encoder
    record: dict[str, Any] = {"classifier": True} if isinstance(model, Classifier) else {}
    if not isinstance(encoder, Encoder | BidafEncoder):
        return record | {"hub": encoder.describe()}
    record["encoder" if isinstance(encoder, Encoder) else "bidaf"] = encoder.config.model_dump()
    if encoder.words is not None:
        record["words"] = asdict(encoder.words.table)
    if isinstance(model, ReplacementDetector):
        record["generator"] = model.generator.encoder.config.model_dump()
    return record


def _build(record: Mapping[str, Any], vocab_size: int, dropout: float) -> nn.Module:
    if "hub" in record:
        from trainables.models.hub_encoder import HubEncoder, HubSolver  # transformers takes seconds to import

        return (Classifier if "classifier" in record else HubSolver)(HubEncoder.shaped_as(record["hub"]))
    if "bidaf" in record:
        words, question_length = WordVectors(WordTable(**record["words"])), record["rule"]["windows"]["question_length"]
        bidaf = BidafEncoder(BidafConfig(**record["bidaf"]), words, question_length)
        return Classifier(bidaf) if "classifier" in record else BidafSolver(bidaf)
    config = EncoderConfig(**{**record["encoder"], "dropout": dropout})
    encoder = Encoder(config, vocab_size, WordVectors(WordTable(**record["words"])) if "words" in record else None)
    if "generator" in record:
        return ReplacementDetector(encoder, record["generator"]["layers"])
    return LanguageModel(encoder) if record["rule"] is None else SpanModel(encoder)
