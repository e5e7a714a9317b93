import json
import re

import pytest

from search_spaces.loading import built_in_searches, load_search
from search_spaces.schema import Phase
from tests.support.helpers import ROOT, example
from trainables.core.stage import BUILT_IN, find_stage


def test_every_search_stage_and_setting_is_documented():
    settings = {key for stage in BUILT_IN for key in find_stage(stage).config_type.model_fields}
    documented = set(
        re.findall(
            r"`([\w-]+)`", "".join((ROOT / "docs" / page).read_text() for page in ("searches.md", "settings.md"))
        )
    )
    assert {*built_in_searches(), *BUILT_IN, *Phase.model_fields, *settings} - documented == set()


@pytest.mark.parametrize(("scale", "trials"), [("smoke", 2), ("cpu", 8)])
def test_the_example_search_file_loads(tmp_path, scale, trials):
    (tmp_path / "mine.yaml").write_text(example("searches.md", "yaml"))
    assert load_search(str(tmp_path / "mine.yaml"), scale).phases["spans"].trials == trials


def test_the_example_data_is_read_without_repairs(cli, tmp_path):
    (tmp_path / "data.json").write_text(example("data.md", "json"))
    counts = json.loads(cli("data", "data.json", "--json")[1])
    assert [counts[key] for key in ("questions", "unanswerable", "repaired", "left_out")] == [2, 1, 0, 0]
