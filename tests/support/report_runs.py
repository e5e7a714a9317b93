"""Runs made up in memory, whose right report is known, and a reader for pages."""

from collections import Counter
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np

from pipeline.report.page import render
from pipeline.report.results import RunResults
from pipeline.store.record import RunRecord
from pipeline.store.runs import Home, Run
from pipeline.store.trials import Entry, PhaseInfo, TrialRecord, ranked, winners_key
from tests.support.helpers import squad, write_json
from trainables.core.cache import cached
from trainables.core.reports import Report
from trainables.datasets.dataset import Dataset, write_splits
from trainables.datasets.readers.reading import read_split
from trainables.scoring.spans import NBestSpans

COUNTS = {split: {"questions": 10, "unanswerable": 4, "repaired": 0, "left_out": 0} for split in ("dev", "test")}
UNIT = {"low": 0.0, "high": 1.0, "log": False}


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.html, self.tags, self.attributes, self.marks, self.rows = html, Counter(), [], [], []
        self._texts, self._open = [], (None, None)
        self.feed(html)
        self.text = " ".join("".join(self._texts).split())

    def handle_starttag(self, tag, attributes):
        self.tags[tag] += 1
        self.attributes += attributes
        self._open = (tag, dict(attributes).get("class"))
        if tag == "tr":
            self.rows.append([])
        if tag == "td":
            self.rows[-1].append("")

    def handle_endtag(self, tag):
        self._open = (None, None)
        self._texts.append("" if tag in ("mark", "bdi") else " ")

    def handle_data(self, data):
        tag, style = self._open
        if tag not in ("style", "script"):
            self._texts.append(data)
        if tag == "mark":
            self.marks.append((style, data))
        if tag == "td":
            self.rows[-1][-1] += data

    def row(self, label):
        return next(row[1:] for row in self.rows if row[:1] == [label])


def trials_of(points, phase="one", stage="mine:Stage", error="KeyError: 'a bug'"):
    """From (params, quality, state). Each takes ten seconds to its rung, and twenty more to its end."""
    info = PhaseInfo(phase, phase, stage, "f1", {"examples": 100, **points[0][0]}, list(points[0][0]), {})
    trials = []
    for number, (params, quality, state) in enumerate(points):
        scores = {"f1": 60 + quality, "f1_area": 40 + quality, "abstain_f1": 50.0, "train_loss": 2 - quality / 10}
        reports = [Report("progress", 10, {"train_loss": 3.0}), Report("rung", 25, scores, 10)]
        if state in ("complete", "diverged", "failed"):
            reports.append(Report(state, 100, scores, 20) if state == "complete" else Report(state, 30, error=error))
        entries = tuple(Entry(100 * number + step, report) for step, report in enumerate(reports))
        trials.append(TrialRecord(info, number, state, params, 0.0, entries))
    return ranked(trials)


def with_metrics(trial, **metrics):
    """The trial with more metrics in its last report."""
    *earlier, (time, last) = trial.entries
    return replace(trial, entries=(*earlier, Entry(time, replace(last, metrics=last.metrics | metrics))))


def run_of(folder, trials, space, verdict=(), data="data-0", **changes):
    info = trials[0].phase
    phases = {info.name: {"stage": info.stage, "version": 1, "config": {}, "space": space}}
    definition = {"scale": "cpu", "seed": 0, "max_questions": None, "data": data, "phases": phases}
    fields = {"id": "0", "definition": definition, "data_label": "mine.json", "data_counts": COUNTS, "storage": None}
    verdict = {"winners": winners_key({info.name: trials}), "seeds": 0, **dict(verdict)}
    return Run(Home(folder), "mine", RunRecord(**fields | changes, verdict=verdict))


def results_of(run, trials):
    return RunResults.of(run, {trials[0].phase.name: trials})


def page_of(run, trials):
    return Page(render(results_of(run, trials)))


def answered_run(folder, articles, answers):
    """A run on these dev articles, whose one trial gives each question a (span, confidence), at threshold 0."""
    dev = read_split(write_json(folder / "dev.json", squad(*articles)))
    stored = Home(folder).default_storage / "cache" / "data-0123456789abcdef"
    dataset = Dataset(cached(stored, lambda draft: write_splits({"train": dev, "dev": dev}, draft)))
    spans, confidence = zip(*(answers[question.id] for question in dev.questions), strict=True)
    starts = np.array(
        [[dev.contexts[q.context].text.index(span)] for q, span in zip(dev.questions, spans, strict=True)]
    )
    ends = starts + [[len(span)] for span in spans]
    found = NBestSpans(np.arange(len(spans)), starts, ends, np.zeros(starts.shape), -np.array(confidence, float))
    info = PhaseInfo("one", "one", "scratch", "f1", {"examples": 1}, [], {})
    last = Report("complete", 1, found.choices(dev).metrics(0.0))
    trials = [TrialRecord(info, 0, "complete", {}, 0.0, (Entry(0.0, last),))]
    run = run_of(folder, trials, {}, data=dataset.key, data_counts=dataset.counts())
    run.trial_folder("one", 0).path.mkdir(parents=True)
    found.save(run.trial_folder("one", 0).dev_spans, dev, dataset.key)
    return run, trials
