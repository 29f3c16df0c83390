"""Writing reviewed repairs into a frame: all of them exactly, or none."""

from __future__ import annotations

import math
from decimal import Decimal, InvalidOperation
from fractions import Fraction

import numpy as np
import polars as pl

from polars_outliers._frames import (
    Columns,
    Frame,
    FrameT,
    column,
    require_columns,
    schema_of,
    selected_names,
    series_of,
    unused_name,
    with_series,
)
from polars_outliers._keys import find_rows, label
from polars_outliers._types import FLOAT_DIGITS, FLOAT_INTEGERS, to_floats

_AS_TEXT = "give it as text, as `pl.read_csv(..., infer_schema=False)` does"


def apply_repairs(frame: FrameT, repairs: Frame, *, index: Columns | None = None) -> FrameT:
    """Write the `suggested` value of each row of `repairs` into its cell.

    A LazyFrame is not read until the result is collected. Its keys and repaired columns are then
    held in memory and verified first, and the rest streams.

    Parameters
    ----------
    frame
        The data that was checked. With `index`, its rows may be in any order.
    repairs
        A result's `outliers`, filtered or edited, perhaps read back from CSV. It needs `col`,
        `observed`, `suggested`, and the keys or `row`. A null in `suggested` writes null.
    index
        The key columns that tell the rows apart. Without them, rows are found by `row`.

    Raises
    ------
    ValueError
        If keys are not unique, a cell is absent, repaired twice or no longer holds `observed`, or
        a value would have to be rounded.

    Examples
    --------
    >>> import polars_outliers as po
    >>> frame = pl.DataFrame({"id": ["a", "b"], "kg": [4.49, 51.0]})
    >>> repairs = pl.DataFrame({"id": "a", "col": "kg", "observed": 4.49, "suggested": 44.9})
    >>> po.apply_repairs(frame, repairs, index="id").rows()
    [('a', 44.9), ('b', 51.0)]
    """
    schema = schema_of(frame)
    keys: list[str] = [] if index is None else selected_names("index", index, schema)
    needed = [*(keys or ["row"]), "col", "observed", "suggested"]
    require_columns(schema_of(repairs, "repairs"), needed, "`repairs`")
    table = repairs.collect() if isinstance(repairs, pl.LazyFrame) else repairs
    table = with_series(table, {"col": series_of(table, "col").cast(pl.String)})
    names = table.get_column("col").unique(maintain_order=True).to_list()
    require_columns(schema, names, "a repair")
    for name in names:
        if name in keys:
            raise ValueError(f"{name!r} is in `index`, so it cannot be repaired")
        if not schema[name].is_numeric():
            raise TypeError(f"only numbers can be repaired, but {name!r} is {schema[name]}")
    if not names:
        return frame.clone()
    if isinstance(frame, pl.DataFrame):
        return _apply(frame, table, keys)[0]
    return _apply_lazily(frame, table, keys, names)


def _apply(
    frame: pl.DataFrame, repairs: pl.DataFrame, keys: list[str]
) -> tuple[pl.DataFrame, pl.Series]:
    """Return the repaired frame, and the row of each repair."""
    wanted = {key: series_of(repairs, key) for key in keys or ["row"]}
    own = {key: series_of(frame, key) for key in keys}
    rows = find_rows(own or {"row": pl.Series(np.arange(frame.height))}, wanted)
    cells = pl.DataFrame(
        [rows.alias("row"), *map(repairs.get_column, ("col", "observed", "suggested"))]
    )
    changed = {}
    for (name,), part in cells.with_row_index().partition_by("col", as_dict=True).items():
        series = series_of(frame, name)
        try:
            values = _new_values(series.gather(part["row"]), part)
        except _CellError as error:
            which, problem = error.args
            place = label(wanted, part[which, "index"])
            raise ValueError(f"cannot repair {name!r} at {place}: {problem}") from None
        changed[name] = series.scatter(part["row"], values)
    return with_series(frame, changed), rows


def _apply_lazily(
    frame: pl.LazyFrame, repairs: pl.DataFrame, keys: list[str], names: list[str]
) -> pl.LazyFrame:
    """Join the repaired rows on. A join takes in all of them before it lets any row through."""
    schema = frame.collect_schema()
    row = unused_name("row", schema)
    numbered, on = (frame, keys) if keys else (frame.with_row_index(row), [row])
    # The join's columns go by number, so that no name of the user's can clash.
    numbers = {name: str(i) for i, name in enumerate(numbered.collect_schema())}
    part = numbered.select(column(name) for name in [*on, *names])

    def repaired_rows(whole: pl.DataFrame) -> pl.DataFrame:
        repaired, rows = _apply(whole, repairs, keys)
        return repaired[rows.unique()]

    edits = part.map_batches(
        repaired_rows, predicate_pushdown=False, projection_pushdown=False, slice_pushdown=False
    )
    joined = numbered.rename(numbers).join(
        edits.rename(numbers, strict=False).with_columns(edited=True),
        [numbers[name] for name in on],
        "left",
        suffix=" new",
        nulls_equal=True,
        maintain_order="left",
    )
    new = {n: pl.when("edited").then(f"{numbers[n]} new").otherwise(numbers[n]) for n in names}
    return joined.select(new.get(name, pl.col(numbers[name])).alias(name) for name in schema)


class _CellError(Exception):
    """Holds which of a column's repairs is refused, and why."""


def _new_values(held: pl.Series, repairs: pl.DataFrame) -> pl.Series:
    """Verify one column's repairs against the values that it holds, and return the new ones."""
    if (twice := repairs["row"].is_duplicated()).any():
        raise _CellError(twice.arg_true()[0], "`repairs` has it more than once")
    if _is_plain(held, repairs["observed"], repairs["suggested"]):
        return repairs["suggested"].cast(held.dtype)
    convert = _float_for if held.dtype.is_float() else _exact_for
    cells = zip(held, to_floats(held), repairs["observed"], repairs["suggested"], strict=True)
    values = []
    for which, (value, as_float, observed, suggested) in enumerate(cells):
        try:
            _verify(value, as_float, _parsed(observed), held.dtype)
            suggested = _parsed(suggested)
            values.append(None if suggested is None else convert(suggested, held.dtype))
        except ValueError as error:
            raise _CellError(which, error) from None
    return pl.Series(values, dtype=held.dtype)


def _is_plain(held: pl.Series, observed: pl.Series, suggested: pl.Series) -> bool:
    """Tell whether all cells are unchanged, and all values pass between the types as they are."""
    if not observed.dtype == suggested.dtype == pl.Float64 or held.dtype.is_decimal():
        return False
    given = pl.concat([observed, suggested])
    if held.dtype.is_integer() and (given.abs() >= 10.0**FLOAT_DIGITS).any():
        return False
    typed = given.cast(held.dtype, strict=False)
    return typed.cast(pl.Float64).equals(given) and typed.head(len(held)).equals(held)


Number = int | float | Decimal


def _parsed(given: object) -> Number | None:
    """Read text exactly. A reader leaves a column as text if any cell is, or if all are empty."""
    if given is None or (isinstance(given, Number) and not isinstance(given, bool)):
        return given
    try:
        return Decimal(text) if (text := str(given).strip()) else None
    except InvalidOperation:
        raise ValueError(f"{given!r} is not a number") from None


def _verify(
    value: Number | None, as_float: float, observed: Number | None, dtype: pl.DataType
) -> None:
    """Raise unless a cell still holds `observed`."""
    if value is None or observed is None:
        is_same = value is observed
    elif dtype.is_float():
        nearest = _nearest_float(observed, dtype)
        is_same = value == nearest or (math.isnan(value) and math.isnan(nearest))
    else:
        is_same = value == observed or float(observed) in (as_float, float(value))
        if is_same and value not in (observed, Decimal(repr(float(value)))):
            raise ValueError(f"it holds {value}, which a Float64 cannot; in `observed`, {_AS_TEXT}")
    if not is_same:
        now, then = ("null" if number is None else number for number in (value, observed))
        raise ValueError(f"it has changed, and holds {now} where {then} was observed")


@np.errstate(over="ignore")
def _nearest_float(number: Number, dtype: pl.DataType) -> float:
    return float(np.dtype(str(dtype).lower()).type(float(number)))


def _float_for(number: Number, dtype: pl.DataType) -> float:
    nearest = _nearest_float(number, dtype)
    is_whole = not isinstance(number, float) and Decimal(number).as_tuple().exponent == 0
    if (np.isinf(nearest) or is_whole) and nearest != number:
        raise ValueError(f"{dtype} cannot hold {number}")
    return nearest


def _exact_for(number: Number, dtype: pl.DataType) -> int | Decimal:
    """Return the number as an integer or Decimal of this type. A float means what it prints as."""
    exact = Decimal(str(number))
    if isinstance(dtype, pl.Decimal):
        scale, highest = dtype.scale, 10 ** (dtype.precision or 38) - 1
        lowest = -highest
    else:
        bits, is_signed = int(str(dtype).partition("Int")[2]), dtype.is_signed_integer()
        scale, lowest, highest = 0, -(2 ** (bits - 1)) * is_signed, 2 ** (bits - is_signed) - 1
    # The size is bounded first, as "1e999999999" would take minutes to write out.
    is_plain = exact.is_finite() and (not exact or abs(exact.adjusted()) < 40)
    steps = Fraction(exact) * 10**scale if is_plain else Fraction(1, 2)
    if steps.denominator != 1 or not lowest <= steps <= highest:
        raise ValueError(f"{dtype} cannot hold {number}")
    if isinstance(number, float) and np.spacing(abs(number)) > 10.0**-scale:
        n_digits = len(exact.normalize().as_tuple().digits)
        if n_digits > FLOAT_DIGITS or abs(number) >= FLOAT_INTEGERS:
            raise ValueError(f"as a Float64, {number} may have been rounded; {_AS_TEXT}")
    return Decimal(f"{steps}e-{scale}") if dtype.is_decimal() else int(steps)
