"""What the built-in stages share: their base classes, and the fetching and checking of what they start from."""

import shutil
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from trainables.core.cache import cached, discard_if_damaged
from trainables.core.checksums import check_saved, file_fingerprint, fingerprint
from trainables.core.errors import InputError
from trainables.core.files import user_path
from trainables.core.reports import Report
from trainables.core.stage import Config, Fetch, Stage, TrialContext
from trainables.core.storage import read_record
from trainables.core.upgrades import EXPORT_FORMAT
from trainables.models.config import ModelRecord, is_saved_model
from trainables.models.pretrained import check_is_reader, family_of, fetch_encoder, longest_input
from trainables.tasks.config import SpanTrainingConfig

if TYPE_CHECKING:
    from torch import nn

    from trainables.batching.corpus import Corpus
    from trainables.tokenization.config import Segmentation

SOLVER = "solver"
"""The name of a classifier's input. As the classifier's `model`, it means to start from that input's weights."""
TEACHER = "teacher"
"""As a student's `model`, it means to cut the student from its teacher."""
FAMILIES = {
    "hub": ("a hub encoder", "adapt or albert"),
    "encoder": ("Spantune's own encoder", "transformer"),
    "bidaf": ("a BiDAF", "bidaf"),
    "ensemble": ("an ensemble", "ensemble"),
}
"""What each family of models is called in messages, and the search that takes it."""

MODEL_SUFFIXES = (".json", ".safetensors", ".onnx", ".data")
"""The files that a model needs to answer. An export has others, such as its card."""

SpanConfig = TypeVar("SpanConfig", bound=SpanTrainingConfig)
Setup = tuple["nn.Module", "Corpus", list[str]]
"""What a trial trains: the network, the data as its tokens, and notes for the user."""


def fetch_word_vectors(name: str, cache: Path) -> Path | None:
    """Fetches what the setting `vectors` names."""
    from trainables.tokenization.vectors import fetch_vectors  # It imports numpy, and input errors must be quick.

    return fetch_vectors(name, cache)


def fetch_model(name: str, cache: Path, before: str | None = None) -> Path | None:
    """Fetches what the setting `model` names. `before` is the name of its cached folder when the run began."""
    from trainables.inference.model_folders import MANIFEST, ONNX_FILE, check_model

    if name == SOLVER and before is None:
        return None
    if (user_path(name) / MANIFEST).exists():
        if (user_path(name) / ONNX_FILE).exists() and not any(user_path(name).glob("*.safetensors")):
            raise InputError(
                f"model '{name}' is in ONNX, which cannot be trained. Name the export without --onnx, or run:NAME."
            )
        check_model(user_path(name))
    check_saved(user_path(name))
    if before:
        discard_if_damaged(cache / before)
    return fetch_encoder(name, cache, before)


def fetch_student_start(name: str, cache: Path, before: str | None = None) -> Path | None:
    """Fetches what a student's setting `model` names, unless that is its teacher."""
    return None if name == TEACHER else fetch_model(name, cache, before)


def fetch_teacher(name: str, cache: Path, before: str | None = None) -> Path | None:
    """Fetches what the setting `teacher` names, which may be any model that answers: an ensemble or a graph too."""
    from trainables.inference.model_folders import MANIFEST, ONNX_FILE, check_model, model_files

    source = user_path(name)
    if is_saved_model(source):
        check_model(source)
        facts = read_record(source / MANIFEST, EXPORT_FORMAT) if (source / MANIFEST).exists() else {}
        if facts.get("export", {}).get("runtime") == "onnx":
            raise InputError(f"teacher '{name}' is an fp32 graph, which cannot become int8. Export it without --onnx.")
        if ModelRecord.read(source).kind.is_classifier or family_of(source) != "hub" or (source / ONNX_FILE).exists():
            needed = (file for file in model_files(source) if file.suffix in MODEL_SUFFIXES and file.name != MANIFEST)
            files = {file.relative_to(source): file for file in needed}

            def build(folder: Path) -> None:
                for inner, file in files.items():
                    (folder / inner).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(file, folder / inner)

            content = {str(inner): file_fingerprint(file) for inner, file in sorted(files.items())}
            return cached(cache / f"model-{fingerprint(content)}", build)
    if (folder := fetch_model(name, cache, before)) is None:
        raise InputError(f"teacher '{name}' names no reader. Write run:NAME, a folder or a model on the hub.")
    check_is_reader(name, folder)
    return folder


class AnsweringStage(Stage[Config]):
    """A stage whose model is in our own format and answers questions, so that it can be scored and exported."""

    makes: ClassVar[tuple[str, ...]] = ("answers",)


class SpanStage(AnsweringStage[SpanConfig]):
    """A stage that trains on windows, and can start from the weights that its setting `model` names."""

    resumes = True
    family: ClassVar[str]
    resources: ClassVar[Mapping[str, Fetch]] = {"model": fetch_model}
    starts_from: ClassVar[str | None] = None
    """The input that the stage starts from where `model` is null."""

    @abstractmethod
    def prepare(self, config: SpanConfig, trial: TrialContext) -> Setup:
        """Builds or loads the network to train, and tokenizes the data for it."""

    def run(self, config: SpanConfig, trial: TrialContext) -> Iterator[Report]:
        """Trains the network that `prepare` returns, and yields the trial's reports."""
        from trainables.tasks.span import train_on_windows

        model, corpus, notes = self.prepare(config, trial)
        yield from train_on_windows(model, corpus, config, trial, notes)

    def check_resources(self, config: SpanConfig, resources: Mapping[str, Path]) -> None:
        """Raises ValueError if the stage cannot start from what `model` names."""
        if config.model == SOLVER and SOLVER not in self.inputs and "model" not in resources:
            raise ValueError("only a classifier can start from `solver`, so write classifier.model=solver")
        if "model" in resources:
            self.check_start(config, resources["model"], f"'{config.model}'")

    def check_models(self, config: SpanConfig, inputs: Mapping[str, Path]) -> None:
        """Raises ValueError if the stage cannot start from the input whose weights it takes."""
        if (role := self.input_to_start_from(config.model)) in inputs:
            self.check_start(config, inputs[role], f"its {role}")

    def check_start(self, config: SpanConfig, folder: Path, name: str) -> None:
        """Raises ValueError if the weights in `folder` are of another family, or too short for the windows."""
        check_family(folder, name, self.family)
        check_window_length(folder, name, config.window_length)

    def unused_with(self, folder: Path) -> set[str]:
        """Returns the settings that have no effect on the weights in `folder`, and so are not searched."""
        return set()

    def limits_of_start(self, config: SpanConfig, folder: Path, name: str) -> list[str]:
        """Says what this config asks for and the weights in `folder` cannot give, though a trial will run."""
        return []

    def start_folder(self, config: SpanConfig, trial: TrialContext) -> Path | None:
        """Returns the folder of the weights to start from, or None for random weights."""
        role = self.input_to_start_from(config.model)
        return trial.resources.get("model") or (trial.inputs[role] if role else None)

    def start(
        self,
        config: SpanConfig,
        trial: TrialContext,
        with_head: Callable[[Any], "nn.Module"],
        dropout: float | None,
        segmentation: "Segmentation | None" = None,
    ) -> Setup:
        """Loads the weights to start from, and the data as their tokens. `with_head` puts a head on their encoder."""
        from trainables.batching.corpus import load_corpus
        from trainables.models.saved import start_from

        folder = self.start_folder(config, trial)
        if folder is None:
            raise InputError("this stage needs weights to start from. Set `model`.")
        self.check_models(config, trial.inputs)
        role = self.input_to_start_from(config.model)
        name = f"'{config.model}'" if "model" in trial.resources else f"the input {role}"
        model, note = start_from(folder, name, with_head, dropout, config.keep_head, trial.seed)
        return model, load_corpus(folder, trial.dataset, trial.cache, segmentation), [note]

    def input_to_start_from(self, model: str | None) -> str:
        """Returns the role of the input whose weights a trial starts from, or an empty text if there is none."""
        if model is None:
            return self.starts_from or ""
        return SOLVER if model == SOLVER else ""


def check_family(folder: Path, name: str, family: str) -> None:
    """Raises ValueError unless the model in `folder` is of this family, and names the search that takes it."""
    if (found := family_of(folder)) != family:
        what, search = FAMILIES[found]
        raise ValueError(f"{name} is {what}, and this phase takes {FAMILIES[family][0]}. The search {search} takes it")


def check_window_length(folder: Path, name: str, window_length: int) -> None:
    """Raises ValueError if the model in `folder` cannot read windows this long."""
    if window_length > (limit := longest_input(folder)):
        raise ValueError(f"window_length {window_length} is above the {limit} tokens of {name}")
