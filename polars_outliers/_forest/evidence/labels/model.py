"""How much less likely a row makes its label than the label's own frequency does."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl

from polars_outliers._arrays import Floats, Indices, Mask
from polars_outliers._forest.columns.matrix import NO_FOLD
from polars_outliers._forest.evidence.labels.contingency import Contingency, shares_of
from polars_outliers._forest.evidence.labels.groups import KeyGroups, LeafGroups
from polars_outliers._forest.evidence.source import NO_CANDIDATES, RATE, Batch, Candidates, pooled
from polars_outliers._forest.learners.medians import Medians
from polars_outliers._forest.learners.slips import NO_SLIP
from polars_outliers._storage.records import record

_N_KEYS, _N_TREE_FEATURES = 6, 10
# Gains, as shares of the label's entropy: of any use, worth a model, and leaving nothing to learn.
_USEFUL, _TELLING, _COMPLETE = 0.01, 0.05, 0.9
_ESTABLISHED = 5  # rows; a rarer label may be a true one of which little is known
_BORNE_OUT = 0.85  # the share of a group that holds a label
_DOUBTED = 2  # a key that makes a label this much less likely speaks against it
_STARK = 10  # and this much, contradicts it
_WEIGHTY, _DETERMINES = 0.2, 0.85  # the gains of a second key and of a first, for a rewrite
_NEARLY_ALL = 0.95
_MIN_DECIDING = 10  # rows; among fewer, as a person's years in a panel, one may well differ
_ACCIDENTS = 0.01  # the share of a group that may hold one wrong label by chance
_MIN_SHARE = 0.25  # of a group, for the better label: a bin may straddle several
_WIDER = 1.5  # a key with fewer times another's rows may be only another name for it
_DISCOUNT, _MAX_VOTES = 0.4, 8  # on further keys' log odds, since columns are correlated
_SECONDED = 2  # in log odds, for two keys that are independent
_QUARTILES = 1.35  # a normal's interquartile range


@record("label_model", "feature sizes witnesses centres")
@dataclass(frozen=True, eq=False)
class LabelModel:
    """`sizes` has each level's rows. `tables` count them by keys, and last by a forest's leaves.

    `centres` has the typical values, by level, of the keys that are measurements.
    """

    feature: int
    sizes: Indices
    tables: list[Contingency]
    centres: list[Medians]

    @classmethod
    def fit(
        cls, feature: int, batch: Batch, keys: dict[KeyGroups, Indices], steady: set[int], seed: int
    ) -> Self | None:
        """Choose the best `keys`. If measurements help, add a forest on the `steady` features."""
        rows = np.flatnonzero(np.isfinite(codes := batch.features[feature]))
        labels = codes[rows].astype(np.intp)
        sizes = np.bincount(labels)
        if np.count_nonzero(sizes >= _ESTABLISHED) < 2:
            return None
        tried = {k: Contingency.fit(k, groups[rows], labels, sizes) for k, groups in keys.items()}
        best: dict[int, KeyGroups] = {}
        for key in sorted(tried, key=lambda key: -tried[key].gain):
            if tried[key].gain > _USEFUL:
                best.setdefault(key.feature, key)
        tables = [tried[key] for key in best.values()][:_N_KEYS]
        if not tables or tables[0].gain < _TELLING:
            return None
        measures = [f for f in [*best][:_N_KEYS] if best[f].is_binned]
        if measures and tables[0].gain < _COMPLETE:
            features, folds = batch.features[:, rows], batch.folds[rows]
            inputs = np.array([f for f in best if f in steady][:_N_TREE_FEATURES])
            leaves = LeafGroups.fit(features, inputs, labels, folds, seed)
            held_out = leaves(features, folds)
            tables.append(Contingency.fit(leaves, leaves(features), labels, sizes, held_out))
        centres = [Medians.fit(True, codes, batch.features[f]) for f in measures]
        return cls(feature, sizes, tables, centres)

    @property
    def _keys(self) -> list[KeyGroups]:
        return [t.groups for t in self.tables if isinstance(t.groups, KeyGroups)]

    @property
    def drivers(self) -> list[int]:
        return [key.feature for key in self._keys[:2]]

    def assess(self, batch: Batch, column: object) -> tuple[Floats, Candidates]:
        """Weigh each label, and look for a better one among the commonest of its groups."""
        codes, first = batch.features[self.feature], self.tables[0]
        log_odds, is_learnt = np.full(len(codes), -np.inf), 1 * (batch.folds != NO_FOLD)
        # A new label is no other row's. Nor is one looked at twice that its best key bears out.
        labels = np.where((codes >= 0) & (codes < len(self.sizes)), codes, -1).astype(np.intp)
        found = first.groups(batch.features)
        _, n_for, n_rows, _ = first.opinion(found, labels, 1, is_learnt, is_learnt)
        if not len(rows := np.flatnonzero((labels >= 0) & (n_for <= _BORNE_OUT * n_rows))):
            return log_odds, NO_CANDIDATES
        labels, features, out = labels[rows], batch.features[:, rows], is_learnt[rows]
        groups = [table.groups(features, batch.folds[rows]) for table in self.tables]
        ratios, n_alike, n_rows, weights = self._opinions(groups, labels, out, out)
        # An average lets one key that agrees clear a cell, since the others may be wrong.
        lifts, others = -pooled(np.log(ratios), weights), self.sizes[labels] - out
        log_odds[rows] = lifts + np.log(RATE * (others + RATE) / (others + 1))
        if not len(kept := np.flatnonzero(lifts > np.log(_DOUBTED))):
            return log_odds, NO_CANDIDATES

        groups, rows, labels = [found[:, kept] for found in groups], rows[kept], labels[kept]
        tried = np.array([*map(Contingency.commonest, self.tables, groups)])
        opinions = self._opinions([found[:, None] for found in groups], tried, out[kept], 0)
        chances = pooled(np.log(opinions[0]), opinions[3]) + np.log(self.sizes[tried])
        best = np.where((tried < 0) | (tried == labels), -np.inf, chances).argmax(axis=0)
        each, keys, features = np.arange(len(rows)), slice(len(self._keys)), features[:, kept]
        better, backing = tried[best, each], opinions[:3, keys, best, each]
        backing[0] /= ratios[keys, kept]

        # A row with a rare or new label is of a kind of which the keys know little.
        is_known = (features[[k.feature for k in self._keys if not k.is_binned]] != -np.inf).all(0)
        is_known &= (others[kept] >= _ESTABLISHED) & (better != labels) & (better >= 0)
        # Accidents seldom agree: rows of a key that share the label are a pattern.
        is_lone = n_alike[keys, kept] <= 1 + _ACCIDENTS * n_rows[keys, kept]
        is_sure = is_known & self._are_seconded(backing, is_lone, better)
        log_odds[rows] += is_known * self._votes(backing[0], features, better) + _SECONDED * is_sure
        is_sure &= not batch.is_new  # what a key stands for may have changed since the fit
        levels = getattr(column, "levels", [False, True])
        # A label that a key contradicts in turn is no better.
        is_refuted = (better < 0) | (_STARK * backing[0] < 1).any(axis=0)
        values = pl.Series([levels[k] for k in better]).scatter(np.flatnonzero(is_refuted), None)
        return log_odds, Candidates(values, rows, np.full(len(rows), NO_SLIP), is_sure)

    def _opinions(self, groups: list[Indices], labels: Indices, out: Any, less: Any) -> Floats:
        """Return each `Contingency.opinion`, as an array with the tables on its second axis."""
        shares = shares_of(self.sizes[labels] - less, self.sizes)
        pairs = zip(self.tables, groups, strict=True)
        return np.stack([t.opinion(found, labels, shares, out, less) for t, found in pairs], axis=1)

    def _votes(self, preferences: Floats, features: Floats, better: Indices) -> Floats:
        """Add up the keys' log odds for the better label, but for the largest: it may be wrong."""
        votes, bins = np.log(preferences), [(i, k) for i, k in enumerate(self._keys) if k.is_binned]
        # Counts cannot tell a row at the edge of its label from one deep among another's rows.
        for (place, key), centres in zip(bins, self.centres, strict=True):
            medians, widths = np.stack([*map(centres.predict, (features[self.feature], better))], 1)
            given, other = ((features[key.feature] - medians) * _QUARTILES / widths.max(0)) ** 2
            votes[place] += np.nan_to_num((given - other) / 2, posinf=0, neginf=0)
        discount = _DISCOUNT * min(2 * self.tables[0].gain, 1)  # loose ties have exceptions
        return (discount * sum(np.sort(votes, axis=0)[:-1], 0.0 * better)).clip(0, _MAX_VOTES)

    def _are_seconded(self, backing: Floats, is_lone: Mask, better: Indices) -> Mask:
        """Ask for a key that determines the better label, a second for it, and none against."""
        (preferences, n_for, n_rows), is_binned = backing, np.c_[[k.is_binned for k in self._keys]]
        agrees = (preferences > _STARK) & (n_for > 1) & (n_for > _MIN_SHARE * n_rows)
        gains = np.c_[[table.gain for table in self.tables[: len(is_binned)]]]
        agrees &= gains > _WEIGHTY
        decides = agrees & (gains > _DETERMINES) & ~is_binned & is_lone
        decides &= n_for >= np.maximum(_NEARLY_ALL * n_rows, _MIN_DECIDING)
        # Two names for one customer are one sign of a town, but each is one of a third name.
        least, most = np.where(agrees, n_for, np.inf).min(axis=0), (agrees * n_for).max(axis=0)
        are_apart = (most > _WIDER * least) | (most >= _NEARLY_ALL * self.sizes[better])
        are_apart |= (agrees & is_binned).any(axis=0)
        is_opposed = (_DOUBTED * preferences < 1).any(axis=0)
        return decides.any(axis=0) & (agrees.sum(axis=0) > 1) & are_apart & ~is_opposed  # type: ignore[no-any-return]
