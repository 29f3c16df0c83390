"""The model that predicts one column."""
