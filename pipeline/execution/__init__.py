"""Runs trials in this process, on a private Ray or on a cluster. All code that uses Ray is here."""
