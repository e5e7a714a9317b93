"""The steps, most valuable first. Each is a command that a user could type, and a way to read its figures."""

import json
from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from benchmarks import small
from benchmarks.gpu.machine import ROOT
from benchmarks.gpu.results import Results
from pipeline.store.runs import Home
from search_spaces.loading import load_search
from trainables.core.stage import find_stage


@dataclass(frozen=True)
class Attempt:
    """All that one attempt at a step depends on."""

    name: str
    """A new name for the run, as a run that went on from an earlier one would report too short a time."""
    minutes: float
    data: str
    model: str
    work: Path
    earlier: Results

    @property
    def home(self) -> Home:
        """The home that the runs of all steps share."""
        return Home(self.work / "runs")

    def file(self, suffix: str) -> Path:
        """Returns the path of this attempt's log or output with that suffix."""
        return self.work / "logs" / f"{self.name}.{suffix}"


class Reading(NamedTuple):
    """The figures that were read from a finished step, with a line that sums them up."""

    summary: str
    figures: dict[str, Any]
    devices: frozenset[str] = frozenset()
    """What the command says that it computed on."""


@dataclass(frozen=True)
class Step(ABC):
    """A command to run, with a way to read its figures."""

    name: str
    least: float
    """The minutes without which the step is not begun. They are estimates for an H100."""
    most: float
    """The most minutes that the step may plan for."""
    leaves_room: bool = False
    """Whether it gives a useful figure in less time, and so shortens itself for the steps after it."""

    @abstractmethod
    def arguments(self, attempt: Attempt) -> list[str]:
        """Returns the words of the command that follow `python -m`."""

    @abstractmethod
    def read(self, attempt: Attempt) -> Reading:
        """Reads the figures that the finished command has left."""


@dataclass(frozen=True)
class Tests(Step):
    """A step that runs the tests of the fast path on the device."""

    def arguments(self, attempt: Attempt) -> list[str]:
        """Returns the pytest command, which writes its outcomes as XML."""
        file = ROOT / "tests" / "trainables" / "training" / "test_fast_path.py"
        options = ["-v", "--tb=short", "-p", "no:cacheprovider", f"--junitxml={attempt.file('xml')}"]
        # Without a folder of its own, pytest ends by deleting those of earlier test runs, which can take long.
        options.append(f"--basetemp={attempt.work / attempt.name}")
        return ["pytest", str(file), *options, *(["-m", "not slow"] if attempt.earlier.rehearsal else [])]

    def read(self, attempt: Attempt) -> Reading:
        """Counts the tests that passed, and names those that were skipped."""
        cases = list(ElementTree.parse(attempt.file("xml")).iter("testcase"))
        skipped = [case.get("name") for case in cases if case.find("skipped") is not None]
        passed = len(cases) - len(skipped)
        return Reading(f"{passed} passed, {len(skipped)} skipped", {"passed": passed, "skipped": skipped})


@dataclass(frozen=True, kw_only=True)
class Training(Step):
    """A step that runs `train` or `search`. A rehearsal runs the same command, with small settings laid over it."""

    search: str
    command: str = "train"
    scale: str = "gpu"
    settings: tuple[str, ...] = ()
    takes_model: bool = False
    solver: str | None = None
    """The step whose model this one gates."""
    from_empty_cache: bool = False
    paper_f1: float | None = None
    target_f1: float | None = None

    def arguments(self, attempt: Attempt) -> list[str]:
        """Returns the product's command, with `--hours` set to the attempt's minutes."""
        storage = attempt.work / attempt.name if self.from_empty_cache else attempt.home.default_storage
        options = {"data": attempt.data, "scale": self.scale, "hours": f"{attempt.minutes / 60:.4g}"}
        options |= {"name": attempt.name, "home": str(attempt.home.path), "storage": str(storage)}
        # The user's environment may name a tracker or a cluster, which must not get these runs.
        options |= {"tracking-uri": "home"} | ({"address": "local"} if self.command == "search" else {})
        settings = [*self.settings, *self._inputs(attempt), *(self._small() if attempt.earlier.rehearsal else [])]
        given = [f"--{key}={value}" for key, value in options.items()]
        return ["pipeline", self.command, self.search, *given, *(f"--set={setting}" for setting in settings)]

    def _inputs(self, attempt: Attempt) -> list[str]:
        # Quoted, as `--set` would read a path with a bracket or a colon as YAML.
        settings = [f"model={json.dumps(attempt.model, ensure_ascii=False)}"] if self.takes_model else []
        if self.solver is None:
            return settings
        solver = attempt.earlier.done(self.solver)
        if solver and Path(solver.figures["model"]).is_dir() and attempt.home.open_run(solver.figures["run"]):
            return [*settings, f"solver=run:{solver.figures['run']}"]
        return [*settings, "solver.time_share=1"]  # it trains its own, which needs as long as the classifier

    def _small(self) -> list[str]:
        phases = load_search(self.search, self.scale).phases.values()
        known = {key for phase in phases for key in find_stage(phase.stage).config_type.model_fields}
        settings = small.small_settings(known) | {"max_questions": small.QUESTIONS, "trials": 2}
        return [f"{key}={value}" for key, value in settings.items()]

    def read(self, attempt: Attempt) -> Reading:
        """Reads the winner's scores and the verdict from the run, and whether the time cut it short."""
        from pipeline.store.study import read_phases  # imports Optuna, which a refusal is spared
        from pipeline.store.winner import best_trained
        from pipeline.views.leaderboard import result_record, trial_row
        from pipeline.views.verdict import verdict_lines

        run = attempt.home.find_run(attempt.name)
        phases, winner = read_phases(run), result_record(run)
        # A classifier's step is about the classifier, even where its solver won.
        if self.solver and (classifier := best_trained(run, phases)):
            winner |= trial_row(run, classifier)
        trials = [trial for each in phases.values() for trial in each]
        states = Counter(trial.state for trial in trials)
        figures = winner | {
            "paper_f1": self.paper_f1,
            "target_f1": self.target_f1,
            "cut_short": bool(run.record.out_of_time) or any(trial.is_cut_short for trial in trials),
            "notes": sorted({entry.report.note for trial in trials for entry in trial.entries} - {""}),
            "verdict": list(verdict_lines(run, phases)),
        }
        scores = winner["metrics"]
        parts = [f"{scores['f1']:.2f} F1 ({scores['f1_unfitted']:.2f} unfitted)", f"{scores['em']:.2f} EM"]
        parts += [f"{scores['questions']:,.0f} dev questions{' of the SAMPLE' * run.record.is_sample}"]
        parts += [f"{count} {state}" for state, count in states.items() if self.command == "search"]
        parts += ["cut short by the time"] if figures["cut_short"] else []
        return Reading(", ".join(parts), figures, frozenset(trial.device for trial in trials if not trial.error))


@dataclass(frozen=True, kw_only=True)
class Speed(Step):
    """A step that runs one case of `benchmarks.training`."""

    case: str
    options: tuple[str, ...] = ()

    def arguments(self, attempt: Attempt) -> list[str]:
        """Returns the benchmark's command, which uses the cache of the earlier steps."""
        cache = attempt.home.default_storage / "cache"
        given = [f"--case={self.case}", f"--data={attempt.data}", f"--model={attempt.model}", f"--cache={cache}"]
        rehearse = ["--rehearse"] if attempt.earlier.rehearsal else []
        return ["benchmarks.training", *given, *self.options, "--json", *rehearse]

    def read(self, attempt: Attempt) -> Reading:
        """Reads the rows that the benchmark printed as JSON."""
        text = attempt.file("out").read_text()
        rows = json.loads(text[text.rindex("[\n {") :])  # a compiler may have printed before it
        parts = [f"{rows[0]['ours']:.0f} {rows[0]['unit']}"]
        parts += [f"{row['speedup']:.2f}x {row['case'].removeprefix(f'{self.case}, ')}" for row in rows]
        return Reading("; ".join(parts), {"rows": rows}, frozenset(row["hardware"] for row in rows))


SMALL_ELECTRA = "ELECTRA-style 6 x 256"
STEPS: tuple[Step, ...] = (
    Tests("fast-path", 4, 15),
    Training("electra", 8, 45, True, search="electra", command="search", from_empty_cache=True, paper_f1=60.46),
    Training("albert", 5, 45, search="albert", takes_model=True, paper_f1=79.6, target_f1=80),
    Training("albert-classifier", 5, 45, search="albert-classifier", takes_model=True, solver="albert", paper_f1=80.6),
    Training("transformer", 5, 10, search="transformer", from_empty_cache=True, target_f1=70),
    Speed("speed-electra-768", 4, 15, case="ELECTRA-style 12 x 768"),
    Speed("speed-electra-256", 3, 10, case=SMALL_ELECTRA),
    Speed("speed-albert", 4, 15, case="ALBERT-base"),
    Speed("speed-bidaf", 3, 10, case="BiDAF"),
    Training("bidaf", 8, 90, True, search="bidaf", scale="paper", settings=("vectors=learned",), paper_f1=57.98),
    Speed("sharing", 3, 10, case=SMALL_ELECTRA, options=("--share=3", "--no-baselines")),
)
