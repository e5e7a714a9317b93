"""Writes the measured parts of a model card, each with the data that it was measured on."""

from collections.abc import Iterator, Mapping
from typing import Any

from pipeline.export.markdown import code, table
from pipeline.formatting import counted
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
RUNTIMES = {"torch": "torch", "onnx": "ONNX Runtime in fp32", "onnx-int8": "ONNX Runtime with int8 weights"}
CROSS_VALIDATED = "Its dev scores are cross-validated on train and dev, and its threshold was fitted to those answers."


def fitted_on(facts: Facts) -> str:
    """Names the questions that the export's threshold, confidence and own figures come from."""
    if new := facts["export"].get("new_data"):
        return code(new["name"])
    return "train and dev" if _is_cross_validated(facts) else "dev"


def _is_cross_validated(facts: Facts) -> bool:
    return facts.get("stage") == "average" and bool(
        facts["scores"]["dev"]["questions"] > facts["data"]["splits"]["dev"]["questions"]
    )


def scores_by_split(facts: Facts) -> dict[str, Facts]:
    """Returns the exported model's scores by split. Its test scores are left out if the export changed the model."""
    if new := facts["export"].get("new_data"):
        return {"new": new["scores"]}
    if "dev" in facts["export"]:
        return {"dev": facts["export"]["dev"]}
    return {name: scores for name, scores in facts["scores"].items() if scores}


def scores_section(facts: Facts) -> Iterator[str]:
    """Yields the table of scores, and what to make of them."""
    splits, export = scores_by_split(facts), facts["export"]
    where = fitted_on(facts) if "new" in splits else "dev"
    rows = (
        (code(name), *(f"{scores[name]:.2f}" if name in scores else "" for scores in splits.values()), meaning)
        for name, meaning in SCORES.items()
        if name in next(iter(splits.values()))
    )
    names = {"new": where, "dev": "dev", "test": "test"}
    sizes = (f"{names[name]} ({counted(round(scores['questions']), 'question')})" for name, scores in splits.items())
    yield table(("Percent", *sizes, "Meaning"), rows)
    yield _origin_of_new_scores(facts) if "new" in splits else _origin_of_scores(facts, "test" in splits)
    if conversion := export.get("conversion"):
        measured_on = "questions that it has learned" if conversion.get("on_learned_questions") else where
        score = "dev F1" if measured_on == "dev" else f"F1 on {measured_on}"
        yield f"The conversion took its {score} from {conversion['f1_before']:.2f} to {conversion['f1_after']:.2f}."
    if is_collapsed(splits.get("new") or facts["scores"]["dev"]):
        yield f"**On {where} its F1 is less than a point above never answering, so it has learned little.**"
    if facts.get("scale") == "smoke":
        yield "**The smoke scale only checks that a search works. Search at a larger `--scale` for a model to use.**"


def _origin_of_scores(facts: Facts, shows_test: bool) -> str:
    test = "There is no test score."
    if scores := facts["scores"].get("test"):
        test = "Test had no say." if shows_test else f"As it was trained, it had {scores['f1']:.2f} test F1."
    fitted = "This model was chosen" if "trial" in facts else "Its threshold was fitted"
    origin = f"{fitted} on dev, so expect less than its dev scores on new questions."
    return f"{CROSS_VALIDATED if _is_cross_validated(facts) else origin} {test}"


def _origin_of_new_scores(facts: Facts) -> str:
    where, names = fitted_on(facts), {"dev": "cross-validated" if _is_cross_validated(facts) else "dev", "test": "test"}
    own = " and ".join(f"{scores['f1']:.2f} {names[name]} F1" for name, scores in facts["scores"].items() if scores)
    return (
        f"Its threshold was fitted on {where}, so expect less than these scores on other questions. As it was "
        f"trained, it had {facts['export']['new_data']['f1_before']:.2f} F1 on {where}, and {own} on the run's data, "
        f"{code(facts['data']['name'])}."
    )


def rule_section(facts: Facts) -> Iterator[str]:
    """Yields when the model answers, and what its confidence means."""
    export, where = facts["export"], fitted_on(facts)
    threshold = export["rule"]["threshold"]
    if point := export.get("precision"):
        low, high = point["interval"]
        yield (
            f"It answers at a confidence of {point['least_confidence']:.3f} or more, which was fitted for a precision "
            f"of {point['target']:g}. On {where} it answers {point['coverage']:.1%} of the questions, and "
            f"{point['precision']:.1%} of those answers are right (95% interval {low:.1%} to {high:.1%})."
        )
    elif abs(threshold) < NEVER:
        yield f"It answers where its log-odds of an answer are above {threshold:.3f}, and else gives an empty answer."
    elif threshold > 0:
        yield f"It never answers, because that scored best on {where}."
    elif "data" in facts:
        yield f"It always answers, even where the context holds no answer, because that scored best on {where}."
    else:
        yield "It always answers, even where the context holds no answer."
    if export.get("new_data", {}).get("holds_threshold"):
        yield (
            f"Too few questions of {where} lack an answer to show what answering more would cost, so it answers "
            "nothing that the run's own threshold turns away."
        )
    if not export["is_calibrated"]:
        yield "Its confidence ranks its answers, and is not calibrated."
        return
    error = export.get("calibration_error")
    yield (
        f"Its confidence is the chance of being right, as fitted on {where}. An answer is right if its F1 is at least "
        f"{RIGHT_FROM_F1}."
    ) + ("" if error is None else f" On those same questions, its expected calibration error is {error:.3f}.")


def cost_section(facts: Facts) -> Iterator[str]:
    """Yields the model's size, its runtime and its latency."""
    export = facts["export"]
    yield f"It takes {export['megabytes']:,.1f} MB, and runs on {RUNTIMES[export['runtime']]}."
    if export["runtime"] != "torch" and export["is_plain_transformers"]:
        yield "Most of that is the weights for `transformers`, which an export with `--int8` leaves out."
        yield "The scores and the time are those of the graph. `transformers` computes every token in fp32."
    if export["runtime"] == "onnx-int8" and (share := export.get("conversion", {}).get("share_in_fp32")):
        yield f"The most sensitive {share:.0%} of its layers stay in fp32, as int8 cost too much F1 there."
    if latency := export.get("cost", facts["scores"].get("dev", {})).get("latency_ms"):
        where = "trained" if "trial" in facts and "cost" not in export else "exported"
        question = f"question of {fitted_on(facts)}" if "new_data" in export else "dev question"
        yield f"One {question} of the usual length took {latency:,.1f} ms on the machine where it was {where}."


def verdict_section(facts: Facts) -> Iterator[str]:
    """Yields the run's verdict, and says which model and which data it is of."""
    verdict = facts["verdict"]
    whose = "this model" if verdict["is_of_this_model"] else f"another model, the winner {code(verdict['winner'])},"
    yield f"The run judged {whose} as it was trained, on {code(facts['data']['name'])}."
    yield f"**Verdict: {verdict['finding']}.** {verdict['evidence']}".rstrip()
    if verdict["caveats"]:
        yield "\n".join(f"- {caveat}" for caveat in verdict["caveats"])
