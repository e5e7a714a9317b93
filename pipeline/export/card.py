"""The model card, in Markdown."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from trainables.reports import is_collapsed
from trainables.scoring.abstaining import NEVER

Facts = Mapping[str, Any]

SCORES = (
    "f1",
    "em",
    "avna",
    "a",
    "na",
    "f1_a",
    "em_a",
    "has_answer_f1",
    "forced_f1",
    "f1_area",
    "abstain_f1",
    "accuracy",
)
COUNTS = ("questions", "unanswerable", "repaired", "left_out")
USAGE = """\
```python
from spantune import Answerer

answerer = Answerer("THIS_FOLDER")
print(answerer.answer("Who wrote it?", "It was written by Ada."))
```

Or `spantune predict THIS_FOLDER DATA -o predictions.json`. The answer is a span of the context, or empty."""
TRANSFORMERS_USAGE = """\
`AutoModelForQuestionAnswering` and `AutoTokenizer` of `transformers` also load this folder. Give them the {first}
first, and at most {window_length} tokens. They give logits; the scores below also take Spantune's windows, its
whole-word answers and its threshold."""


def model_card(facts: Facts, is_plain_transformers: bool) -> str:
    settings = facts["settings"]
    usage = [USAGE]
    if is_plain_transformers:
        first = "question" if settings["question_first"] else "context"
        usage.append(TRANSFORMERS_USAGE.format(first=first, window_length=settings["window_length"]))
    blocks = [
        "---\npipeline_tag: question-answering\ntags: [spantune]\n---",
        f"# {_code(facts['run'])}",
        f"An extractive question answering model: trial {_code(facts['trial'])}, stage {_code(facts['stage'])}, of a "
        f"Spantune run at the {facts['scale']} scale with seed {facts['seed']}. `export.json` has this page as data.",
        *("## Use", *usage),
        *("## Scores", *_scores(facts)),
        *("## Data", *_data(facts["data"])),
        *("## Lineage", "\n".join(_lineage(facts, "This model", 0))),
        "## Settings",
        _table(
            ("Setting", "Value", "Searched"),
            ((_code(key), _code(value), "yes" * (key in facts["searched"])) for key, value in settings.items()),
        ),
    ]
    return "\n\n".join(blocks) + "\n"


def _scores(facts: Facts) -> Iterator[str]:
    splits = {name: scores for name, scores in facts["scores"].items() if scores}
    dev = splits["dev"]
    rows = (
        (_code(name), *(f"{scores[name]:.2f}" if name in scores else "" for scores in splits.values()))
        for name in SCORES
        if name in dev
    )
    yield _table(("Percent", *splits), rows)
    test = "Test had no say in either." if "test" in splits else "There is no test score."
    yield f"Dev chose this model and its threshold, so it leans high. {test} Never answering scores `abstain_f1`."
    if abs(dev["threshold"]) >= NEVER:
        yield f"It {'never' if dev['threshold'] > 0 else 'always'} answers, because that scored best on dev."
    else:
        yield f"It answers where its log-odds of an answer are above {dev['threshold']:.3f}."
    if is_collapsed(dev):
        yield "**Its F1 is less than a point above never answering, so it has learned little.**"


def _data(data: Facts) -> Iterator[str]:
    name = "The bundled **sample**, which is model-written and only for trying Spantune out"
    yield f"{name if data['is_sample'] else _code(data['name'])} (fingerprint {_code(data['fingerprint'])})."
    rows = ((split, *(f"{counts[key]:,}" for key in COUNTS)) for split, counts in data["splits"].items())
    yield _table(("Split", "Questions", "Unanswerable", "Offsets repaired", "Not trained on"), rows)
    if limit := data["max_questions"]:
        yield f"Each split was cut to a fixed choice of at most {limit:,} questions."


def _lineage(facts: Facts, role: str, depth: int) -> Iterator[str]:
    line = f"{'  ' * depth}- {role}: {_code(facts['trial'])} of run {_code(facts['run'])}"
    if "stage" not in facts:
        yield f"{line}, of which no record was left"
        return
    settings = facts["settings"]
    line += f", stage {_code(facts['stage'])} on {_code(facts['data']['name'])}"
    line += "" if facts["stage"] == "ensemble" else f" for {facts['examples']:,} examples"
    line += f", dev F1 {facts['scores']['dev']['f1']:.2f}"
    shown = [key for key in settings if key in facts["searched"] or (key in ("model", "vectors") and settings[key])]
    yield line + "".join(f"{', ' if at else '; '}{key} {_code(settings[key])}" for at, key in enumerate(shown))
    for name, parent in facts["inputs"].items():
        yield from _lineage(parent, _code(name), depth + 1)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = (header, ["---"] * len(header), *rows)
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


def _code(value: object) -> str:
    """A code span, in which a user's text stays text."""
    text = value if isinstance(value, str) and value.isprintable() else json.dumps(value)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"
