"""How the benchmark of the pipeline judges two sets of results."""

import pytest

from benchmarks.hf_pipeline import compare, main

ADA = {"score": 0.5, "start": 0, "end": 3, "answer": "Ada"}


def test_shapes_offsets_and_scores_all_count():
    theirs = [ADA | {"score": 0.505}, ADA | {"score": 0.75}, ADA | {"start": 9, "end": 12}, [ADA]]
    row = compare([ADA] * 4, theirs)
    assert [row[key] for key in ("questions", "same answers", "and scores", "largest gap")] == [4, 2, 1, 0.25]
    assert [each["question"] for each in row["differing"]] == [1, 2, 3]


def test_a_missing_python_gets_a_message(dev_is_train_folder, tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        main([str(tmp_path / "absent"), "--data", str(dev_is_train_folder)])
    assert "absent" in capsys.readouterr().err
