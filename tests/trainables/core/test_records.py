"""Stored records, their checksums, and the writer that all files go through."""

import json

import pytest

from pipeline.outputs import write_text
from trainables.core.checksums import file_fingerprint
from trainables.core.errors import InputError, NewerFormat
from trainables.datasets.dataset import DatasetRecord
from trainables.inference.model_folders import Manifest


def test_an_older_record_is_upgraded_and_written_in_todays_layout(tmp_path):
    (file := tmp_path / "dataset.json").write_text('{"format": 1, "splits": {}}')
    DatasetRecord.read(tmp_path).write(tmp_path)
    assert file.read_text() == '{\n "format": 1,\n "splits": {},\n "segmentation": "basic"\n}'


@pytest.mark.parametrize(
    ("text", "error", "expected"),
    [
        ('{"format": 1}', InputError, r"missing or damaged \(splits: Field required\)"),
        ('{"format": 1, "splits": 3}', InputError, r"missing or damaged \(splits: Input should be"),
        ("[]", InputError, "missing or damaged"),
        ('{"format": 99}', NewerFormat, "Upgrade Spantune"),
    ],
)
def test_a_damaged_or_newer_record_is_named(tmp_path, text, error, expected):
    (tmp_path / "dataset.json").write_text(text)
    with pytest.raises(error, match=rf"dataset\.json: .*{expected}"):
        DatasetRecord.read(tmp_path)


def test_a_listed_file_outside_the_folder_counts_as_missing(tmp_path):
    (folder := tmp_path / "export").mkdir()
    (outside := tmp_path / "other").write_text("mine")
    for name in ("../other", str(outside)):
        stored = {"format": 2, "exported_by": "spantune", "files": {name: file_fingerprint(outside)}}
        (folder / "export.json").write_text(json.dumps(stored))
        assert Manifest.read(folder).first_fault(folder).state == "missing"


def test_a_users_file_keeps_its_mode_and_a_users_folder_is_never_replaced(tmp_path):
    (file := tmp_path / "answers").touch(mode=0o600)
    write_text(file, "new")
    assert (file.read_text(), file.stat().st_mode & 0o777) == ("new", 0o600)
    (folder := tmp_path / "folder").mkdir()
    with pytest.raises(IsADirectoryError):
        write_text(folder, "new")
    assert sorted(tmp_path.iterdir()) == [file, folder]
