"""One file a stage: what it needs, runs and makes."""
