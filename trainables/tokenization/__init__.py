"""Words, tokenizers and word vectors."""
