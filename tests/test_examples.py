import runpy
import subprocess
import sys
from pathlib import Path

import openpyxl
import polars as pl
import pytest

EXAMPLES = Path(__file__).parents[1] / "docs" / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    """Run a script in this process, which has its imports; return its output and exit status."""

    def run(script, *arguments):
        monkeypatch.setattr(sys, "argv", [script, *arguments])
        status = None
        try:
            runpy.run_path(str(EXAMPLES / script), run_name="__main__")
        except SystemExit as ending:
            status = ending.code
        printed, errors = capfd.readouterr()
        assert errors == ""
        return printed, status

    monkeypatch.chdir(tmp_path)
    return run


def test_quickstart_finds_what_it_plants(tmp_path):
    command = [sys.executable, EXAMPLES / "quickstart.py"]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8")
    assert (ended.returncode, ended.stderr) == (0, "")
    explained = ended.stdout.splitlines()[-3:]
    assert {line.partition(":")[0] for line in explained} == {"row 10", "row 40", "row 200"}


def test_etl_repairs_the_wind_of_1048_mph_and_stops_at_the_change_of_unit(run, tmp_path):
    printed, failure = run("etl.py", "job")
    assert "Repaired wind_speed = 1048.36 at EWR, 12 Feb 08:00" in printed
    assert "13.parquet: 'pressure' is about 34 times smaller" in failure
    cleaned = pl.read_parquet(tmp_path / "job" / "cleaned")
    assert cleaned.height == 3 * 72
    assert cleaned["wind_speed"].max() < 60
    audit = pl.read_csv(tmp_path / "job" / "audit.csv")
    assert audit.filter("repaired").select("origin", "col").rows() == [("EWR", "wind_speed")]
    assert pl.read_parquet(tmp_path / "job" / "reviewed")["wind_speed"].max() > 1000
    book = openpyxl.load_workbook(workbook := tmp_path / "job" / "review" / "2013-02-12.xlsx")
    book.active["F2"] = "null"
    book.save(workbook)
    assert run("etl.py", "job")[1] == failure
    assert pl.read_parquet(tmp_path / "job" / "reviewed")["wind_speed"].max() < 60


def test_ledger_repairs_what_its_rules_settle_and_no_more(run):
    printed, failure = run("ledger.py")
    assert failure is None
    lines = [line.strip() for line in printed.splitlines()]
    assert "paid_total = paid_principal + paid_interest + paid_late_fees" in lines
    assert "Row 10: paid_principal was 2981.85, then 2991.85, and is now 2981.85" in lines
    assert "Row 20: paid_interest was 493.63, then 4936.3, and is now 493.63" in lines
    assert "Row 30: paid_total was 1237.9, then 1247.9, and is now 1247.9" in lines
    assert lines[-1] == "Charged-off loans are unchanged: True"


def test_series_blames_the_glitch_and_not_the_hours_around_it(run):
    printed, failure = run("series.py")
    assert failure is None
    assert "JFK, 09 May 02:00: temp is 13.1, but" in printed
    hours = [line.strip("│ ").split("┆")[2:] for line in printed.splitlines()[-6:-1]]
    temp, score, cleaned = zip(*(map(float, cells) for cells in hours), strict=True)
    assert [abs(size) > 3 for size in score] == [False, False, True, False, False]
    assert (cleaned[:2], cleaned[3:]) == (temp[:2], temp[3:])
    assert 53 < cleaned[2] < 61
