"""What the other rows of its group say of a label.

Only the pairs that occur are counted, so the cost is the same for any number of levels.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from polars_outliers._arrays import Floats, Indices
from polars_outliers._forest.evidence.labels.groups import KeyGroups, LeafGroups
from polars_outliers._storage.records import record

_PRIORS = np.geomspace(0.01, 1000, 8)[:, None]  # in rows, to choose from


@record("label_witness", "groups pairs counts n_levels prior gain")
@dataclass(frozen=True, eq=False)
class Contingency:
    """`counts` has the rows of each of `pairs`, which are `group * n_levels + label`.

    `prior` is the weight of a Dirichlet prior, and `gain` the share of entropy that is explained.
    """

    groups: KeyGroups | LeafGroups
    pairs: Indices
    counts: Indices
    n_levels: int
    prior: float = 1
    gain: float = 0

    @classmethod
    def fit(
        cls,
        groups: KeyGroups | LeafGroups,
        found: Indices,
        labels: Indices,
        sizes: Indices,
        held_out: Indices | None = None,
    ) -> Contingency:
        """Choose the prior under which the other rows of its groups best foretell each label."""
        pairs, counts = np.unique((found * len(sizes) + labels)[found >= 0], return_counts=True)
        table, shares = cls(groups, pairs, counts, len(sizes)), shares_of(sizes - 1, sizes)
        if held_out is None:  # the rows of a pair are alike, so one speaks for all
            group, labels = np.divmod(pairs, len(sizes))
            n_for, n_rows = counts - 1, table.totals[group] - 1
        else:
            _, n_for, n_rows, _ = table.opinion(held_out, labels, shares[labels], 1, 1)
            counts = np.ones_like(labels)
        ratios = (n_for / shares[labels] + _PRIORS) / (n_rows + _PRIORS)
        gains = ((counts * np.log(ratios)).sum(axis=1) / -(sizes * np.log(shares)).sum()).round(9)
        return replace(table, prior=_PRIORS[gains.argmax(), 0], gain=gains.max())

    @cached_property
    def totals(self) -> Floats:
        """The rows of each group, and last none."""
        return np.append(np.bincount(self.pairs // self.n_levels, self.counts), 0)

    @cached_property
    def _modes(self) -> Indices:
        """The commonest label of each group, and last none."""
        order, modes = np.argsort(self.counts, kind="stable"), np.full(len(self.totals), -1)
        modes[self.pairs[order] // self.n_levels] = self.pairs[order] % self.n_levels
        return modes

    def commonest(self, groups: Indices) -> Indices:
        """Return the commonest label of one of each row's groups."""
        return self._modes[np.minimum(groups.max(axis=0), len(self.totals) - 1)]  # type: ignore[no-any-return]

    def opinion(self, groups: Indices, labels: Indices, shares: Any, out: Any, less: Any) -> Floats:
        """Return how much likelier labels are than their `shares`, two counts, and a weight.

        The counts are means by group: of rows with the label, `less` some; of all but those `out`.
        """
        wanted, n_groups = groups * self.n_levels + labels, np.maximum((groups >= 0).sum(axis=0), 1)
        places = self.pairs[:-1].searchsorted(wanted)
        n_for = np.maximum((self.pairs[places] == wanted) * self.counts[places] - less, 0)
        n_rows = np.maximum(self.totals[np.minimum(groups, len(self.totals) - 1)] - out, 0)
        n_for, n_rows = n_for.sum(axis=0) / n_groups, n_rows.sum(axis=0) / n_groups
        ratios = (n_for / shares + self.prior) / (n_rows + self.prior)
        weights = self.gain**2 * n_rows / (n_rows + self.prior)
        return np.array(np.broadcast_arrays(ratios, n_for, n_rows, weights))


def shares_of(others: Indices, sizes: Indices) -> Floats:
    """Return labels' shares of all rows, from their `others`. A label that none has gets half."""
    return np.maximum(others, 0.5) / sizes.sum()  # type: ignore[no-any-return]
