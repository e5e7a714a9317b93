"""The verdict on simulated searches: what it calls real, and what it credits a gain to."""

from types import SimpleNamespace

import numpy as np
import pytest

from pipeline.engine import verdict
from pipeline.store.record import Finalist
from pipeline.store.trials import Entry, PhaseInfo, TrialRecord, ranked, winners_key
from pipeline.store.verdict import Verdict
from pipeline.store.winner import as_winner
from pipeline.views.verdict import word_verdict
from trainables.core.reports import Report
from trainables.datasets.examples import Context, Question, Split

QUESTIONS = 500


def trial(phase, number, f1, stage="scratch"):
    info = PhaseInfo(phase, phase, stage, "f1", {"examples": 1, "model": "reader"}, [], {})
    last = Report("complete", 1, {"f1": f1.mean(), "f1_area": 0.0, "abstain_f1": -100.0})
    return TrialRecord(info, number, "complete", {}, 0.0, (Entry(0.0, last),))


def judged(scores, split, held_out="dev", final=None):
    """The run after its verdict. `scores` has each trial's F1 by question, for each split."""
    trials = [trial("one", number, f1) for number, f1 in enumerate(scores["dev"][: -1 if final else None])]
    extra = final and trial(final, 0, scores["dev"][-1])
    places = {each.key: at for at, each in enumerate([*trials, *filter(None, [extra])])}
    scorer = SimpleNamespace(
        held_out=held_out,
        split=lambda _: split,
        has_model=lambda _: False,
        scores=lambda each, name: SimpleNamespace(f1_by_question=scores[name][places[each.key]]),
    )
    counts = {name: {"questions": QUESTIONS} for name in scores}
    record = SimpleNamespace(verdict=None, best_input=None, final=None, data_counts=counts)
    run, searched = SimpleNamespace(record=record, save=lambda: None), {"one": ranked(trials)}
    if final:
        record.final = Finalist(kind=final, study=final, trials=[], winners=winners_key(searched))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(verdict, "final_trial", lambda *_: extra)
        best = as_winner(run, extra or searched["one"][0])
        verdict.give_verdict(SimpleNamespace(run=run), best, searched, {}, scorer, None)
    return run, word_verdict(run, searched)


def split_of(documents, chance):
    article = np.append(range(documents), chance.choice(documents, QUESTIONS - documents))
    contexts = [Context(f"document {number}", "") for number in range(documents)]
    return Split(contexts, [Question(str(at), "", each) for at, each in enumerate(article)]), article


def equal_trials(count, article, chance):
    """Each is right on half of all questions, and is better on some documents and worse on others."""
    skill = 0.5 + chance.normal(0, 0.08, (count, article.max() + 1))[:, article]
    return 100.0 * (chance.random(skill.shape) < skill)


@pytest.mark.parametrize("documents", [5, 10, 50])
@pytest.mark.parametrize(("trials", "held_out"), [(8, "dev"), (24, "dev"), (8, "test")])
def test_equal_trials_show_a_real_gain_at_most_6_times_in_100(documents, trials, held_out):
    chance = np.random.default_rng([documents, trials])
    split, article = split_of(documents, chance)
    searches = ({name: equal_trials(trials, article, chance) for name in {"dev": 0, held_out: 0}} for _ in range(400))
    assert np.mean([judged(scores, split, held_out)[1].is_real for scores in searches]) <= 0.06


def test_a_true_gain_is_still_found_among_many_trials():
    chance = np.random.default_rng(0)
    split, article = split_of(50, chance)
    found = []
    for _ in range(50):
        scores = equal_trials(24, article, chance)
        scores[7] = np.maximum(scores[7], 100.0 * (chance.random(QUESTIONS) < 0.4))
        found.append(judged({"dev": scores}, split)[1])
    assert np.mean([each.is_real for each in found]) >= 0.9
    assert "The interval is widened" in found[0].caveats[-1]
    assert judged({"dev": scores}, split)[0].record.verdict.default.candidates == 23


@pytest.mark.parametrize(
    ("final", "best_trial", "winner", "cause"),
    [
        ("ensemble", 51, 70, "the ensemble"),
        ("ensemble", 70, 70, "tuning"),
        ("ensemble", 60, 70, "tuning and the ensemble"),
        ("refit", 40, 70, "the refit"),
    ],
)
def test_a_gain_is_credited_to_what_caused_it(final, best_trial, winner, cause):
    chance = np.random.default_rng(0)
    scores = np.array([[50.0], [best_trial], [winner]]) + chance.normal(0, 20, (3, QUESTIONS))
    run, wording = judged({"dev": scores, "test": scores}, split_of(20, chance)[0], "test", final)
    assert wording.finding == f"a real gain over the default settings, from {cause}"
    gain = run.record.verdict.default
    assert sum(part.gain for part in (gain.settings, gain.added) if part) == pytest.approx(gain.gain)


def test_a_download_that_wins_is_no_real_gain_over_trial_0_before_or_after_the_verdict_is_stored():
    split, _ = split_of(50, np.random.default_rng(0))
    f1 = {"untrained": np.full(QUESTIONS, 90.0), "one": np.full(QUESTIONS, 10.0)}
    searched = {"untrained": [trial("untrained", 0, f1["untrained"], "untrained")], "one": [trial("one", 0, f1["one"])]}
    evaluator = SimpleNamespace(
        held_out="dev",
        split=lambda _: split,
        has_model=lambda _: False,
        scores=lambda each, _: SimpleNamespace(f1_by_question=f1[each.phase.name]),
    )
    run = SimpleNamespace(record=SimpleNamespace(verdict=None, best_input=None, final=None), save=lambda: None)
    best = as_winner(run, searched["untrained"][0])
    verdict.give_verdict(SimpleNamespace(run=run), best, searched, {}, evaluator, None)
    given = run.record.verdict
    assert (given.default.low > 0, given.default.is_real, given.is_real) == (True, False, False)
    assert Verdict.model_validate(given.model_dump()) == given
