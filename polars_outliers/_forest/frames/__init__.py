"""Fitting and scoring whole frames, and the frames of a result."""
