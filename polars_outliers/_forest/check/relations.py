"""Checks of how the columns go together: swapped, shuffled, broken rules and wrong cells."""

from collections.abc import Callable, Iterator
from itertools import combinations

import numpy as np
import polars as pl

from polars_outliers._arrays import Floats, mean, quantiles
from polars_outliers._forest.check import measures
from polars_outliers._forest.check.limits import STANDARD_ERRORS, Measurement, for_each, share_limit
from polars_outliers._forest.check.measures import FEW_ROWS, MIN_VALUES, TAIL, Scored, count
from polars_outliers._forest.check.reference import Reference
from polars_outliers._forest.columns.matrix import Rows
from polars_outliers._forest.evidence.rules.kinds import is_kept
from polars_outliers._forest.evidence.rules.rulebook import Rule
from polars_outliers._forest.parameters import THRESHOLD
from polars_outliers._frames import series_of, with_series

_NORMAL_SURPRISE = 0.6  # about that of standard normal scores
_SWAP_SUSPECTS = 4
_MOST = 0.7  # of the surprise that a swap explains, or of the correlation that a shuffle loses
_RULE_MARGIN = 0.025  # for each column in the rule, as any of them may be wrong
_WRONG_MARGIN, _ALL_WRONG_MARGIN = 0.35, 0.045
_DECILE_RANGE = 2.56  # of the standard normal distribution


def swapped(
    names: list[str],
    sample: pl.DataFrame,
    scored: Scored,
    reference: Reference | None,
    score: Callable[[pl.DataFrame], Scored],
) -> Iterator[Measurement]:
    """Exchange the most surprising columns in pairs, and measure how much surprise that ends."""
    normal = reference.fit.surprise.mean if reference else _NORMAL_SURPRISE

    def excess(rows: Scored) -> Floats:
        surprise = rows.surprise[:, :FEW_ROWS]
        return np.where(2 * count(surprise) >= MIN_VALUES, mean(surprise) - normal, 0).clip(0)

    before, medians = excess(scored), quantiles(scored.observed, 1 / 2)
    suspects, some = np.argsort(-before, kind="stable")[:_SWAP_SUSPECTS], sample.head(FEW_ROWS)
    ended, best, least_gain = np.zeros(len(names)), [0, 0], _NORMAL_SURPRISE
    for a, b in combinations(sorted(suspects) if before.max() > least_gain else (), 2):
        if reference:  # a value out of range predicts nothing, and so surprises nobody
            low, high = reference.values.low[[a, b]], reference.values.high[[a, b]]
            if not (np.abs(medians[[b, a]] - (low + high) / 2) < high - low).all():
                continue
        exchanged = {names[a]: series_of(some, names[b]), names[b]: series_of(some, names[a])}
        after = excess(score(with_series(some, exchanged)))
        if (gain := (before - after)[suspects].sum()) > least_gain:
            ended[:], best, least_gain = 0, [a, b], gain
            ended[best] = gain / (gain + after[best].sum())
    pair = " and ".join(repr(names[column]) for column in best)
    return for_each("swapped", names, 0, ended, _MOST, detail=lambda _: pair)


def shuffled(
    names: list[str], scored: Scored, reference: Reference, is_thin: bool
) -> Iterator[Measurement]:
    """Measure the part of its rank correlation with its predictions that each column has lost.

    `names` has the checked columns, then those of text, whose levels predict a linked column. A
    narrow batch, or one with few predictors left, has less correlation to lose: no more than the
    spread of its values, or of its predictions, allows beside the errors. These are larger in a
    batch that `is_thin`, whose rows lack their neighbours in time.
    """
    fit, links = reference.fit, reference.links
    # `rmse` allows for a column's tails, so a usual error is only a part of it. That part is the
    # standard deviation, roughly, of normal scores with the reference data's surprise.
    part = np.sqrt(2 ** (fit.surprise.mean / _NORMAL_SURPRISE) - 1)[:, None]
    errors = scored.rmse * (1 if is_thin else part)
    parts = [*zip(scored.observed, scored.predicted, errors, strict=True)]
    partners = ["the other columns"] * len(parts) + [repr(names[link.column]) for link in links]
    for link, codes in zip(links, scored.rows.codes, strict=False):
        # Null and unseen levels both take the last entry of a link, which is NaN.
        parts.append((scored.observed[link.column], link.mean[codes], link.std[codes]))
    cells = np.stack(parts, axis=1)
    observed, predicted, errors = cells = np.where(np.isnan(cells).any(axis=0), np.nan, cells)
    spreads = (quantiles(cells[:2], 1 - TAIL) - quantiles(cells[:2], TAIL)) / _DECILE_RANGE
    in_values, in_predictions = (quantiles(errors, 1 / 2) / spreads) ** 2
    in_values[len(scored.observed) :] = 0  # levels that lie apart must spread the values
    usual = np.append(fit.correlation, [link.correlation for link in links])
    due = np.minimum(np.sqrt(np.minimum(1 - in_values, 1 / (1 + in_predictions))), usual)
    actual = measures.rank_correlation(observed, predicted)
    lost = np.where(due >= fit.min_correlation, np.clip(1 - actual / due, 0, 1), np.nan)
    noise = STANDARD_ERRORS * (1 - due**2 / 2) / np.sqrt(count(observed)) / due

    def shown(i: int) -> str:
        return f"{partners[i]}, as if shuffled: they correlate {actual[i]:z.2f}, not {due[i]:.2f}"

    return for_each("shuffled", names, 0, lost, np.clip(noise, _MOST, 1), detail=shown)


def broken_rule(table: Rows, rule: Rule) -> Measurement:
    """Measure the share of rows that break an exact rule. It stands under its first column."""
    cells, usual = table.cells(rule.features), rule.break_rate
    rows = np.flatnonzero(rule.check(cells)[1])
    n_broken = (~rule.is_exception(table, rows)).sum() if len(rows) else 0
    # A new row that can break a key's value can keep it too, even if one fitted row held it.
    n = is_kept(rule.relation, cells).sum() + n_broken
    limit = share_limit(usual, usual, min(_RULE_MARGIN * len(rule.columns), 1 / 2), n)
    return Measurement("broken_rule", rule.columns[0], usual, n_broken / n, limit, repr(rule.text))


def wrong_cells(
    names: list[str], scores: Floats, rates: Floats, highest: Floats
) -> Iterator[Measurement]:
    """Measure the share of cells that score above 3, against its usual `rates` and their `highest`.

    On an odd day all of a column's cells are off together, so a common offset is forgiven, up to
    3 again. `probability` would not do: it starts from the reference data's low rate of errors.
    """
    offset = np.clip(quantiles(scores, 1 / 2), -THRESHOLD, THRESHOLD)[:, None]
    is_wrong = np.minimum(np.abs(scores), np.abs(scores - offset)) > THRESHOLD
    n_wrong, counts = is_wrong.sum(axis=1), count(scores)
    limits = share_limit(rates, highest, _WRONG_MARGIN, counts)
    yield from for_each("wrong_cells", names, rates, n_wrong / counts, limits)
    # The columns do not all have their worst window at once.
    rate, excess = rates.mean(), np.linalg.norm(highest - rates) / len(names)
    limit = share_limit(rate, rate + excess, _ALL_WRONG_MARGIN, counts.sum())
    words = f", most of all in {names[n_wrong.argmax()]!r}"
    yield Measurement("wrong_cells", None, rate, n_wrong.sum() / counts.sum(), limit, words)
