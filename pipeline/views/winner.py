"""The winner in words: what it is, what it gained, and what its scores alone do not tell."""

from collections.abc import Iterator, Mapping, Sequence

from pipeline.formatting import counted
from pipeline.store.front import name_of
from pipeline.store.overlap import scored_on
from pipeline.store.runs import Run
from pipeline.store.trials import TrialRecord, Trials
from pipeline.store.winner import Winner, input_name
from pipeline.views.front import student_shape
from trainables.core.stage import BUILT_IN
from trainables.stages.base import SOLVER

MOSTLY_ABSTAINS_BELOW = 50.0
NO_TEST_SCORE = "No test score. Dev chose the winner and its threshold, so the dev scores lean high."
ONLY_CROSS_VALIDATED = (
    "No test score. The cross-validated scores are those of the single models behind the average, and lean high for "
    "them, as the same questions chose the settings and the threshold."
)
LABELS = {"f1": "F1", "em": "EM", "avna": "AvNA", "forced_f1": "forced_f1", "f1_area": "f1_area"}
MODELS = {
    "scratch": "a Transformer trained from random weights",
    "pretrain": "a pretrained Transformer, which answers no questions yet",
    "bidaf": "a BiDAF model",
    "bidaf_classifier": "a BiDAF classifier that says when its solver answers",
    "hub_classifier": "a classifier that says when its solver answers",
    "ensemble": "an ensemble",
    "average": "an average of models' weights",
}


def without_test_score(best: Winner) -> str:
    """Says what to make of the winner's figures where no test split has checked them."""
    return ONLY_CROSS_VALIDATED if best.kind == "average" else NO_TEST_SCORE


def headline_scores(run: Run, best: Winner) -> tuple[str, Mapping[str, float]]:
    """Returns the name of a split and the winner's metrics there: test if it has been scored, as dev chose it."""
    test = run.record.test_scores.get(best.key)
    return ("test", test) if test else (scored_on(run, best), best.metrics)


def dev_label(best: Winner) -> str:
    """Names what the winner's own metrics are of."""
    if best.kind == "refit":
        return f"Dev, of {best.made_from[0]}"
    return "Cross-validated" if best.kind == "average" else "Dev"


def winner_note(best: Winner) -> str | None:
    """Says what the winner is, where it is not simply the last phase's best trial."""
    if best.phase.trades_for_speed and best.is_start:
        what = "the download" if best.kind == "untrained" else "the teacher,"
        return f"It is {what} {name_of(best)}, in int8, with a no-answer threshold fitted on dev."
    match best.kind:
        case "untrained":
            return f"It is {best.config['model']} as it was downloaded, with a no-answer threshold fitted on dev."
        case "input":
            return f"It is {input_name(best)}, which the last phase began with and did not beat on dev."
        case "average":
            return (
                f"It averages the weights of {len(best.made_from)} models with the settings of {best.made_from[0]} or "
                "close ones, and answers as fast as one. It has learned from train and dev, so its scores, threshold "
                "and confidence are cross-validated: each question was answered by a model that had not learned it."
            )
        case "refit":
            return (
                f"It has the settings of {best.made_from[0]}, trained again on train and dev together. "
                "Its dev figures and its threshold are that trial's."
            )
        case "soup":
            return f"It averages the weights of {', '.join(best.made_from)}, and answers as fast as one of them."
        case "ensemble":
            return f"It is an ensemble of {', '.join(best.made_from)}, and takes as long to answer as they do together."
    return None


def describe_model(best: TrialRecord, phases: Trials) -> str:
    """Says what kind of model a trial made, and from what."""
    by_name = {trial.name: trial for trials in phases.values() for trial in trials}
    stage, parents = best.phase.stage, list(best.phase.parents.values())
    readers = [by_name[name].config.get("model") for name in parents if name in by_name]
    start = best.config.get("model") or (stage == "adapt" and next(iter(readers), None))
    if stage == "distil":
        return f"It is a student: a small model in int8 that learned from the teacher. It has {student_shape(best)}."
    if start == SOLVER and stage in BUILT_IN:
        return f"It is {MODELS[stage]}, and began from that solver's encoder."
    if start and stage in BUILT_IN:
        return f"It is {start}, finetuned{f' into {MODELS[stage]}' if stage.endswith('_classifier') else ''}."
    if stage in ("finetune", "adapt"):
        return f"It is the model of {parents[0]}, finetuned."
    return f"It is {MODELS.get(stage, f'a model of the stage {stage}')}."


def winner_notes(best: TrialRecord) -> Iterator[str]:
    """Yields sentences on what a winner's scores alone do not tell."""
    metrics = best.metrics
    if metrics.get("a", 100.0) < MOSTLY_ABSTAINS_BELOW:
        yield f"It mostly abstains: it answers {metrics['a']:.0f}% of the answerable questions."
    if best.is_cut_short:
        yield f"--hours cut it short, at {best.examples:,} of {counted(best.length, 'example')}."
    if metrics.get("kept_examples", best.examples) < best.examples:
        yield f"Its weights are those at {counted(round(metrics['kept_examples']), 'example')}, which beat the last."
    if metrics.get("cut_questions"):
        yield f"question_length cut {counted(round(metrics['cut_questions']), 'dev question')} short."
    if lost := metrics.get("answers_out_of_focus"):
        limits = " or ".join(key for key in ("focus_length", "passages") if best.config.get(key)) or "focus_length"
        remedy = "" if best.phase.trades_for_speed else f" Raise {limits} to read more."  # Its speed rests on that.
        yield f"The text that it reads misses {counted(round(lost), 'dev answer')}.{remedy}"


def gain_over_default(trials: Sequence[TrialRecord]) -> str:
    """Says what the first of these ranked trials gained over trial 0 on dev."""
    best, default = trials[0], next(trial for trial in trials if trial.number == 0)
    if default is best:
        return "no gain, as the defaults scored best"
    if default.state != "complete":
        return f"not known, trial 0 {default.state}"
    names = dict.fromkeys(["f1", "forced_f1", "f1_area"])
    if not best.phase.is_ranked_by_f1:  # The metric that chose the winner comes first.
        names = {best.phase.rank_by: None} | names
    gains = {n: best.metrics[n] - default.metrics[n] for n in names if n in best.metrics and n in default.metrics}
    return ", ".join(f"{x:+.2f} {LABELS[n]}" if n in LABELS else f"{x:+.3g} {n}" for n, x in gains.items())
