"""Reads word vectors such as GloVe from a text, gzip or zip file or from the hub, and converts them once."""

import gzip
import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray

from trainables.core.cache import cached
from trainables.core.checksums import file_fingerprint, fingerprint
from trainables.core.errors import InputError, printable_errors
from trainables.core.files import GZIP_MAGIC, MAX_VECTOR_LINE_CHARACTERS, ZIP_MAGIC, unicode_form, unreadable, user_path
from trainables.core.hub import reaching_hub, with_retries
from trainables.core.storage import Record
from trainables.core.upgrades import CACHE_FORMAT
from trainables.core.wording import counted
from trainables.tokenization.config import LEARNED

VECTORS_VERSION = 1
GLOVE_REPOSITORY = "stanfordnlp/glove"
GLOVE_ARCHIVES = {
    **{f"glove.6B.{width}d": "glove.6B.zip" for width in (50, 100, 200, 300)},
    "glove.42B.300d": "glove.42B.300d.zip",
    "glove.840B.300d": "glove.840B.300d.zip",
}
OPENING_BYTES = 4096
LARGEST_VALUE = float(np.finfo(np.float32).max)


class VectorsRecord(Record):
    """The words of a cached table of vectors, in the order of its rows."""

    stored_as = CACHE_FORMAT
    file_name = "vectors.json"

    words: list[str]


@dataclass(frozen=True)
class Vectors:
    """A table of word vectors, mapped from the cache."""

    rows: dict[str, int]
    """Each word's row in the table. The words are in the file's order, which in GloVe is by frequency."""
    table: NDArray[np.float32]

    @classmethod
    def load(cls, folder: Path) -> "Vectors":
        """Opens a folder that `fetch_vectors` returned."""
        words = VectorsRecord.read(folder).words
        table = np.memmap(folder / "vectors.f32", dtype="<f4", mode="r").reshape(len(words), -1)
        return cls({word: row for row, word in enumerate(words)}, table)


@printable_errors()
def fetch_vectors(name: str, cache: Path) -> Path | None:
    """Converts the named vectors into the cache, and returns their folder. Returns None for those that are learned."""
    if name == LEARNED:
        return None
    path, member = _locate(name)
    label = f"{path}/{member}" if member else str(path)
    try:
        key = fingerprint([VECTORS_VERSION, file_fingerprint(path), member])
    except OSError as error:
        raise unreadable(path, error) from error

    def build(folder: Path) -> None:
        words: dict[str, None] = {}
        with _open_text(path, member) as lines, (folder / "vectors.f32").open("wb") as table:
            for word, vector in _parse(lines, label):
                if word not in words:
                    words[word] = None
                    table.write(vector.tobytes())
        if not words:
            raise InputError(f"{label}: holds no vectors. Each line is a word and then its numbers.")
        VectorsRecord(words=list(words)).write(folder)

    return cached(cache / f"vectors-{key}", build)


def _locate(name: str) -> tuple[Path, str | None]:
    """Returns the file of the named vectors, and the member if the name reaches into an archive."""
    path = user_path(name)
    if path.is_file():
        return path, None
    if name in GLOVE_ARCHIVES:
        from huggingface_hub import hf_hub_download

        with reaching_hub(f"GloVe ({name}, in {GLOVE_REPOSITORY})", "name a local copy with --set vectors=FILE"):
            return Path(with_retries(lambda: hf_hub_download(GLOVE_REPOSITORY, GLOVE_ARCHIVES[name]))), f"{name}.txt"
    archive = next((parent for parent in path.parents if parent.is_file()), None)
    if archive and zipfile.is_zipfile(archive):
        return archive, path.relative_to(archive).as_posix()
    raise InputError(
        f"vectors '{name}': no such file. Name a text, gzip or zip file, or one of: "
        f"{', '.join([LEARNED, *GLOVE_ARCHIVES])}."
    )


@contextmanager
def _open_text(path: Path, member: str | None) -> Iterator[IO[str]]:
    try:
        with ExitStack() as stack:
            file: IO[bytes] | gzip.GzipFile = stack.enter_context(path.open("rb"))
            magic = _peek(file, len(ZIP_MAGIC))
            if magic == ZIP_MAGIC:
                archive = stack.enter_context(zipfile.ZipFile(file))
                file = stack.enter_context(archive.open(_choose_member(archive, path, member)))
            elif magic.startswith(GZIP_MAGIC):
                file = stack.enter_context(gzip.GzipFile(fileobj=file))
            # Bad bytes are let through to `_parse`, which knows the line.
            yield io.TextIOWrapper(file, unicode_form(_peek(file, OPENING_BYTES)), errors="surrogateescape")
    except (gzip.BadGzipFile, zipfile.BadZipFile, EOFError, zlib.error, UnicodeError, RuntimeError) as error:
        raise InputError(f"{path}: cannot be unpacked or decoded ({error}). Download or save it again.") from error


def _peek(file: IO[bytes] | gzip.GzipFile, size: int) -> bytes:
    opening = file.read(size)
    file.seek(0)
    return opening


def _choose_member(archive: zipfile.ZipFile, path: Path, member: str | None) -> str:
    names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")]
    if member in names or (member is None and len(names) == 1):
        return member or names[0]
    raise InputError(f"{path}: name one of its files, as in {path.name}/FILE. It holds: {', '.join(names[:20])}.")


def _parse(lines: IO[str], label: str) -> Iterator[tuple[str, NDArray[np.float32]]]:
    width, announced = 0, 0
    for number, line in enumerate(iter(lambda: lines.readline(MAX_VECTOR_LINE_CHARACTERS + 1), ""), start=1):
        if len(line) > MAX_VECTOR_LINE_CHARACTERS:
            raise InputError(
                f"{label}, line {number}: longer than the limit of {MAX_VECTOR_LINE_CHARACTERS:,} characters. "
                "Name a text file with one word and its numbers on each line."
            )
        line = line.rstrip(" \t\n").replace("\t", " ")
        if not line:
            continue
        if not width:
            fields = line.split(" ")
            if len(fields) == 2 and all(map(str.isdecimal, fields)):  # This is word2vec's or fastText's header.
                announced, width = map(int, fields)
                continue
            width = max(1, len(fields) - 1)
        try:
            yield _word_and_vector(line, width)
        except UnicodeError as error:
            raise InputError(
                f"{label}, line {number}: not UTF-8 text. Save the file as UTF-8, or remove that line. "
                "A binary file of word2vec or fastText must be written as text first."
            ) from error
        except ValueError as error:
            raise InputError(f"{label}, line {number}: {error}. Correct or remove that line.") from error
        announced -= 1
    if announced > 0:
        missing = counted(announced, "vector")
        raise InputError(f"{label}: ends {missing} short of its first line's count. Download it again.")


def _word_and_vector(line: str, width: int) -> tuple[str, NDArray[np.float32]]:
    word, *numbers = line.rsplit(" ", width)  # Some of GloVe's words hold spaces, so this starts from the right.
    line.encode()  # This raises on the bad bytes that were let through.
    expected = f"expected a word and {counted(width, 'number')}, as on the first line"
    if len(numbers) < width:
        raise ValueError(f"{expected}, and found {len(numbers)}")
    try:
        vector = np.array(list(map(float, numbers)))
    except ValueError as error:
        raise ValueError(f"{expected} ({str(error)[:80]})") from None
    if not (np.abs(vector) <= LARGEST_VALUE).all():
        raise ValueError("a number is not finite")
    if " " in word and word.rpartition(" ")[2].lstrip("-").replace(".", "", 1).isdecimal():
        raise ValueError(f"{expected}, and found more")
    return word, vector.astype("<f4")
