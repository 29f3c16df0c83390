"""Dates and times that do not fit their column or their row."""
