"""The searcher, the scheduler and Ray."""
