"""What a search will do to the training answers, told before it starts."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipeline.plan.planning import Plan
from search_spaces.loading import load_search
from search_spaces.schema import Phase
from trainables.batching.config import WindowConfig
from trainables.core.registry import find_stage
from trainables.core.settings import Part
from trainables.datasets.examples import Split
from trainables.tokenization.config import TokenizerConfig

if TYPE_CHECKING:
    from trainables.batching.label_audit import LabelAudit
    from trainables.tokenization.tokens import AnyTokenizer

DEFAULT_SEARCH = "transformer"

Learn = Callable[[list[str], list[str]], "AnyTokenizer"]


def label_notes(plan: Plan) -> list[str]:
    """Says which training answers the tokens and windows would cut or lose.

    The notes are for trial 0 of the last phase that reads windows, so a stage of the user's own gets none.
    """
    from trainables.batching.label_audit import preview_labels

    phases = list(plan.search.phases.values())
    while phases and not issubclass(find_stage(phases[-1].stage).config_type, WindowConfig):
        phases.pop()
    learn = next((each for phase in reversed(phases) for each in _tokenizers(phase, plan)), None)
    if learn is None:
        return []
    return preview_labels(plan.dataset.split("train"), learn, _part(WindowConfig, phases[-1].config))[1]


def audit_with_defaults(train: Split) -> tuple["LabelAudit", list[str]]:
    """Audits the training answers as `train transformer` would read them on a CPU."""
    from trainables.batching.label_audit import preview_labels

    (phase,) = load_search(DEFAULT_SEARCH, "cpu").phases.values()
    return preview_labels(train, _learning(phase.config), _part(WindowConfig, phase.config))


def _tokenizers(phase: Phase, plan: Plan) -> Iterator[Learn]:
    """Yields a way to get each tokenizer that the phase may use, the likeliest first."""
    from trainables.batching.corpus import load_tokenizer
    from trainables.tokenization.tokens import TOKENIZER_RECORD

    def saved(folders: Iterable[Path]) -> Iterator[Learn]:
        for folder in (each for each in folders if (each / TOKENIZER_RECORD).exists()):
            tokenizer = load_tokenizer(folder, phase.config.get("segmentation"))
            yield partial(lambda known, *_: known, tokenizer)

    yield from saved(plan.resources.of_trial(phase.stage, phase.config).values())
    if issubclass(find_stage(phase.stage).config_type, TokenizerConfig):
        yield _learning(phase.config)
    if phase is next(iter(plan.search.phases.values())):
        yield from saved(parent.model for parents in plan.in_other_runs.values() for parent in parents)


def _learning(config: Mapping[str, Any]) -> Learn:
    """Returns the function that learns this config's tokenizer from the training text."""
    from trainables.tokenization.bpe import Tokenizer
    from trainables.tokenization.word_tokenizer import WordTokenizer

    return partial(WordTokenizer.learn if config.get("vectors") else Tokenizer.learn, _part(TokenizerConfig, config))


def _part(kind: type[Part], config: Mapping[str, Any]) -> Part:
    return kind(**{key: config[key] for key in kind.model_fields if key in config})
