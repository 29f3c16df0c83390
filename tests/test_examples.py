import subprocess
import sys
from pathlib import Path

import polars as pl

EXAMPLES = Path(__file__).parents[1] / "docs" / "examples"


def run(script, folder, *arguments):
    command = [sys.executable, EXAMPLES / script, *arguments]
    ended = subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8")
    assert (ended.returncode, ended.stderr) == (0, "")
    return ended.stdout


def test_quickstart_finds_what_it_plants(tmp_path):
    explained = run("quickstart.py", tmp_path).splitlines()[-3:]
    assert {line.partition(":")[0] for line in explained} == {"row 10", "row 40", "row 200"}


def test_etl_repairs_the_wind_of_1048_mph(tmp_path):
    assert "The worst: wind_speed = 1048.4" in run("etl.py", tmp_path, "job")
    cleaned = pl.read_parquet(tmp_path / "job" / "cleaned")
    assert cleaned.height == pl.read_parquet(tmp_path / "job" / "raw" / "*.parquet").height - 2226
    assert cleaned["wind_speed"].max() < 60
    assert pl.read_csv(tmp_path / "job" / "outliers.csv").height < 0.01 * cleaned.height


def test_ledger_repairs_what_its_rules_settle_and_no_more(tmp_path):
    lines = [line.strip() for line in run("ledger.py", tmp_path).splitlines()]
    assert "paid_total = paid_principal + paid_interest + paid_late_fees" in lines
    assert "Row 10: paid_principal was 2981.85, then 2991.85, and is now 2981.85" in lines
    assert "Row 20: paid_interest was 493.63, then 4936.3, and is now 493.63" in lines
    assert "Row 30: paid_total was 1237.9, then 1247.9, and is now 1247.9" in lines
    assert lines[-1] == "Charged-off loans are unchanged: True"
