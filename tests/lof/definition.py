"""The Local Outlier Factor by its definition, in exact arithmetic and quadratic time."""

import math
import sys
from fractions import Fraction


def usable_k(n, k):
    if k is None:
        assert n <= 400, "the default grows from here on"
        return min(20, n // 2)
    return k if n > k else n // 2


class Definition:
    def __init__(self, values, k=None, duplicates="widen"):
        self.values = [Fraction(value) for value in values]
        self.k = usable_k(len(values), k)
        self.widen = duplicates == "widen"
        self.near = {v: self._neighbours(v, self._others(v)) for v in set(self.values)}
        self.k_distance = {value: self._k_distance(value) for value in self.near}
        self.reach = {value: self._reach(near) for value, near in self.near.items()}

    def _others(self, value):
        others = list(self.values)
        others.remove(value)
        return others

    def _neighbours(self, value, others):
        """Return each neighbour's distance and value, nearest first."""
        pairs = sorted((abs(other - value), other) for other in others)
        return [pair for pair in pairs if pair[0] <= pairs[self.k - 1][0]]

    def _k_distance(self, value):
        if self.widen and self.k < self.values.count(value) < len(self.values):
            outside = sorted(abs(other - value) for other in self.values if other != value)
            rank = min(self.k, math.ceil(len(outside) / 2))
            return outside[rank - 1] * min(1, Fraction(len(outside), self.k))
        return self.near[value][-1][0]

    def _reach(self, near):
        return Fraction(sum(max(self.k_distance[n], distance) for distance, n in near), len(near))

    def _score(self, near):
        if (reach := self._reach(near)) == 0:
            return 1.0
        if any(self.reach[n] == 0 for _, n in near):
            return float(self.k) if self.widen else math.inf
        # The exact sum has thousands of digits. Rounding each positive term loses only last bits.
        terms = [reach / self.reach[n] / len(near) for _, n in near]
        return math.inf if max(terms) > sys.float_info.max else sum(map(float, terms))

    def scores(self):
        scores = {value: self._score(near) for value, near in self.near.items()}
        return [scores[value] for value in self.values]

    def novelty(self, new):
        return [self._score(self._neighbours(Fraction(value), self.values)) for value in new]


def exact_lof(values, k=None, duplicates="widen"):
    return Definition(values, k, duplicates).scores() if len(values) > 1 else [None] * len(values)
