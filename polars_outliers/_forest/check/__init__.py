"""Whether a batch looks like the reference data."""
