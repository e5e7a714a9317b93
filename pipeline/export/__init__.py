"""Exports a run's winner, or a download, as a folder that stands alone."""
