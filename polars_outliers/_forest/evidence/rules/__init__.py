"""Exact rules: finding them in a table, and telling which cell breaks one."""
