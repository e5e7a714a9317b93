"""Sends a search to a cluster's head as a job, and checks a cluster."""
