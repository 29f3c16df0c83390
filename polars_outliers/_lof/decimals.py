"""Decimals held as floats, restated in whole units so that rounding error breaks no tie.

A group is restated when most of its values are short decimals. It is left exactly as it is when
restating would blur real differences. Each group is judged alone, so `by` equals `over`.
"""

import numpy as np

from polars_outliers._arrays import Array, edges_of, group_slices, pick, ranges, slices
from polars_outliers._threads import run_all

AS_IS = -1000  # in place of a number of decimal places: the value or group is not restated
_ANY = AS_IS + 1  # zero fits every unit

_CHUNK = 1 << 15
_PROBES = 16
_FULL_DIGITS, _FLOAT32_DIGITS = 15, 6  # what each type always holds
_ROUNDING = 2.0**-50
# All digits must match exactly. These fewer are tried too, each within a relative tolerance.
_SHORT_FORMS = np.array([[4], [8], [12]], np.int16)
_TOLERANCES = np.array([[1e-9], [1e-11], [_ROUNDING]])
_SHORTENINGS = 10.0 ** (_FULL_DIGITS - _SHORT_FORMS)
_MAX_INHERITED = 1e-7  # absolute; more would take the cents of 1,000,000,000.25 for noise

# 10**places is `times / over * more`, as 1e-5 is inexact and 1e309 infinite. Of shape (3, 801).
_MAX_PLACES = 400
_TENS = np.array([float(f"1e{power}") for power in range(309)])
_TIMES, _MORE = pick(_TENS, np.arange(-_MAX_PLACES, _MAX_PLACES + 1) - np.array([[0], [308]]))
_FACTORS = np.array([_TIMES, _TIMES[::-1], _MORE / _MORE[::-1]])


def _move_point(values: Array, places: Array) -> Array:
    """Return `values * 10**places`, rounded only once for up to 22 places."""
    index = np.add(places, _MAX_PLACES, dtype=np.intp)
    moved: Array = values * pick(_TIMES, index)
    if np.count_nonzero((places < 0) | (places > 308)):
        moved = moved / pick(_FACTORS[1], index) * pick(_FACTORS[2], index)
    return moved


def to_units(values: Array, places: Array, float32: bool) -> Array:
    """Return the values in units of `10**-places`; where that is `AS_IS`, unchanged."""
    digits, digit_places, _ = _read(values, float32)
    return _in_units(values, digits, digit_places, places)


def _in_units(values: Array, digits: Array, digit_places: Array, places: Array) -> Array:
    is_decimal = (digit_places > _ANY) & (places != AS_IS)
    places = np.where(places == AS_IS, 0, places)
    return _move_point(np.where(is_decimal, digits, values), places - digit_places * is_decimal)


def _read(values: Array, float32: bool) -> tuple[Array, Array, Array]:
    """Find the short decimal, `digits / 10**places`, that each value stands for, or `AS_IS`.

    The third result marks those that need all the digits of their type: decimals maybe by chance.
    """
    size = np.abs(values)
    leading = np.floor(np.log10(np.maximum(size, 5e-324))).astype(np.int16)
    finest = (_FLOAT32_DIGITS if float32 else _FULL_DIGITS) - 1 - leading
    times, over, more = map(pick, _FACTORS, [np.add(finest, _MAX_PLACES, dtype=np.intp)] * 3)
    digits = np.rint(scaled := values * times / over * more)
    back = digits * over / times / more
    full = (back.astype(np.float32) if float32 else back) == values
    places = np.where(full, finest, np.int16(AS_IS))
    if not float32:
        rounded = np.rint(scaled := scaled / _SHORTENINGS)
        errors = np.abs((scaled - rounded) / scaled)
        if np.count_nonzero(errors <= _TOLERANCES):
            fits = errors <= np.minimum(_TOLERANCES, _max_noise(values, size))
            for form in np.flatnonzero(fits.any(axis=1))[::-1]:
                digits = np.where(fits[form], rounded[form], digits)
                places = np.where(fits[form], _SHORT_FORMS[form] - 1 - leading, places)
            full &= ~fits.any(axis=0)
    if np.count_nonzero(is_whole := np.rint(values) == values):
        is_whole &= size < (2**24 if float32 else 2**53)
        digits, full = np.where(is_whole, values, digits), full & ~is_whole
        places = np.where(is_whole, np.int16(_ANY) * (values == 0), places)
    return digits, places, full


def _max_noise(values: Array, size: Array) -> Array:
    """Return the relative error that arithmetic could have left in these values.

    A difference such as 1000.3 - 1000.1 carries the error of its operands, and ends in zero bits.
    """
    bits = values.view(np.int64) | 2**52
    inherited = np.minimum((bits & -bits) * _ROUNDING, _MAX_INHERITED / size)
    # From here to 2**53, the last bits are the quarters and halves of ordinary numbers.
    return np.asarray(np.maximum(inherited, _ROUNDING) * ((size <= 2**40) | (size >= 2**53)))


def restate(ordered: Array, edges: Array, places: Array, float32: bool, n_threads: int) -> None:
    """Put the decimal groups of sorted values in whole units, in place, and fill in `places`."""
    batches = group_slices(edges, 4 * _CHUNK)
    inner_threads = max(1, n_threads // len(batches))

    def restate_batch(groups: slice) -> None:
        starts = edges[groups]
        sizes = edges[1:][groups] - starts
        if not np.count_nonzero(likely := _look_decimal(ordered, starts, sizes, float32)):
            return
        starts, sizes = starts[likely], sizes[likely]
        rows = slice(starts[0], starts[-1] + sizes[-1]) if likely.all() else ranges(starts, sizes)
        restated = _restate(ordered[rows], edges_of(sizes), float32, inner_threads)
        places[groups][likely], ordered[rows] = restated

    run_all(restate_batch, batches, n_threads)


def _look_decimal(values: Array, starts: Array, sizes: Array, float32: bool) -> Array:
    """Judge each group by a few evenly spread values, to spare measured data the full reading."""
    counts = np.minimum((sizes + 2) // 3, _PROBES)
    steps = sizes // counts
    if len(sizes) == 1:  # the same rows, in fewer calls
        firsts = np.zeros(1, int)
        probes = values[starts[0] + steps[0] // 2 :: steps[0]][: counts[0]]
    else:
        firsts = np.add.accumulate(counts) - counts
        rows = (starts + steps // 2 - firsts * steps).repeat(counts)
        probes = values[rows + np.arange(len(rows)) * steps.repeat(counts)]
    return np.asarray(3 * np.add.reduceat(_read(probes, float32)[1] != AS_IS, firsts) >= counts)


def _restate(ordered: Array, edges: Array, float32: bool, n_threads: int) -> tuple[Array, Array]:
    """Return the places of each group, and the values in those units."""
    is_new = np.append(True, ordered[1:] != ordered[:-1])
    is_new[edges[:-1]] = True
    run_starts = np.flatnonzero(is_new)
    values, starts = ordered[run_starts], run_starts.searchsorted(edges[:-1])
    copies = np.diff(run_starts, append=len(ordered)).astype(np.uint32)
    del run_starts
    counts = np.diff(starts, append=len(values))
    chunks = slices(len(values), _CHUNK)
    digits, full = np.empty_like(values), np.empty(len(values), bool)
    needs = np.empty(len(values), np.int16)  # the places of each distinct value

    def read(rows: slice) -> None:
        digits[rows], needs[rows], full[rows] = _read(values[rows], float32)

    run_all(read, chunks, n_threads)
    # Values that need every digit count only where no value of the group contradicts them.
    doubted = np.logical_or.reduceat(needs == AS_IS, starts).repeat(counts)
    needs[doubted & full] = AS_IS
    votes = np.add.reduceat((needs > _ANY).view(np.int8) - (needs == AS_IS), starts, dtype=np.intp)
    lower, upper = (ordered[edges[:-1] + np.diff(edges) * quarter // 4] for quarter in (1, 3))
    typical = np.maximum(-lower, upper)
    finest = _FULL_DIGITS - 1 - np.floor(np.log10(np.where(typical > 0, typical, 1e-300)))
    places = np.minimum(np.maximum.reduceat(needs, starts), np.maximum(finest, 0)).astype(np.int16)
    places[votes <= 0] = AS_IS
    # Noise is far smaller than the unit and, beside values that are no decimals, than the spread.
    spread = np.where(doubted[starts], values[starts + counts - 1] - values[starts], np.inf)
    max_noise = np.minimum(1e-3, 1e-6 * _move_point(spread, places)).astype(np.float32)
    each_places, each_noise = places.repeat(counts), max_noise.repeat(counts)
    units, harmed = digits, full  # each chunk overwrites what it no longer needs
    rounding = 2.0**-23 if float32 else _ROUNDING

    def convert(rows: slice) -> None:
        units[rows] = moved = _in_units(values[rows], digits[rows], needs[rows], each_places[rows])
        size, noise = np.abs(moved), moved - _move_point(values[rows], each_places[rows])
        harmed[rows] = ~(np.abs(noise) <= np.maximum(each_noise[rows], rounding * size))
        harmed[rows] |= (size == np.inf) | ((size < 1e-300) & (values[rows] != 0))

    run_all(convert, chunks, n_threads)
    # Values that stay fractions or grow past 2**53 are rounded, which matters in a tight cluster.
    inexact = (needs == AS_IS) | (needs > each_places) | (np.abs(units) > 2**53)
    inexact &= each_places != 0
    pairs = np.flatnonzero(inexact[1:] & inexact[:-1])
    blurred = units[1:] < units[:-1]
    blurred[pairs] |= values[pairs + 1] - values[pairs] < 1e-7 * np.abs(values[pairs])
    blurred[starts[1:] - 1] = False
    harmed[1:] |= blurred
    places[np.logical_or.reduceat(harmed, starts)] = AS_IS
    np.copyto(units, values, where=(places == AS_IS).repeat(counts))
    return places, units.repeat(copies)
