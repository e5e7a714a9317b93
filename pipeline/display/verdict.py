"""The verdict in words."""

from collections.abc import Iterator, Sequence

from pipeline.store.runs import Run
from pipeline.store.trials import TrialRecord


def verdict_lines(run: Run, phases: Sequence[Sequence[TrialRecord]]) -> Iterator[str]:
    """From each phase's trials, best first."""
    if all(len(trials) == 1 for trials in phases):
        return
    best, verdict = phases[-1][0], run.record.verdict
    moved = [trials[0].name for trials in phases[:-1] if trials[0].number]
    if "gain" not in verdict:
        if not best.number and not moved:
            yield "Verdict: no real gain. The defaults won."
        elif not best.number:
            yield f"Verdict: no real gain in '{best.phase.name}', whose defaults won."
            yield f"  Whether {' and '.join(moved)} gained is open: --confirm N compares the whole searches."
        else:
            yield "Verdict: none, as trial 0 and the winner cannot be compared question by question."
        return
    finding = "a real gain" if verdict["is_real"] else "no real gain"
    seeds = verdict["seeds"]
    rerun = f", rerun with {seeds} new seed{'s' * (seeds > 1)}," if seeds else ""
    yield (
        f"Verdict: {finding}. On {verdict['split']} the winner{rerun} has {verdict['winner_f1']:.2f} F1 and trial 0 "
        f"{verdict['default_f1']:.2f}: {verdict['gain']:+.2f} "
        f"(95% interval {verdict['low']:+.2f} to {verdict['high']:+.2f}, over {verdict['over']})."
    )
    if "doubt" in verdict:
        yield f"  {verdict['doubt']}"
    if verdict["split"] == "dev" and not seeds:
        yield "  The winner was chosen on these same questions, so its gain leans high."
    if moved and not seeds:
        yield f"  Both began from {' and '.join(moved)}, so this judges '{best.phase.name}' alone."
    if seeds < 2:
        yield "  The interval leaves out the luck of the seed: --confirm 3 reruns both with three new ones."
