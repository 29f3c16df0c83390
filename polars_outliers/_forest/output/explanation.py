"""Why a cell was flagged: the range expected, the columns behind it, and a likely slip."""

import math
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import cache

import numpy as np
import polars as pl

from polars_outliers._arrays import Floats, Indices, Mask
from polars_outliers._edits import sides
from polars_outliers._forest.columns.encoding import Encoding
from polars_outliers._forest.columns.matrix import Matrix
from polars_outliers._forest.decide.flags import Flags
from polars_outliers._forest.decide.posterior import score_weight
from polars_outliers._forest.evidence.rules.kinds import Inequality
from polars_outliers._forest.learners.error_model import TOSS_UP
from polars_outliers._forest.learners.slips import COPY, PLACEHOLDER, SIGN, SWAP, undo
from polars_outliers._forest.output.display import number, printable, quoted, row_labels, texts
from polars_outliers._forest.output.drivers import drivers_of
from polars_outliers._forest.output.findings import Findings
from polars_outliers._frames import series_of

Account = tuple[list[str], str, float | None, float | None]  # of one flag

_ACCOUNT = {"drivers": list[str], "sentence": str, "low": float, "high": float}
_COLUMNS = ["row", "col", "observed", "low", "high", "drivers", "slip", "sentence", "score"]
_COLUMNS += ["probability", "replacement", "suggested", "kept_because", *sides(pl.String())]
_FAULTS = {
    "placeholder": "may stand for a missing value",
    "typo": "may be a typo",
    "variant": "is written otherwise elsewhere in its column",
    "encoding": "may have been decoded wrongly",
    "leading zeros": "may have lost leading zeros",
    "format": "is in a format that its column does not have",
    "day and month": "may have its day and month exchanged",
    "year": "may have the wrong year",
}
_NEIGHBOURS = "neighbours in time"


@np.errstate(all="ignore")
def explain(found: Findings, encoding: Encoding, n: int | None) -> pl.DataFrame:
    """Return the frame of `OutForestResult.explain`."""
    outliers, is_number = found.outliers[:n], found.is_number[:n]
    numbers = _of_numbers(found.on_numbers, encoding, outliers.filter(is_number))
    others = _of_others(found.on_others, outliers.filter(~is_number))
    accounts = [next(numbers if kind else others) for kind in is_number]
    table = outliers.hstack(pl.DataFrame(accounts, _ACCOUNT, orient="row")).select(_COLUMNS)
    reasons = " It was kept, as " + table["kept_because"] + "."
    sentences = table["sentence"] + reasons.fill_null("")
    if found.options.index:
        sentences = row_labels(found, table["row"]) + ": " + sentences
    return found.with_keys(table.with_columns(sentence=sentences))


def _shown_beside(found: Flags, outliers: pl.DataFrame) -> Callable[[str], list[str | None]]:
    """Return a look-up of any column, as its text in the row of each flag."""
    return cache(lambda name: texts(series_of(found.frame, name)[outliers["row"]]))


def _of_others(found: Flags, outliers: pl.DataFrame) -> Iterator[Account]:
    """Describe the first few flags on text, Booleans and dates."""
    schema, shown = found.frame.schema, _shown_beside(found, outliers)
    for at, cell in enumerate(outliers.rows(named=True)):
        name, slip = cell["col"], cell["slip"]
        old, new = (quoted(cell[side], schema[name]) for side in sides(schema[name]))
        named = {d: text for d in found.others.drivers[name] if (text := shown(d)[at])}
        fault = f"may be {printable(slip)}" if slip else "is unlikely"
        sentence = f"{printable(name)} is {old}, which {_FAULTS.get(slip, fault)}"
        if named:
            sentence += ", given " + " and ".join(f"{printable(d)} = {t}" for d, t in named.items())
        sentence += "." if new in (old, "null") else f". It may be {new}."
        yield list(named), sentence, None, None


def _of_numbers(found: Flags, encoding: Encoding, outliers: pl.DataFrame) -> Iterator[Account]:
    """Describe the first few flags on numbers."""
    scorer, shown, rules = found.scorer, _shown_beside(found, outliers), found.breaks.rulebook.rules
    columns, rows = (indices[: outliers.height] for indices in found.flagged)
    matrix, masked = found.cells.matrix(rows, scorer.domain), found.cells.masked[:, rows]
    # A flagged cell that is not masked was predicted from its rival, which is.
    masked = np.ascontiguousarray(masked & masked[columns, np.arange(len(rows))])
    facts: dict[int, tuple[float, float, list[str], Decimal]] = {}
    for column in np.unique(columns).tolist():
        places = np.flatnonzero(columns == column)
        ends = _expected_range(found, matrix, masked, column, places, rows[places])
        drivers = drivers_of(scorer, encoding, matrix, masked, column, places)
        written = found.written(column, rows[places])
        facts.update(zip(places, zip(*ends, drivers, written, strict=True), strict=True))
    for at, (name, slip) in enumerate(outliers["col", "slip"].rows()):
        (low, high, names, value), column, row = facts[at], columns[at], rows[at]
        named = {d: text for d in names if (text := shown(d)[at]) is not None}
        sentence = _sentence(name, float(value), low, high, named)
        names = [_NEIGHBOURS if driver == name else driver for driver in named]
        if found.cells.is_invalid[column, row]:
            names, fault = [], "fills other columns too"
            if found.validity.is_out_of_bounds(found.observed[at], column):
                (low, high), fault = found.validity.bounds[column], "is outside its bounds"
            sentence = f"{printable(name)} is {number(float(value), 12)}, which {fault}."
        elif (rule := found.belief.chosen.rules[at]) >= 0:
            names = [other for other in rules[rule].columns if other != name]
            (low, high), sentence = _by_rule(found, at, float(value))
        elif found.breaks.terms[column, row]:
            broken = zip(rules, found.breaks.rows, strict=True)
            text = next(r.text for r, where in broken if name in r.columns and row in where)
            sentence += f" It breaks the rule {printable(text)}."
        sentence += _slip_sentence(int(found.belief.chosen.causes[at]), slip, value)
        yield names, sentence, low, high


def _expected_range(
    found: Flags, matrix: Matrix, masked: Mask, column: int, at: Indices, rows: Indices
) -> Floats:
    """Return the possible values at which some cells of a column would just be flagged."""
    scorer = found.scorer
    cells = scorer.predict(matrix, np.full(len(at), column), at, masked)
    predicted, rmse = found.cells.predicted[column, rows], found.cells.rmse[column, rows]
    # `rmse` is the scale on the observed side; the other side has a scale of its own. The side is
    # that of the score: in a row of several suspects, the mean may lie across the value from it.
    cells = cells._replace(standardized=np.copysign(np.inf, cells.values - predicted))
    at_observed = scorer.scale(cells)[1]
    # Values at the ends get no weight, yet a cell that its weight alone flagged must be outside.
    weight = score_weight(found.belief.probability[at])
    weight[np.abs(found.cells.scores[column, rows]) <= weight * found.options.threshold] = 1
    width, ones = found.options.threshold * rmse * weight / at_observed, np.ones(len(at))
    below, above = (
        cells._replace(values=ones, standardized=end * ones) for end in (-np.inf, np.inf)
    )
    low, high = predicted + width * np.array([-scorer.scale(below)[1], scorer.scale(above)[1]])
    # A row past the reference data's limits shows that they were none.
    quantiles = scorer.calibration.quantiles[column]
    lowest = 0 if scorer.domain.floor[column, 0] > -np.inf else -np.inf
    lowest = quantiles[0] if quantiles[0] == quantiles[2] else lowest  # a point mass ends it
    highest = quantiles[-1] if quantiles[-1] == quantiles[-3] else np.inf
    floor = np.where(high > lowest, np.where(predicted >= lowest, lowest, min(lowest, 0)), -np.inf)
    ceiling = np.where(predicted <= highest, highest, np.inf)
    return np.array([np.maximum(low, floor), np.minimum(high, ceiling)])


def _sentence(name: str, observed: float, low: float, high: float, drivers: dict[str, str]) -> str:
    # Enough digits to show the range's width, and that the value lies outside it.
    gap = min((high - low) / 5, max(low - observed, observed - high))
    size = max(abs(low), abs(high)) / gap if gap > 0 else 1
    digits = min(max(math.ceil(math.log10(size)) + 1, 2), 15) if 0 < size < math.inf else 3
    expected = f"{number(low, digits)} to {number(high, digits)}"
    text = f"{printable(name)} is {number(observed, 12)}, but {expected} was expected"
    clauses = [
        f"its {_NEIGHBOURS}" if driver == name else f"{printable(driver)} = {value}"
        for driver, value in drivers.items()
    ]
    if clauses:
        text += " from " + " and ".join(filter(None, [", ".join(clauses[:-1]), clauses[-1]]))
    return f"{text}."


def _by_rule(found: Flags, index: int, observed: float) -> tuple[list[float], str]:
    """Return the range that a rule allows a flagged cell, and the sentence that names the rule."""
    line = found.belief.chosen.take(np.array([index]))
    rule, column = found.breaks.rulebook.rules[line.rules[0]], line.columns[0]
    text = f"{printable(found.names[column])} is {number(observed, 15)}, "
    if isinstance(rule.relation, Inequality):
        low, high = found.cells.values[rule.features, line.rows[0]]
        ends = [-math.inf, high] if column == rule.features[0] else [low, math.inf]
        text += f"which breaks the rule {printable(rule.text)}."
    else:
        ends = [line.values[0]] * 2
        text += f"but {number(ends[0], 15)} was expected from the rule {printable(rule.text)}."
    if found.belief.share[index] < TOSS_UP:
        text += " Another cell may be the wrong one, or the row an exception."
    return ends, text


def _slip_sentence(slip: int, label: str | None, value: Decimal) -> str:
    if label is None:
        return ""
    if slip == PLACEHOLDER:
        return f" {number(float(value), 12)} may stand for a missing value."
    if slip in (SWAP, COPY):
        return f" It may be {printable(label)}."
    cause = "the sign flipped" if slip == SIGN else f"the decimal point moved ({label})"
    return f" It may be {number(float(undo(slip, value)), 12)} with {cause}."
