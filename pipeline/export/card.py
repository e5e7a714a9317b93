"""The model card, in Markdown."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from trainables.core.reports import is_collapsed
from trainables.scoring.abstaining import NEVER

Facts = Mapping[str, Any]

SCORES = {
    "f1": "Overlap with the right answer, as SQuAD 2.0 scores it",
    "em": "Exactly right",
    "abstain_f1": "F1 of never answering, for comparison",
    "avna": "Right about whether there is an answer",
    "a": "Answerable questions that it answered",
    "na": "Unanswerable questions that it left unanswered",
    "f1_a": "F1 on the answerable questions that it answered",
    "em_a": "EM on those",
    "has_answer_f1": "F1 on all answerable questions",
    "forced_f1": "The same if it must answer",
    "accuracy": "Its classifier is right, at even odds",
}
TELLING_SETTINGS = ("model", "vectors", "layers", "width")
COUNTS = ("questions", "unanswerable", "repaired", "left_out")
USAGE = """\
With Spantune installed, from its repository or a wheel:

```python
from spantune import Answerer

answerer = Answerer("THIS_FOLDER")
print(answerer.answer("Who wrote it?", "It was written by Ada."))
```

Or `spantune predict THIS_FOLDER DATA -o predictions.json`. An answer is a span of the context, or empty, and
comes with its character offsets and a confidence from 0 to 1."""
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
        f"Spantune run at the {facts['scale']} scale with seed {facts['seed']}.",
        *("## Use", *usage),
        *("## Scores", *_scores(facts)),
        *("## Data", *_data(facts["data"])),
        *("## Lineage", "\n".join(_lineage(facts, "This model", 0))),
        "## Settings",
        "Those of this trial. `export.json` has this page as data, with all settings and scores of its lineage too.",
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
        (_code(name), *(f"{scores[name]:.2f}" if name in scores else "" for scores in splits.values()), meaning)
        for name, meaning in SCORES.items()
        if name in dev
    )
    sizes = (f"{name} ({scores['questions']:,.0f} questions)" for name, scores in splits.items())
    yield _table(("Percent", *sizes, "Meaning"), rows)
    test = "Test had no say in the choice." if "test" in splits else "There is no test score."
    yield f"This model was chosen on dev, so expect less than its dev scores on new questions. {test}"
    yield _when_it_answers(dev["threshold"], facts["data"]["splits"]["dev"]["unanswerable"])
    if is_collapsed(dev):
        yield "**Its F1 is less than a point above never answering, so it has learned little.**"
    if facts["scale"] == "smoke":
        yield "**The smoke scale only checks that a search works. Search at a larger `--scale` for a model to use.**"


def _when_it_answers(threshold: float, unanswerable: int) -> str:
    if abs(threshold) < NEVER:
        return f"It answers where its log-odds of an answer are above {threshold:.3f}, and else gives an empty answer."
    if threshold > 0:
        return "It never answers, because that scored best on dev."
    reason = "that scored best on dev" if unanswerable else "dev has no unanswerable question"
    return f"It always answers, even where the context holds no answer, because {reason}."


def _data(data: Facts) -> Iterator[str]:
    name = "The bundled **sample**, which is model-written and only for trying Spantune out"
    yield f"{name if data['is_sample'] else _code(data['name'])} (fingerprint {_code(data['fingerprint'])})."
    rows = ((split, *(f"{counts[key]:,}" for key in COUNTS)) for split, counts in data["splits"].items())
    yield _table(("Split", "Questions", "Unanswerable", "Offsets repaired", "Answer not in context"), rows)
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
    measure = "a short finetune's dev F1" if facts["stage"] == "pretrain" else "dev F1"
    line += f", {measure} {facts['scores']['dev']['f1']:.2f}"
    shown = [key for key in settings if key in facts["searched"] or (key in TELLING_SETTINGS and settings[key])]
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
