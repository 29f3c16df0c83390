"""Rows that are odd as a whole."""
