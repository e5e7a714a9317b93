"""The generated references of settings and searches."""

import re
from typing import Literal, get_args, get_origin

import pytest

from manual.docstrings import attribute_docstrings
from manual.pages import searches, settings
from pipeline.scheduling.scheduler import SCHEDULERS
from search_spaces.loading import built_in_searches
from search_spaces.schema import SCALES, Phase, Range, Search
from trainables.core.stage import BUILT_IN, find_stage

CONFIGS = [find_stage(name).config_type for name in BUILT_IN]


class Base:
    kept: int = 1
    """Kept.

    More.
    """
    replaced: int = 1
    """Old."""
    bare: int = 1


class Derived(Base):
    kept: int = 2
    replaced: int = 2
    """New."""


@pytest.fixture(scope="module")
def settings_page():
    return settings.page()


@pytest.fixture(scope="module")
def searches_page():
    return searches.page()


def section(page, title):
    return page.split(f"\n## {title}\n")[1].split("\n## ")[0]


def rows(text):
    """The cells of each table row that begins with a name."""
    return [line[2:-2].split(" | ") for line in text.splitlines() if line.startswith("| `")]


def names(text):
    return [cells[0].strip("`") for cells in rows(text)]


def row(page, title, key):
    [cells] = [cells[1:] for cells in rows(section(page, title)) if cells[0] == f"`{key}`"]
    return cells


def test_a_field_inherits_its_docstring_unless_it_has_its_own():
    assert attribute_docstrings(Derived) == {"kept": "Kept.\n\nMore.", "replaced": "New."}


def test_every_setting_is_described_with_all_of_its_choices():
    for kind in (Search, Phase, Range, *CONFIGS):
        texts = attribute_docstrings(kind)
        assert kind.model_fields.keys() - texts.keys() == set(), kind
        for key, field in kind.model_fields.items():
            choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
            assert len(choices) < 2 or all(f"`{choice}`" in texts[key] for choice in choices), key


def test_every_stage_and_setting_is_listed(settings_page):
    assert names(section(settings_page, "Stages")) == list(BUILT_IN)
    listed = [key for title in settings.GROUPS for key in names(section(settings_page, title))]
    assert set(listed) == {key for config in CONFIGS for key in config.model_fields}
    assert listed.count("learning_rate") == listed.count("cpu_bf16") == 1


def test_a_stage_links_to_groups_that_hold_its_settings(settings_page):
    for stage, *_, links in rows(section(settings_page, "Stages")):
        grouped = {key for title in re.findall(r"\[(.+?)\]", links) for key in names(section(settings_page, title))}
        also = {key.strip("`") for key, text, *_ in rows(settings_page) if stage in text.partition("Also in ")[2]}
        assert find_stage(stage.strip("`")).config_type.model_fields.keys() <= grouped | also, stage


def test_a_setting_that_is_in_no_group_is_not_left_out_silently(monkeypatch):
    monkeypatch.delitem(settings.GROUPS, "Augmentation")
    with pytest.raises(LookupError, match="`augment_samples`"):
        settings.page()


@pytest.mark.parametrize(
    ("title", "key", "remark", "default"),
    [
        ("Training", "hold", "Used if `schedule` is `linear`.", "`0.3`; `0` in `adapt`, `distil`, `hub` and `hub_cl"),
        ("Training", "max_epochs", "Not searchable.", "`20`; `6` in `distil`"),
        ("Training", "fast_path", "uncompiled.", "`auto`; always `plain` in `distil`"),
        ("Windows", "crop_length", "Not searchable in `pretrain`.", "`null`; always `null` in `distil` and `untr"),
        ("Hub encoders", "trial_time_share", "Not searchable. Only in `adapt`.", "`0.5`"),
        ("Students", "max_latency", "Not searchable in `distil`. Also in `quantized`.", "`null`"),
    ],
)
def test_a_row_has_the_conditions_and_each_stages_default(settings_page, title, key, remark, default):
    meaning, defaults = row(settings_page, title, key)
    assert meaning.endswith(remark)
    assert defaults.startswith(default)


def test_a_section_says_which_settings_starting_weights_override(settings_page):
    assert "these settings are not used, except for `dropout`." in section(settings_page, "Own encoder")
    assert "these settings are not used." in section(settings_page, "Tokenizer")
    assert "are not used" not in section(settings_page, "Windows")


def test_every_search_scale_key_and_rule_is_listed(searches_page):
    assert set(names(section(searches_page, "Built-in searches"))) == built_in_searches().keys()
    assert re.findall(r"(?m)^- `(\w+)`", section(searches_page, "Scales")) == list(SCALES)
    keys = [*Search.model_fields, *Phase.model_fields, *Range.model_fields]
    assert names(section(searches_page, "Keys of a search file")) == keys
    assert set(re.findall(r"### `(\w+)`\n\n\w", section(searches_page, "Pruning rules"))) == SCHEDULERS.keys()
    assert all(
        f"`{name}`" in attribute_docstrings(Phase)["pruner"] and rule.__doc__ for name, rule in SCHEDULERS.items()
    )


def test_each_entry_of_from_hours_shows_only_what_it_changes(searches_page):
    changes = {(name, hours): text for name, hours, text in rows(section(searches_page, "Built-in searches"))}
    assert changes["`albert`", "0.3"] == "`max_questions=4000`"
    assert "`adapt.pruner=race`" in changes["`adapt`", "0"]
    assert all(changes.values())
