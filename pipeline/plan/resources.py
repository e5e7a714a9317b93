"""Fetches the word vectors and starting weights that a search names, before any trial starts."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pipeline.notices import notify
from search_spaces.schema import Phase, Search
from trainables.core.cache import cache_fault
from trainables.core.errors import InputError
from trainables.core.hub import HubUnavailable
from trainables.core.stage import Fetch, find_stage
from trainables.datasets.options import DEFAULT_READING, ReadOptions
from trainables.datasets.unlabelled import fetch_unlabelled
from trainables.stages.base import fetch_model, fetch_student_start, fetch_teacher
from trainables.tokenization.config import LEARNED

OPTIONAL = f" or {LEARNED}"


class Resources:
    """The word vectors and starting weights of one search, as folders in the cache.

    `fetched_before` names the cached folders of a run that goes on, which keeps what it began with. `resolve` turns
    `run:NAME` into that model's folder, which may be an ensemble's only if it is told so, and leaves any other name as
    it is.
    """

    def __init__(
        self,
        cache: Path,
        fetched_before: Mapping[str, str] | None,
        resolve: Callable[[str, bool], str],
        reading: ReadOptions = DEFAULT_READING,
    ) -> None:
        self._cache, self._fetched_before, self._resolve, self._reading = cache, fetched_before, resolve, reading
        self._settled: dict[str, str] = {}
        self.folders: dict[str, Path] = {}
        """The cached folder for each value of a setting."""

    def fetch(self, search: Search) -> Search:
        """Fetches all that the search names, and returns the search with each "X or learned" settled."""
        return search.model_copy(update={"phases": {name: self._fetch_for(p) for name, p in search.phases.items()}})

    def of_trial(self, stage: str, config: Mapping[str, Any]) -> dict[str, Path]:
        """Returns the cached folder behind each setting of this config that names one."""
        keys = find_stage(stage).resources
        return {key: self.folders[config[key]] for key in keys if config.get(key) in self.folders}

    def _fetch_for(self, phase: Phase) -> Phase:
        stage, config, space = find_stage(phase.stage), dict(phase.config), dict(phase.space)
        for key, fetch in stage.resources.items():
            config[key] = self._settle(config[key], fetch)
            if key in space:
                space[key] = list(dict.fromkeys(self._settle(value, fetch) for value in space[key]))
        settled = phase.model_copy(update={"config": config, "space": space})
        for trial in settled.outermost_configs():
            try:
                stage.check_resources(stage.config_type(**trial), self.of_trial(phase.stage, trial))
            except ValueError as error:
                raise InputError(f"{error}. Change it with --set.") from error
        return settled

    def _settle(self, value: str | None, fetch: Fetch) -> str | None:
        """Fetches a value once, and returns what the setting becomes."""
        if value is not None and value not in self._settled:
            self._settled[value] = self._fetch_or_do_without(value, fetch)
        return value and self._settled[value]

    def _fetch_or_do_without(self, value: str, fetch: Fetch) -> str:
        name, is_optional = value.removesuffix(OPTIONAL), value.endswith(OPTIONAL)
        if is_optional and self._fetched_before is not None and name not in self._fetched_before:
            return LEARNED
        try:
            if folder := self._fetch(name, fetch):
                self.folders[name] = folder
        except HubUnavailable as error:
            if not is_optional or self._fetched_before is not None:
                raise
            notify(f"{error}\nGoing on with learned word vectors.")
            return LEARNED
        return name

    def _fetch(self, name: str, fetch: Fetch) -> Path | None:
        if fetch is fetch_unlabelled:
            return fetch_unlabelled(name, self._cache, self._reading)
        of_models = next((each for each in (fetch_model, fetch_student_start, fetch_teacher) if each is fetch), None)
        return self._fetch_model(name, of_models) if of_models else fetch(name, self._cache)

    def _fetch_model(self, name: str, fetch: Callable[[str, Path, str | None], Path | None]) -> Path | None:
        before, is_whole = (self._fetched_before or {}).get(name), fetch is fetch_teacher
        if before and name.startswith("run:") and (self._cache / before).is_dir():
            if not (fault := cache_fault(self._cache / before)):
                return self._cache / before  # That run may have another winner by now, or be gone.
            try:
                return fetch(self._resolve(name, is_whole), self._cache, before)
            except InputError as error:
                raise InputError(f"{fault}, and cannot be made again from {name}: {error}") from error
        return fetch(self._resolve(name, is_whole), self._cache, before)
