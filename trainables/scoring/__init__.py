"""Turns a model's spans into metrics, thresholds, confidences and intervals."""
