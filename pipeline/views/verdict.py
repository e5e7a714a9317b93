"""The verdict in words."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pipeline.formatting import counted
from pipeline.store.runs import Run
from pipeline.store.trials import TrialRecord, Trials
from pipeline.store.verdict import Difference, Gain, RivalGain, SpeedVerdict, StartGain, Verdict
from trainables.datasets.dataset import ALL_LABELS

ONE_ARTICLE = "1 article"
MORE_QUESTIONS = "Questions on more articles, or other --shares, would help."
NO_DOWNLOAD = "No download that was tried is that fast."
HOW_TIMED = "Times are for one question on one CPU thread, with every model in int8."
WHAT_IS_REAL = "A difference is called real only if its 95% interval excludes zero. Any other may be luck."
UNPROVEN = "The winner scored higher, so it is still the better bet. More labelled questions can settle that."
WIDENED = " The interval is widened where the same questions also chose the winner."
STARTS = {"untrained": "the downloaded model", "input": "the best model that it builds on"}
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
    tuning = _against_default(run, verdict, list(phases.values()))
    if verdict.speed:
        wording: Wording | None = _against_rivals(run, verdict, verdict.speed, phases, tuning)
    else:
        wording = _against_starts(run, verdict, tuning) if verdict.starts else tuning
    if wording is None:
        return None
    caveats = [*wording.caveats, *_on_size(run, verdict)]
    if ensemble := verdict.ensemble:
        caveats.append(
            f"An ensemble of {', '.join(ensemble.trials)} was {'kept' if ensemble.is_kept else 'not kept'}. "
            f"Cross-validated on dev, its F1 against the best single trial's is {_difference(ensemble)}."
        )
    rivals = (verdict.speed.teacher, verdict.speed.download) if verdict.speed else ()
    if gains := [gain for gain in (*verdict.starts.values(), *rivals, verdict.default) if gain]:
        caveats.append(WHAT_IS_REAL + WIDENED * any((gain.candidates or 1) > 1 for gain in gains))
    return wording._replace(caveats=list(dict.fromkeys(caveats)))


def interval_text(gain: Difference) -> str:
    """Words a gain in full, as in "+1.20 (95% interval +0.10 to +2.30, over 16 articles)"."""
    choice = f", widened for the best of {gain.candidates}" if (gain.candidates or 1) > 1 else ""
    return _difference(gain, f", over {gain.over}{choice}")


def _difference(gain: Difference, details: str = "") -> str:
    if gain.over == ONE_ARTICLE:
        return f"{gain.gain:+.2f} (on 1 article, which cannot show how others would go)"
    return f"{gain.gain:+.2f} (95% interval {gain.low:+.2f} to {gain.high:+.2f}{details})"


def _outcome(gain: Difference) -> str:
    """Words a difference, and says so if it is a loss or may be luck."""
    return _difference(gain) + (", a real loss" if gain.high < 0 else "" if gain.low > 0 else ", which may be luck")


def _on_questions(run: Run, gain: Gain) -> str:
    """Opens a sentence with the questions that a comparison was made on."""
    counts = run.record.data_counts
    if gain.split == ALL_LABELS:
        questions = counts["train"]["questions"] + counts["dev"]["questions"]
        return f"On the {questions:,} questions of train and dev, each held out in turn,"
    return f"On {counted(counts[gain.split]['questions'], f'{gain.split} question')}"


def _against_starts(run: Run, verdict: Verdict, tuning: Wording | None) -> Wording:
    """Leads with the model that the run began with which won, or else with the strongest. The others follow."""
    starts = sorted(verdict.starts.items(), key=lambda item: (item[1].has_won, item[1].start_f1))
    first, *others = (_against_start(run, kind, start, verdict.has_start_won) for kind, start in reversed(starts))
    strongest = starts[-1][1]
    is_unproven = strongest.gain > 0 and not (strongest.is_real or strongest.has_won)
    caveats = [*[UNPROVEN] * is_unproven, *(other.evidence for other in others)]
    if tuning:
        is_beside_the_point = verdict.has_start_won and verdict.default
        caveats += [tuning.evidence if is_beside_the_point else _on_tuning(verdict, tuning), *tuning.caveats]
    return first._replace(caveats=[*caveats, *(caveat for each in (first, *others) for caveat in each.caveats)])


def _against_start(run: Run, kind: str, start: StartGain, has_lost: bool) -> Wording:
    is_download = kind == "untrained"
    evidence = (
        f"{_on_questions(run, start)} {'the best trained model' if has_lost else 'the winner'}, {start.trained}, has "
        f"{start.trained_f1:.2f} F1, against {start.start_f1:.2f} for {start.model}"
        f"{' as downloaded' * is_download}: {_outcome(start)}."
    )
    if start.has_won:
        finding = "the last phase did not help, so the model that it began with wins"
        return Wording("training did not help, so the download wins" if is_download else finding, evidence)
    finding = f"{'a' if start.is_real else 'no'} real gain over {STARTS[kind]}"
    return Wording(finding, evidence, list(_on_luck(start)), start.is_real)


def _against_rivals(run: Run, verdict: Verdict, speed: SpeedVerdict, phases: Trials, tuning: Wording | None) -> Wording:
    """Sets the winner, or else the best student, beside the teacher and the best download."""
    has_student_won, teacher = verdict.winner == speed.student, speed.teacher

    def beside(rival: RivalGain, role: str) -> str:
        return (
            f"{role}, {rival.model}, has {rival.rival_f1:.2f} F1 in {rival.latency_ms:.1f} ms. "
            f"The student's difference is {_outcome(rival)}{', a real gain' * (rival.low > 0)}."
        )

    goal = "the fastest model within 1 dev F1 of the teacher"
    if speed.max_latency:
        goal = f"the model with the best dev F1 within {speed.max_latency:g} ms"
    if has_student_won:
        change = f"{abs(teacher.gain):.2f} F1 {'less' if teacher.gain < 0 else 'more'}"
        change += " (a difference that may be luck)" * (teacher.low <= 0 <= teacher.high)
        finding = (
            f"a student wins, with {teacher.latency_ms / speed.latency_ms:.1f} times its teacher's speed and {change}"
        )
    else:
        is_download = any(t.name == verdict.winner and t.phase.is_untrained for each in phases.values() for t in each)
        finding = f"no student is good enough, so {'a download' if is_download else 'the teacher itself'} wins"
    evidence = (
        f"The winner is {goal}. {_on_questions(run, teacher)} the {'' if has_student_won else 'best '}student, "
        f"{speed.student}, has {teacher.student_f1:.2f} F1 in {speed.latency_ms:.1f} ms. "
        f"{beside(teacher, 'Its teacher')}"
    )
    download = beside(speed.download, "The best download that is fast enough") if speed.download else NO_DOWNLOAD
    caveats = [download, HOW_TIMED]
    if tuning and has_student_won and speed.max_latency:
        caveats += [_on_tuning(verdict, tuning), *filter(None, [verdict.doubt])]
    return Wording(finding, evidence, caveats, has_student_won and teacher.low > 0)


def _on_tuning(verdict: Verdict, tuning: Wording) -> str:
    """Words the comparison with trial 0 where it follows another, so that it is not read as taking that back."""
    is_more = verdict.default and verdict.default.added
    question = "Did the search beat one plain training?" if is_more else "Did tuning the settings help?"
    return f"{question} {tuning.finding[0].upper()}{tuning.finding[1:]}. {tuning.evidence}".rstrip()


def _on_luck(gain: Gain) -> Iterator[str]:
    if gain.split == "dev" and gain.candidates is None:
        yield "This interval does not allow for the winner's luck on dev. Repeat the run's command to judge it again."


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
        f"{_on_questions(run, gain)} {subject} {gain.winner_f1:.2f} F1, against "
        f"{gain.default_f1:.2f} for trial 0, which trained with the defaults: {_outcome(gain)}."
    )
    finding = f"{'a' if gain.is_real else 'no'} real gain over the default settings"
    if gain.added:
        share = _difference(gain.settings) if gain.settings else "nothing"
        evidence += f" Of that, tuning gave {share}, and the {gain.added.kind} {_difference(gain.added)}."
        causes = ("tuning" if cause == "settings" else f"the {cause}" for cause in gain.causes)
        finding += f", from {' and '.join(causes)}" if gain.is_real else ""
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
        return Wording(
            "no real gain over the default settings", "Trial 0, which trained with them, was the best trial."
        )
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
        remedy = "" if best.phase.fills_time else ": --confirm 3 trains both with three new ones"
        yield f"Another random seed could change the comparison with trial 0{remedy}."
    if gain.is_real and not verdict.untrained:
        yield "This compares settings. `spantune compare` tells whether the model beats one that you can download."


def _on_size(run: Run, verdict: Verdict) -> Iterator[str]:
    """Says which split was too small to decide what it was asked."""
    counts, two = run.record.data_counts, verdict.runner_up
    gains = [*verdict.starts.values(), None if verdict.seeds else verdict.default]
    undecided = [gain for gain in gains if gain and gain.split == "test" and gain.is_inconclusive]

    def too_small(gain: Gain, purpose: str) -> str:
        size = f"{counted(counts[gain.split]['questions'], 'question')} on {gain.over}"
        width = "" if gain.over == ONE_ARTICLE else f": the interval is {gain.width:.1f} F1 points wide"
        return f"{gain.split.capitalize()}, with {size}, is too small to {purpose}{width}."

    if two and two.is_inconclusive:
        remedy = "" if undecided else f" {MORE_QUESTIONS}"
        yield too_small(two, f"rank the best two trials, {two.best} and {two.trial}") + remedy
    if undecided:
        yield f"{too_small(max(undecided, key=lambda gain: gain.width), 'show a modest gain')} {MORE_QUESTIONS}"
