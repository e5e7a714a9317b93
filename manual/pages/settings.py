"""The reference of the built-in stages and their settings."""

import inspect
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, get_args, get_origin

from manual.docstrings import attribute_docstrings, details
from manual.markdown import join, table
from manual.values import listed
from search_spaces.schema import conditions_of
from trainables.batching.config import WindowConfig
from trainables.core.settings import Settings, StageConfig
from trainables.core.stage import BUILT_IN, find_stage
from trainables.models.config import FROM_RANDOM_WEIGHTS, BidafConfig, EncoderConfig
from trainables.stages.ensemble import EnsembleConfig
from trainables.stages.hub import AdaptConfig, HubConfig
from trainables.stages.pretrain import PretrainConfig, ProbeConfig
from trainables.stages.shrink import DistilConfig, QuantizedConfig, TeacherConfig
from trainables.stages.untrained import UntrainedConfig
from trainables.tasks.config import AugmentationConfig, PretrainingObjectiveConfig, ShapeConfig, SpanTrainingConfig
from trainables.tokenization.config import SegmentationConfig, TokenizerConfig, WordConfig
from trainables.training.config import TrainingConfig

INTRODUCTION = """\
Each phase of a search runs one stage. The stage's settings are the keys of that phase's `config` and `space`, and of
[`--set`](../guides/search-files.md). The defaults below are the stages' own. The [built-in searches](searches.md)
change many of them, and `spantune list NAME` shows how. A searched setting is drawn only for the trials that use it.
The [glossary](glossary.md) explains terms such as solver, reader and rung."""

GROUPS: dict[str, tuple[type[Settings], ...]] = {
    "Training": (TrainingConfig,),
    "Windows": (WindowConfig,),
    "Span training": (SpanTrainingConfig,),
    "Segmentation": (SegmentationConfig,),
    "Tokenizer": (TokenizerConfig,),
    "Word vectors": (WordConfig,),
    "Own encoder": (EncoderConfig,),
    "BiDAF": (BidafConfig,),
    "Hub encoders": (HubConfig, AdaptConfig),
    "Probe": (ProbeConfig,),
    "Pretraining": (PretrainingObjectiveConfig, PretrainConfig),
    "Augmentation": (AugmentationConfig,),
    "Teacher": (TeacherConfig,),
    "Students": (ShapeConfig, DistilConfig),
    "Readers": (UntrainedConfig, QuantizedConfig),
    "Ensembles": (EnsembleConfig,),
}
"""The config classes of each section. A setting is listed in the first section whose classes have it."""

PREDICATES = {"augment_samples": "above 0", "objective": "not `cloze`", "vectors": "`learned`"}
"""The words for each condition that `used_when` gives as a function, by the setting that it tests."""

Configs = dict[str, type[StageConfig]]
"""Config classes by the names of their stages."""


class _Setting(NamedTuple):
    """One row of a section."""

    key: str
    text: str
    kind: type[Settings]
    """The section's class that has the setting."""
    having: Configs
    """The stages that have it."""

    @property
    def conditions(self) -> dict[str, Any]:
        """The values that other settings must have for it to be used."""
        each_stages = (conditions_of(config, {}).get(self.key, {}) for config in self.having.values())
        return {other: wanted for conditions in each_stages for other, wanted in conditions.items()}


def page() -> str:
    """Returns the page."""
    configs: Configs = {name: find_stage(name).config_type for name in BUILT_IN}
    stages = table(["Stage", "What it does", "Input", "Settings"], (_stage_row(name) for name in BUILT_IN))
    return join("# Stages and settings", INTRODUCTION, "## Stages", stages, *_sections(configs))


def _stage_row(name: str) -> list[str]:
    stage = find_stage(name)
    inputs = (f"`{role}`{' (a list)' * each.many}" for role, each in stage.inputs.items())
    titles = (title for title, classes in GROUPS.items() if issubclass(stage.config_type, classes))
    links = (f"[{title}](#{title.lower().replace(' ', '-')})" for title in titles)
    return [f"`{name}`", inspect.getdoc(stage) or "", ", ".join(inputs), ", ".join(links)]


def _sections(configs: Configs) -> Iterator[str]:
    # A key names one setting wherever its docstring is the same. `layers` of an encoder and of a student are two.
    unlisted: dict[tuple[str, str], Configs] = {}
    for name, config in configs.items():
        for key in config.model_fields:
            unlisted.setdefault((key, attribute_docstrings(config)[key]), {})[name] = config
    for title, classes in GROUPS.items():
        members = [name for name, config in configs.items() if issubclass(config, classes)]
        settings = [
            _Setting(key, text, kind, having)
            for kind in classes
            for key, text in attribute_docstrings(kind).items()
            if (having := unlisted.pop((key, text), None))
        ]
        rows = (
            [f"`{each.key}`", " ".join([each.text, *_remarks(each, members)]), _defaults(each)] for each in settings
        )
        yield join(
            f"## {title}",
            *(details(kind.__doc__) for kind in classes),
            _with_starting_weights(settings),
            table(["Setting", "Meaning", "Default"], rows),
        )
    if unlisted:
        raise LookupError(f"No class in GROUPS has {listed(key for key, _ in unlisted)}. Add the class there.")


def _with_starting_weights(settings: list[_Setting]) -> str:
    """Says once for a section what would otherwise stand in most of its rows."""
    kept = [each.key for each in settings if each.conditions.get("model") != FROM_RANDOM_WEIGHTS["model"]]
    if len(kept) == len(settings):
        return ""
    exception = f", except for {listed(kept)}" if kept else ""
    return f"If `model` names starting weights, these settings are not used{exception}."


def _remarks(setting: _Setting, members: list[str]) -> Iterator[str]:
    """Says when a setting is used, where it cannot be searched, and how its stages differ from its group's."""
    key, having = setting.key, setting.having
    conditions = [_condition(*each) for each in setting.conditions.items() if each not in FROM_RANDOM_WEIGHTS.items()]
    if conditions:
        yield f"Used if {' and '.join(conditions)}."
    if fixed := [name for name, config in having.items() if key in config.unsearchable]:
        yield "Not searchable." if len(fixed) == len(having) else f"Not searchable in {listed(fixed)}."
    if not having.keys() >= set(members):
        yield f"Only in {listed(having)}."
    elif others := [name for name in having if name not in members]:
        yield f"Also in {listed(others)}."


def _condition(other: str, wanted: Any) -> str:
    return f"`{other}` is {PREDICATES[other] if callable(wanted) else listed(wanted, 'or')}"


def _defaults(setting: _Setting) -> str:
    """Returns the default of the group's class, and then each other default with its stages."""
    usual = _default(setting.key, setting.kind)
    differing: dict[str, list[str]] = {}
    for name, config in setting.having.items():
        if (default := _default(setting.key, config)) != usual:
            differing.setdefault(default, []).append(name)
    return "; ".join([usual, *(f"{default} in {listed(names)}" for default, names in differing.items())])


def _default(key: str, kind: type[Settings]) -> str:
    field = kind.model_fields[key]
    has_one_choice = get_origin(field.annotation) is Literal and len(get_args(field.annotation)) == 1
    return "always " * (has_one_choice or field.annotation is type(None)) + listed([field.default])
