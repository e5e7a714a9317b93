"""The errors that users see without a traceback, and how the errors of libraries are told apart."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class InputError(Exception):
    """An argument, a file or a model cannot be used. The message says how to mend it."""


class NewerFormat(InputError):
    """A file or a study was stored by a later release, in a format that this one cannot read."""


class Damaged(InputError):
    """A stored file is not as it was written. The message names the file."""


class TooSlow(Exception):
    """A trial's model cannot meet the latency budget, so the trial is pruned before it trains or is scored."""

    def __init__(self, what: str, latency: float, budget: float) -> None:
        super().__init__(f"{what} takes {latency:.1f} ms, and --max-latency is {budget:g}")


class Diverged(Exception):
    """A loss or a score stopped being finite."""


def suggest(wrong: str, known: Iterable[str]) -> str:
    """Returns the sentence that follows "unknown X": it offers the nearest known name, or else all of them."""
    names = sorted(known)
    nearest = difflib.get_close_matches(wrong.lower(), names, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(names)}."


LONGEST_QUOTE = 60


def printable(text: str) -> str:
    """Escapes the characters that a terminal would not print, such as control codes."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def quoted(value: object) -> str:
    """Returns a value's `repr` for a message, cut short if it is long."""
    text = repr(value)
    return text if len(text) <= LONGEST_QUOTE else f"{text[:LONGEST_QUOTE]}..."


@contextmanager
def printable_errors() -> Iterator[None]:
    """Escapes control codes in the message of any InputError that is raised inside. It also works as a decorator."""
    try:
        yield
    except InputError as error:
        error.args = (printable(str(error)),)
        raise


OUT_OF_MEMORY = (
    "out of memory",  # torch's allocator for GPUs, CUDA itself and Triton
    "_OUT_OF_MEMORY",  # CUDA's driver and NVRTC
    "_ALLOC_FAILED",  # cuBLAS, cuSOLVER and cuSPARSE
    "_ALLOCATION_FAILED",  # cuDNN and cuRAND
    "can't allocate memory",  # torch's allocator for CPUs
    "DefaultCPUAllocator: not enough memory",  # the same on Windows
    "Failed to allocate memory",  # ONNX Runtime
    "std::bad_alloc",
)
"""The words by which libraries say that memory ran out. Most of them raise a plain RuntimeError."""
DISK_FULL = ("No space left on device", "Disk quota exceeded", "Disc quota exceeded", "database or disk is full")
DISK_GONE = ("Stale file handle", "Stale NFS file handle", "Input/output error", "Transport endpoint is not connected")
DISK_FULL_CODES = ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE")


def first_line(error: BaseException) -> str:
    """Returns the start of a library's error message, short enough to be quoted in one of ours."""
    return str(error).strip().partition("\n")[0][:200]


def is_out_of_memory(error: BaseException) -> bool:
    """Tells whether an error, or one of its causes, means that memory ran out, on a CPU or a GPU."""
    return any(
        isinstance(each, MemoryError) or any(phrase in str(each) for phrase in OUT_OF_MEMORY)
        for each in with_causes(error)
    )


def is_disk_full(error: BaseException) -> bool:
    """Tells whether an error, or one of its causes, means that a disk or a quota is full."""
    return any(
        getattr(each, "sqlite_errorname", None) in DISK_FULL_CODES or any(phrase in str(each) for phrase in DISK_FULL)
        for each in with_causes(error)
    )


def is_disk_gone(error: BaseException) -> bool:
    """Tells whether an error, or one of its causes, means that a disk has failed or lost its connection."""
    return any(phrase in str(each) for each in with_causes(error) for phrase in DISK_GONE)


def with_causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yields an error, and then each error that led to it."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__
