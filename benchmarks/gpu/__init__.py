"""Measures every figure that needs a GPU, in one command."""
