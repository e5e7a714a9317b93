"""Provides the one training loop that every model uses, with its optimizers and checkpoints."""
