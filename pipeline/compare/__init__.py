"""Runs, exports, downloads and prediction files side by side."""
