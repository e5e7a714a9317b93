"""Many trials and many stages: the commands, the search, its store and its MLflow mirror."""
