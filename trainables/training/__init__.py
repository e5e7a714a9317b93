"""The one loop, with its optimizers and checkpoints."""
