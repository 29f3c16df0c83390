"""Plant errors in a real table, and find them with both detectors.

penguins.csv is the Palmer penguins table (CC0), collected by Kristen Gorman at Palmer Station
LTER and published by Allison Horst, Alison Hill and Kristen Gorman.
"""

import sys
from pathlib import Path

import polars as pl

import polars_outliers  # noqa: F401  (registers the `outliers` namespace)

sys.stdout.reconfigure(encoding="utf-8")  # Polars draws its tables with box characters
penguins = pl.read_csv(Path(__file__).with_name("penguins.csv"))

print("Planted errors:")
for row, name, value in [
    (10, "body_mass_g", 33_000),  # one zero too many
    (40, "flipper_length_mm", 228),  # ordinary for a Gentoo, but this is an Adelie
    (200, "bill_length_mm", 4.49),  # the decimal point slipped
]:
    print(f"  row {row}: {name} {penguins[row, name]} -> {value}")
    penguins[row, name] = value

print("\nlof1d: flipper lengths that are rare for their species")
scored = penguins.with_row_index("row").outliers.lof1d("flipper_length_mm", by="species")
rare = scored.filter(pl.col("flipper_length_mm_lof") > 4)
print(rare.select("row", "species", "flipper_length_mm", "flipper_length_mm_lof"))

print("\noutforest: cells that do not fit their row")
result = penguins.outliers.outforest()
print(result, end="\n\n")
for row, sentence in result.explain(3).select("row", "sentence").rows():
    print(f"row {row}: {sentence}")
