"""How a command ends early: the exit statuses, and the errors other than bad input."""

FAILED, BAD_INPUT, SIGNAL_BASE = 1, 2, 128
"""The exit statuses. A command that a signal ended exits with SIGNAL_BASE plus the signal's number."""


class SearchFailed(Exception):
    """Raised when the input was fine, but there is no result."""


class OutOfTime(SearchFailed):
    """Raised when `--hours` runs out while the search waits for a worker."""


class Interrupted(KeyboardInterrupt):
    """Raised on SIGINT, SIGTERM or SIGHUP. It is a KeyboardInterrupt, because Ray lets only that through a wait."""
