"""Turns a data set into arrays of tokens, windows and batches."""
