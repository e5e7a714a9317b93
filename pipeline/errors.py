"""Ways for a command to end early, other than bad input."""


class SearchFailed(Exception):
    """The input was fine, but there is no result."""


class Interrupted(KeyboardInterrupt):
    """SIGINT, SIGTERM or SIGHUP. A KeyboardInterrupt, because that is what Ray lets through a wait."""
