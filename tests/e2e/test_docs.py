import ast
import inspect
import json
import re

import pytest

from search_spaces.loading import built_in_searches, load_search
from search_spaces.schema import Phase, Range, Search
from tests.support.helpers import ROOT, example
from trainables.core.settings import Settings
from trainables.core.stage import BUILT_IN, find_stage


def test_every_search_stage_and_setting_is_documented():
    settings = {key for stage in BUILT_IN for key in find_stage(stage).config_type.model_fields}
    documented = set(
        re.findall(
            r"`([\w-]+)`", "".join((ROOT / "docs" / page).read_text() for page in ("searches.md", "settings.md"))
        )
    )
    assert {*built_in_searches(), *BUILT_IN, *Phase.model_fields, *settings} - documented == set()


def test_every_setting_is_described_below_its_field():
    configs = [Phase, Search, Range, *(find_stage(stage).config_type for stage in BUILT_IN)]
    undescribed = set()
    for kind in {base for config in configs for base in config.__mro__ if issubclass(base, Settings)}:
        body = ast.parse(inspect.getsource(kind)).body[0].body
        for field, following in zip(body, [*body[1:], None], strict=True):
            is_setting = isinstance(field, ast.AnnAssign) and field.target.id in kind.model_fields
            if is_setting and not isinstance(following, ast.Expr):
                undescribed.add(f"{kind.__name__}.{field.target.id}")
    assert undescribed == set()


@pytest.mark.parametrize(("scale", "trials"), [("smoke", 2), ("cpu", 8)])
def test_the_example_search_file_loads(tmp_path, scale, trials):
    (tmp_path / "mine.yaml").write_text(example("searches.md", "yaml"))
    assert load_search(str(tmp_path / "mine.yaml"), scale).phases["spans"].trials == trials


def test_the_example_data_is_read_without_repairs(cli, tmp_path):
    (tmp_path / "data.json").write_text(example("data.md", "json"))
    counts = json.loads(cli("data", "data.json", "--json")[1])
    assert [counts[key] for key in ("questions", "unanswerable", "repaired", "left_out")] == [2, 1, 0, 0]
