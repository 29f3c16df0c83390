"""The explanations of a surprising number: a slip, a swap, any other error, or a rival's."""

import math
from collections.abc import Iterator

import numpy as np

from polars_outliers._arrays import Floats, Indices, Mask, ranges
from polars_outliers._forest.columns.decimals import has_decimals
from polars_outliers._forest.columns.placeholders import looks_like_code
from polars_outliers._forest.columns.validity import Validity, shared_codes
from polars_outliers._forest.evidence.numbers.cells import CHUNK_CELLS, Cells
from polars_outliers._forest.evidence.numbers.confirmation import Confirmation, precision
from polars_outliers._forest.evidence.numbers.scorer import Scorer
from polars_outliers._forest.evidence.proposals import CERTAIN, CLEARED, Proposals
from polars_outliers._forest.learners.error_model import ODD, SUSPECT, ErrorModel, Sample
from polars_outliers._forest.learners.slips import COPY, FACTORS, NO_SLIP, PLACEHOLDER, SWAP
from polars_outliers._threads import run_all

_SWAPS = 2e-4  # the share of rows in which two cells are exchanged
_WORTH_CONFIRMING = -1  # in log odds
_COMMON = 0.05  # of a column
_DECISIVE = 1e9  # a weight that leaves nothing to the other causes
_MIN_COPIED_DIGITS = 3  # fewer are often equal by chance
# Slips mix up cells that lie near each other. Among thousands, some far one would fit by chance.
_COPY_REACH, _SWAP_REACH = 32, 8  # in columns, and in blamed cells


@np.errstate(all="ignore")
def propose(
    cells: Cells, scorer: Scorer, validity: Validity, threshold: float, asked: Mask, n_threads: int
) -> Proposals:
    """Explain the cells that are odd, past the threshold, `asked` about, or rivals of others."""
    checked, confirmation = slice(len(cells.scores)), Confirmation(cells, scorer)
    most, domain = max(CHUNK_CELLS // len(cells.scores), 1), scorer.domain.take(checked)

    def explain(start: int) -> Proposals:
        part = checked, slice(start, start + most)
        sizes, is_void = np.abs(cells.scores[part]), cells.is_invalid[part]
        if scorer.method == "robust":
            is_void |= shared_codes(cells.values[part], cells.standardized[part], domain)
        is_wanted = (sizes > min(threshold, ODD)) | (cells.lost_to[part] >= 0) | is_void
        is_scored = cells.rmse[part] != 0  # a fit for a model scores only its sample
        is_wanted = is_scored & (is_wanted | asked[part] & ~np.isnan(sizes))
        rows, columns = np.divmod(np.flatnonzero(is_wanted.T), len(sizes))
        return Proposals.join(_explanations(confirmation, validity, columns, rows + start))

    return Proposals.join(run_all(explain, range(0, cells.scores.shape[1], most), n_threads))


def _explanations(
    confirmation: Confirmation, validity: Validity, columns: Indices, rows: Indices
) -> Iterator[Proposals]:
    """Yield the explanations of some cells, which are sorted by row and column."""
    cells, scorer = confirmation.cells, confirmation.scorer
    if (is_infinite := np.isinf(cells.values[columns, rows])).any():
        yield Proposals.of(rows[is_infinite], columns[is_infinite], CERTAIN, is_sure=True)
        columns, rows = columns[~is_infinite], rows[~is_infinite]
    if not len(rows):
        return
    errors, sample = scorer.errors, cells.sample(columns, rows)
    sizes, is_invalid = np.abs(cells.scores[columns, rows]), cells.is_invalid[columns, rows]
    causes = errors.wrong_densities(sample)
    if is_invalid.any():
        causes[-PLACEHOLDER:, is_invalid] = _invalid_causes(
            errors, validity, sample.take(is_invalid)
        )
    wrong = causes.sum(axis=0)
    is_blamed = (sizes > ODD) & scorer.is_blamed(sample, cells.masked[columns, rows])
    matrix = cells.matrix(distinct := np.unique(rows), scorer.domain)
    masked, places = cells.masked[:, distinct], distinct.searchsorted(rows)
    true = np.log(scorer.true_density(matrix, masked, sample, places, wrong, is_blamed))
    true[is_invalid] = np.log(wrong[is_invalid]) - CERTAIN
    yield _swaps(errors, sample.take(is_blamed), rows[is_blamed], true[is_blamed])

    slips, by_slip, values, sources = _likeliest_slips(
        sample, rows, causes, cells.observed, is_invalid
    )
    other = np.log(np.maximum(wrong - by_slip, causes.min(axis=0) + 1e-300)) - true
    by_slip = np.log(by_slip) - true
    log_odds = np.logaddexp(other, by_slip)
    is_rival, rivals = _rivals(cells, columns, rows, log_odds, (sizes > ODD) & ~is_invalid)
    yield rivals

    is_sure = np.array([is_invalid, is_invalid])
    odd = np.flatnonzero((sizes > ODD) & ~is_invalid & (log_odds > _WORTH_CONFIRMING))
    if len(odd) and scorer.method == "robust":
        is_sure[:, odd] = confirmation.confirm(sample.take(odd), rows[odd], slips[odd], values[odd])
    yield Proposals.of(rows, columns, other, is_sure=is_sure[0]).take(~is_rival)
    named = Proposals.of(rows, columns, by_slip, slips, values, sources, is_sure=is_sure[1])
    yield named.take(~is_rival & (slips != NO_SLIP))


def _rivals(
    cells: Cells, columns: Indices, rows: Indices, log_odds: Floats, may_win: Mask
) -> tuple[Mask, Proposals]:
    """Mark the cells that lost a contest for the blame, and propose each in the winner's place."""
    winners, keys = cells.lost_to[columns, rows], rows * len(cells.scores) + columns
    places = keys.searchsorted(keys + winners - columns).clip(max=len(keys) - 1)
    is_rival = (winners >= 0) & (keys[places] == keys + winners - columns) & may_win[places]
    is_rival &= ~cells.is_invalid[columns, rows]
    losers, winners, shares = np.flatnonzero(is_rival), places[is_rival], cells.share[columns, rows]
    log_odds = log_odds[winners] + np.log(shares[losers] / shares[winners])
    said = [[NO_SLIP], [CLEARED]]
    return is_rival, Proposals.of(rows[losers], columns[[losers, winners]], log_odds, said)


def _likeliest_slips(
    cells: Sample, rows: Indices, causes: Floats, observed: Floats, is_invalid: Mask
) -> tuple[Indices, Floats, Floats, Indices]:
    """Return each cell's slip if one is likelier than all else, its density, value and source."""
    slips, densities = causes[-PLACEHOLDER:].argmax(axis=0) + 1, causes[-PLACEHOLDER:].max(axis=0)
    sources = np.where(
        (slips == PLACEHOLDER) | is_invalid, -1, _copy_sources(cells, rows, observed)
    )
    values = np.where(sources >= 0, np.nan, cells.values / np.append(FACTORS, np.nan)[slips - 1])
    wrong = causes.sum(axis=0)
    slips[sources >= 0], densities[sources >= 0] = COPY, wrong[sources >= 0]
    is_likely = densities > wrong / 2
    return slips * is_likely, densities * is_likely, values, sources


def _invalid_causes(errors: ErrorModel, validity: Validity, cells: Sample) -> Floats:
    """Return weights for each factor and for a placeholder, among cells that cannot be true.

    A value out of bounds is a slip only if that gives a likely value within them.
    """
    undone = errors.with_values(cells, cells.values / FACTORS[:, None])
    densities, is_code = errors.smooth_density(undone), looks_like_code(cells.values)
    is_likely = (precision(errors, undone) > 1) & ~is_code
    # A -3 among counts from 1 to 8 has lost its sign, but a -1 among ages is a code.
    is_likely[-1] = np.abs(errors.residuals(undone)[0][-1]) < SUSPECT + 1
    is_likely[-1] &= ~is_code | (densities[-1] * errors.marginals.step[cells.columns] > _COMMON)
    is_banned = validity.is_out_of_bounds(cells.values, cells.columns)
    is_likely &= is_banned & ~validity.is_out_of_bounds(undone.values, cells.columns)
    is_code = (is_code | ~is_banned) & ~is_likely.any(axis=0)
    return np.vstack([densities * is_likely, is_code]) * _DECISIVE  # type: ignore[no-any-return]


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
    return Proposals.of(
        rows[pairs[0]], columns, log_odds, SWAP, exchanged.values, columns[::-1], is_sure=True
    )
