"""Model files: the container, the records in it, and migrations of old versions."""
