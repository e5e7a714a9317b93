"""Saves a trial's model with the int8 graph that will ship, and scores and times it as that graph."""

import tempfile
from contextlib import suppress
from pathlib import Path

import torch

from trainables.batching.config import WindowConfig
from trainables.batching.corpus import load_tokenizer
from trainables.batching.encoded import EncodedSplit
from trainables.core.cache import CACHE_RECORD
from trainables.core.errors import InputError, TooSlow
from trainables.core.hardware import release_freed_memory
from trainables.core.stage import TrialContext
from trainables.core.storage import atomic_write, link_folder
from trainables.datasets.dataset import Dataset
from trainables.datasets.examples import UNPLACED, Split
from trainables.inference.answering import saved_spans, spans_on_split
from trainables.inference.converting import write_int8
from trainables.inference.finishing import measure_cost, score_as_saved
from trainables.inference.model_folders import ONNX_FILE
from trainables.models.config import ENSEMBLE, KINDS, MODEL_RECORD, ModelRecord
from trainables.models.pretrained import family_of
from trainables.models.saved import WEIGHTS, SavedModel
from trainables.tokenization.tokens import AnyTokenizer

PASSAGES = 8
"""The windows that a download reads of a long context, as in the search `adapt`."""
ANSWERS_MEASURED = 4000
TIMINGS = 2


def time_in_int8(saved: SavedModel, dev: Split) -> float:
    """Measures the milliseconds that a solver's int8 export would take for one question on one thread."""
    assert saved.rule is not None
    with tempfile.TemporaryDirectory(prefix="spantune-shape-") as name:
        folder = Path(name)
        saved.tokenizer.save(folder)
        ModelRecord(kind=KINDS["hub_solver"], rule=saved.rule.model_dump()).write(folder)
        write_int8(saved, folder / ONNX_FILE, None)
        release_freed_memory()
        return measure_cost(folder, dev, threads=1)["latency_ms"]


def encoded_answers(dataset: Dataset, tokenizer: AnyTokenizer) -> EncodedSplit:
    """Encodes enough of the answered training questions to tell how long an answer may be."""
    train = dataset.split("train")
    answered = train.select(each for each in train.questions if each.start != UNPLACED)
    return EncodedSplit.encode(answered.cut(ANSWERS_MEASURED), tokenizer)


def save_in_int8(source: Path, trial: TrialContext, budget: float | None = None) -> dict[str, float]:
    """Saves any model that answers as the trial's, with each network in int8 if it converts, and returns its metrics.

    Raises TooSlow, before scoring it, if it misses the budget. A trial that goes on finds this done.
    """
    dev, model = trial.dataset.split("dev"), trial.folder.model
    if not model.exists():
        with atomic_write(model) as draft:
            link_folder(source, draft)
            (draft / CACHE_RECORD).unlink(missing_ok=True)
            _read_as_the_data_asks(draft, trial.dataset)
            for network in (each.parent for each in draft.rglob(MODEL_RECORD)):
                _add_graph(network, trial.dataset.split("train"))
            if budget and (latency := measure_cost(draft, dev, threads=1)["latency_ms"]) > budget:
                raise TooSlow("in int8 it", latency, budget)
            # Through the cache, a search for another budget need not score this model again.
            score_as_saved(draft, spans_on_split(draft, dev, trial.cache), dev, trial)
    spans = saved_spans(trial.folder, trial.dataset.key)
    assert spans is not None
    return spans.metrics(dev) | cost_in_int8(model, dev)


def _read_as_the_data_asks(model: Path, dataset: Dataset) -> None:
    """Lets a download read only the best windows of a long context, and give answers as long as the data's."""
    record = ModelRecord.read(model)
    rule = record.rule or {}
    # Only a download has no other limit on its answers than its window.
    if record.kind != ENSEMBLE and rule["max_answer_words"] == rule["windows"]["window_length"]:
        windows = WindowConfig.from_stored(rule["windows"]).model_copy(update={"passages": PASSAGES})
        words = encoded_answers(dataset, load_tokenizer(model)).answer_word_limit()
        record.with_rule(windows=windows.model_dump(), max_answer_words=words).write(model)


def _add_graph(network: Path, examples: Split) -> None:
    if (network / WEIGHTS).exists() and not (network / ONNX_FILE).exists() and family_of(network) != "bidaf":
        with suppress(InputError), atomic_write(network / ONNX_FILE) as draft:  # It can teach in torch as well.
            write_int8(SavedModel.load(network), draft, examples)


def cost_in_int8(model: Path, dev: Split) -> dict[str, float]:
    """Measures a model's latency on one thread, and the size of its export with `--int8`."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # A network that does not convert runs in torch.
    try:
        # Other trials can only slow a timing down, so the least is nearest to that of a quiet machine.
        cost = min((measure_cost(model, dev, threads=1) for _ in range(TIMINGS)), key=lambda each: each["latency_ms"])
    finally:
        torch.set_num_threads(threads)
    spare = (graph.with_name(WEIGHTS) for graph in model.rglob(ONNX_FILE))
    return cost | {"megabytes": cost["megabytes"] - sum(each.stat().st_size for each in spare if each.exists()) / 1e6}
