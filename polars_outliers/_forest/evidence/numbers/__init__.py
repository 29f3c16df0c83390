"""Judging each cell by the rest of its row."""
