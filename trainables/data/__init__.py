"""Reading, tokenizers, windows and batches."""
