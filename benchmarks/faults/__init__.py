"""Kills the driver, workers and the tracker of real searches at random moments, and counts what that cost."""
