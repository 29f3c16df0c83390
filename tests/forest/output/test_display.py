import io
import signal
import sys
import threading
import time
from html.parser import HTMLParser

import pytest

import polars_outliers as po
from polars_outliers import _progress
from polars_outliers._forest.learners import trees
from tests.tables import related, with_cells


def test_text_shows_the_count_and_the_worst_cell():
    result = with_cells(related(), 17, b=123.5).outliers.outforest(skip="g")
    lines = repr(result).splitlines()
    assert f"{result.outliers.height} of 2,400 cells flagged" in lines[0]
    assert lines[2] == "Not checked: g (in `skip`)"
    assert lines[4].split()[:3] == ["17", "b", "123.5"]


def test_summary():
    frame = with_cells(related(), 17, b=123.5)
    result = frame.outliers.outforest()
    row = result.summary().row(1, named=True)
    count = (result.outliers["col"] == "b").sum()
    expected = {
        "col": "b",
        "n_outliers": count,
        "share": count / 600,
        "rmse": 0.12,
        "r2": 0.985,
        "mean": frame["b"].mean(),
        "n_repaired": 1,
        "total_change": (result.cleaned["b"].sum() - frame["b"].sum()) / abs(frame["b"].sum()),
    }
    assert row == pytest.approx(expected, abs=0.01)


def test_names_stay_text():
    names = {"a": "<script>alert(1)</script>", "b": "\x1b[2J", "g": "<img src=x>&amp;"}
    result = with_cells(related(), 0, a=9.0).rename(names).outliers.outforest()
    parser, tags, text = HTMLParser(), set(), []
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), text.append
    parser.feed(result._repr_html_())
    assert tags == {"div", "p", "b", "br", "table", "tr", "th", "td"}
    assert names["a"] in text
    assert names["g"] in "".join(text)
    assert "\x1b" not in repr(result)


@pytest.mark.parametrize(
    ("terminal", "slow", "progress", "shown"),
    [
        (True, True, None, True),
        (True, False, None, False),
        (False, True, None, False),
        (True, True, False, False),
        (False, False, True, True),
    ],
)
def test_progress_shows_for_slow_work_that_is_watched(monkeypatch, terminal, slow, progress, shown):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(_progress, "_QUICK_SECONDS", 0 if slow else 1000)
    po.outforest(related(100), progress=progress)
    assert ("outforest" in stream.getvalue()) == shown


@pytest.fixture
def ctrl_c():
    """Handle SIGINT even in a background job, and restart system calls after it as Polars does."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.siginterrupt(signal.SIGINT, False)
    yield
    signal.signal(signal.SIGINT, before)


def test_ctrl_c_stops_a_fit_and_its_threads(monkeypatch, ctrl_c):
    grown, grow = [], trees.ForestBuilder.grow

    def interrupt_first(*args):
        forest = grow(*args)
        grown.append(forest)
        if grown[0] is forest:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.2)
        return forest

    monkeypatch.setattr(trees.ForestBuilder, "grow", interrupt_first)
    threads = set(threading.enumerate())
    with pytest.raises(KeyboardInterrupt):
        po.outforest(related(), n_folds=20, n_threads=2, progress=True)
    assert len(grown) < 10
    assert set(threading.enumerate()) <= threads
