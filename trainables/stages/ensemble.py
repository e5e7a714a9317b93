"""The stage `ensemble`, which combines finished models into one."""

from collections.abc import Iterator

from pydantic import Field, NonNegativeFloat

from trainables.core.reports import Report
from trainables.core.settings import StageConfig
from trainables.core.stage import Input, TrialContext
from trainables.core.storage import atomic_write, link_folder
from trainables.models.config import ENSEMBLE, EnsembleRule, ModelRecord
from trainables.stages.base import AnsweringStage


class EnsembleConfig(StageConfig):
    """The settings of the stage `ensemble`.

    A span's score is its weighted mean probability over the members' ten best spans. The confidence is the weighted
    mean of their log-odds of an answer. Spans are matched by character, so members may differ in tokenizer.
    """

    examples: int = Field(1, ge=1)  # Nothing is trained, so the trial only reports this length.
    rule: EnsembleRule = "gated"
    """How the members vote.

    With `gated`, solvers choose the span and classifiers whether to give it, if there are both. With `weighted`, every
    member votes on both.
    """
    weights: NonNegativeFloat | tuple[NonNegativeFloat, ...] = 1.0
    """The weight of the members' votes: one for all, or a list with one for each.

    A range is searched for each member, as `weights_1` and so on.
    """
    threshold: float | None = None
    """The log-odds above which the ensemble answers. Null takes the best on dev."""


class Ensemble(AnsweringStage[EnsembleConfig]):
    """Combines solvers, classifiers and other ensembles by their votes. Nothing is trained."""

    config_type = EnsembleConfig
    version = 1
    inputs = {"members": Input("answers", many=True)}
    per_input = {"weights": "members"}

    def run(self, config: EnsembleConfig, trial: TrialContext) -> Iterator[Report]:
        """Scores and saves the ensemble, and yields its one report."""
        from trainables.inference.answering import dev_text, is_classifier, member_folder, spans_on_dev
        from trainables.inference.finishing import finish_model
        from trainables.scoring.spans import Member, combine
        from trainables.training.device import Device

        models, dev = trial.listed("members"), dev_text(trial.dataset)
        weights = config.weights if isinstance(config.weights, tuple) else (config.weights,) * len(models)
        members = [
            Member(spans_on_dev(model, trial.dataset, trial.cache), weight, is_classifier(model))
            for model, weight in zip(models, weights, strict=True)
        ]
        combined = combine(members, config.rule)
        metrics = combined.metrics(dev, config.threshold)
        with atomic_write(trial.folder.dev_spans) as draft:
            combined.save(draft, dev, trial.dataset.key)
        with atomic_write(trial.folder.model) as draft:
            if len(models) == 1:  # An ensemble of one is that model, with a threshold for these questions.
                link_folder(models[0], draft)
                record = ModelRecord.read(draft)
            else:
                for number, model in enumerate(models, start=1):
                    link_folder(model, member_folder(draft, number))
                record = ModelRecord(kind=ENSEMBLE, ensemble={"rule": config.rule, "weights": weights}, rule={})
            record.with_rule(threshold=metrics["threshold"]).write(draft)
            cost = finish_model(draft, combined, dev)
        yield Report("complete", config.examples, metrics | cost, device=Device.choose().description)
