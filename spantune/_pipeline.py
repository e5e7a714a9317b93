"""`spantune.pipeline`, which is made and called as the question answering pipeline of `transformers` 4 was.

Large libraries are imported only inside functions, so that `import spantune` stays quick.
"""

import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from types import GeneratorType
from typing import TYPE_CHECKING, Any, NoReturn

from pydantic import ValidationError

from spantune._pipeline_loading import load_reader
from trainables.core.errors import InputError
from trainables.core.wording import counted

if TYPE_CHECKING:
    from trainables.inference.answering import LoadedEnsemble, Network
    from trainables.inference.hf_pipeline import Pair, PipelineOptions

TASK = "question-answering"
FIXED = {
    "framework": (("pt",), "Spantune runs models with torch or ONNX Runtime"),
    "use_fast": ((True,), "Spantune has only fast tokenizers"),
    "trust_remote_code": ((False,), "Spantune never runs a model's own code"),
    "model_kwargs": (({},), "Spantune loads models by itself. Pass a loaded model in place of its name"),
}
"""The arguments that Spantune honours only at these values, with the reason."""
PADDINGS = (True, False, "do_not_pad", "longest", "max_length")


class PipelineError(InputError, ValueError):
    """An InputError that a program which was written for `transformers` catches too."""


class QuestionAnsweringPipeline:
    """Answers questions when it is called. It has no `model`, `tokenizer`, `device` or `save_pretrained`.

    Unlike in `transformers` 4, `max_question_len` takes effect, `[SEP]` in a text is read as text, too few answers are
    not padded with empty ones, and a dict without `question` or `context` raises `ValueError`.

    A model that a run has trained or scored answers in whole words. Its defaults are the lengths that it was scored
    with, and its windows and questions are never longer than in training. With `doc_stride` or a shorter `max_seq_len`
    it reads the whole context, even if it usually selects parts. Its threshold decides when the empty answer comes
    first, but the rule of `export --precision` holds only in `Answerer`.
    """

    task = TASK

    def __init__(self, reader: "Network | LoadedEnsemble", defaults: Mapping[str, Any]) -> None:
        self._reader, self._defaults = reader, defaults

    def __call__(self, *inputs: Any, **keywords: Any) -> Any:
        """Returns a dict of `score`, `start`, `end` and `answer`, or a list of them where `top_k` finds several.

        Answers are ranked by `score`, the product of the probabilities of their start and end, which is not calibrated.
        An ensemble takes its members' weighted mean. Spans with the same text but for case add up, so a score can
        exceed 1. A context may have 1,000,000 characters, and a question 10,000.

        Args:
            inputs: A question and a context, a dict of the two, or a `SquadExample`. Lists give a list of results, but
                a list of one gives just its result. A generator or a torch `Dataset` gives an iterator.
            keywords: `question` and `context` by name, and these options.

        Options:
            top_k, topk: The most answers, up to 100. The default is 1.
            max_answer_len: The most tokens in an answer. The default is 15.
            max_seq_len: The most tokens in a window, from 16 to the model's limit. The default is 384.
            doc_stride: The tokens that a window shares with the next. The default is 128, or half a window if that is
                less. Each window must bring a new token, or 32 if the context takes over 100 windows.
            max_question_len: The most tokens that are read of a question. The default leaves each window 32 new tokens,
                but is at least 64.
            handle_impossible_answer: Whether the empty answer competes with the others. The default is False.
            align_to_words: Whether to widen an answer that cuts a word. The default is True.
            batch_size: The most windows to read at once. The default is 16 on a CPU and 128 on a GPU.
            padding, num_workers: Accepted, but without effect.
        """
        with _as_value_errors():
            asked = _asked(inputs, keywords)
            options, batch_size = _settings({**self._defaults, **_given(keywords)})
            if isinstance(asked, GeneratorType) or _is_torch_dataset(asked):
                return self._stream(iter(asked), options, batch_size)
            is_several = isinstance(asked, Iterable) and not isinstance(asked, Mapping | str | bytes)
            results = self._answer(asked if is_several else [asked], options, batch_size)
        return results[0] if len(results) == 1 else results

    predict = transform = __call__  # These are scikit-learn's names for a call.

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"Spantune's pipeline has no {name!r}, as it only answers. Load a model or a tokenizer with "
            "`from_pretrained`, or save a model with `spantune export`."
        )

    @staticmethod
    def create_sample(question: str | list[str], context: str | list[str]) -> Any:
        """Returns a question with its context as an input for a call, or a list of inputs for a list of questions."""
        with _as_value_errors():
            samples = [{"question": text, "context": passage} for text, passage in _paired(question, context)]
        return samples[0] if isinstance(question, str) and isinstance(context, str) else samples

    def _stream(self, examples: Iterator[Any], options: "PipelineOptions", batch_size: int | None) -> Iterator[Any]:
        while some := list(islice(examples, batch_size or 1)):
            with _as_value_errors():
                results = self._answer(some, options, batch_size)
            yield from results

    def _answer(self, examples: Iterable[Any], options: "PipelineOptions", batch_size: int | None) -> list[Any]:
        from trainables.inference.hf_pipeline import answer_as_pipeline

        pairs = [pair for example in examples for pair in _pairs_in(example)]
        found = answer_as_pipeline(self._reader, pairs, options, batch_size)
        return [answers[0] if len(answers) == 1 else answers for answers in found]


def pipeline(
    task: str | None = None,
    model: Any = None,
    config: Any = None,
    tokenizer: Any = None,
    *,
    revision: str | None = None,
    token: str | bool | None = None,
    device: Any = None,
    device_map: Any = None,
    dtype: Any = None,
    torch_dtype: Any = None,
    **options: Any,
) -> QuestionAnsweringPipeline:
    """Returns a `QuestionAnsweringPipeline`, which replaces the one that `transformers` 5 removed.

    An unknown option, `trust_remote_code=True`, `use_fast=False`, `framework="tf"` and `model_kwargs` raise an
    `InputError` that is also a `ValueError`.

    Args:
        task: Only "question-answering".
        model: A name on the hub, a `transformers` folder, an export, or a loaded model, which is copied. A
            `transformers` model needs a trained head of one layer. The default is
            `distilbert/distilbert-base-cased-distilled-squad`.
        config: Only the model's own.
        tokenizer: A name, a folder or a fast tokenizer. The default is the model's own.
        revision: A branch, tag or commit on the hub.
        token: Only the token from `HF_TOKEN` or `hf auth login`.
        device, device_map: "cpu", "cuda", "cuda:1", a `torch.device`, a GPU's number, or -1 for the CPU. Without a GPU,
            a number gives the CPU and a warning. The default is a loaded model's device, or else a GPU if there is one.
            An export in ONNX runs on the CPU, without torch.
        dtype, torch_dtype: "float32", "bfloat16" or "float16". The default is a loaded model's own, or else "float32".
        options: Defaults for each call.
    """
    with _as_value_errors():
        if task != TASK and (task is not None or model is None):
            raise InputError(f"task is {task!r:.60}. Spantune has only '{TASK}'.")
        if config is not None and config != model and config is not getattr(model, "config", None):
            raise InputError("config cannot be changed. Load the model with it, and pass that model.")
        defaults = _given(options)
        for name, (values, reason) in FIXED.items():
            if (value := defaults.pop(name, values[0])) not in values:
                raise InputError(f"{name} is {value!r:.60}, but {reason}.")
        _settings(defaults)
        _check_token(token)
        device, dtype = _either(device=device, device_map=device_map), _either(dtype=dtype, torch_dtype=torch_dtype)
        return QuestionAnsweringPipeline(load_reader(model, tokenizer, revision, device, dtype), defaults)


@contextmanager
def _as_value_errors() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise PipelineError(str(error)) from error.__cause__


def _either(**two: Any) -> Any:
    """Returns the value of whichever of two arguments with one meaning was given."""
    given = [value for value in two.values() if value is not None]
    if len(given) > 1:
        raise InputError(f"both {' and '.join(two)} are given. Give one of them.")
    return given[0] if given else None


def _check_token(token: str | bool | None) -> None:
    """Refuses any token but the one that the hub's client would send anyway."""
    if token is None or token is True:
        return
    from huggingface_hub import get_token

    if (token or None) != get_token():
        raise InputError("token cannot be chosen here. Set HF_TOKEN, or use `hf auth login` or `hf auth logout`.")


def _given(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the options that have a value, with `top_k` for its older name."""
    options = {**keywords, "top_k": _either(top_k=keywords.get("top_k"), topk=keywords.get("topk")), "topk": None}
    return {name: value for name, value in options.items() if value is not None}


def _settings(given: Mapping[str, Any]) -> tuple["PipelineOptions", int | None]:
    """Checks the options. Returns those that decide the answers, and the batch size."""
    from trainables.inference.hf_pipeline import PipelineOptions

    options = dict(given)
    # Padding and workers never changed an answer, and Spantune needs neither.
    if (padding := options.pop("padding", False)) not in PADDINGS:
        raise InputError(f"padding is {padding!r:.60}. Give one of {PADDINGS}.")
    for name, least in {"num_workers": 0, "batch_size": 1}.items():
        if not isinstance(count := options.pop(name, least), int) or count < least:
            raise InputError(f"{name} is {count!r:.60}. Give a whole number of at least {least}.")
    if unknown := sorted(options.keys() - PipelineOptions.model_fields.keys()):
        raise InputError(
            f"there is no option {unknown[0]}. Remove it, or use {', '.join(PipelineOptions.model_fields)}."
        )
    try:
        return PipelineOptions(**options), given.get("batch_size")
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"{fault['loc'][0]} is {fault['input']!r:.60}. {fault['msg']}.") from None


def _asked(inputs: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """Returns the example or the examples of a call, and takes those that came by name out of its keywords."""
    named = {name: keywords.pop(name) for name in ("question", "context", "X", "data") if name in keywords}
    if len(inputs) == 2 and not named and any(isinstance(each, str | list) for each in inputs):
        return {"question": inputs[0], "context": inputs[1]}
    if inputs and not named:
        return inputs[0] if len(inputs) == 1 else inputs
    if not inputs and named.keys() == {"question", "context"}:
        return named
    if not inputs and named.keys() in ({"X"}, {"data"}):
        return named.popitem()[1]
    raise InputError("give a question and a context: both by name, both by position, or together in a dict.")


def _is_torch_dataset(value: object) -> bool:
    """Tells whether this is a torch `Dataset`, without importing torch."""
    return isinstance(value, getattr(sys.modules.get("torch.utils.data"), "Dataset", ()))


def _pairs_in(example: Any) -> list["Pair"]:
    """Returns the questions and contexts of a dict, or of an object like a `SquadExample`."""
    from trainables.inference.hf_pipeline import PipelineOptions

    if isinstance(example, Mapping) and {"question", "context"} <= example.keys():
        if misplaced := sorted(example.keys() & PipelineOptions.model_fields.keys()):
            raise InputError(f"{misplaced[0]} stands in an input. Give it as a keyword of the call.")
        return _paired(example["question"], example["context"])
    if hasattr(example, "question_text") and hasattr(example, "context_text"):
        return [(example.question_text, example.context_text)]
    raise InputError(f"an input is {example!r:.60}. Give a dict with the keys 'question' and 'context'.")


def _paired(question: Any, context: Any) -> list["Pair"]:
    """Pairs two lists in order. A single text goes with each of the other side's."""
    questions, contexts = (
        list(each) if isinstance(each, Iterable) and not isinstance(each, str | bytes | Mapping) else None
        for each in (question, context)
    )
    if questions is None:
        return [(question, each) for each in ([context] if contexts is None else contexts)]
    if contexts is None:
        return [(each, context) for each in questions]
    if len(questions) != len(contexts):
        given = f"{counted(len(questions), 'question')} and {counted(len(contexts), 'context')}"
        raise InputError(f"you gave {given}. Give as many of each.")
    return list(zip(questions, contexts, strict=True))
