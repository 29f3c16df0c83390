"""The explanations of a surprising number: a slip, a swap, any other error, or a rival's."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from polars_outliers._arrays import Floats, Indices, Mask, ranges
from polars_outliers._forest.columns.grid import has_decimals
from polars_outliers._forest.evidence.numbers.cells import CHUNK_CELLS, Cells
from polars_outliers._forest.evidence.numbers.scorer import Scorer
from polars_outliers._forest.evidence.proposals import CERTAIN, CLEARED, Proposals
from polars_outliers._forest.learners.error_model import ODD, ErrorModel, Sample
from polars_outliers._forest.learners.slips import COPY, FACTORS, NO_SLIP, PLACEHOLDER, SWAP
from polars_outliers._threads import run_all

_SWAPS = 2e-4  # the share of rows in which two cells are exchanged
_MIN_COPIED_DIGITS = 3  # fewer are often equal by chance
# Slips mix up cells that lie near each other. Among thousands, some far one would fit by chance.
_COPY_REACH, _SWAP_REACH = 32, 8  # in columns, and in blamed cells


@np.errstate(all="ignore")
def propose(
    cells: Cells, scorer: Scorer, threshold: float, asked: Mask, n_threads: int
) -> Proposals:
    """Explain the cells that are odd, past the threshold, `asked` about, or rivals of others."""
    most = max(CHUNK_CELLS // len(cells.scores), 1)

    def explain(start: int) -> Proposals:
        part = slice(start, start + most)
        sizes = np.abs(cells.scores[:, part])
        is_wanted = (sizes > min(threshold, ODD)) | (cells.lost_to[:, part] >= 0)
        is_wanted |= asked[: len(sizes), part] & ~np.isnan(sizes)
        rows, columns = np.nonzero(is_wanted.T)
        return Proposals.join(_explanations(cells, scorer, columns, rows + start))

    return Proposals.join(run_all(explain, range(0, cells.scores.shape[1], most), n_threads))


def _explanations(
    cells: Cells, scorer: Scorer, columns: Indices, rows: Indices
) -> Iterator[Proposals]:
    """Yield the explanations of some cells, which are sorted by row and column."""
    if (is_infinite := np.isinf(cells.values[columns, rows])).any():
        yield Proposals.of(rows[is_infinite], columns[is_infinite], CERTAIN)
        columns, rows = columns[~is_infinite], rows[~is_infinite]
    if not len(rows):
        return
    sample, is_odd = cells.sample(columns, rows), np.abs(cells.scores[columns, rows]) > ODD
    causes = scorer.errors.wrong_densities(sample)
    wrong = causes.sum(axis=0)
    is_blamed = is_odd & scorer.is_blamed(sample, cells.masked[columns, rows])
    matrix = cells.matrix(distinct := np.unique(rows), scorer.domain)
    masked, own = cells.masked[:, distinct], distinct.searchsorted(rows)
    true = np.log(scorer.true_density(matrix, masked, sample, own, wrong, is_blamed))

    # A cell that lost a contest for the blame is only odd beside the winner.
    winners, keys = cells.lost_to[columns, rows], rows * len(cells.scores) + columns
    places = keys.searchsorted(keys + winners - columns).clip(max=len(keys) - 1)
    is_rival = (winners >= 0) & (keys[places] == keys + winners - columns) & is_odd[places]
    losers, winners, shares = np.flatnonzero(is_rival), places[is_rival], cells.share[columns, rows]
    log_odds = np.log(wrong[winners] * shares[losers] / shares[winners]) - true[winners]
    yield Proposals.of(rows[losers], columns[[losers, winners]], log_odds, [[NO_SLIP], [CLEARED]])

    slips = causes[-PLACEHOLDER:].argmax(axis=0) + 1
    sources = np.where(slips == PLACEHOLDER, -1, _copy_sources(sample, rows, cells.observed))
    by_slip = np.where(sources >= 0, wrong, causes[-PLACEHOLDER:].max(axis=0))
    by_slip[by_slip <= wrong / 2] = 0  # it could never be likelier than not
    other = np.log(np.maximum(wrong - by_slip, causes.min(axis=0))) - true
    yield Proposals.of(rows, columns, other).take(~is_rival)
    values = np.where(sources >= 0, np.nan, sample.values / np.append(FACTORS, np.nan)[slips - 1])
    slips[sources >= 0] = COPY
    named = Proposals.of(rows, columns, np.log(by_slip) - true, slips, values, sources)
    yield named.take(~is_rival & (by_slip > 0))
    yield _swaps(scorer.errors, sample.take(is_blamed), rows[is_blamed], true[is_blamed])


def _copy_sources(cells: Sample, rows: Indices, values: Floats) -> Indices:
    """Return another column of each cell's row that holds the very same value, or -1."""
    width = min(2 * _COPY_REACH + 1, len(values))
    first = (cells.columns - _COPY_REACH).clip(0, len(values) - width)
    near = first + np.arange(width)[:, None]
    same = (values[near, rows] == cells.values) & (near != cells.columns)
    magnitude = np.floor(np.log10(np.abs(cells.values)))
    is_short = has_decimals(cells.values, _MIN_COPIED_DIGITS - 2 - magnitude)
    is_telling = (cells.values != 0) & ~is_short
    return np.where(same.any(axis=0) & is_telling, first + same.argmax(axis=0), -1)


def _swaps(errors: ErrorModel, cells: Sample, rows: Indices, true: Floats) -> Proposals:
    """Propose to exchange each pair of a row's cells. `true` has their log densities."""
    places = np.arange(len(rows))
    counts = np.minimum(rows.searchsorted(rows, "right") - places - 1, _SWAP_REACH)
    pairs = np.array([np.repeat(places, counts), ranges(places + 1, counts)])
    pairs = pairs[:, cells.values[pairs[0]] != cells.values[pairs[1]]]
    if not pairs.size:
        return Proposals.join([])
    # The change of units between the two columns cancels in the product.
    exchanged = errors.with_values(cells.take(pairs), cells.values[pairs[::-1]])
    log_odds = (np.log(errors.smooth_density(exchanged)) - true[pairs]).sum(axis=0)
    log_odds += math.log(_SWAPS / math.comb(len(errors.marginals.std), 2))
    columns = exchanged.columns
    return Proposals.of(rows[pairs[0]], columns, log_odds, SWAP, exchanged.values, columns[::-1])
