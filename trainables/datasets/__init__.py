"""Turns a user's files or a hub data set into checked train, dev and test splits of questions."""
