import json

import pytest

from search_spaces.loading import load_search
from tests.support.helpers import example


@pytest.mark.parametrize(("scale", "trials"), [("smoke", 2), ("cpu", 8)])
def test_the_example_search_file_loads(tmp_path, scale, trials):
    (tmp_path / "mine.yaml").write_text(example("searches.md", "yaml"))
    assert load_search(str(tmp_path / "mine.yaml"), scale).phases["spans"].trials == trials


def test_the_example_data_is_read_without_repairs(cli, tmp_path):
    (tmp_path / "data.json").write_text(example("data.md", "json"))
    counts = json.loads(cli("data", "data.json", "--json")[1])
    assert [counts[key] for key in ("questions", "unanswerable", "repaired", "left_out")] == [2, 1, 0, 0]
