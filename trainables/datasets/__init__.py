"""From a user's files to checked splits of questions."""
