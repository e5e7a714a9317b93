"""Measurements behind the figures in docs/. They are never tests."""
