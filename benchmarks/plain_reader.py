"""Question answering as a careful user of plain `transformers` writes it: windows, no wasted padding, best span."""

from collections.abc import Sequence
from typing import Any

import torch
from transformers import AutoModelForQuestionAnswering

from trainables.models.hub_loading import load_model, load_pieces

WINDOW, OVERLAP, LONGEST_ANSWER = 384, 128, 40


class PlainReader:
    """The baseline of `benchmarks.answering`, which answers with a `transformers` model in batches of like lengths."""

    def __init__(self, name: str, dtype: str, batch_size: int) -> None:
        self._tokenizer: Any = load_pieces(name)
        self._model = load_model(AutoModelForQuestionAnswering, name, dtype=getattr(torch, dtype)).eval()
        self._batch_size = batch_size

    @torch.inference_mode()
    def __call__(self, pairs: Sequence[tuple[str, str]]) -> list[str]:
        """Returns the answer to each pair of a question and a context, or an empty string where there is none."""
        questions, contexts = map(list, zip(*pairs, strict=True))
        windows = self._tokenizer(
            questions,
            contexts,
            truncation="only_second",
            max_length=WINDOW,
            stride=OVERLAP,
            return_overflowing_tokens=True,
            return_offsets_mapping=True,
        )
        order = sorted(range(len(windows["input_ids"])), key=lambda at: len(windows["input_ids"][at]))
        best, no_answer = [(-torch.inf, "")] * len(pairs), [torch.inf] * len(pairs)
        for first in range(0, len(order), self._batch_size):
            chosen = order[first : first + self._batch_size]
            inputs = {name: [windows[name][at] for at in chosen] for name in self._tokenizer.model_input_names}
            output = self._model(**self._tokenizer.pad(inputs, return_tensors="pt"))
            for at, start, end in zip(chosen, output.start_logits.float(), output.end_logits.float(), strict=True):
                owner, offsets = windows["overflow_to_sample_mapping"][at], windows["offset_mapping"][at]
                inside = [token for token, side in enumerate(windows.sequence_ids(at)) if side == 1]
                allowed = torch.ones(len(inside), len(inside), dtype=torch.bool).triu().tril(LONGEST_ANSWER)
                scores = (start[inside, None] + end[inside]).masked_fill(~allowed, -torch.inf)
                opening, closing = divmod(int(scores.argmax()), len(inside))
                text = contexts[owner][offsets[inside[opening]][0] : offsets[inside[closing]][1]]
                best[owner] = max(best[owner], (float(scores.max()), text))
                no_answer[owner] = min(no_answer[owner], float(start[0] + end[0]))
        return [text if score > none else "" for (score, text), none in zip(best, no_answer, strict=True)]
