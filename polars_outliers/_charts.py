"""What all charts share. The chart modules alone use Altair, and are imported on first use."""

import re

import polars as pl
import polars.selectors as cs

try:
    import altair as alt
except ImportError as error:
    message = (
        "charts need Altair: run `pip install altair`, or install this package with its extra, "
        "`pip install 'polars-outliers[plot]'`"
    )
    raise ImportError(message) from error

__all__ = ["GUIDE", "ORDINARY", "OUTLIER", "WIDTH", "alt", "safe_text", "start_chart"]

ORDINARY, OUTLIER, GUIDE = "#4c78a8", "#d62728", "#666666"
WIDTH = 560


def safe_text(text: str) -> str:
    """Keep a user's text from ending the script element that Altair writes a chart into.

    A word joiner after `<` is invisible, and HTML no longer sees a tag or a comment.
    """
    return re.sub(r"<(?=[/!])", "<\u2060", text)


def start_chart(frame: pl.DataFrame) -> alt.Chart:
    """Start a chart. JSON has no infinity or NaN, so those become null."""
    finite = frame.with_columns(pl.when(cs.float().is_finite()).then(cs.float()).name.keep())
    return alt.Chart(finite.with_columns(cs.string().map_elements(safe_text, pl.String)))
