"""Puts runs, exports, downloads and files of predictions side by side."""
