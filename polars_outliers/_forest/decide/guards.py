"""Which flagged cells may be changed: all that no guard keeps.

A guard marks the cells that it keeps, and its phrase becomes their `kept_because`. The first one
that applies gives the reason.
"""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple, cast

import numpy as np

from polars_outliers._arrays import Indices, Mask
from polars_outliers._forest.columns.domain import FAR
from polars_outliers._forest.columns.placeholders import NO_AMOUNT, looks_like_code
from polars_outliers._forest.decide.flags import Flags
from polars_outliers._forest.decide.peers import are_in_run
from polars_outliers._forest.decide.posterior import LIKELY
from polars_outliers._forest.decide.suggestions import Suggestions
from polars_outliers._forest.decide.totals import are_totals
from polars_outliers._forest.evidence.numbers.robust import RobustScorer
from polars_outliers._forest.learners.error_model import TOSS_UP
from polars_outliers._forest.learners.slips import PLACEHOLDER, SWAP, is_factor
from polars_outliers._forest.parameters import EXPLAINED, MODES

REPAIRED = -1

_FASTEST = 5  # widths of a column's range, in the time that the reference data spans
_CLEAR, _BEYOND_DOUBT = 0.9, 0.99


class Guard(NamedTuple):
    """`keeps` is given the flags, and a mask of those still due for repair under these `modes`.

    It sees only numbers, unless it is for all `Flags`: then it is given the other columns' in turn.
    One that `doubts` a cell's guilt has no say on a cell that cannot be true.
    """

    reason: str
    keeps: Callable[[Any, Mask], Mask]
    modes: Collection[str] = EXPLAINED
    of: type[Flags] = Suggestions
    doubts: bool = False


def _is_partition(flags: Flags, _: Mask) -> Mask:
    """Keep a partition's key, whose value the name of a folder holds."""
    keys = flags.options.partition_keys
    return np.array([name in keys for name in flags.names])[flags.flagged[0]]


def _is_toss_up(flags: Flags, _: Mask) -> Mask:
    """Keep a cell that has a serious rival for the blame."""
    return (flags.belief.share < TOSS_UP) & (flags.belief.trouble > flags.options.min_probability)


def _is_unlikely(flags: Flags, _: Mask) -> Mask:
    """Keep a cell that is rare, but not likely enough to be wrong."""
    return flags.probability <= flags.options.min_probability


def _is_total(flags: Suggestions, due: Mask) -> Mask:
    """Keep a row that adds up other rows."""
    return np.isin(flags.flagged[1], are_totals(flags, np.unique(flags.flagged[1][due])))


def _is_wild(flags: Suggestions, _: Mask) -> Mask:
    """Keep a value that is not absurd for its column, if the one to replace it is."""
    domain = flags.scorer.domain.take(flags.flagged[0])
    was, becomes = domain.is_extreme(domain.standardized(np.c_[flags.observed, flags.suggested])).T
    return becomes & ~was & (flags.belief.chosen.causes != SWAP)  # type: ignore[no-any-return]


def _is_out_of_bounds(flags: Suggestions, _: Mask) -> Mask:
    """Write nothing that the user has ruled out."""
    return flags.validity.is_out_of_bounds(flags.suggested, flags.flagged[0])


def _may_be_ordinary(flags: Suggestions, largest: float = np.inf) -> Mask:
    """Mark the cells that something ordinary could explain: no swap, nor a code such as -999."""
    causes = flags.belief.chosen.causes
    is_amount = (flags.observed > -NO_AMOUNT) & (flags.observed < largest)
    return (causes != SWAP) & ((causes != PLACEHOLDER) | is_amount)  # type: ignore[no-any-return]


def _is_in_run(flags: Suggestions, _: Mask) -> Mask:
    """Keep a step or a peak: three readings in a row that are odd alike.

    A reading that moves smoothly does not fall to zero and back, though, unless it has failed.
    """
    (columns, rows), every = flags.flagged, flags.posterior
    if flags.timeline is None:
        return np.zeros(len(rows), bool)
    is_odd = (every.columns < len(flags.cells.scores)) & (every.probability > LIKELY)
    odd = every.columns[is_odd], every.rows[is_odd]
    marked = are_in_run(flags.timeline, flags.cells.scores, flags.flagged, odd)
    is_smooth = cast(RobustScorer, flags.scorer).is_smooth(columns)
    return (  # type: ignore[no-any-return]
        marked
        & _may_be_ordinary(flags, NO_AMOUNT)
        & ~(is_smooth & (flags.belief.chosen.causes == PLACEHOLDER))
    )


def _is_consistent(flags: Suggestions, _: Mask) -> Mask:
    """Keep a value that an equation of its row bears out, as a bulk order's total does."""
    marked = flags.breaks.rulebook.confirmed(flags.cells.rows, *flags.flagged)
    return marked & _may_be_ordinary(flags)


def _has_rare_label(flags: Suggestions, _: Mask) -> Mask:
    """Keep a row of a kind that the forests could not learn, such as a new product."""
    marked = flags.peers.has_rare_label(flags.cells.rows, flags.flagged[1])
    return marked & _may_be_ordinary(flags)


def _has_pattern(flags: Suggestions, _: Mask) -> Mask:
    """Keep a cell that is odd as others of its label, date or time of year were."""
    marked = flags.peers.has_pattern(flags.cells.rows, flags.cells.scores, flags.flagged)
    return marked & _may_be_ordinary(flags, NO_AMOUNT)


def _may_have_drifted(flags: Suggestions, _: Mask) -> Mask:
    """Keep a value that a trend could have reached, even one far faster than any so far.

    Growth can look like a moved decimal point too, so such a slip must be beyond doubt.
    """
    (columns, rows), lines = flags.flagged, flags.belief.chosen
    age = np.max([np.zeros(len(rows)), *(age[rows] for age in flags.cells.ages.values())], axis=0)
    outside = flags.scorer.domain.outside(flags.cells.standardized[columns, rows], columns)
    is_open = np.isnan(lines.values) | (flags.probability < _BEYOND_DOUBT)
    is_open &= ~looks_like_code(flags.observed) | (outside < FAR)
    return is_open & (age > 0) & (outside < FAR + _FASTEST * age)  # type: ignore[no-any-return]


def _is_unconfirmed(flags: Flags, _: Mask) -> Mask:
    """Keep a cell against which only one thing speaks.

    A swap must explain its row: in a storm, some two of many odd readings fit each other's place.
    """
    lines, every = flags.belief.chosen, flags.posterior
    unexplained = every.rows[(every.probability > LIKELY) & ~every.chosen.is_sure]
    return ~lines.is_sure | ((lines.causes == SWAP) & np.isin(flags.flagged[1], unexplained))  # type: ignore[no-any-return]


def _is_unclear(flags: Suggestions, _: Mask) -> Mask:
    """Keep a doubtful slip. Many a true value is ten times a usual one, or 99, or fits a swap."""
    causes = flags.belief.chosen.causes
    is_slip = is_factor(causes) | (causes == SWAP) | (causes == PLACEHOLDER) & (flags.observed > 0)
    return is_slip & (flags.probability <= _CLEAR)  # type: ignore[no-any-return]


def _spoils_rule(flags: Suggestions, due: Mask) -> Mask:
    """Keep the cells of a rule that their row keeps, if their new values would break it."""
    changed = np.where(due, flags.suggested, flags.observed)
    return flags.breaks.rulebook.spoilt(flags.cells.rows, *flags.flagged, changed)


def _is_half(flags: Flags, due: Mask) -> Mask:
    """Apply an explanation whole or not at all, since half a swap loses a value."""
    lines = flags.belief.chosen
    is_due = due & flags.has_mode(EXPLAINED) & (lines.causes == SWAP)
    n_due = np.bincount(lines.explanations, is_due)[lines.explanations]
    return (lines.causes == SWAP) & (n_due < 2)  # type: ignore[no-any-return]


_SURE = ["auto"]
GUARDS = (
    Guard("repairs are off", lambda _, due: due, ["no"], Flags),
    Guard("it is a partition key", _is_partition, MODES, Flags),
    Guard("another cell may be the wrong one", _is_toss_up, of=Flags, doubts=True),
    Guard("it may be true", _is_unlikely, of=Flags),
    Guard("its row may hold totals", _is_total, doubts=True),
    Guard("its neighbours in time do the same", _is_in_run, doubts=True),
    Guard("its row is consistent", _is_consistent, _SURE, doubts=True),
    Guard("its row has a rare or new label", _has_rare_label, _SURE, doubts=True),
    Guard("other rows of its kind do the same", _has_pattern, _SURE, doubts=True),
    Guard("its column may have drifted", _may_have_drifted, _SURE, doubts=True),
    Guard("nothing confirms it", _is_unconfirmed, _SURE, Flags),
    Guard("nothing confirms it", _is_unclear, _SURE),
    Guard("the repair has too many digits", lambda flags, _: flags.is_rounded),
    Guard("no better value is known", lambda flags, _: flags.is_unchanged, MODES, Flags),
    Guard("no better value is known", _is_out_of_bounds, MODES),
    Guard("no better value is known", _is_wild),
    Guard("the repair would break a rule", _spoils_rule, doubts=True),
    Guard("the other half of its swap is kept", _is_half, of=Flags),
)
_N_JOINT = 2  # the last guards look at a row's other repairs, so each may set off the other


@np.errstate(all="ignore")
def keepers(flags: Flags) -> Indices:
    """Return for each flagged cell the place of the guard that keeps it, or `REPAIRED`."""
    kept_by = np.full(len(flags.flagged[0]), REPAIRED)
    waiting = list(enumerate(GUARDS))
    while waiting and (is_due := kept_by == REPAIRED).any():
        place, guard = waiting.pop(0)
        kept = is_due & flags.has_mode(guard.modes) & isinstance(flags, guard.of)
        if (kept := kept & ~(flags.belief.is_certain & guard.doubts)).any():
            kept &= guard.keeps(flags, is_due)
            kept_by[kept] = place
        if kept.any() and place >= len(GUARDS) - _N_JOINT:
            waiting = list(enumerate(GUARDS))[-_N_JOINT:]
    return kept_by
