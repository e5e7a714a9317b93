"""Words the remarks that a trial makes to the user about how its model reads their text."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from trainables.batching.corpus import Corpus
from trainables.batching.windows import Windows
from trainables.core.reports import Report

MULTILINGUAL_READER = "deepset/xlm-roberta-base-squad2"
MULTILINGUAL_VOCABULARY = 100_000
"""The size from which a vocabulary counts as multilingual. Some languages take many pieces a word in any tokenizer."""
MOST_PIECES_A_WORD = 1.6
MOST_UNKNOWN_SHARE = 0.05
UNKNOWN_TOKENS = ("[UNK]", "<unk>")


def with_notes(reports: Iterator[Report], notes: Sequence[str]) -> Iterator[Report]:
    """Attaches one note to each of a trial's first reports, so that a note which trials share is shown once."""
    waiting = [note for note in notes if note]
    for report in reports:
        if waiting and report.is_last:
            yield replace(report, note="\n".join(filter(None, [report.note, *waiting])))
        else:
            yield replace(report, note=waiting.pop(0)) if waiting and not report.note else report


def shredding_note(corpus: Corpus, reader: str = "this model") -> str:
    """Returns a warning if a hub tokenizer does not know the text or cuts it into too many pieces, or else ""."""
    tokens, pieces = corpus.train.texts.tokens, getattr(corpus.tokenizer, "pieces")  # noqa: B009 (a hub tokenizer's)
    unknown_ids = [number for token in UNKNOWN_TOKENS if (number := pieces.token_to_id(token)) is not None]
    unknown = np.isin(tokens["id"], unknown_ids).mean()
    pieces_a_word = len(tokens) / max(1, int(tokens["opens"].sum()))
    if unknown > MOST_UNKNOWN_SHARE:
        finding = f"does not know {unknown:.0%} of this text's tokens"
    elif pieces_a_word > MOST_PIECES_A_WORD and corpus.tokenizer.size < MULTILINGUAL_VOCABULARY:
        finding = f"cuts this text into {pieces_a_word:.1f} pieces a word"
    else:
        return ""
    return (
        f"warning: the tokenizer of {reader} {finding}. If the text is not in its language, "
        f"try a multilingual reader: --set model={MULTILINGUAL_READER}"
    )


def passages_note(corpus: Corpus, dev: Windows) -> str:
    """Returns a note on how many dev answers the setting `passages` loses, or "" if it leaves no text out."""
    if dev.config.passages is None:
        return ""
    whole = Windows.count(corpus.dev, dev.config.model_copy(update={"passages": None}))
    if whole == len(dev.question):
        return ""
    answerable = np.count_nonzero(corpus.dev.labels["first"] >= 0)
    return (
        f"Each question reads only its {dev.config.passages} best passages, {len(dev.question):,} of dev's {whole:,}. "
        f"They miss {dev.count_lost_answers(corpus.dev):,} of its {answerable:,} answers. "
        "To read all of the text: --set passages=null"
    )
