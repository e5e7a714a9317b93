"""What to search: one YAML file a search, their schema and their loading."""
