"""Trims a hub tokenizer's vocabulary. Every single character stays, so any text is still read, by smaller pieces."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import tokenizers
from numpy.typing import NDArray

from trainables.tokenization.tokenizers import TEXTS_PER_CALL, HubTokenizer

COVERAGE = 0.99
"""The share of held-out text's tokens that keep their piece by default. A model reads the others less well."""

Json = dict[str, Any]


def trim_vocabulary(
    tokenizer: HubTokenizer, texts: Iterable[str], size: int | None, held_out: Iterable[str] = ()
) -> tuple[HubTokenizer, NDArray[np.int64]]:
    """Returns a tokenizer of about `size` pieces, and the old id of each.

    The pieces that `texts` use most stay first, and then the commonest others. With no `size`, as many stay as cover
    nearly all of `held_out`, which has no say in their order.
    """
    described = json.loads(tokenizer.pieces.to_str())
    model, ids = described["model"], tokenizer.pieces.get_vocab()
    if model["type"] not in ("BPE", "WordPiece", "Unigram"):
        return tokenizer, np.arange(tokenizer.size)
    pieces, parts = {number: piece for piece, number in ids.items()}, _parts(model, ids)
    # RoBERTa counts positions from the id of its padding, so no id up to that one may move.
    kept = {*range(tokenizer.markers.pad + 1), *(each["id"] for each in described["added_tokens"])}
    kept |= set(_atoms(model, ids, parts))
    # A vocabulary lists its commonest pieces first, which settles the ties.
    ranked = np.argsort(-_count_pieces(tokenizer, texts), kind="stable")
    if size is None:
        covered = np.cumsum(_count_pieces(tokenizer, held_out)[ranked])
        ranked = ranked[: 1 + np.searchsorted(covered, COVERAGE * covered[-1])]
    for number in ranked.tolist():
        if size and len(kept) >= size:
            break
        waiting = [number]
        while waiting:
            if (piece := waiting.pop()) not in kept:
                kept.add(piece)
                waiting += parts.get(piece, ())
    order = sorted(kept)
    new = {old: number for number, old in enumerate(order)}
    _renumber_model(model, {pieces[old]: number for old, number in new.items()}, new)
    for added in described["added_tokens"]:
        added["id"] = new[added["id"]]
    _renumber_markers(described["post_processor"] or {}, new)
    trimmed = tokenizers.Tokenizer.from_str(json.dumps(described))
    around = HubTokenizer.around(trimmed, tokenizer.markers.pad)
    return replace(around, segmentation=tokenizer.segmentation), np.array(order)


def _count_pieces(tokenizer: HubTokenizer, texts: Iterable[str]) -> NDArray[np.int64]:
    counts, left = np.zeros(tokenizer.size, np.int64), iter(texts)
    while some := list(islice(left, TEXTS_PER_CALL)):
        encodings = tokenizer.pieces.encode_batch_fast(some, add_special_tokens=False)
        np.add.at(counts, [number for encoding in encodings for number in encoding.ids], 1)
    return counts


def _merged(model: Json, first: str, second: str) -> str:
    return first + second.removeprefix(model.get("continuing_subword_prefix") or "")


def _parts(model: Json, ids: dict[str, int]) -> dict[int, list[int]]:
    """Returns the pieces that BPE merges into each longer one, which cannot be reached without them."""
    parts: dict[int, list[int]] = {}
    for first, second in model.get("merges", ()):
        parts.setdefault(ids[_merged(model, first, second)], []).extend((ids[first], ids[second]))
    return parts


def _atoms(model: Json, ids: dict[str, int], parts: dict[int, list[int]]) -> Iterator[int]:
    """Yields the pieces that smaller ones cannot spell."""
    prefix = model.get("continuing_subword_prefix") or ""
    for piece, number in ids.items():
        if model["type"] == "BPE":
            is_spelled = number in parts
        else:
            text = piece.removeprefix(prefix) or piece
            letters = [piece.removesuffix(text[1:]), *(prefix + letter for letter in text[1:])]
            is_byte = model.get("byte_fallback") and piece.startswith("<0x")
            is_spelled = len(text) > 1 and not is_byte and all(letter in ids for letter in letters)
        if not is_spelled or piece == model.get("unk_token") or number == model.get("unk_id"):
            yield number


def _renumber_model(model: Json, ids: dict[str, int], new: dict[int, int]) -> None:
    if model["type"] == "Unigram":
        model["vocab"] = [each for old, each in enumerate(model["vocab"]) if old in new]
        model["unk_id"] = new.get(model["unk_id"])
    else:
        model["vocab"] = {piece: ids[piece] for piece in model["vocab"] if piece in ids}
    if model["type"] == "BPE":
        model["merges"] = [pair for pair in model["merges"] if {*pair, _merged(model, *pair)} <= ids.keys()]


def _renumber_markers(processor: Json, new: dict[int, int]) -> None:
    """Renumbers the special tokens that a post-processor puts around a pair of texts."""
    for inner in processor.get("processors", ()):
        _renumber_markers(inner, new)
    for marker in (processor[name] for name in ("cls", "sep") if name in processor):
        marker[1] = new[marker[1]]
    for special in processor.get("special_tokens", {}).values():
        special["ids"] = [new[old] for old in special["ids"]]
