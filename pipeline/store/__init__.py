"""Runs on disk. The Optuna study is the only truth about trials."""
