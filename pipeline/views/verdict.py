"""The winner and the verdict in words."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pipeline.store.runs import Run
from pipeline.store.trials import TrialRecord


class Wording(NamedTuple):
    finding: str
    """In lower case and with no full stop, as it follows "Verdict:"."""
    evidence: str = ""
    caveats: Sequence[str] = ()


def verdict_lines(run: Run, phases: Sequence[Sequence[TrialRecord]]) -> Iterator[str]:
    if wording := word_verdict(run, phases):
        yield f"Verdict: {wording.finding}. {wording.evidence}".rstrip()
        yield from (f"  {caveat}" for caveat in wording.caveats)


def word_verdict(run: Run, phases: Sequence[Sequence[TrialRecord]]) -> Wording | None:
    """From each phase's trials, best first. None where only the defaults were trained."""
    if all(len(trials) == 1 for trials in phases):
        return None
    best, verdict = phases[-1][0], run.record.verdict
    moved = " and ".join(trials[0].name for trials in phases[:-1] if trials[0].number)
    if "gain" not in verdict:
        if best.number:
            return Wording("not judged", _why_not_judged(phases[-1]))
        if not moved:
            return Wording("no real gain", "The defaults won.")
        still_open = f"Whether {moved} gained is open: --confirm N compares the whole searches."
        return Wording(f"no real gain in '{best.phase.name}', whose defaults won", caveats=[still_open])
    seeds = verdict["seeds"]
    rerun = f", rerun with {seeds} new seed{'s' * (seeds > 1)}," if seeds else ""
    evidence = (
        f"On {verdict['split']} the winner{rerun} has {verdict['winner_f1']:.2f} F1, against "
        f"{verdict['default_f1']:.2f} for trial 0: {verdict['gain']:+.2f} "
        f"(95% interval {verdict['low']:+.2f} to {verdict['high']:+.2f}, over {verdict['over']})."
    )
    caveats = list(_caveats(verdict, best.phase.name, moved))
    return Wording("a real gain" if verdict["is_real"] else "no real gain", evidence, caveats)


def _why_not_judged(trials: Sequence[TrialRecord]) -> str:
    default = next(trial for trial in trials if trial.number == 0)
    if default.state != "complete":
        return f"Trial 0 {default.state}, so there is nothing to compare the winner with."
    return "This stage does not score single questions, so its gain over trial 0 has no interval."


def _caveats(verdict: Mapping[str, Any], last_phase: str, moved: str) -> Iterator[str]:
    seeds = verdict["seeds"]
    if "doubt" in verdict:
        yield verdict["doubt"]
    if verdict["split"] == "dev" and not seeds:
        yield "The winner was chosen on these same questions, so its gain leans high."
    if moved and not seeds:
        yield f"Both began from {moved}, so this judges '{last_phase}' alone."
    if seeds < 2:
        yield "The interval leaves out the luck of the seed: --confirm 3 reruns both with three new ones."


MOSTLY_ABSTAINS_BELOW = 50.0
NO_TEST_SCORE = "No test score. The dev figures chose the winner and its threshold, so they lean high."
LABELS = {"f1": "F1", "em": "EM", "avna": "AvNA", "forced_f1": "forced_f1", "f1_area": "f1_area"}


def winner_notes(best: TrialRecord) -> Iterator[str]:
    """What its scores alone do not tell."""
    metrics = best.metrics
    if metrics.get("a", 100.0) < MOSTLY_ABSTAINS_BELOW:
        yield f"It mostly abstains: it answers {metrics['a']:.0f}% of the answerable questions."
    if best.is_cut_short:
        yield f"--hours cut it short, at {best.examples:,} of {best.config['examples']:,} examples."
    if metrics.get("kept_examples", best.examples) < best.examples:
        yield f"Its weights are those at {metrics['kept_examples']:,.0f} examples, which beat the last."
    if metrics.get("cut_questions"):
        yield f"{metrics['cut_questions']:.0f} dev questions were cut to question_length tokens."
    if lost := metrics.get("answers_out_of_focus"):
        yield f"{lost:.0f} dev answers lie outside the sentences that it reads. A higher focus_length reads more."


def gain_over_default(trials: Sequence[TrialRecord]) -> str:
    best, default = trials[0], next(trial for trial in trials if trial.number == 0)
    if default is best:
        return "no gain, the defaults won"
    if default.state != "complete":
        return f"not known, trial 0 {default.state}"
    shared = (name for name in ("f1", "forced_f1", "f1_area") if name in best.metrics and name in default.metrics)
    return ", ".join(f"{best.metrics[name] - default.metrics[name]:+.2f} {LABELS[name]}" for name in shared)
