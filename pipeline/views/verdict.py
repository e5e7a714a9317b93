"""The winner and the verdict in words."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pipeline.formatting import counted
from pipeline.store.runs import Run
from pipeline.store.trials import TrialRecord
from trainables.core.registry import BUILT_IN
from trainables.stages.base import SOLVER

Phases = Sequence[Sequence[TrialRecord]]
"""Each phase's trials, best first."""

WIDE_INTERVAL = 4.0
"""In F1 points. Settings seldom differ by half of this, so a wider interval that holds zero decides little."""
MORE_QUESTIONS = "Questions on more articles, or other --shares, would narrow it."
STARTS = {"untrained": "the best untrained reader", "input": "the best input"}
"""The verdict's keys for what a run began with, and their names."""


class Wording(NamedTuple):
    finding: str
    """In lower case and with no full stop, as it follows "Verdict:"."""
    evidence: str = ""
    caveats: Sequence[str] = ()
    is_real: bool = False
    """Whether the finding is a real gain."""


def verdict_lines(run: Run, phases: Phases) -> Iterator[str]:
    if wording := word_verdict(run, phases):
        yield f"Verdict: {wording.finding}. {wording.evidence}".rstrip()
        yield from (f"  {caveat}" for caveat in wording.caveats)


def word_verdict(run: Run, phases: Phases) -> Wording | None:
    """What the run began with comes first, where it began with a model. None where there is nothing to compare."""
    verdict = run.record.verdict
    starts = [kind for kind in STARTS if kind in verdict]
    # A trial 0 that lost to its own input is not compared, and `_against_default` would not know why.
    is_skipped = "input" in verdict and "gain" not in verdict and (phases[-1][0].number or verdict["input"]["has_won"])
    wording = None if is_skipped else _against_default(run, phases)
    has_lost = any(verdict[kind]["has_won"] for kind in starts)
    for kind in sorted(starts, key=lambda kind: (verdict[kind]["has_won"], verdict[kind][f"{kind}_f1"])):
        first = _against_start(kind, verdict[kind], has_lost)
        second = [_as_second(wording, has_lost and "gain" in verdict), *wording.caveats] if wording else []
        wording = first._replace(caveats=[*second, *first.caveats])
    if wording is None:
        return None
    caveats = [*wording.caveats, *_on_size(run), *_on_ensemble(verdict.get("ensemble"))]
    return wording._replace(caveats=list(dict.fromkeys(caveats)))


def interval_text(figures: Mapping[str, Any]) -> str:
    """A gain with its interval, as in "+1.20 (95% interval +0.10 to +2.30, over 16 articles)"."""
    if figures["over"] == "1 article":
        return f"{figures['gain']:+.2f} (on 1 article, which cannot show how others would go)"
    choice = f", widened for the best of {count}" if (count := figures.get("candidates", 1)) > 1 else ""
    ends = f"{figures['low']:+.2f} to {figures['high']:+.2f}"
    return f"{figures['gain']:+.2f} (95% interval {ends}, over {figures['over']}{choice})"


def _against_start(kind: str, figures: Mapping[str, Any], has_lost: bool) -> Wording:
    is_download = kind == "untrained"
    evidence = (
        f"On {figures['split']} {'the best trained model' if has_lost else 'the winner'}, {figures['trained']}, has "
        f"{figures['trained_f1']:.2f} F1, against {figures[f'{kind}_f1']:.2f} for {figures['model']}"
        f"{' untrained' * is_download}: {interval_text(figures)}."
    )
    if figures["has_won"]:
        finding = "training did not help, so the download wins"
        return Wording(finding if is_download else f"the last phase did not help, so {STARTS[kind]} wins", evidence)
    finding = f"{'a' if figures['is_real'] else 'no'} real gain over {STARTS[kind]}"
    return Wording(finding, evidence, list(_on_luck(figures)), figures["is_real"])


def _as_second(wording: Wording, is_evidence_alone: bool) -> str:
    if is_evidence_alone:
        return wording.evidence
    return f"{wording.finding[0].upper()}{wording.finding[1:]}. {wording.evidence}".rstrip()


def _on_luck(figures: Mapping[str, Any]) -> Iterator[str]:
    """For a verdict that was stored in format 1 or 2."""
    if figures["split"] == "dev" and "candidates" not in figures and not figures.get("seeds"):
        yield "This interval does not allow for the winner's luck on dev. The run's command judges it again."


def _against_default(run: Run, phases: Phases) -> Wording | None:
    best, verdict = phases[-1][0], run.record.verdict
    earlier = [trials for trials in phases[:-1] if trials[0].phase.stage != "untrained"]
    if all(len(trials) == 1 for trials in (*earlier, phases[-1])) and "gain" not in verdict:
        return None
    moved = " and ".join(trials[0].name for trials in earlier if trials[0].number)
    if "gain" not in verdict:
        if best.number:
            return Wording("not judged against the default settings", _why_not_judged(phases[-1]))
        if not moved:
            return Wording("no real gain over the default settings", "They won, as trial 0.")
        still_open = f"Whether {moved} gained is open: --confirm N compares the whole searches."
        return Wording(f"no real gain in '{best.phase.name}', whose defaults won", caveats=[still_open])
    seeds = verdict["seeds"]
    if seeds:
        subject = f"the settings of {best.name}, rerun with {counted(seeds, 'new seed')}, have"
    else:
        subject = f"the winner, {verdict.get('winner', best.name)}, has"
    evidence = (
        f"On {verdict['split']} {subject} {verdict['winner_f1']:.2f} F1, against "
        f"{verdict['default_f1']:.2f} for trial 0: {interval_text(verdict)}."
    )
    finding = f"{'a' if verdict['is_real'] else 'no'} real gain over the default settings"
    if added := verdict.get("added"):
        settings = verdict.get("settings")
        share = f"the settings gave {interval_text(settings)}" if settings else "the settings gave nothing"
        evidence += f" Of that, {share}, and the {added['kind']} {interval_text(added)}."
        finding = f"a real gain over trial 0, from {_cause(settings, added)}" if verdict["is_real"] else finding
    return Wording(finding, evidence, list(_caveats(run, best, moved)), verdict["is_real"])


def _cause(settings: Mapping[str, Any] | None, added: Mapping[str, Any]) -> str:
    """What a real gain is credited to. Where neither part is real alone, or each is, it takes both."""
    if not settings or settings["gain"] <= 0 or (added["is_real"] and not settings["is_real"]):
        return f"the {added['kind']}"
    return "the settings" if settings["is_real"] and not added["is_real"] else f"the settings and the {added['kind']}"


def _why_not_judged(trials: Sequence[TrialRecord]) -> str:
    default = next(trial for trial in trials if trial.number == 0)
    if default.state != "complete":
        return f"Trial 0 {default.state}, so there is nothing to compare the winner with."
    return "This stage does not score single questions, so its gain over trial 0 has no interval."


def _caveats(run: Run, best: TrialRecord, moved: str) -> Iterator[str]:
    verdict = run.record.verdict
    seeds = verdict["seeds"]
    if "doubt" in verdict:
        yield verdict["doubt"]
    if any(verdict.get(kind, {}).get("has_won") for kind in STARTS):
        return
    if best.phase.rank_by != "f1":
        yield f"The trials were ranked by {best.phase.rank_by}, and the verdict goes by F1."
    yield from _on_luck(verdict)
    if moved and not seeds:
        yield f"Both began from {moved}, so this judges '{best.phase.name}' alone."
    if run.record.final.get("kind") == "refit" and not seeds and "candidates" not in verdict:
        yield "The refit also had more questions to learn from than trial 0."
    if seeds < 2:
        yield "The interval leaves out the luck of the seed: --confirm 3 reruns both with three new ones."
    if verdict["is_real"] and "untrained" not in verdict:
        yield "This compares settings. `spantune compare` tells whether the model beats one that you can download."


def _on_size(run: Run) -> Iterator[str]:
    """Says which split was too small to decide what it was asked."""
    verdict, counts = run.record.verdict, run.record.data_counts
    on_test = [each for each in (*(verdict.get(kind, {}) for kind in STARTS), verdict) if each.get("split") == "test"]
    undecided = [_width(each) for each in on_test if _decides_little(each) and not each.get("seeds")]
    if _decides_little(two := verdict.get("runner_up", {})):
        yield (
            f"Dev, with {counted(counts['dev']['questions'], 'question')}, is too small to tell {two['best']} from "
            f"{two['trial']}: the interval of their difference is {_width(two):.1f} F1 points wide."
            + ("" if undecided else f" {MORE_QUESTIONS}")
        )
    if undecided:
        yield (
            f"Test, with {counted(counts['test']['questions'], 'question')}, is too small to show a modest gain: "
            f"the interval is {max(undecided):.1f} F1 points wide. {MORE_QUESTIONS}"
        )


def _width(figures: Mapping[str, Any]) -> float:
    return figures["high"] - figures["low"]


def _decides_little(figures: Mapping[str, Any]) -> bool:
    return "gain" in figures and figures["low"] <= 0 <= figures["high"] and _width(figures) > WIDE_INTERVAL


def _on_ensemble(figures: Mapping[str, Any] | None) -> Iterator[str]:
    if figures:
        yield (
            f"An ensemble of {', '.join(figures['trials'])} was {'kept' if figures['is_kept'] else 'not kept'}. "
            f"Cross-validated on dev, its F1 against the best single trial's is {interval_text(figures)}."
        )


MOSTLY_ABSTAINS_BELOW = 50.0
NO_TEST_SCORE = "No test score. The dev figures chose the winner and its threshold, so they lean high."
LABELS = {"f1": "F1", "em": "EM", "avna": "AvNA", "forced_f1": "forced_f1", "f1_area": "f1_area"}


MODELS = {
    "scratch": "a Transformer trained from random weights",
    "pretrain": "a pretrained Transformer, which answers no questions yet",
    "bidaf": "a BiDAF model",
    "bidaf_classifier": "a BiDAF classifier that says when its solver answers",
    "hub_classifier": "a classifier that says when its solver answers",
    "ensemble": "an ensemble",
}


def describe_model(best: TrialRecord, phases: Phases) -> str:
    """What kind of model a trial made, and from what."""
    by_name = {trial.name: trial for trials in phases for trial in trials}
    stage, parents = best.phase.stage, list(best.phase.parents.values())
    readers = [by_name[name].config.get("model") for name in parents if name in by_name]
    start = best.config.get("model") or (stage == "adapt" and next(iter(readers), None))
    if start == SOLVER and stage in BUILT_IN:
        return f"It is {MODELS[stage]}, and began from that solver's encoder."
    if start and stage in BUILT_IN:
        return f"It is {start}, finetuned{f' into {MODELS[stage]}' if stage.endswith('_classifier') else ''}."
    if stage in ("finetune", "adapt"):
        return f"It is the model of {parents[0]}, finetuned."
    return f"It is {MODELS.get(stage, f'a model of the stage {stage}')}."


def winner_notes(best: TrialRecord) -> Iterator[str]:
    """What its scores alone do not tell."""
    metrics = best.metrics
    if metrics.get("a", 100.0) < MOSTLY_ABSTAINS_BELOW:
        yield f"It mostly abstains: it answers {metrics['a']:.0f}% of the answerable questions."
    if best.is_cut_short:
        yield f"--hours cut it short, at {best.examples:,} of {best.length:,} examples."
    if metrics.get("kept_examples", best.examples) < best.examples:
        yield f"Its weights are those at {metrics['kept_examples']:,.0f} examples, which beat the last."
    if metrics.get("cut_questions"):
        yield f"question_length cut {counted(round(metrics['cut_questions']), 'dev question')} short."
    if lost := metrics.get("answers_out_of_focus"):
        limits = " or ".join(key for key in ("focus_length", "passages") if best.config.get(key)) or "focus_length"
        yield f"The text that it reads misses {counted(round(lost), 'dev answer')}. Raise {limits} to read more."


def gain_over_default(trials: Sequence[TrialRecord]) -> str:
    best, default = trials[0], next(trial for trial in trials if trial.number == 0)
    if default is best:
        return "no gain, the defaults won"
    if default.state != "complete":
        return f"not known, trial 0 {default.state}"
    names = dict.fromkeys(["f1", "forced_f1", "f1_area"])
    if not best.phase.is_ranked_by_f1:  # the metric that chose the winner comes first
        names = {best.phase.rank_by: None} | names
    gains = {n: best.metrics[n] - default.metrics[n] for n in names if n in best.metrics and n in default.metrics}
    return ", ".join(f"{x:+.2f} {LABELS[n]}" if n in LABELS else f"{x:+.3g} {n}" for n, x in gains.items())
