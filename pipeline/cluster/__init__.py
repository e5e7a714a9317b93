"""Searches on a Ray cluster: connecting, checking, watching, and Ray jobs."""
