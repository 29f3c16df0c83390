"""Cleaning many Parquet files."""
