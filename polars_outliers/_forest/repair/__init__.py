"""From scored cells to flags and new values."""
