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
        self.k_distance = {value: self._k_distance(value) for value in set(self.values)}
        self.reach = {value: self._reach(value, self._others(value)) for value in self.k_distance}

    def _others(self, value):
        others = list(self.values)
        others.remove(value)
        return others

    def _neighbours(self, value, others):
        limit = sorted(abs(other - value) for other in others)[self.k - 1]
        return [other for other in others if abs(other - value) <= limit]

    def _k_distance(self, value):
        outside = sorted(abs(other - value) for other in self.values if other != value)
        if self.widen and outside and self.values.count(value) > self.k:
            rank = min(self.k, math.ceil(len(outside) / 2))
            return outside[rank - 1] * min(1, Fraction(len(outside), self.k))
        return max(abs(other - value) for other in self._neighbours(value, self._others(value)))

    def _reach(self, value, others):
        near = self._neighbours(value, others)
        return Fraction(sum(max(self.k_distance[n], abs(n - value)) for n in near), len(near))

    def _score(self, value, others):
        near, reach = self._neighbours(value, others), self._reach(value, others)
        if reach == 0:
            return 1.0
        if any(self.reach[n] == 0 for n in near):
            return float(self.k) if self.widen else math.inf
        score = reach * sum(1 / self.reach[n] for n in near) / len(near)
        return float(score) if score <= sys.float_info.max else math.inf

    def scores(self):
        return [self._score(value, self._others(value)) for value in self.values]

    def novelty(self, new):
        return [self._score(Fraction(value), self.values) for value in new]


def exact_lof(values, k=None, duplicates="widen"):
    return Definition(values, k, duplicates).scores() if len(values) > 1 else [None] * len(values)
