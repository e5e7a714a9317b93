"""What the service takes and returns. The descriptions and examples appear on its OpenAPI page."""

from dataclasses import dataclass
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator, model_validator

from trainables.core.files import MAX_CONTEXT_CHARACTERS
from trainables.inference.answerer import MOST_ANSWERS, Answer
from trainables.inference.hf_pipeline import LONGEST_QUESTION, PipelineOptions

MOST_TEXTS = 1000
MOST_PASSAGES = 100


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("is empty")
    return text


def _check_total(characters: int) -> None:
    if characters > MAX_CONTEXT_CHARACTERS:
        raise ValueError(f"holds {characters:,} characters of text, and the limit is {MAX_CONTEXT_CHARACTERS:,}")


Question = Annotated[
    str,
    Field(
        max_length=LONGEST_QUESTION,
        description=f"The question, of up to {LONGEST_QUESTION:,} characters.",
        examples=["How long is the warranty?"],
    ),
    AfterValidator(_not_blank),
]
Context = Annotated[str, Field(max_length=MAX_CONTEXT_CHARACTERS, examples=["It is under warranty for two years."])]


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, use_attribute_docstrings=True)


class _OwnRequest(_Request):
    question: Question
    threshold: float | None = Field(None, ge=0, le=1, examples=[None])
    """The least confidence at which to answer, in place of the model's own rule. 0 always answers."""
    passages: Annotated[int, Field(ge=1, le=MOST_PASSAGES)] | Literal["all"] | None = Field(None, examples=[None])
    """How many of the best passages to read, by default 8. `"all"` reads all of the request's own text."""


class AnswerRequest(_OwnRequest):
    """A question on one context."""

    context: Context
    """The text to find the answer in."""


class AskRequest(_OwnRequest):
    """A question on the server's documents, or on texts that come with it."""

    documents: (
        Annotated[list[Context], Field(max_length=MOST_TEXTS)]
        | Annotated[dict[str, Context], Field(max_length=MOST_TEXTS)]
        | None
    ) = Field(None, examples=[None])
    """A list of texts, or texts by name, in place of the server's documents."""
    top_k: int = Field(3, ge=1, le=MOST_ANSWERS)
    """The most distinct answers to return."""

    @property
    def texts(self) -> dict[str | int, str]:
        """The request's own documents by name, or by their place in the list."""
        return dict(self.documents.items() if isinstance(self.documents, dict) else enumerate(self.documents or []))

    @model_validator(mode="after")
    def _is_bounded(self) -> Self:
        _check_total(sum(map(len, self.texts.values())))
        if self.documents is None and self.passages == "all":
            raise ValueError(f"cannot have all of the server's documents read. Ask for up to {MOST_PASSAGES} passages")
        return self


class Inputs(_Request):
    """A question with its context."""

    question: Question
    context: Annotated[Context, AfterValidator(_not_blank)]


class HuggingFaceRequest(_Request):
    """The question answering request of Hugging Face's inference API."""

    inputs: Inputs | Annotated[list[Inputs], Field(min_length=1, max_length=MOST_TEXTS)]
    """An object with `question` and `context`, or a list of them."""
    parameters: PipelineOptions | None = Field(None, examples=[{"top_k": 1}])
    """The options of `spantune.pipeline`, except `batch_size`."""
    options: dict[str, bool] | None = Field(None, examples=[None])
    """The hub's switches for its cache and for waiting on a model, which are ignored."""

    @field_validator("parameters", mode="before")
    @classmethod
    def _as_the_hub_takes_them(cls, given: object) -> object:
        """A parameter that is null has its default, and `topk` is an older name."""
        if not isinstance(given, dict):
            return given
        return {"top_k" if name == "topk" else name: value for name, value in given.items() if value is not None}

    @property
    def pairs(self) -> list[tuple[str, str]]:
        """Each question with its context."""
        listed = self.inputs if isinstance(self.inputs, list) else [self.inputs]
        return [(each.question, each.context) for each in listed]

    @model_validator(mode="after")
    def _is_bounded(self) -> Self:
        _check_total(sum(len(context) for _, context in self.pairs))
        return self


class ScoredSpan(BaseModel):
    """An answer as Hugging Face's inference API gives it."""

    answer: str
    score: float
    start: int
    end: int


@dataclass(frozen=True)
class AnswerInPassage(Answer):
    """An answer with its passage, which starts at the document's character `passage_start`."""

    passage: str = ""
    passage_start: int = 0


class Health(BaseModel):
    """The service is up. `documents` counts those of its folder, and is null if it has none."""

    status: Literal["ok"]
    documents: int | None


class Problem(BaseModel):
    """Why a request was not answered."""

    error: str
