"""The stages of the search `shrink`: a teacher and downloads in int8, and the students that are distilled from it."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self

from pydantic import Field

from trainables.core.errors import InputError
from trainables.core.hardware import cache_few_kernels
from trainables.core.reports import TRADEOFF, Report
from trainables.core.settings import StageConfig
from trainables.core.stage import Input, PhaseFacts, TrialContext
from trainables.core.wording import counted
from trainables.datasets.unlabelled import fetch_unlabelled
from trainables.models.config import is_bert_like
from trainables.models.pretrained import check_is_reader
from trainables.stages.base import (
    TEACHER,
    AnsweringStage,
    check_window_length,
    fetch_model,
    fetch_student_start,
    fetch_teacher,
)
from trainables.tasks.config import BudgetConfig, StudentConfig

if TYPE_CHECKING:
    from trainables.datasets.dataset import Dataset

DISTILLED_READER = "deepset/tinyroberta-squad2"
SMALL_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
PAIRS_REHEARSED = 8
PAIRS_A_REPORT = 256
LEAST_LABELLING = 0.5
"""The least time for labelling, as a share of what scoring the teacher took."""
LEAST_KEYS = ("layers", "focus_length", "passages")
"""The settings, other than its widths, whose lowest values make a student fastest."""
LENGTH_WITHOUT_BUDGET = 0.06
"""The share of `max_epochs` that a trial gets where no budget is given, as only many trials can show the front."""


class QuantizedConfig(StageConfig, BudgetConfig):
    """The settings of the stage `quantized`."""

    examples: int = Field(1, ge=1)  # Nothing is trained, so the trial only reports this length.
    model: str = Field(DISTILLED_READER, min_length=1)
    """The reader to score: an encoder with a trained span head, by its name on the hub or its folder."""


class Quantized(AnsweringStage[QuantizedConfig]):
    """Converts a downloaded reader to int8, and scores it on dev if it meets `max_latency`."""

    config_type = QuantizedConfig
    version = 1
    is_pretrained = is_untrained = trades_for_speed = True
    resources = {"model": fetch_model}

    def check_resources(self, config: QuantizedConfig, resources: Mapping[str, Path]) -> None:
        """Raises unless `model` is a reader."""
        if "model" not in resources:
            raise ValueError(f"model '{config.model}' names no reader")
        check_is_reader(config.model, resources["model"])

    def run(self, config: QuantizedConfig, trial: TrialContext) -> Iterator[Report]:
        """Yields the reader's one report."""
        from trainables.tasks.quantizing import save_in_int8

        yield Report("complete", config.examples, save_in_int8(trial.resources["model"], trial, config.max_latency))


class TeacherConfig(StageConfig):
    """The settings of the stage `teacher`.

    The teacher answers your training questions, and then the same questions on other passages, so that students also
    learn when there is no answer. A later search with the same teacher and data reuses those answers.
    The teacher first answers all of dev, which takes minutes on thousands of questions unless `max_questions` cuts it.
    """

    examples: int = Field(20_000, ge=1)
    """The most pairs of a question and a context that the teacher labels. It stops sooner if its time ends."""
    teacher: str = Field("deepset/roberta-base-squad2", min_length=1)
    """The model to learn from: `run:NAME`, an export, a `transformers` folder or a reader on the hub."""
    unlabelled: str | None = Field(None, min_length=1)
    """A file of questions or documents without answers, which the teacher labels too."""

    def for_rehearsal(self) -> Self:
        """Returns the config with only a few pairs to label."""
        return self.model_copy(update={"examples": min(self.examples, PAIRS_REHEARSED)})


class Teacher(AnsweringStage[TeacherConfig]):
    """Converts the teacher to int8, scores it on dev, and has it label questions for its students."""

    config_type = TeacherConfig
    version = 1
    is_pretrained = trades_for_speed = works_until_deadline = True
    makes = ("answers", "labels")
    resources = {"teacher": fetch_teacher, "unlabelled": fetch_unlabelled}

    def run(self, config: TeacherConfig, trial: TrialContext) -> Iterator[Report]:
        """Yields a report for every few parts of the transfer set, and last the teacher's own scores."""
        from trainables.tasks.quantizing import save_in_int8
        from trainables.tasks.transfer import Labeller, Transfer, transfer_parts

        began = time.time()
        metrics = save_in_int8(trial.resources["teacher"], trial)
        labeller, count = Labeller(trial.folder.model, trial.cache), 0
        # Scoring a large dev split can take all of the time, and students need something to learn from.
        deadline = trial.deadline and max(trial.deadline, time.time() + LEAST_LABELLING * (time.time() - began))
        for part in transfer_parts(trial.dataset, trial.resources.get("unlabelled"), config.examples):
            labeller.label(part)
            count += len(part.questions)
            if deadline and time.time() > deadline:
                break
            if count % PAIRS_A_REPORT == 0 and count < config.examples:
                yield Report("progress", count)
        Transfer(pairs=count, latency_ms=metrics["latency_ms"]).write(trial.folder.path)
        note = f"The teacher has labelled {counted(count, 'pair')} for its students."
        yield Report("complete", count, metrics, note=note)


class DistilConfig(StudentConfig):
    """The settings of the stage `distil`."""

    unsearchable = StudentConfig.unsearchable | {"max_latency", "unlabelled"}

    model: str = Field(DISTILLED_READER, min_length=1)
    """What the student is cut from: `teacher`, or a reader or encoder on the hub or in a folder.

    BERT, CamemBERT, DistilBERT, ELECTRA, RoBERTa and XLM-RoBERTa can be cut. If the space lists `teacher`, the teacher
    can replace a start in trial 0 that gives under half of its answers or that meets the budget uncut.
    """
    small_encoder: str = Field(SMALL_ENCODER, min_length=1)
    """What takes the place of `model: teacher` if the teacher's architecture cannot be cut."""
    unlabelled: str | None = Field(None, min_length=1)
    """The teacher's `unlabelled`, which `--unlabelled` sets for both."""

    def fitted_to(self, train_questions: int) -> Self:
        """Returns the config as it is, as a student's passes are over the transfer set."""
        return self

    def evaluation_cost(self, questions: int) -> int:
        """Returns half of the usual work, as a finished student answers dev in int8."""
        return math.ceil(questions / 2)


class Distil(AnsweringStage[DistilConfig]):
    """Cuts a student from a larger model, trains it on the teacher's answers, and saves it in int8."""

    config_type = DistilConfig
    version = 3
    resumes = is_pretrained = trades_for_speed = True
    inputs = {"labels": Input("labels")}
    resources = {"model": fetch_student_start, "small_encoder": fetch_model, "unlabelled": fetch_unlabelled}

    def ranked_by(self, config: DistilConfig) -> str:
        """Returns F1 where all students fill one budget, and else the metric that rewards speed too."""
        return "f1" if config.max_latency else TRADEOFF

    def check_resources(self, config: DistilConfig, resources: Mapping[str, Path]) -> None:
        """Raises ValueError if a student cannot be cut from what is named."""
        for key in ("model", "small_encoder"):
            name = f"'{getattr(config, key)}'"
            if key == "model" and config.model == TEACHER:
                continue
            if key not in resources or not is_bert_like(resources[key]):
                raise ValueError(f"{key} {name} is not like BERT or RoBERTa, so no student can be cut from it")
            check_window_length(resources[key], name, config.window_length)

    def check_feasible(self, trials: Sequence[tuple[DistilConfig, Mapping[str, Path]]], dataset: "Dataset") -> None:
        """Raises InputError if, from every start, the thinnest and shallowest student that reads least is too slow."""
        configs = [config for config, _ in trials]
        if not (budget := configs[0].max_latency):
            return
        from trainables.tasks.shaping import FOCUS_LENGTHS, Start

        least = {key: min(filter(None, (getattr(each, key) for each in configs)), default=None) for key in LEAST_KEYS}
        if any(config.fit_focus for config in configs):
            least["focus_length"] = min(least["focus_length"] or math.inf, FOCUS_LENGTHS[-1])
        # A teacher of another run's phase is not known yet, and the small encoder stands in for it.
        starts = (
            _start_folder(config, found.get("teacher", found["small_encoder"]), found) for config, found in trials
        )
        latency = math.inf
        for folder in dict.fromkeys(starts):
            latency = min(latency, Start.load(folder).least_latency(configs[0].model_copy(update=least), dataset))
            if latency <= budget:
                return
        raise InputError(
            f"no model answers within --max-latency {budget:g} on this machine. The smallest possible takes "
            f"{latency:.1f} ms, and would learn little. Allow several times that."
        )

    def fitted(self, config: DistilConfig, facts: PhaseFacts) -> DistilConfig:
        """Chooses trial 0's start, ranks its units while all cores are free, and caps `examples` at `max_epochs`.

        Where `teacher` is among the starts that are searched, it replaces one that answers otherwise, as training
        seldom makes up for that. It also replaces one that meets the budget uncut, and so would leave time unused.
        Where no token pruning is among the choices, data with long answers gets that.
        """
        from trainables.tasks.shaping import Start
        from trainables.tasks.transfer import Transfer, agrees_with_teacher, labelled_transfer_set

        cache_few_kernels()
        teacher, unlabelled = facts.inputs["labels"], facts.resources.get("unlabelled")
        transfer, spans = labelled_transfer_set(teacher, facts.dataset, unlabelled, facts.cache)
        start = Start.load(_start_folder(config, teacher, facts.resources))
        if start.folder != teacher and TEACHER in facts.choices.get("model", ()) and is_bert_like(teacher):
            agrees = agrees_with_teacher(start.folder, transfer, spans, facts.cache)
            is_poor = not agrees or start.meets_budget(config, facts.dataset.split("dev"))
            if is_poor and (other := Start.load(teacher)).can_replace(start, config, facts.dataset):
                config, start = config.model_copy(update={"model": TEACHER}), other
        if 0 in facts.choices.get("token_pruning", ()) and start.is_better_unpruned(config, facts.dataset):
            config = config.model_copy(update={"token_pruning": 0.0})
        start.importance(start.calibration(transfer), facts.cache)
        passes = config.max_epochs * (1 if config.max_latency else LENGTH_WITHOUT_BUDGET)
        examples = min(config.examples, round(passes * Transfer.read(teacher.parent).pairs))
        return config.model_copy(update={"examples": max(1, examples)})

    def run(self, config: DistilConfig, trial: TrialContext) -> Iterator[Report]:
        """Shapes and trains the student, and yields its reports."""
        from trainables.tasks.student import train_student

        yield from train_student(_start_folder(config, trial.inputs["labels"], trial.resources), config, trial)


def _start_folder(config: DistilConfig, teacher: Path, resources: Mapping[str, Path]) -> Path:
    if config.model != TEACHER:
        return resources["model"]
    return teacher if is_bert_like(teacher) else resources["small_encoder"]
