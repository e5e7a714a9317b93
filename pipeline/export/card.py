"""Writes an export's model card, in Markdown."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import yaml

from pipeline.formatting import markdown_code
from trainables.batching.label_audit import LabelAudit
from trainables.core.reports import is_collapsed
from trainables.scoring.calibration import RIGHT_FROM_F1
from trainables.scoring.metrics import NEVER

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
HUB_METRICS = {"f1": "f1", "em": "exact_match"}
HUB_NAME = re.compile(r"hf:([\w.-]+/[\w.-]+)")
RUNTIMES = {"torch": "torch", "onnx": "ONNX Runtime in fp32", "onnx-int8": "ONNX Runtime with int8 weights"}
TRAIN_NOTHING = ("average", "ensemble", "quantized", "teacher", "untrained")
LINEAGE_SETTINGS = ("model", "teacher", "vectors", "layers", "width")
COUNTS = ("questions", "unanswerable", "repaired", "left_out")
CROSS_VALIDATED = "Its dev scores are cross-validated on train and dev, and its threshold was fitted to those answers."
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
whole-word answers, its choice among the best spans and its threshold."""


def model_card(facts: Facts) -> str:
    """Returns the card of an exported trial, or of a download if the facts have the key `download`."""
    blocks = [_header(facts), *_opening(facts), "## Use", *_usage(facts["export"])]
    if facts["scores"]:
        blocks += ["## Scores", *_scores(facts)]
    blocks += ["## When it answers", *_when_it_answers(facts), "## Size and speed", *_cost(facts)]
    blocks += ["## Limits", "\n".join(f"- {limit}" for limit in _limits(facts))]
    if "data" in facts:
        blocks += ["## Data", *_data(facts["data"])]
    if "trial" in facts:
        blocks += ["## Lineage", "\n".join(_lineage(facts, "This model", 0)), "## Settings", *_settings(facts)]
    return "\n\n".join(blocks) + "\n"


def _header(facts: Facts) -> str:
    """Returns the hub's YAML metadata. It names a base model or a data set only if that is on the hub, as it must."""
    export = facts["export"]
    header = {"pipeline_tag": "question-answering", "tags": ["spantune", *["onnx"] * (export["runtime"] != "torch")]}
    if export["is_plain_transformers"]:
        header["library_name"] = "transformers"
    if bases := [base["name"] for base in export["base_models"] if base["revision"]]:
        header["base_model"] = bases
    licences = [base.get("license") for base in export["base_models"]]
    if licences and licences[0] and licences.count(licences[0]) == len(licences):
        header["license"] = licences[0]
    data = facts.get("data", {}).get("name", "")
    if on_hub := HUB_NAME.match(data):
        header["datasets"] = [on_hub[1]]
    results = [
        {
            "task": {"type": "question-answering"},
            "dataset": {"name": data, "type": on_hub[1] if on_hub else "custom", "split": split},
            "metrics": [{"type": kind, "value": round(scores[key], 2)} for key, kind in HUB_METRICS.items()],
        }
        for split, scores in _splits(facts).items()
    ]
    index = {"metrics": list(HUB_METRICS.values()), "model-index": [{"name": _name(facts), "results": results}]}
    return f"---\n{yaml.safe_dump(header | (index if results else {}), sort_keys=False)}---"


def _name(facts: Facts) -> str:
    return facts.get("run") or facts["download"]


def _opening(facts: Facts) -> Iterator[str]:
    yield f"# {_code(_name(facts))}"
    if "download" in facts:
        yield "An extractive question answering model, with the weights that were downloaded."
    else:
        yield (
            f"An extractive question answering model: trial {_code(facts['trial'])}, stage {_code(facts['stage'])}, of "
            f"a Spantune run at the {facts['scale']} scale with seed {facts['seed']}."
        )
    if facts.get("stage") in ("untrained", "quantized"):
        yield "Its weights are as they were downloaded. Only its threshold and its confidence were fitted, on dev."
    if note := facts.get("note"):
        yield note
    for base in facts["export"]["base_models"]:
        revision = f" at revision {_code(base['revision'])}" if base["revision"] else ""
        licence = f"whose licence is {_code(base['license'])}" if base.get("license") else "which states no licence"
        yield f"It is built on {_code(base['name'])}{revision}, {licence}."


def _usage(export: Facts) -> Iterator[str]:
    yield USAGE
    if export["is_plain_transformers"]:
        windows = export["rule"]["windows"]
        first = "question" if windows["question_first"] else "context"
        yield TRANSFORMERS_USAGE.format(first=first, window_length=windows["window_length"])


def _splits(facts: Facts) -> dict[str, Facts]:
    """Returns the exported model's scores by split. Its test scores are left out if the export changed the model."""
    if "dev" in facts["export"]:
        return {"dev": facts["export"]["dev"]}
    return {name: scores for name, scores in facts["scores"].items() if scores}


def _scores(facts: Facts) -> Iterator[str]:
    splits, export = _splits(facts), facts["export"]
    dev = splits["dev"]
    rows = (
        (_code(name), *(f"{scores[name]:.2f}" if name in scores else "" for scores in splits.values()), meaning)
        for name, meaning in SCORES.items()
        if name in dev
    )
    sizes = (f"{name} ({scores['questions']:,.0f} questions)" for name, scores in splits.items())
    yield _table(("Percent", *sizes, "Meaning"), rows)
    test = "There is no test score."
    if scores := facts["scores"].get("test"):
        test = "Test had no say." if "test" in splits else f"As it was trained, it had {scores['f1']:.2f} test F1."
    fitted = "This model was chosen" if "trial" in facts else "Its threshold was fitted"
    origin = f"{fitted} on dev, so expect less than its dev scores on new questions."
    is_average = facts.get("stage") == "average" and dev["questions"] > facts["data"]["splits"]["dev"]["questions"]
    yield f"{CROSS_VALIDATED if is_average else origin} {test}"
    if conversion := export.get("conversion"):
        score = "F1 on questions that it has learned" if conversion.get("on_learned_questions") else "dev F1"
        yield f"The conversion took its {score} from {conversion['f1_before']:.2f} to {conversion['f1_after']:.2f}."
    if is_collapsed(facts["scores"]["dev"]):
        yield "**Its F1 is less than a point above never answering, so it has learned little.**"
    if facts.get("scale") == "smoke":
        yield "**The smoke scale only checks that a search works. Search at a larger `--scale` for a model to use.**"


def _when_it_answers(facts: Facts) -> Iterator[str]:
    export = facts["export"]
    threshold = export["rule"]["threshold"]
    if point := export.get("precision"):
        low, high = point["interval"]
        yield (
            f"It answers at a confidence of {point['least_confidence']:.3f} or more, which was fitted for a precision "
            f"of {point['target']:g}. On dev it answers {point['coverage']:.1%} of the questions, and "
            f"{point['precision']:.1%} of those answers are right (95% interval {low:.1%} to {high:.1%})."
        )
    elif abs(threshold) < NEVER:
        yield f"It answers where its log-odds of an answer are above {threshold:.3f}, and else gives an empty answer."
    elif threshold > 0:
        yield "It never answers, because that scored best on dev."
    elif "data" in facts:
        yield "It always answers, even where the context holds no answer, because that scored best on dev."
    else:
        yield "It always answers, even where the context holds no answer."
    if not export["is_calibrated"]:
        yield "Its confidence ranks its answers, and is not calibrated."
        return
    error = export.get("calibration_error")
    yield (
        f"Its confidence is the chance of being right, as fitted on dev. An answer is right if its F1 is at least "
        f"{RIGHT_FROM_F1}."
    ) + ("" if error is None else f" On those same questions, its expected calibration error is {error:.3f}.")


def _cost(facts: Facts) -> Iterator[str]:
    export = facts["export"]
    yield f"It takes {export['megabytes']:,.1f} MB, and runs on {RUNTIMES[export['runtime']]}."
    if export["runtime"] != "torch" and export["is_plain_transformers"]:
        yield "Most of that is the weights for `transformers`, which an export with `--int8` leaves out."
        yield "The scores and the time are those of the graph. `transformers` computes every token in fp32."
    if export["runtime"] == "onnx-int8" and (share := export.get("conversion", {}).get("share_in_fp32")):
        yield f"The most sensitive {share:.0%} of its layers stay in fp32, as int8 cost too much F1 there."
    if latency := export.get("cost", facts["scores"].get("dev", {})).get("latency_ms"):
        where = "trained" if "trial" in facts and "cost" not in export else "exported"
        yield f"One dev question of the usual length took {latency:,.1f} ms on the machine where it was {where}."


def _limits(facts: Facts) -> Iterator[str]:
    rule = facts["export"]["rule"]
    yield "An answer is one span of the text. It cannot count, reason over documents, or say yes or no."
    yield "Its scores and its confidence hold only for text and questions like those that it was measured on."
    if windows := rule.get("windows"):
        yield f"An answer has at most {rule['max_answer_words']} words."
        yield "It reads {window_length} tokens at a time, and up to {question_length} of a question.".format(**windows)
        if windows.get("focus_length") or windows.get("passages"):
            yield "It reads only the parts of a context that share most words with the question."
    if "trial" in facts and (audit := LabelAudit.from_metrics(facts["scores"]["dev"])):
        yield from (line.removeprefix("warning: ") for line in audit.describe())


def _settings(facts: Facts) -> Iterator[str]:
    yield "Those that had an effect, and were searched or changed from their defaults. `export.json` has all."
    searched = facts["searched"]
    rows = (
        (_code(key), _code(value), "yes" * (key in searched))
        for key, value in facts["settings"].items()
        if key in facts["telling"]
    )
    yield _table(("Setting", "Value", "Searched"), rows)


def _data(data: Facts) -> Iterator[str]:
    name = "The bundled **sample**, which is model-written and only for trying Spantune out"
    fingerprint = f" (fingerprint {_code(data['fingerprint'])})" if "fingerprint" in data else ""
    yield f"{name if data['is_sample'] else _code(data['name'])}{fingerprint}."
    rows = ((split, *(f"{counts[key]:,}" for key in COUNTS)) for split, counts in data["splits"].items())
    yield _table(("Split", "Questions", "Unanswerable", "Offsets repaired", "Answer not in context"), rows)
    if limit := data.get("max_questions"):
        yield f"Each split was cut to a fixed choice of at most {limit:,} questions."


def _lineage(facts: Facts, role: str, depth: int) -> Iterator[str]:
    """Yields a nested list of the trial and of every trial that it began from."""
    line = f"{'  ' * depth}- {role}: {_code(facts['trial'])} of run {_code(facts['run'])}"
    if "stage" not in facts:
        yield f"{line}, of which no record was left"
        return
    settings = facts["settings"]
    line += f", stage {_code(facts['stage'])} on {_code(facts['data']['name'])}"
    line += "" if facts["stage"] in TRAIN_NOTHING else f" for {facts['examples']:,} examples"
    measure = "a short finetune's dev F1" if facts["stage"] == "pretrain" else "dev F1"
    line += f", {measure} {facts['scores']['dev']['f1']:.2f}"
    shown = [key for key in settings if key in facts["searched"] or (key in LINEAGE_SETTINGS and settings[key])]
    yield line + "".join(f"{', ' if at else '; '}{key} {_code(settings[key])}" for at, key in enumerate(shown))
    for name, parent in facts["inputs"].items():
        yield from _lineage(parent, _code(name), depth + 1)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = (header, ["---"] * len(header), *rows)
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


def _code(value: object) -> str:
    """Formats a value as a code span, in which a user's text is not read as Markdown."""
    return markdown_code(value if isinstance(value, str) else json.dumps(value))
