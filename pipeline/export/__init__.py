"""A run's winner as a folder that stands alone."""
