"""The HTTP service behind `spantune serve`."""
