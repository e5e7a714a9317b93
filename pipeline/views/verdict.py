"""The verdict in words."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pipeline.formatting import counted
from pipeline.store.runs import Run
from pipeline.store.trials import TrialRecord, Trials
from pipeline.store.verdict import Difference, Gain, RivalGain, SpeedVerdict, StartGain, Verdict

MORE_QUESTIONS = "Questions on more articles, or other --shares, would narrow it."
NO_DOWNLOAD = "No download that was tried is that fast, even in int8."
STARTS = {"untrained": "the best untrained reader", "input": "the best input"}
"""The name of each kind of model that a run can begin with."""


class Wording(NamedTuple):
    """A verdict as screens show it: what was found, the figures behind that, and what to bear in mind."""

    finding: str
    """It is in lower case and has no full stop, as it follows "Verdict:"."""
    evidence: str = ""
    caveats: Sequence[str] = ()
    is_real: bool = False
    """Whether the finding is a real gain."""


def verdict_lines(run: Run, phases: Trials) -> Iterator[str]:
    """Yields the verdict as the terminal prints it. `phases` has each phase's trials, best first."""
    if wording := word_verdict(run, phases):
        yield f"Verdict: {wording.finding}. {wording.evidence}".rstrip()
        yield from (f"  {caveat}" for caveat in wording.caveats)


def word_verdict(run: Run, phases: Trials) -> Wording | None:
    """Words a finished run's verdict, leading with any model that the run began with. None if nothing is compared."""
    verdict = run.record.verdict
    assert verdict is not None
    wording = _against_default(run, verdict, list(phases.values()))
    if verdict.speed:
        has_student_won = verdict.winner == verdict.speed.student
        first = _against_rivals(verdict.speed, has_student_won)
        is_compared = has_student_won and verdict.speed.max_latency
        second = [_as_second(wording, False), *filter(None, [verdict.doubt])] if wording and is_compared else []
        wording = first._replace(caveats=[*first.caveats, *second], is_real=bool(verdict.is_real))
    for kind, start in sorted(verdict.starts.items(), key=lambda item: (item[1].has_won, item[1].start_f1)):
        first = _against_start(kind, start, verdict.has_start_won)
        second = (
            [_as_second(wording, verdict.has_start_won and bool(verdict.default)), *wording.caveats] if wording else []
        )
        wording = first._replace(caveats=[*second, *first.caveats])
    if wording is None:
        return None
    caveats = [*wording.caveats, *_on_size(run, verdict)]
    if ensemble := verdict.ensemble:
        caveats.append(
            f"An ensemble of {', '.join(ensemble.trials)} was {'kept' if ensemble.is_kept else 'not kept'}. "
            f"Cross-validated on dev, its F1 against the best single trial's is {interval_text(ensemble)}."
        )
    return wording._replace(caveats=list(dict.fromkeys(caveats)))


def interval_text(gain: Difference) -> str:
    """Words a gain with its interval, as in "+1.20 (95% interval +0.10 to +2.30, over 16 articles)"."""
    if gain.over == "1 article":
        return f"{gain.gain:+.2f} (on 1 article, which cannot show how others would go)"
    choice = f", widened for the best of {gain.candidates}" if (gain.candidates or 1) > 1 else ""
    return f"{gain.gain:+.2f} (95% interval {gain.low:+.2f} to {gain.high:+.2f}, over {gain.over}{choice})"


def _against_start(kind: str, start: StartGain, has_lost: bool) -> Wording:
    is_download = kind == "untrained"
    evidence = (
        f"On {start.split} {'the best trained model' if has_lost else 'the winner'}, {start.trained}, has "
        f"{start.trained_f1:.2f} F1, against {start.start_f1:.2f} for {start.model}"
        f"{' untrained' * is_download}: {interval_text(start)}."
    )
    if start.has_won:
        finding = "training did not help, so the download wins"
        return Wording(finding if is_download else f"the last phase did not help, so {STARTS[kind]} wins", evidence)
    finding = f"{'a' if start.is_real else 'no'} real gain over {STARTS[kind]}"
    return Wording(finding, evidence, list(_on_luck(start)), start.is_real)


def _against_rivals(speed: SpeedVerdict, has_student_won: bool) -> Wording:
    """Sets the winner, or else the best student, beside the teacher and the best download."""

    def against(rival: RivalGain, role: str) -> str:
        return (
            f"On {rival.split} {speed.student} has {rival.student_f1:.2f} F1 in {speed.latency_ms:.1f} ms, against "
            f"{rival.rival_f1:.2f} in {rival.latency_ms:.1f} ms for {role}, {rival.model}, in int8: "
            f"{interval_text(rival)}."
        )

    goal = (
        f"the best within {speed.max_latency:g} ms" if speed.max_latency else "the fastest within 1 F1 of the teacher"
    )
    ratio = speed.teacher.latency_ms / speed.latency_ms
    finding = f"a student is {goal}, at {ratio:.1f} times the speed of its teacher in int8"
    download = against(speed.download, "the best download of that speed") if speed.download else NO_DOWNLOAD
    return Wording(
        finding if has_student_won else f"no student is {goal}, so a model that the run began with wins",
        against(speed.teacher, "the teacher"),
        [download],
    )


def _as_second(wording: Wording, is_evidence_alone: bool) -> str:
    if is_evidence_alone:
        return wording.evidence
    return f"{wording.finding[0].upper()}{wording.finding[1:]}. {wording.evidence}".rstrip()


def _on_luck(gain: Gain) -> Iterator[str]:
    if gain.split == "dev" and gain.candidates is None:
        yield "This interval does not allow for the winner's luck on dev. The run's command judges it again."


def _against_default(run: Run, verdict: Verdict, phases: Sequence[Sequence[TrialRecord]]) -> Wording | None:
    best, gain = phases[-1][0], verdict.default
    earlier = [trials for trials in phases[:-1] if not trials[0].phase.is_untrained]
    moved = " and ".join(trials[0].name for trials in earlier if trials[0].number)
    if gain is None:
        # A trial 0 that lost to its own input is not compared, and the comparison with that input says all.
        is_skipped = verdict.input and (best.number or verdict.input.has_won)
        has_searched = any(len(trials) > 1 for trials in (*earlier, phases[-1]))
        return _without_figures(phases[-1], moved) if has_searched and not is_skipped else None
    if verdict.seeds:
        subject = f"the settings of {best.name}, rerun with {counted(verdict.seeds, 'new seed')}, have"
    elif gain.split == "dev" and (final := run.record.final) and final.kind == "average" and not verdict.has_start_won:
        subject = f"the best trial, {best.name}, has"
    else:
        subject = f"the winner, {verdict.winner or best.name}, has"
    evidence = (
        f"On {gain.split} {subject} {gain.winner_f1:.2f} F1, against "
        f"{gain.default_f1:.2f} for trial 0: {interval_text(gain)}."
    )
    finding = f"{'a' if gain.is_real else 'no'} real gain over the default settings"
    if gain.added:
        share = interval_text(gain.settings) if gain.settings else "nothing"
        evidence += f" Of that, the settings gave {share}, and the {gain.added.kind} {interval_text(gain.added)}."
        finding = f"a real gain over trial 0, from the {' and the '.join(gain.causes)}" if gain.is_real else finding
    return Wording(finding, evidence, list(_caveats(run, verdict, gain, best, moved)), gain.is_real)


def _without_figures(trials: Sequence[TrialRecord], moved: str) -> Wording:
    """Says why the last phase's best trial was not compared with trial 0. `moved` names earlier phases' winners."""
    best, default = trials[0], next(trial for trial in trials if trial.number == 0)
    if best.number:
        why = "This stage does not score single questions, so its gain over trial 0 has no interval."
        if default.state != "complete":
            why = f"Trial 0 {default.state}, so there is nothing to compare the winner with."
        return Wording("not judged against the default settings", why)
    if not moved:
        return Wording("no real gain over the default settings", "They won, as trial 0.")
    remedy = "" if best.phase.fills_time else ": --confirm N compares the whole searches"
    still_open = f"Whether {moved} gained is open{remedy}."
    return Wording(f"no real gain in '{best.phase.name}', whose defaults won", caveats=[still_open])


def _caveats(run: Run, verdict: Verdict, gain: Gain, best: TrialRecord, moved: str) -> Iterator[str]:
    if verdict.doubt:
        yield verdict.doubt
    if verdict.has_start_won:
        return
    if best.phase.rank_by != "f1":
        yield f"The trials were ranked by {best.phase.rank_by}, and the verdict goes by F1."
    if not verdict.seeds:
        yield from _on_luck(gain)
        if moved:
            yield f"Both began from {moved}, so this judges '{best.phase.name}' alone."
        if (final := run.record.final) and final.kind in ("average", "refit") and gain.split == "test":
            yield f"The {final.kind} also had more questions to learn from than trial 0."
    if verdict.seeds < 2:
        remedy = "" if best.phase.fills_time else ": --confirm 3 reruns both with three new ones"
        yield f"The interval leaves out the luck of the seed{remedy}."
    if gain.is_real and not verdict.untrained:
        yield "This compares settings. `spantune compare` tells whether the model beats one that you can download."


def _on_size(run: Run, verdict: Verdict) -> Iterator[str]:
    """Says which split was too small to decide what it was asked."""
    counts, two = run.record.data_counts, verdict.runner_up
    gains = [*verdict.starts.values(), None if verdict.seeds else verdict.default]
    undecided = [gain.width for gain in gains if gain and gain.split == "test" and gain.is_inconclusive]
    if two and two.is_inconclusive:
        yield (
            f"Dev, with {counted(counts['dev']['questions'], 'question')}, is too small to tell {two.best} from "
            f"{two.trial}: the interval of their difference is {two.width:.1f} F1 points wide."
            + ("" if undecided else f" {MORE_QUESTIONS}")
        )
    if undecided:
        yield (
            f"Test, with {counted(counts['test']['questions'], 'question')}, is too small to show a modest gain: "
            f"the interval is {max(undecided):.1f} F1 points wide. {MORE_QUESTIONS}"
        )
