"""Defines the stage that pretrains an encoder on the training split's own text, and scores it with a probe."""

from collections.abc import Iterator
from typing import Any, Self

from pydantic import Field, model_validator

from trainables.batching.config import WindowConfig
from trainables.core.reports import Report
from trainables.core.stage import Stage, TrialContext
from trainables.core.storage import atomic_write
from trainables.models.config import EncoderConfig
from trainables.tasks.config import PretrainingObjectiveConfig
from trainables.tokenization.config import TokenizerConfig
from trainables.training.config import OptimizerConfig, OptimizerName, TrainingConfig


class ProbeConfig(WindowConfig):
    """The settings of the probe: a short finetune of a copy of the encoder, whose score on dev ranks the trials.

    Pretraining losses cannot be compared between settings, so trials are ranked by a probe, which is a short finetune
    of a copy of the encoder. The settings for windows apply to the probe and to cloze questions.
    """

    probe_examples: int = Field(4000, ge=1)
    """The number of windows that the probe trains on."""
    probe_batch_size: int = Field(16, ge=1)
    """The number of windows in one optimizer step of the probe."""
    probe_learning_rate: float = Field(4e-3, gt=0)
    """The peak learning rate of the probe."""
    probe_optimizer: OptimizerName = "muon"
    """The optimizer of the probe: `adamw`, `adam`, `adadelta` or `muon`."""


class PretrainConfig(TrainingConfig, PretrainingObjectiveConfig, TokenizerConfig, EncoderConfig, ProbeConfig):
    """The settings of the stage `pretrain`."""

    unsearchable = TrainingConfig.unsearchable.union(ProbeConfig.model_fields)
    used_when = {"block_length": {"objective": lambda objective: objective != "cloze"}}

    block_length: int = Field(512, ge=8)
    """The number of tokens in a pretraining block, which is filled with shuffled contexts and questions."""
    keep_best: bool = False
    cpu_bf16: bool = False
    """Whether to compute in bf16 on a CPU that has the instructions for it."""

    @model_validator(mode="after")
    def _inputs_fit(self) -> Self:
        if self.objective != "cloze":
            self.check_length("block_length", self.block_length)
        self.check_windows(self)
        return self

    def fitted_to(self, train_questions: int) -> Self:
        """Returns the config with both `examples` and `probe_examples` capped at `max_epochs`."""
        probe_examples = self._capped(self.probe_examples, train_questions)
        return super().fitted_to(train_questions).model_copy(update={"probe_examples": probe_examples})

    def shortened(self, steps: int, batch_size: int) -> Self:
        """Returns a config whose pretraining and probe both take only a few steps, so that they can be timed."""
        probe_batch_size = self.probe_batch_size if batch_size == self.batch_size else batch_size
        probe = {"probe_examples": steps * batch_size, "probe_batch_size": probe_batch_size}
        return super().shortened(steps, batch_size).model_copy(update=probe)

    def evaluation_cost(self, questions: int) -> int:
        """Returns the cost of one probe that scores this many questions, counted in questions that are only scored."""
        return 3 * self.probe_examples + questions  # Training on an example costs about as much as scoring three.

    @property
    def probe(self) -> OptimizerConfig:
        """The optimizer settings of the probe. They take no searched setting, so that every trial is probed alike."""
        return OptimizerConfig(
            examples=self.probe_examples,
            batch_size=self.probe_batch_size,
            learning_rate=self.probe_learning_rate,
            optimizer=self.probe_optimizer,
            fast_path=self.fast_path,
        )


class Pretrain(Stage[PretrainConfig]):
    """Learns a tokenizer and pretrains Spantune's own encoder on the training text."""

    config_type = PretrainConfig
    version = 2
    resumes = True
    makes = ("encoder",)
    rank_by = "f1_area"

    def run(self, config: PretrainConfig, trial: TrialContext) -> Iterator[Report]:
        """Learns a tokenizer and pretrains a new encoder, with a probe at each rung and at the end."""
        import torch

        from trainables.batching.corpus import learn_tokenizer, load_corpus
        from trainables.batching.label_audit import widened_focus
        from trainables.models.heads import SpanModel
        from trainables.models.saved import SavedModel
        from trainables.tasks.pretraining import ClozeTask, PretrainingTask
        from trainables.tasks.span import SpanTask
        from trainables.training.device import Device
        from trainables.training.rungs import train_by_rungs

        tokenizer = learn_tokenizer(config.part(TokenizerConfig), trial.dataset, trial.cache)
        corpus, device = load_corpus(tokenizer, trial.dataset, trial.cache), Device.choose(config.cpu_bf16)
        spans = SpanTask(corpus, widened_focus(corpus.train, config.part(WindowConfig)), device, trial.seed)
        objective = config.part(PretrainingObjectiveConfig)
        task: Any = (
            ClozeTask.from_labelled(spans, tokenizer, config.examples, config.mask_rate, trial)
            if config.objective == "cloze"
            else PretrainingTask(corpus, objective, config.block_length, device, trial.seed)
        )
        torch.manual_seed(trial.seed)
        model = task.build_model(config.part(EncoderConfig))

        def evaluate(questions: int | None = config.rung_questions) -> dict[str, float]:
            start = model if isinstance(model, SpanModel) else model.encoder
            return task.dev_losses(model) | spans.probe(start, config.probe, questions)

        def finish() -> dict[str, float]:
            metrics = evaluate(questions=None)
            with atomic_write(trial.folder.model) as draft:
                SavedModel(model, corpus.tokenizer).save(draft)
            return metrics

        finish_cost = config.evaluation_cost(len(corpus.dev.labels)) / config.evaluation_cost(config.rung_questions)
        yield from train_by_rungs(
            task.trainer(model, config), config, trial, self.rank_by, evaluate, finish, finish_cost
        )
