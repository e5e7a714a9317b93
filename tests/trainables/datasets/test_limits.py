import errno
import gzip
import hashlib
import json
import tracemalloc
from unittest.mock import Mock

import pytest

from search_spaces.loading import load_search
from tests.support.data_writers import WRITERS, Row, table
from trainables.core import files
from trainables.core.errors import InputError
from trainables.datasets.readers.reading import read_predictions, read_split
from trainables.datasets.sources import find_source
from trainables.models.pretrained import fetch_encoder
from trainables.tokenization.vectors import fetch_vectors


@pytest.mark.parametrize("read", [read_split, read_predictions, lambda path: find_source(str(path)).fingerprint()])
def test_a_file_beyond_the_limit_is_refused(tmp_path, read):
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(files.MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="limit of 1,024 MiB"):
        read(tmp_path / "huge.json")


def test_a_disk_that_fails_in_the_midst_of_a_file_is_an_error_that_names_the_file(monkeypatch, tmp_path):
    monkeypatch.setattr(hashlib, "file_digest", Mock(side_effect=OSError(errno.EIO, "Input/output error")))
    with pytest.raises(InputError, match=r"sample\.json: cannot be read \(Input/output error\)"):
        find_source("sample").fingerprint()
    (tmp_path / "config.json").write_text("{}")
    with pytest.raises(InputError, match=r"config\.json: cannot be read \(Input/output error\)"):
        fetch_encoder(str(tmp_path), tmp_path / "cache")


@pytest.mark.parametrize("name", ["d.json.gz", "d.parquet"])
def test_a_small_file_that_unpacks_beyond_the_limit_is_not_kept_in_memory(tmp_path, monkeypatch, name):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 2**24)
    repeated = [Row("a", "x" * 2**14, "Q")] * 2**11
    content = WRITERS["rows.parquet"](repeated) if name == "d.parquet" else gzip.compress(b" " * 2**25, 1)
    (tmp_path / name).write_bytes(content)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="limit of 16 MiB"):
            read_split(tmp_path / name)
        assert tracemalloc.get_traced_memory()[1] < 2**23
    finally:
        tracemalloc.stop()


def test_nesting_is_read_up_to_the_limit(tmp_path):
    def read(depth):
        row = json.dumps({"context": "x", "question": "Q", "answer": "x", "extra": 0})
        (tmp_path / "d.json").write_text(row.replace("0", "[" * (depth - 1) + "]" * (depth - 1)))
        return read_split(tmp_path / "d.json")

    assert len(read(files.MAX_NESTING).questions) == 1
    for depth in (files.MAX_NESTING + 1, 100_000):
        with pytest.raises(InputError, match="limit of 100 levels"):
            read(depth)


def test_a_context_is_read_up_to_the_limit(tmp_path):
    longest = "x" * files.MAX_CONTEXT_CHARACTERS
    (tmp_path / "d.csv").write_text(table([Row("a", longest, "Q"), Row("b", longest + "x", "Q")]))
    with pytest.raises(InputError, match="row 3: the context has 1,000,001 characters"):
        read_split(tmp_path / "d.csv")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("#" * (files.MAX_SEARCH_BYTES + 1), "limit of 1 MiB"),
        ("phases: " + "[" * 5000, "limit of 100 levels"),
        ("a0: &a0 1\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)), "20,000 values"),
        ("phases: &a {one: *a}", "20,000 values"),
    ],
    ids=["size", "nesting", "aliases", "endless"],
)
def test_a_search_file_beyond_a_limit_is_refused(tmp_path, text, expected):
    (tmp_path / "s.yaml").write_text(text)
    with pytest.raises(InputError, match=expected):
        load_search(str(tmp_path / "s.yaml"), "cpu")


def test_a_vector_file_with_an_endless_line_is_refused(tmp_path):
    (tmp_path / "v.txt").write_text("a 1\n" + "b" * 2 * files.MAX_VECTOR_LINE_CHARACTERS)
    with pytest.raises(InputError, match="line 2: longer than the limit"):
        fetch_vectors(str(tmp_path / "v.txt"), tmp_path / "cache")
