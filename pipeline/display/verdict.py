"""The verdict in words."""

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
