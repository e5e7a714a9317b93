"""Makes unanswerable questions by letting a pretrained language model change a few tokens of real ones."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from trainables.batching.corpus import ENCODING_VERSION, Corpus
from trainables.batching.encoded import EncodedSplit
from trainables.batching.windows import WindowBatches, Windows
from trainables.core.cache import cached
from trainables.core.checksums import fingerprint, folder_fingerprint
from trainables.core.stage import TrialContext
from trainables.core.storage import Record
from trainables.core.upgrades import CACHE_FORMAT
from trainables.datasets.examples import Question, Split, fixed_subset
from trainables.models.heads import LanguageModel, ReplacementDetector
from trainables.models.saved import SavedModel
from trainables.tasks.config import AugmentationConfig
from trainables.tasks.pretraining import Masking, corrupt, draw_masking, token_loss
from trainables.tokenization.tokenizers import Tokenizer
from trainables.training.config import OptimizerConfig
from trainables.training.device import Device
from trainables.training.loop import Trainer

AUGMENTATION_VERSION = 1
MASK_RATE, MASKED_SHARE, RANDOM_SHARE = 0.15, 0.5, 0.25
BATCH_SIZE = 128
QUESTION_TUNING = OptimizerConfig(
    batch_size=BATCH_SIZE,
    optimizer="adamw",
    learning_rate=1.1e-3,
    schedule="inverse_root",
    warmup=0.49,  # Paper 1's 500 steps are this share of one epoch of SQuAD.
    weight_decay=0.01,
    gradient_clip=5,
)


class AddedQuestions(Record):
    """The text of the questions that augmentation made, by their ids. Training reads only their tokens."""

    stored_as = CACHE_FORMAT
    file_name = "questions.json"

    questions: dict[str, str]


def augment_corpus(corpus: Corpus, config: AugmentationConfig, parent: Path, trial: TrialContext) -> Corpus:
    """Returns the corpus with rewritten questions added to train. The result is cached for each parent model."""
    tokenizer = Tokenizer.load(parent)

    def build(folder: Path) -> None:
        train, device = trial.dataset.split("train"), Device.choose()
        total = len(train.questions)
        questions = Windows.of_questions(corpus.train, np.array(fixed_subset(total, config.augment_questions or total)))
        with device.seeded(trial.seed):
            model = _finetune_on_questions(questions, parent, device, trial.seed)
            made = _without_real_questions(
                _rewrites(model, questions, train, tokenizer, config, device), train, tokenizer
            )
        EncodedSplit.encode(replace(train, questions=train.questions + made), tokenizer).save(folder / "train")
        AddedQuestions(questions={question.id: question.text for question in made}).write(folder)

    versions = [AUGMENTATION_VERSION, ENCODING_VERSION]
    key = fingerprint([versions, config.model_dump(), folder_fingerprint(parent), trial.dataset.key, trial.seed])
    folder = cached(trial.cache / f"augmented-{key}", build)
    return replace(corpus, train=EncodedSplit.load(folder / "train", tokenizer.markers))


def _predict_masked(model: LanguageModel, batch: Mapping[str, Tensor]) -> tuple[Masking, Tensor]:
    masking = draw_masking(batch, MASK_RATE, model.vocab_size, MASKED_SHARE, RANDOM_SHARE)
    return masking, model(masking.ids, batch["in_context"], masking.shapes, masking.positions, padded=True)


def _finetune_on_questions(questions: Windows, parent: Path, device: Device, seed: int) -> LanguageModel:
    """Trains a copy of the parent on single questions for an epoch. Span finetuning still starts from the parent."""
    loaded = SavedModel.load(parent).model
    model = loaded.generator if isinstance(loaded, ReplacementDetector) else loaded
    if not isinstance(model, LanguageModel):
        raise TypeError(f"{parent} holds no language model to make questions with")

    def losses(batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        masking, logits = _predict_masked(model, batch)
        return {"loss": token_loss(logits, masking.targets)}

    config = QUESTION_TUNING.model_copy(update={"examples": len(questions.question)})
    # The batches get no further padding, because the number of masked slots follows a batch's length.
    batches = WindowBatches(questions, BATCH_SIZE, seed, pad_to_multiple=1)
    Trainer(model, losses, batches, config, device).train_until(config.examples)
    return model.eval()


@torch.no_grad()
def _rewrites(
    model: LanguageModel,
    questions: Windows,
    train: Split,
    tokenizer: Tokenizer,
    config: AugmentationConfig,
    device: Device,
) -> Iterator[Question]:
    """Yields `augment_samples` copies of each question, in which the model has resampled the masked tokens."""
    by_length = np.argsort(questions.lengths, kind="stable")
    predict = device.with_fp32_fallback(partial(_predict_masked, model))
    for sample in range(config.augment_samples):
        for first in range(0, len(by_length), BATCH_SIZE):
            chosen = by_length[first : first + BATCH_SIZE]
            with device.autocast():
                masking, logits = predict(device.put(questions.gather(chosen)))
            rows = corrupt(masking, logits, 1, config.augment_temperature).tolist()
            for index, size, row in zip(questions.question[chosen], questions.question_size[chosen], rows, strict=True):
                source = train.questions[index]
                text = tokenizer.rewrite(source.text, questions.data.texts[index][:size], row[1 : size + 1])
                yield Question(f"{source.id}+{sample}", text, source.context)


def _without_real_questions(candidates: Iterator[Question], train: Split, tokenizer: Tokenizer) -> list[Question]:
    """Drops the rewrites that are empty or equal a real question on the same context, which may have an answer."""
    real = {(question.context, tokenizer.words_of(question.text)) for question in train.questions}
    return [each for each in candidates if each.text and (each.context, tokenizer.words_of(each.text)) not in real]
