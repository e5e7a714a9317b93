"""Tells a lack of memory or of disk from other errors. Libraries report both in their own ways."""

from collections.abc import Iterator

OUT_OF_MEMORY = ("out of memory", "can't allocate memory")  # torch raises a plain RuntimeError on a CPU
DISK_FULL = ("No space left on device", "Disk quota exceeded", "database or disk is full")
DISK_GONE = ("Stale file handle", "Input/output error", "Transport endpoint is not connected")
DISK_FULL_CODES = ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE")


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or any(phrase in str(error) for phrase in OUT_OF_MEMORY)


def is_disk_full(error: BaseException) -> bool:
    return any(
        getattr(each, "sqlite_errorname", None) in DISK_FULL_CODES or any(phrase in str(each) for phrase in DISK_FULL)
        for each in with_causes(error)
    )


def is_disk_gone(error: BaseException) -> bool:
    return any(phrase in str(each) for each in with_causes(error) for phrase in DISK_GONE)


def with_causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__
