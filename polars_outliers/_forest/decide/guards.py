"""Which flagged cells may be changed: all that no guard keeps.

A guard marks the cells that it keeps, and its phrase becomes their `kept_because`. The first one
that applies gives the reason.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np

from polars_outliers._arrays import Indices, Mask
from polars_outliers._forest.decide.flags import Flags
from polars_outliers._forest.decide.suggestions import Suggestions
from polars_outliers._forest.decide.totals import are_totals
from polars_outliers._forest.learners.error_model import TOSS_UP
from polars_outliers._forest.learners.slips import SWAP
from polars_outliers._forest.parameters import EXPLAINED, MODES

REPAIRED = -1


class Guard(NamedTuple):
    """`keeps` is given the flags, and a mask of those still due for repair under these `modes`.

    It sees only numbers, unless it is for all `Flags`: then it is given the other columns' in turn.
    """

    reason: str
    keeps: Callable[[Any, Mask], Mask]
    modes: Collection[str] = EXPLAINED
    of: type[Flags] = Suggestions


def _is_partition(flags: Flags, _: Mask) -> Mask:
    """Keep a partition's key, whose value the name of a folder holds."""
    keys = flags.options.partition_keys
    return np.array([name in keys for name in flags.names])[flags.flagged[0]]


def _is_toss_up(flags: Flags, _: Mask) -> Mask:
    """Keep a cell that has a serious rival for the blame."""
    return (flags.belief.share < TOSS_UP) & (flags.belief.trouble > flags.options.min_probability)


def _is_unlikely(flags: Flags, _: Mask) -> Mask:
    """Keep a cell that is rare, but not likely enough to be wrong."""
    return flags.belief.probability <= flags.options.min_probability


def _is_total(flags: Suggestions, due: Mask) -> Mask:
    """Keep a row that adds up other rows."""
    return np.isin(flags.flagged[1], are_totals(flags, np.unique(flags.flagged[1][due])))


def _is_wild(flags: Suggestions, _: Mask) -> Mask:
    """Keep a value that is not absurd for its column, if the one to replace it is."""
    domain = flags.scorer.domain.take(flags.flagged[0])
    was, becomes = domain.is_extreme(domain.standardized(np.c_[flags.observed, flags.suggested])).T
    return becomes & ~was & (flags.belief.chosen.causes != SWAP)  # type: ignore[no-any-return]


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


GUARDS = (
    Guard("repairs are off", lambda _, due: due, ["no"], Flags),
    Guard("it is a partition key", _is_partition, MODES, Flags),
    Guard("another cell may be the wrong one", _is_toss_up, of=Flags),
    Guard("it may be true", _is_unlikely, of=Flags),
    Guard("its row holds totals", _is_total),
    Guard("the repair has too many digits", lambda flags, _: flags.is_rounded),
    Guard("no better value is known", lambda flags, _: flags.is_unchanged, MODES, Flags),
    Guard("no better value is known", _is_wild),
    Guard("the repair would break a rule", _spoils_rule),
    Guard("the other half of its swap is kept", _is_half, of=Flags),
)
_N_JOINT = 2  # the last guards look at a row's other repairs, so each may set off the other


@np.errstate(all="ignore")
def keepers(flags: Flags) -> Indices:
    """Return for each flagged cell the place of the guard that keeps it, or `REPAIRED`."""
    kept_by = np.full(len(flags.flagged[0]), REPAIRED)
    waiting = list(enumerate(GUARDS))
    while waiting:
        place, guard = waiting.pop(0)
        is_due = kept_by == REPAIRED
        if (kept := is_due & flags.has_mode(guard.modes) & isinstance(flags, guard.of)).any():
            kept &= guard.keeps(flags, is_due)
            kept_by[kept] = place
        if kept.any() and place >= len(GUARDS) - _N_JOINT:
            waiting = list(enumerate(GUARDS))[-_N_JOINT:]
    return kept_by
