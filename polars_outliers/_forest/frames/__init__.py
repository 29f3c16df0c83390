"""Polars frames to matrices, and scored cells back to frames."""
