import gzip
import json
import zipfile

import numpy as np
import pytest

from trainables.core.errors import InputError
from trainables.tokenization import vectors as reader
from trainables.tokenization.config import TokenizerConfig
from trainables.tokenization.tokenizers import UNKNOWN, WordTokenizer
from trainables.tokenization.vectors import Vectors, fetch_vectors

TEXT = "the 1 2 3\nCafé -0.5 1e-2 0\n. . . 4 5 6\n1990 7 8 9\nthe 0 0 0\n"
BIDAF = ("train", "bidaf", "--scale", "smoke", "--data", "sample", "--set", "examples=16", "--json")


def zipped(path, **members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(f"{name}.txt", text)
    return path


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode(),
        gzip.compress(TEXT.encode(), mtime=0),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.encode("utf-16-be"),
        TEXT.encode("utf-32"),
        TEXT.replace("\n", " \r\n\r\n").encode(),
        f"5 3\n{TEXT}".encode(),
        {"only": TEXT},
    ],
)
def test_every_form_of_a_file_gives_the_same_vectors(tmp_path, content):
    path = tmp_path / "vectors"
    zipped(path, **content) if isinstance(content, dict) else path.write_bytes(content)
    found = Vectors.load(fetch_vectors(str(path), tmp_path))
    assert list(found.rows) == ["the", "Café", ". . .", "1990"]
    np.testing.assert_allclose(found.table, [[1, 2, 3], [-0.5, 0.01, 0], [4, 5, 6], [7, 8, 9]])


def test_an_archive_of_several_files_needs_one_named(tmp_path):
    path = zipped(tmp_path / "glove.zip", narrow="a 1 2", wide="a 1 2 3")
    assert Vectors.load(fetch_vectors(f"{path}/wide.txt", tmp_path)).table.shape == (1, 3)
    for name in (str(path), f"{path}/other.txt"):
        with pytest.raises(InputError, match=r"It holds: narrow\.txt, wide\.txt"):
            fetch_vectors(name, tmp_path)


def test_a_file_is_converted_once(tmp_path, monkeypatch):
    (tmp_path / "v.txt").write_text(TEXT)
    folder = fetch_vectors(str(tmp_path / "v.txt"), tmp_path)
    monkeypatch.delattr(reader, "_parse")
    assert fetch_vectors(str(tmp_path / "v.txt"), tmp_path) == folder


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"a 1 2 3\nb 1 2\n", "v.txt, line 2: expected a word and 3 numbers"),
        (b"a 1 2 3\nb 1 2 3 4\n", "line 2: expected a word and 3 numbers, as on the first line, and found more"),
        (b"a 1 2 3\n\nb 1 x 3\n", "line 3: expected a word and 3 numbers"),
        (b"a 1 2 3\nb 1 nan 3\n", "line 2: a number is not finite"),
        (b"a 1 2 3\nCaf\xe9 1 2 3\n", "line 2: not UTF-8 text. Save the file as UTF-8"),
        (b"9 3\na 1 2 3\n", "8 vectors short"),
        (b"2 3\na 1 2 3\n", "1 vector short"),
        (gzip.compress(TEXT.encode(), mtime=0)[:-12], "cannot be unpacked"),
        (b"\n", "holds no vectors"),
        (None, "vectors 'v.txt': no such file"),
    ],
)
def test_a_broken_file_is_named_before_any_trial(cli, tmp_path, content, expected):
    if content is not None:
        (tmp_path / "v.txt").write_bytes(content)
    status, out, err = cli(*BIDAF, "--set", "vectors=[learned, v.txt]")
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert expected in err
    assert not list(tmp_path.rglob("run.json"))


def test_a_run_refuses_vectors_that_changed(cli, home, tmp_path):
    (tmp_path / "v.txt").write_text(TEXT)
    assert json.loads(cli(*BIDAF, "--set", "vectors=v.txt")[1])["state"] == "complete"
    (tmp_path / "v.txt").write_text(TEXT.replace("1 2 3", "3 2 1"))
    assert "other content in v.txt" in cli(*BIDAF, "--set", "vectors=v.txt")[2]


def test_a_word_takes_the_first_of_its_four_spellings_that_has_a_vector():
    known = {word: row for row, word in enumerate(["US", "us", "Paris", "NASA", "unseen"])}
    tokenizer = WordTokenizer.learn(TokenizerConfig(), ["Us and paris"], [], known)
    ids = tokenizer.encode(["US Us paris nasa unseen and"])[0]["id"]
    assert [tokenizer.vocabulary[each - UNKNOWN - 1] for each in ids[:-1]] == ["US", "us", "Paris", "NASA", "unseen"]
    assert ids[-1] == UNKNOWN


def test_vectors_of_another_language_are_refused():
    with pytest.raises(InputError, match=r"only 0\.0% of the training text has a vector"):
        WordTokenizer.learn(TokenizerConfig(), ["red fox"], [], {"Fuchs": 0})


def test_real_glove_is_read_and_knows_its_neighbours(shared_data, tmp_path):
    glove = Vectors.load(fetch_vectors(str(shared_data / "glove" / "glove.6B.50d.40k.txt.gz"), tmp_path))
    assert glove.table.shape == (40_000, 50)
    unit = glove.table / np.linalg.norm(glove.table, axis=1, keepdims=True)
    assert np.argsort(-unit @ unit[glove.rows["dog"]])[1] == glove.rows["cat"]
