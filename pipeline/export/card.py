"""Writes an export's model card, in Markdown."""

import re
from collections.abc import Iterator

import yaml

from pipeline.export.card_figures import (
    Facts,
    cost_section,
    fitted_on,
    rule_section,
    scores_by_split,
    scores_section,
    verdict_section,
)
from pipeline.export.markdown import code, table
from pipeline.formatting import counted
from trainables.batching.label_audit import LabelAudit

HUB_METRICS = {"f1": "f1", "em": "exact_match"}
HUB_NAME = re.compile(r"hf:([\w.-]+/[\w.-]+)")
TRAIN_NOTHING = ("average", "ensemble", "quantized", "teacher", "untrained")
LINEAGE_SETTINGS = ("model", "teacher", "vectors", "layers", "width")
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
whole-word answers, its choice among the best spans and its threshold."""


def model_card(facts: Facts) -> str:
    """Returns the card of an exported trial, or of a download if the facts have the key `download`."""
    blocks = [_header(facts), *_opening(facts), "## Use", *_usage(facts["export"])]
    if facts["scores"]:
        blocks += ["## Scores", *scores_section(facts)]
    if "verdict" in facts:
        blocks += ["## Verdict", *verdict_section(facts)]
    blocks += ["## When it answers", *rule_section(facts), "## Size and speed", *cost_section(facts)]
    blocks += ["## Limits", "\n".join(f"- {limit}" for limit in _limits(facts))]
    if "data" in facts:
        blocks += ["## Data", *_data(facts["data"])]
    if new := facts["export"].get("new_data"):
        blocks += ["## Data of the fit", *_new_data(new)]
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
    if new := export.get("new_data"):
        data, on_hub = new["name"], HUB_NAME.match(new["name"])
    results = [
        {
            "task": {"type": "question-answering"},
            "dataset": {"name": data, "type": on_hub[1] if on_hub else "custom"} | ({} if new else {"split": split}),
            "metrics": [{"type": kind, "value": round(scores[key], 2)} for key, kind in HUB_METRICS.items()],
        }
        for split, scores in scores_by_split(facts).items()
    ]
    index = {"metrics": list(HUB_METRICS.values()), "model-index": [{"name": _name(facts), "results": results}]}
    return f"---\n{yaml.safe_dump(header | (index if results else {}), sort_keys=False)}---"


def _name(facts: Facts) -> str:
    return facts.get("run") or facts["download"]


def _opening(facts: Facts) -> Iterator[str]:
    yield f"# {code(_name(facts))}"
    if "download" in facts:
        yield "An extractive question answering model, with the weights that were downloaded."
    else:
        yield (
            f"An extractive question answering model: trial {code(facts['trial'])}, stage {code(facts['stage'])}, of "
            f"a Spantune run at the {facts['scale']} scale with seed {facts['seed']}."
        )
    where, is_fitted_anew = fitted_on(facts), "new_data" in facts["export"]
    if facts.get("stage") in ("untrained", "quantized"):
        yield f"Its weights are as they were downloaded. Only its threshold and its confidence were fitted, on {where}."
    if note := facts.get("note"):
        yield f"As the run left it: {note[0].lower()}{note[1:]}" if is_fitted_anew else note
    if is_fitted_anew:
        yield f"Its threshold and its confidence were fitted on {where} for this export, and replace the run's."
    if (verdict := facts.get("verdict")) and verdict["is_of_this_model"] and (rivals := verdict["lost_on_test_to"]):
        yield f"**On test it scored below {' and '.join(rivals)}, which the run began with. See the verdict.**"
    for base in facts["export"]["base_models"]:
        revision = f" at revision {code(base['revision'])}" if base["revision"] else ""
        licence = f"whose licence is {code(base['license'])}" if base.get("license") else "which states no licence"
        yield f"It is built on {code(base['name'])}{revision}, {licence}."


def _usage(export: Facts) -> Iterator[str]:
    yield USAGE
    if export["is_plain_transformers"]:
        windows = export["rule"]["windows"]
        first = "question" if windows["question_first"] else "context"
        yield TRANSFORMERS_USAGE.format(first=first, window_length=windows["window_length"])


def _limits(facts: Facts) -> Iterator[str]:
    rule = facts["export"]["rule"]
    yield "An answer is one span of the text. It cannot count, reason over documents, or say yes or no."
    yield "Its scores and its confidence hold only for text and questions like those that it was measured on."
    if windows := rule.get("windows"):
        yield f"An answer has at most {counted(rule['max_answer_words'], 'word')}."
        yield "It reads {window_length} tokens at a time, and up to {question_length} of a question.".format(**windows)
        if windows.get("focus_length") or windows.get("passages"):
            yield "It reads only the parts of a context that share most words with the question."
    if focus := facts["export"].get("out_of_focus"):
        yield _out_of_focus(focus, fitted_on(facts))
    if "trial" in facts:
        yield from _label_audits(facts)


def _out_of_focus(focus: Facts, where: str) -> str:
    text = f"Of {counted(focus['answers'], 'answer')} in {where}, the text that it reads misses {focus['missed']:,}."
    *others, last = (f"{count:,}" for count in focus["missed_by_each"])
    return f"{text} Alone, its solvers miss {', '.join(others)} and {last}." if others else text


def _label_audits(facts: Facts, opening: str = "") -> Iterator[str]:
    """Yields what tokens and windows did to the training answers. An ensemble has that of each member."""
    if facts.get("stage") == "ensemble":
        for member in facts["inputs"].values():
            yield from _label_audits(member, f"{code(member['trial'])} of run {code(member['run'])}: ")
    elif "scores" in facts and (audit := LabelAudit.from_metrics(facts["scores"]["dev"])):
        yield from (opening + line.removeprefix("warning: ") for line in audit.describe())


def _settings(facts: Facts) -> Iterator[str]:
    yield "Those that had an effect, and were searched or changed from their defaults. `export.json` has all."
    searched = facts["searched"]
    rows = (
        (code(key), code(value), "yes" * (key in searched))
        for key, value in facts["settings"].items()
        if key in facts["telling"]
    )
    yield table(("Setting", "Value", "Searched"), rows)


def _data(data: Facts) -> Iterator[str]:
    name = "The bundled **sample**, which is model-written and only for trying Spantune out"
    fingerprint = f" (fingerprint {code(data['fingerprint'])})" if "fingerprint" in data else ""
    yield f"{name if data['is_sample'] else code(data['name'])}{fingerprint}."
    rows = ((split, *(f"{counts[key]:,}" for key in COUNTS)) for split, counts in data["splits"].items())
    yield table(("Split", "Questions", "Unanswerable", "Offsets repaired", "Answer not in context"), rows)
    if limit := data.get("max_questions"):
        yield f"Each split was cut to a fixed choice of at most {counted(limit, 'question')}."


def _new_data(data: Facts) -> Iterator[str]:
    yield from _data({"name": data["name"], "is_sample": data["is_sample"], "splits": {"used": data["counts"]}})
    if data["learned"]:
        yield f"That leaves out {counted(data['learned'], 'question')} that the model had trained on."
    if known := data["on_learned_contexts"]:
        yield f"It trained on the contexts of {known:,} of these questions, so it may do worse on new texts."
    if not data["is_all_checked"]:
        yield "It builds on a model whose training questions were gone, so those could not be left out."


def _lineage(facts: Facts, role: str, depth: int) -> Iterator[str]:
    """Yields a nested list of the trial and of every trial that it began from."""
    line = f"{'  ' * depth}- {role}: {code(facts['trial'])} of run {code(facts['run'])}"
    if "stage" not in facts:
        yield f"{line}, of which no record was left"
        return
    settings = facts["settings"]
    line += f", stage {code(facts['stage'])} on {code(facts['data']['name'])}"
    line += "" if facts["stage"] in TRAIN_NOTHING else f" for {counted(facts['examples'], 'example')}"
    measure = "a short finetune's dev F1" if facts["stage"] == "pretrain" else "dev F1"
    line += f", {measure} {facts['scores']['dev']['f1']:.2f}"
    shown = [key for key in settings if key in facts["searched"] or (key in LINEAGE_SETTINGS and settings[key])]
    yield line + "".join(f"{', ' if at else '; '}{key} {code(settings[key])}" for at, key in enumerate(shown))
    for name, parent in facts["inputs"].items():
        yield from _lineage(parent, code(name), depth + 1)
