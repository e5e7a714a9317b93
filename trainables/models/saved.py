"""A model as a folder that stands alone: weights, config, tokenizer and threshold."""

from dataclasses import dataclass
from pathlib import Path

from safetensors.torch import load_file, save_file

from trainables.data.config import WindowConfig
from trainables.data.tokenizer import Tokenizer
from trainables.models.config import EncoderConfig
from trainables.models.encoder import Encoder
from trainables.models.heads import LanguageModel, ReplacementDetector, SpanModel
from trainables.settings import Settings
from trainables.storage import read_record, write_record
from trainables.training.checkpoint import untied

WEIGHTS = "model.safetensors"
RECORD = "model.json"


class AnswerRule(Settings):
    """How a span model reads its input, and when it answers."""

    windows: WindowConfig
    max_answer_words: int
    threshold: float


@dataclass(frozen=True)
class SavedModel:
    model: LanguageModel | ReplacementDetector | SpanModel
    tokenizer: Tokenizer
    rule: AnswerRule | None = None
    """None for a model that was only pretrained."""

    def save(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        self.tokenizer.save(folder)
        save_file(untied(self.model.state_dict()), folder / WEIGHTS)
        record = {
            "encoder": self.model.encoder.config.model_dump(),
            "rule": None if self.rule is None else self.rule.model_dump(),
        }
        if isinstance(self.model, ReplacementDetector):
            record["generator"] = self.model.generator.encoder.config.model_dump()
        write_record(folder / RECORD, record)

    @classmethod
    def load(cls, folder: Path, dropout: float = 0.0) -> "SavedModel":
        record, tokenizer = read_record(folder / RECORD), Tokenizer.load(folder)
        encoder = Encoder(EncoderConfig(**{**record["encoder"], "dropout": dropout}), tokenizer.size)
        rule = None if record["rule"] is None else AnswerRule(**record["rule"])
        model: LanguageModel | ReplacementDetector | SpanModel
        if "generator" in record:
            model = ReplacementDetector(encoder, record["generator"]["layers"])
        else:
            model = LanguageModel(encoder) if rule is None else SpanModel(encoder)
        model.load_state_dict(load_file(folder / WEIGHTS))
        return cls(model, tokenizer, rule)
