"""The rows of the results. Each is one command that a user could type."""

import shlex
from dataclasses import dataclass
from typing import Literal

from pipeline.plan.request import SearchRequest
from search_spaces.loading import load_search
from trainables.core.checksums import fingerprint
from trainables.core.stage import find_stage

DATA, VECTORS = "SQUAD", "GLOVE"
"""These words stand for paths in a stored command, which must hold on any machine."""


@dataclass(frozen=True)
class Row:
    """One row of the tables, and the command that measures it."""

    name: str
    label: str
    command: Literal["train", "search"]
    search: str
    settings: tuple[str, ...] = ()
    vector_keys: tuple[str, ...] = ()
    """The settings that name the GloVe file."""
    solver: "Row | None" = None
    """The row whose model this one gates."""
    paper: str = ""
    """What a paper reports for its own, larger run of this system. Such a row stands in the papers' table."""
    hours: float | None = None

    def arguments(self, data: str = DATA, vectors: str = VECTORS) -> list[str]:
        """Returns the words of the command that follow `spantune`."""
        settings = [f"solver=run:{self.solver.name}"] if self.solver else []
        settings += [f"{key}={vectors}" for key in self.vector_keys]
        name = ["--name", self.name] if self.name != self.search else []
        limit = ["--hours", str(self.hours)] if self.hours else []
        options = [word for setting in (*settings, *self.settings) for word in ("--set", setting)]
        return [self.command, self.search, *name, "--data", data, *limit, *options]

    @property
    def command_line(self) -> str:
        """The command as the page shows it."""
        return shlex.join(["spantune", *self.arguments()])

    @property
    def recipe(self) -> str:
        """A fingerprint of the command, the search file and the stages' versions.

        A change outdates the row's figures.
        """
        hours = self.hours if SearchRequest(self.search, settings=self.settings).leaves_sizes_open else None
        search = load_search(self.search, "cpu", self.settings, hours=hours)
        phases = [
            (find_stage(phase.stage).version, phase.model_dump(mode="json", exclude_defaults=True))
            for phase in search.phases.values()
        ]
        return fingerprint([self.command_line, search.max_questions, phases, self.solver and self.solver.recipe])


BIDAF = Row("bidaf-glove", "BiDAF with GloVe", "train", "bidaf", ("examples=400000",), ("vectors",), paper="60.79")
# A CPU's time goes by the token, so ALBERT reads only a question's best sentences, in training and on all of dev.
BEST_SENTENCES = ("max_questions=null", "crop_length=null", "focus_length=96", "batch_size=12")
ALBERT_TRAINING = ("examples=9600", "learning_rate=4e-5", "no_answer_weight=1")
ALBERT = Row("albert", "ALBERT-base", "train", "albert", (*BEST_SENTENCES, *ALBERT_TRAINING), paper="79.60, in 2 hours")
FROM_SOLVER = "classifier.model=solver"
BY_THE_HOUR = (("electra", 0.5), ("electra", 1), ("albert", 1))
ROWS: tuple[Row, ...] = (
    BIDAF,
    Row(
        "bidaf-classifier",
        "BiDAF with a classifier",
        "train",
        "bidaf-classifier",
        (FROM_SOLVER, "examples=64000", "learning_rate=1.5e-3"),
        solver=BIDAF,
        paper="None; its classifier is 61% right",
    ),
    Row("transformer", "Transformer, no pretraining", "search", "transformer", paper="52.17"),
    Row("roberta", "RoBERTa-style", "search", "roberta", paper="51.37"),
    Row("denoising", "Iterative denoising", "search", "denoising", paper="53.17, in 10 hours"),
    Row("electra", "ELECTRA-style", "search", "electra", paper="56.86 in 8 hours, and 60.46 with augmentation"),
    ALBERT,
    Row(
        "albert-classifier",
        "ALBERT-base with a classifier",
        "train",
        "albert-classifier",
        (FROM_SOLVER, *BEST_SENTENCES, "examples=2400", "no_answer_weight=1"),
        solver=ALBERT,
        paper="80.6, in 3 more hours; its classifier is 82% right",
    ),
    *(Row(f"{name}-{n * 60:g}", f"`{name} --hours {n:g}`", "search", name, hours=n) for name, n in BY_THE_HOUR),
    Row("cloze", "`cloze`", "search", "cloze"),
    Row("bidaf", "`bidaf`", "search", "bidaf", vector_keys=("vectors",)),
    Row("ensemble", "`ensemble`", "search", "ensemble", vector_keys=("bidaf.vectors", "bidaf-classifier.vectors")),
)
