"""Labels and Booleans that do not fit their row."""
