"""What every stage builds on: its interface, reports, settings, errors and storage."""
