"""Decimals held as floats, restated in whole units so that rounding error breaks no tie.

A group is restated when most of its values are short decimals. It is left exactly as it is when
restating would blur real differences. Each group is judged alone, so `by` equals `over`.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from polars_outliers._arrays import Array, edges_of, ranges, slices
from polars_outliers._threads import run_all

AS_IS = -1000  # in place of a number of decimal places: the value or group is not restated
_ANY = AS_IS + 1  # zero fits every unit

_CHUNK = 1 << 15
_PROBES = 16
_FULL_DIGITS = 15  # what a Float64 always holds
_FLOAT32_DIGITS = 6
# Significant digits tried, and how far from such a decimal, relatively, arithmetic may leave a value.
_ROUNDING = 2.0**-50
_SHORT_FORMS = ((4, 1e-9), (8, 1e-11), (12, _ROUNDING))
_MOST_INHERITED = 1e-7  # absolute; more would take the cents of 1,000,000,000.25 for noise

_MOST_PLACES = 400
_PLACES = np.arange(-_MOST_PLACES, _MOST_PLACES + 1)
_TENS = np.array([float(f"1e{power}") for power in range(309)])
_TIMES, _OVER = _TENS[_PLACES.clip(0, 308)], _TENS[(-_PLACES).clip(0, 308)]
_TIMES_MORE = _TENS[(_PLACES - 308).clip(0)] / _TENS[(-_PLACES - 308).clip(0)]


def move_point(values: Array, places: Array) -> Array:
    """Return `values * 10**places`, rounded only once for up to 22 places."""
    index = places + _MOST_PLACES
    moved: Array = values * _TIMES.take(index, mode="clip") / _OVER.take(index, mode="clip")
    if np.abs(places).max(initial=0) > 308:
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
    is_whole = (np.rint(values) == values) & (size < (2**24 if float32 else 2**53))
    digits, full = values.copy(), np.zeros(len(values), bool)
    places = np.where(is_whole, np.where(values == 0, _ANY, 0), AS_IS).astype(np.int16)
    rows = np.flatnonzero(~is_whole)
    rest = values[rows]
    leading = np.floor(np.log10(size[rows])).astype(np.intp)
    last_form = (_FLOAT32_DIGITS if float32 else _FULL_DIGITS, 0.0)
    for n_digits, tolerance in (last_form,) if float32 else (*_SHORT_FORMS, last_form):
        if not len(rows):
            break
        tried = n_digits - 1 - leading
        scaled = move_point(rest, tried)
        rounded = np.rint(scaled)
        if tolerance:
            fits = np.flatnonzero(np.abs(scaled - rounded) <= tolerance * np.abs(scaled))
            error = np.abs(1 - rounded[fits] / scaled[fits])
            inherited = np.minimum(16 * _last_bit(rest[fits]), _MOST_INHERITED / np.abs(rest[fits]))
            # From here to 2**53, the last bits are the quarters and halves of ordinary numbers.
            coarse = (np.abs(rest[fits]) > 2**40) & (np.abs(rest[fits]) < 2**53)
            fits = fits[error <= np.maximum(inherited, _ROUNDING) * ~coarse]
        else:
            back = move_point(rounded, -tried)
            fits = np.flatnonzero((back.astype(np.float32) if float32 else back) == rest)
            full[rows[fits]] = True
        if len(fits):
            digits[rows[fits]], places[rows[fits]] = rounded[fits], tried[fits]
            left = np.flatnonzero(places[rows] == AS_IS)
            rows, rest, leading = rows[left], rest[left], leading[left]
    return Reading(digits, places, full)


def _last_bit(values: Array) -> Array:
    """Return the relative size of the lowest set bit.

    A difference such as 1000.3 - 1000.1 carries the error of its operands, and ends in zero bits.
    """
    bits = values.view(np.int64) | 2**52
    size: Array = (bits & -bits) / 2.0**52
    return size


def restate(ordered: Array, edges: Array, k: int, *, float32: bool, n_threads: int) -> Array:
    """Put the decimal groups of sorted values in whole units, in place. Return each one's places."""
    places = np.full(len(edges) - 1, AS_IS, np.int16)
    cuts = edges.searchsorted([rows.start for rows in slices(len(ordered), 4 * _CHUNK)])
    batches = np.unique(np.append(cuts, len(places))).tolist() if len(places) > 1 else [0, 1]
    inner_threads = max(1, n_threads // (len(batches) - 1))

    def restate_batch(index: int) -> None:
        groups = slice(batches[index], batches[index + 1])
        own_edges = edges[groups.start : groups.stop + 1]
        values = ordered[own_edges[0] : own_edges[-1]]
        own_edges = own_edges - own_edges[0]
        likely = _look_decimal(values, own_edges, float32)
        if likely.all():
            places[groups] = _restate(values, own_edges, k, float32, inner_threads)
        elif likely.any():
            sizes = np.diff(own_edges)[likely]
            rows = ranges(own_edges[:-1][likely], sizes)
            chosen = values[rows]
            places[groups][likely] = _restate(chosen, edges_of(sizes), k, float32, inner_threads)
            values[rows] = chosen

    run_all(restate_batch, range(len(batches) - 1), n_threads)
    return places


def _look_decimal(values: Array, edges: Array, float32: bool) -> Array:
    """Judge each group by a few evenly spread values, which spares measured data the full reading."""
    sizes = np.diff(edges)
    counts = np.minimum((sizes + 2) // 3, _PROBES)
    nth = ranges(np.zeros_like(counts), counts)
    rows = edges[:-1].repeat(counts) + (2 * nth + 1) * sizes.repeat(counts) // (
        2 * counts.repeat(counts)
    )
    is_decimal = read_decimals(values[rows], float32=float32).places != AS_IS
    likely: Array = 3 * np.add.reduceat(is_decimal, edges_of(counts)[:-1]) >= counts
    return likely


def _restate(ordered: Array, edges: Array, k: int, float32: bool, n_threads: int) -> Array:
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
    places = np.minimum(needed, np.maximum(finest, 0)).astype(np.int16)
    places[votes <= 0] = AS_IS
    # Noise is far smaller than both the unit and the spread. Anything larger is a real difference.
    spread = values[starts + counts - 1] - values[starts]
    most_noise = np.minimum(1e-3, 1e-6 * move_point(spread, places)).astype(np.float32)
    each_places, each_noise = places.repeat(counts), most_noise.repeat(counts)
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
    blurred[pairs] |= values[pairs + 1] - values[pairs] < 1e-6 / k * np.abs(values[pairs])
    blurred[starts[1:] - 1] = False
    harmed[1:] |= blurred
    places[np.logical_or.reduceat(harmed, starts)] = AS_IS
    np.copyto(units, values, where=(places == AS_IS).repeat(counts))
    ordered[:] = units.repeat(copies)
    return places
