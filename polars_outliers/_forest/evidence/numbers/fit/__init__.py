"""Learning a scorer from a table. `methods.py` lists the steps."""
