"""From a data set to arrays of tokens, windows and batches."""
