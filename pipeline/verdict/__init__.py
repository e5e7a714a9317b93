"""Whether a search gained anything over its defaults."""
