"""Keeps a phase's trials in an Optuna study, in the run's study.db. All else, MLflow included, is rebuilt from it."""

import itertools
import sqlite3
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import asdict, replace
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.trial import FrozenTrial, TrialState
from pydantic import TypeAdapter
from sqlalchemy.exc import DatabaseError
from sqlalchemy.pool import StaticPool

from pipeline.store.databases import BUSY_SECONDS, choose_journal, connect_to, is_damage, is_intact, is_writable
from pipeline.store.runs import Run, sqlite_uri
from pipeline.store.trials import Entry, PhaseInfo, State, TrialRecord, are_all_too_slow, ranked
from trainables.core.errors import Damaged, InputError, is_disk_full
from trainables.core.reports import Report
from trainables.core.storage import atomic_write, reading
from trainables.core.upgrades import STUDY_FORMAT

optuna.logging.set_verbosity(optuna.logging.ERROR)

REPORT_PREFIX = "report:"
POINT_KEY, PAUSED_KEY = "point", "paused"
MLFLOW_PREFIX = "mlflow_run_id:"
PHASE_INFO, REPORT = TypeAdapter(PhaseInfo), TypeAdapter(Report)

Choose = Callable[[int], Mapping[str, Any]]
"""Gives the point of the trial with this number."""

JSON_COLUMNS = {
    "study_user_attributes": "value_json",
    "trial_user_attributes": "value_json",
    "trial_params": "distribution_json",
}
"""The column of JSON text in each of Optuna's tables that has one."""


def read_phases(run: Run) -> dict[str, list[TrialRecord]]:
    """Returns the trials of each phase that has begun, best first."""
    return {phase: ranked(study.trials.values()) for phase, study in open_studies(run).items()}


def open_studies(run: Run) -> dict[str, "PhaseStudy"]:
    """Opens the current study of each phase that has begun."""
    if not run.record.studies:
        return {}
    storage = open_storage(run)
    with reading(run.study_file):
        return {
            phase: PhaseStudy(optuna.load_study(study_name=name, storage=storage))
            for phase, name in run.record.studies.items()
        }


def has_trials(storage: optuna.storages.BaseStorage, study: str) -> bool:
    """Says whether a study of this name has a trial that is complete or may yet be, and so will be gone on with."""
    try:
        study_id = storage.get_study_id_from_name(study)
    except KeyError:
        return False
    return storage.get_n_trials(study_id, (TrialState.COMPLETE, TrialState.RUNNING)) > 0


class PhaseStudy:
    """One Optuna study, with its trials held as `TrialRecord`s. Every change is written through at once."""

    def __init__(self, study: optuna.Study) -> None:
        self._study = study
        attributes = study.user_attrs
        STUDY_FORMAT.check(attributes.get("format", 1), f"study '{study.study_name}'")
        self.info = PHASE_INFO.validate_python(attributes["phase"])
        self._frozen_ids: dict[int, int] = {}
        self.trials: dict[int, TrialRecord] = {}
        self._undrawn: list[int] = []
        """Optuna's ids of the trials that a kill left without their settings. No view shows them."""
        for frozen in study.get_trials(deepcopy=False):
            if self._is_drawn(frozen):
                self._take_in(frozen, attributes.get(f"{MLFLOW_PREFIX}{frozen.number}"))
            else:
                self._undrawn.append(frozen._trial_id)

    @classmethod
    def open(cls, storage: optuna.storages.BaseStorage, info: PhaseInfo) -> "PhaseStudy":
        """Opens or creates a study. One whose trials all came to nothing is tried again under a new name."""
        name = info.study
        for attempt in itertools.count(2):
            study = optuna.create_study(storage=storage, study_name=name, direction="maximize", load_if_exists=True)
            if "phase" not in study.user_attrs:
                study.set_user_attr("format", STUDY_FORMAT.version)
                study.set_user_attr("phase", asdict(replace(info, study=name)))
            opened = cls(study)
            trials = opened.trials.values()
            has_hope = not trials or any(trial.state in ("complete", "running") for trial in trials)
            if has_hope or are_all_too_slow(trials):
                break
            name = f"{info.study}.{attempt}"
        return opened

    def ask(self, space: Mapping[str, BaseDistribution], choose: Choose, number: int | None = None) -> TrialRecord:
        """Starts a new trial at the point that `choose` gives, or takes up the unfinished trial `number`."""
        storage = self._study._storage
        if number is None:
            trial_id = self._undrawn.pop(0) if self._undrawn else storage.create_new_trial(self._study._study_id)
            frozen = storage.get_trial(trial_id)
            point = {**choose(frozen.number), **frozen.params}
            # Optuna stores one parameter at a time, so the whole point goes first, in one write.
            storage.set_trial_user_attr(trial_id, POINT_KEY, point)
        else:
            frozen = storage.get_trial(self._frozen_ids[number])
            point = self.trials[number].params
            if self.trials[number].is_paused:
                storage.set_trial_user_attr(frozen._trial_id, PAUSED_KEY, False)
        for key, each in space.items():
            # A default outside its range is still trained, but Optuna cannot hold it.
            if key in point and key not in frozen.params and _holds(each, point[key]):
                storage.set_trial_param(frozen._trial_id, key, each.to_internal_repr(point[key]), each)
        return self._take_in(storage.get_trial(frozen._trial_id), None)

    def record(self, number: int, report: Report) -> bool:
        """Stores a report. Returns False for one that is here already, as happens after a restart."""
        trial = self.trials[number]
        if trial.state != "running" or (not report.is_last and report.examples <= trial.examples):
            return False
        entry = Entry(time.time(), report)
        stored = {"time": entry.time, **asdict(report)}
        self._study._storage.set_trial_user_attr(
            self._frozen_ids[number], f"{REPORT_PREFIX}{len(trial.entries):06}", stored
        )
        self.trials[number] = replace(trial, entries=(*trial.entries, entry))
        return True

    def pause(self, number: int) -> None:
        """Marks a trial as paused, for those who read the study. `ask` takes the mark off."""
        self._study._storage.set_trial_user_attr(self._frozen_ids[number], PAUSED_KEY, True)
        self.trials[number] = replace(self.trials[number], is_paused=True)

    def finish(self, number: int) -> TrialRecord:
        """Ends a trial as its last report says. One that ends on a rung was pruned."""
        trial = self.trials[number]
        last = trial.entries[-1].report
        # Optuna ignores FAIL, and ranks PRUNED trials by their last step. One with no step at all comes last.
        rungs = {} if last.kind in ("diverged", "out_of_memory") else trial.rung_scores
        for examples, value in rungs.items():
            self._study._storage.set_trial_intermediate_value(self._frozen_ids[number], examples, value)
        if last.kind == "complete":
            self._study.tell(number, self.info.final_score(trial.metrics))
        else:
            self._study.tell(number, state=TrialState.FAIL if last.kind == "failed" else TrialState.PRUNED)
        self.trials[number] = replace(trial, state=_final_state(last), is_paused=False)
        return self.trials[number]

    def link_to_mlflow(self, number: int, run_id: str) -> None:
        """Stores the id of the MLflow run that mirrors a trial."""
        # This goes on the study, because a finished trial cannot be changed, and MLflow may be late.
        self._study.set_user_attr(f"{MLFLOW_PREFIX}{number}", run_id)

    def _is_drawn(self, frozen: FrozenTrial) -> bool:
        """Says whether a trial has its settings: as a stored point, as Optuna's parameters, or by having reported."""
        has_reported = any(key.startswith(REPORT_PREFIX) for key in frozen.user_attrs)
        return POINT_KEY in frozen.user_attrs or has_reported or frozen.params.keys() >= set(self.info.searched)

    def _take_in(self, frozen: FrozenTrial, mlflow_run_id: str | None) -> TrialRecord:
        stored = [value for key, value in sorted(frozen.user_attrs.items()) if key.startswith(REPORT_PREFIX)]
        entries = tuple(Entry(each["time"], REPORT.validate_python(each)) for each in stored)
        values = frozen.user_attrs.get(POINT_KEY, self.info.config) | frozen.params
        self._frozen_ids[frozen.number] = frozen._trial_id
        self.trials[frozen.number] = TrialRecord(
            phase=self.info,
            number=frozen.number,
            state=_final_state(entries[-1].report) if frozen.state.is_finished() else "running",
            params={key: values[key] for key in self.info.searched if key in values},
            started=frozen.datetime_start.timestamp() if frozen.datetime_start else time.time(),
            entries=entries,
            mlflow_run_id=mlflow_run_id,
            is_paused=frozen.user_attrs.get(PAUSED_KEY, False) and not frozen.state.is_finished(),
        )
        return self.trials[frozen.number]


def _final_state(last: Report) -> State:
    if last.kind == "complete" or last.kind == "diverged":
        return last.kind
    return "failed" if last.is_last and last.kind != "too_slow" else "pruned"


def _holds(distribution: BaseDistribution, value: object) -> bool:
    if isinstance(distribution, CategoricalDistribution):
        return value in distribution.choices
    return isinstance(value, int | float) and distribution._contains(value)


def open_storage(run: Run) -> optuna.storages.RDBStorage:
    """Opens a run's study.db as Optuna's storage, and makes the file for a new run.

    It is checked first, because Optuna would fill in an empty file and misread a damaged one.
    """
    file = run.study_file
    try:
        if not (run.record.studies or file.exists()):
            with atomic_write(file) as draft:  # A kill must not leave half of the tables.
                draft.with_name(f"{draft.name}-journal").unlink(missing_ok=True)
                optuna.storages.RDBStorage(sqlite_uri(draft)).engine.dispose()
                choose_journal(draft)
        if not file.exists() or not file.stat().st_size:
            raise _damaged(run, "empty" if file.exists() else "missing")
        return _open_to_write(run) if is_writable(file) else _open_to_read(run)
    except (sqlite3.Error, DatabaseError, UnicodeError) as error:
        if is_disk_full(error):
            raise
        if is_damage(error):
            raise _damaged(run) from error
        cause = str(error).partition("\n")[0]
        raise InputError(f"{file}: cannot be opened ({cause}). Restore it, or pass another --name.") from error


def _open_to_write(run: Run) -> optuna.storages.RDBStorage:
    with closing(connect_to(run.study_file)) as checked:
        _check_database(run, checked)
        return optuna.storages.RDBStorage(
            sqlite_uri(run.study_file), engine_kwargs={"connect_args": {"timeout": BUSY_SECONDS}}
        )


def _open_to_read(run: Run) -> optuna.storages.RDBStorage:
    copy = connect_to(run.study_file)
    _check_database(run, copy)
    return optuna.storages.RDBStorage("sqlite://", engine_kwargs={"creator": lambda: copy, "poolclass": StaticPool})


def _check_database(run: Run, connection: sqlite3.Connection) -> None:
    """Raises `Damaged` if the database is corrupt, or lacks a study that run.json names."""
    # SQLite's own check does not look inside a long text, and JSON never holds a zero byte.
    zeroed = (f"SELECT 1 FROM {name} WHERE instr(CAST({x} AS BLOB), x'00')" for name, x in JSON_COLUMNS.items())
    if not is_intact(connection) or any(connection.execute(query).fetchone() for query in zeroed):
        raise _damaged(run)
    named = {*run.record.studies.values(), *(each.study for each in (run.record.folds, run.record.final) if each)}
    named |= {run.record.best_input.rpartition("/")[0]} if run.record.best_input else set()
    if named - {name for (name,) in connection.execute("SELECT study_name FROM studies")}:
        raise _damaged(run, "without some of the run's trials")


def _damaged(run: Run, state: str = "damaged") -> Damaged:
    return Damaged(f"{run.study_file} is {state}. Restore it from a copy, or start again under another --name.")
