"""Decimals held as floats, restated in whole units so that rounding error breaks no tie.

A group is restated when most of its values are short decimals. It is left exactly as it is when
restating would blur real differences. Each group is judged alone, so `by` equals `over`.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from polars_outliers._arrays import Array, edges_of, ranges, slices
from polars_outliers._threads import run_all

AS_IS = -1000  # in place of a number of decimal places: the value or group is not restated
_ANY = AS_IS + 1  # zero fits every unit

_CHUNK = 1 << 15
_PROBES = 16
_FULL_DIGITS = 15  # what a Float64 always holds
_ROUNDING = 2.0**-50
# The significant digits tried. The last form must match exactly, the others within a tolerance.
_FORMS = np.array([[4], [8], [12], [_FULL_DIGITS]], np.int16)
_TOLERANCES = np.array([[1e-9], [1e-11], [_ROUNDING]])
_FLOAT32_FORMS = np.array([[6]], np.int16)
_MAX_INHERITED = 1e-7  # absolute; more would take the cents of 1,000,000,000.25 for noise

_MAX_PLACES = 400
_PLACES = np.arange(-_MAX_PLACES, _MAX_PLACES + 1)
_TENS = np.array([float(f"1e{power}") for power in range(309)])
_TIMES, _OVER = _TENS[_PLACES.clip(0, 308)], _TENS[(-_PLACES).clip(0, 308)]
_TIMES_MORE = _TENS[(_PLACES - 308).clip(0)] / _TENS[(-_PLACES - 308).clip(0)]


def move_point(values: Array, places: Array) -> Array:
    """Return `values * 10**places`, rounded only once for up to 22 places."""
    index = np.add(places, _MAX_PLACES, dtype=np.intp)
    moved: Array = values * _TIMES.take(index, mode="clip")
    if np.count_nonzero((places < 0) | (places > 308)):
        moved /= _OVER.take(index, mode="clip")
        moved *= _TIMES_MORE.take(index, mode="clip")
    return moved


@dataclass(frozen=True)
class Reading:
    """Values as `digits / 10**places`. One that is no decimal has `places == AS_IS`.

    `full` marks those that need all the digits of their type, and so may be decimals by chance.
    """

    digits: Array
    places: Array
    full: Array

    def in_units(self, values: Array, places: Array) -> Array:
        """Return the values in units of `10**-places`; where that is `AS_IS`, unchanged."""
        is_decimal = (self.places > _ANY) & (places != AS_IS)
        places = np.where(places == AS_IS, 0, places)
        return move_point(
            np.where(is_decimal, self.digits, values), places - self.places * is_decimal
        )


def read_decimals(values: Array, *, float32: bool) -> Reading:
    """Find the short decimal, if any, that each value stands for."""
    size = np.abs(values)
    forms = _FLOAT32_FORMS if float32 else _FORMS
    leading = np.floor(np.log10(np.maximum(size, 5e-324))).astype(np.int16)
    tried = forms - 1 - leading
    scaled = move_point(values, tried[-1]) / _TENS[forms[-1] - forms]
    rounded = np.rint(scaled)
    back = move_point(rounded[-1], -tried[-1])
    full = (back.astype(np.float32) if float32 else back) == values
    digits, places = rounded[-1], np.where(full, tried[-1], np.int16(AS_IS))
    short = np.abs(scaled[:-1] - rounded[:-1]) / np.abs(scaled[:-1])
    if not float32 and np.count_nonzero(short <= _TOLERANCES):
        fits = short <= np.minimum(_TOLERANCES, _max_noise(values, size))
        for form in reversed(range(len(fits))):
            digits = np.where(fits[form], rounded[form], digits)
            places = np.where(fits[form], tried[form], places)
        full &= ~fits.any(axis=0)
    if np.count_nonzero(is_whole := np.rint(values) == values):
        is_whole &= size < (2**24 if float32 else 2**53)
        digits, full = np.where(is_whole, values, digits), full & ~is_whole
        places = np.where(is_whole, np.int16(_ANY) * (values == 0), places)
    return Reading(digits, places, full)


def _max_noise(values: Array, size: Array) -> Array:
    """Return the relative error that arithmetic could have left in these values.

    A difference such as 1000.3 - 1000.1 carries the error of its operands, and ends in zero bits.
    """
    bits = values.view(np.int64) | 2**52
    inherited = np.minimum((bits & -bits) * _ROUNDING, _MAX_INHERITED / size)
    # From here to 2**53, the last bits are the quarters and halves of ordinary numbers.
    noise: Array = np.maximum(inherited, _ROUNDING) * ((size <= 2**40) | (size >= 2**53))
    return noise


def restate(ordered: Array, edges: Array, n_threads: int, *, float32: bool) -> Array:
    """Put the decimal groups of sorted values in whole units, in place; return their places."""
    places = np.full(len(edges) - 1, AS_IS, np.int16)
    cuts = edges.searchsorted([rows.start for rows in slices(len(ordered), 4 * _CHUNK)])
    batches = [slice(*ends) for ends in pairwise(sorted({*cuts.tolist(), len(places)}))]
    inner_threads = max(1, n_threads // len(batches))

    def restate_batch(groups: slice) -> None:
        starts = edges[groups]
        sizes = edges[1:][groups] - starts
        if not np.count_nonzero(likely := _look_decimal(ordered, starts, sizes, float32)):
            return
        starts, sizes = starts[likely], sizes[likely]
        rows = slice(starts[0], starts[-1] + sizes[-1]) if likely.all() else ranges(starts, sizes)
        places[groups][likely], ordered[rows] = _restate(
            ordered[rows], edges_of(sizes), float32, inner_threads
        )

    run_all(restate_batch, batches, n_threads)
    return places


def _look_decimal(values: Array, starts: Array, sizes: Array, float32: bool) -> Array:
    """Judge each group by a few evenly spread values, to spare measured data the full reading."""
    counts = np.minimum((sizes + 2) // 3, _PROBES)
    firsts, steps = np.add.accumulate(counts) - counts, sizes // counts
    rows = (starts + steps // 2 - firsts * steps).repeat(counts)
    rows += np.arange(len(rows)) * steps.repeat(counts)
    is_decimal = read_decimals(values[rows], float32=float32).places != AS_IS
    likely: Array = 3 * np.add.reduceat(is_decimal, firsts) >= counts
    return likely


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
    readings = run_all(lambda rows: read_decimals(values[rows], float32=float32), chunks, n_threads)
    own = np.concatenate([reading.places for reading in readings])

    # Values that need every digit count only where no value of the group contradicts them.
    doubted = np.logical_or.reduceat(own == AS_IS, starts).repeat(counts)
    own[doubted & np.concatenate([reading.full for reading in readings])] = AS_IS
    votes = np.add.reduceat((own > _ANY).view(np.int8) - (own == AS_IS), starts, dtype=np.intp)
    lower, upper = (ordered[edges[:-1] + np.diff(edges) * quarter // 4] for quarter in (1, 3))
    typical = np.maximum(-lower, upper)
    finest = _FULL_DIGITS - 1 - np.floor(np.log10(np.where(typical > 0, typical, 1e-300)))
    needed = np.maximum.reduceat(own, starts)
    places: Array = np.minimum(needed, np.maximum(finest, 0)).astype(np.int16)
    places[votes <= 0] = AS_IS
    # Noise is far smaller than the unit and, beside values that are no decimals, than the spread.
    spread = np.where(doubted[starts], values[starts + counts - 1] - values[starts], np.inf)
    max_noise = np.minimum(1e-3, 1e-6 * move_point(spread, places)).astype(np.float32)
    each_places, each_noise = places.repeat(counts), max_noise.repeat(counts)
    units, harmed = np.empty_like(values), np.empty(len(values), bool)
    rounding = 2.0**-23 if float32 else _ROUNDING

    def convert(index: int) -> None:
        rows = chunks[index]
        reading = Reading(readings[index].digits, own[rows], readings[index].full)
        units[rows] = restated = reading.in_units(values[rows], each_places[rows])
        noise = np.abs(restated - move_point(values[rows], each_places[rows]))
        harmed[rows] = ~(noise <= np.maximum(each_noise[rows], rounding * np.abs(restated)))
        harmed[rows] |= np.isinf(restated) | ((np.abs(restated) < 1e-300) & (values[rows] != 0))

    run_all(convert, range(len(chunks)), n_threads)
    readings.clear()
    # Values that stay fractions or grow past 2**53 are rounded, which matters in a tight cluster.
    inexact = ((own == AS_IS) | (own > each_places) | (np.abs(units) > 2**53)) & (each_places != 0)
    pairs = np.flatnonzero(inexact[1:] & inexact[:-1])
    blurred = units[1:] < units[:-1]
    blurred[pairs] |= values[pairs + 1] - values[pairs] < 1e-7 * np.abs(values[pairs])
    blurred[starts[1:] - 1] = False
    harmed[1:] |= blurred
    places[np.logical_or.reduceat(harmed, starts)] = AS_IS
    np.copyto(units, values, where=(places == AS_IS).repeat(counts))
    return places, units.repeat(copies)
