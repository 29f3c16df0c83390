"""The kinds of rule. Each reads `cells`, its own features' values, of shape (n_terms, n_rows).

Each has three methods. `gap` returns how far each row is from the rule, or NaN, and how far
rounding could take it. `solve` returns the value that the other cells demand of one, and its
tolerance. `describe` writes the rule out.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import TypeAlias

import numpy as np

from polars_outliers._arrays import Floats, Indices, Mask
from polars_outliers._storage.records import record

DOUBLE_NOISE = 4e-15  # relative; a few operations in Float64, or 15 digits in a text file
SINGLE_NOISE = 6e-7  # likewise in Float32, or 7 digits


def is_single(values: Floats) -> Mask:
    """Mark the values that seem to have been rounded to Float32."""
    is_long: Mask = (values * 4 != np.rint(values * 4)) | (np.abs(values) > 2**24)
    return is_long & (values.astype(np.float32) == values)  # type: ignore[no-any-return]


def float_error(cells: Floats, relative: float = DOUBLE_NOISE) -> Floats:
    """Return each cell's float error. New rows may be Float32 though the fitted ones were not."""
    return np.abs(cells) * np.maximum(is_single(cells) * (SINGLE_NOISE / 3), relative)


def scaled_text(factor: float, text: str) -> str:
    """Write a positive multiple of something, as a division where that is shorter."""
    if factor == 1:
        return text
    times, over = f"{factor:.15g}", f"{1 / factor:.15g}"
    return f"{text} / {over}" if len(over) < len(times) else f"{times} * {text}"


@record("sum_rule", "features weights offset rounding noise optional")
@dataclass(frozen=True, eq=False)
class Sum:
    """The weighted cells and `offset` add up to 0. The first weight is -1, so it is the total.

    A cell may be off by its term's `rounding`, and by the share `noise` of its value. In the terms
    listed in `optional`, a null stands for 0.
    """

    features: list[int]
    weights: Floats
    offset: float
    rounding: Floats
    noise: float
    optional: list[int]

    def gap(self, cells: Floats) -> tuple[Floats, Floats]:
        if self.optional:
            cells = cells.copy()
            cells[self.optional] = np.nan_to_num(cells[self.optional])
        weights = self.weights[:, None]
        errors = np.abs(weights) * (self.rounding[:, None] + float_error(cells, self.noise))
        # Unlike `sum`, this adds in one order, however many rows there are.
        return reduce(np.add, weights * cells) + self.offset, reduce(np.add, errors)

    def solve(self, cells: Floats, term: int) -> tuple[Floats, Floats]:
        cells = cells.copy()
        cells[term] = 0
        rest, tolerance = self.gap(cells)
        return -rest / self.weights[term], tolerance / abs(self.weights[term])

    def describe(self, names: Sequence[str]) -> str:
        total, *parts = (names[feature] for feature in self.features)
        pairs = zip(self.weights[1:].tolist(), parts, strict=True)
        terms = [(weight < 0, scaled_text(abs(weight), name)) for weight, name in pairs]
        if len(terms) > 1 and (self.weights == -1).all():
            return f"{' + '.join(names[f] for f in sorted(self.features))} = {self.offset:.15g}"
        if self.offset:
            terms.append((self.offset < 0, f"{abs(self.offset):.15g}"))
        terms.sort(key=lambda term: term[0])
        text = "".join(f" {'-' if is_negative else '+'} {term}" for is_negative, term in terms)
        return f"{total} = {'-' if terms[0][0] else ''}{text[3:]}"


@record("product_rule", "features powers factor rounding noise")
@dataclass(frozen=True, eq=False)
class Product:
    """The first cell is `factor` times the others, each to its whole power. The first power is -1.

    `rounding` and `noise` are as in `Sum`.
    """

    features: list[int]
    powers: Floats
    factor: float
    rounding: Floats
    noise: float

    def gap(self, cells: Floats) -> tuple[Floats, Floats]:
        product, tolerance = self.solve(cells, 0)
        return product - cells[0], tolerance

    def solve(self, cells: Floats, term: int) -> tuple[Floats, Floats]:
        errors = self.rounding[:, None] + float_error(cells, self.noise)
        exponent = self.powers[term]
        value = np.full(cells.shape[1], self.factor ** -np.sign(exponent))
        largest = np.abs(value)
        for other, power in enumerate((-np.sign(exponent) * self.powers).tolist()):
            if other != term:
                value = value * cells[other] ** power
                edge = np.maximum(np.abs(cells[other]) + np.sign(power) * errors[other], 0)
                largest = largest * edge**power
        if abs(exponent) > 1:  # a root, which keeps the sign that the cell has
            value = np.copysign(np.abs(value) ** (1 / abs(exponent)), cells[term])
            largest = largest ** (1 / abs(exponent))
        value[~np.isfinite(value)] = np.nan
        return value, largest - np.abs(value) + self.rounding[term] + np.abs(value) * self.noise

    def describe(self, names: Sequence[str]) -> str:
        terms = [
            (power < 0, names[feature] + (f"^{abs(power):g}" if abs(power) > 1 else ""))
            for feature, power in zip(self.features[1:], self.powers[1:].tolist(), strict=True)
        ]
        above = " * ".join(text for is_below, text in terms if not is_below)
        below = "".join(f" / {text}" for is_below, text in terms if is_below)
        size = abs(self.factor)
        text = scaled_text(size, above + below) if above else f"{size:.15g}{below}"
        return f"{names[self.features[0]]} = {'-' if self.factor < 0 else ''}{text}"


@record("inequality_rule", "features")
@dataclass(frozen=True, eq=False)
class Inequality:
    """The first cell is at most the second."""

    features: list[int]

    def gap(self, cells: Floats) -> tuple[Floats, Floats]:
        return np.maximum(cells[0] - cells[1], 0), float_error(cells).sum(axis=0)

    def solve(self, cells: Floats, term: int) -> tuple[Floats, Floats]:
        return cells[1 - term], float_error(cells[1 - term])

    def describe(self, names: Sequence[str]) -> str:
        return " <= ".join(names[feature] for feature in self.features)


@record("constant_rule", "features keys values rivals support")
@dataclass(frozen=True, eq=False)
class Constant:
    """The first cell has one value for each key, which is the second cell.

    The arrays are of shape (n_keys,), and `keys` is sorted. `support` counts the fitted rows that
    hold the value. Where two lone rows disagree, `rivals` has the second value, and else the same.
    """

    features: list[int]
    keys: Floats
    values: Floats
    rivals: Floats
    support: Indices

    def _find(self, keys: Floats) -> tuple[Indices, Mask]:
        places = self.keys[:-1].searchsorted(keys)
        return places, self.keys[places] == keys

    def support_of(self, cells: Floats) -> Indices:
        """Return how many fitted rows hold the value of each row's key."""
        places, is_known = self._find(cells[1])
        return np.where(is_known, self.support[places], 0)

    def gap(self, cells: Floats) -> tuple[Floats, Floats]:
        value, tolerance = self.solve(cells, 0)
        return value - cells[0], tolerance + float_error(cells[0])

    def solve(self, cells: Floats, term: int) -> tuple[Floats, Floats]:
        places, is_known = self._find(cells[1])
        value = np.where(self.values[places] == cells[0], self.rivals[places], self.values[places])
        value[~is_known | (term == 1)] = np.nan  # nothing demands a key
        return value, float_error(value)

    def describe(self, names: Sequence[str]) -> str:
        return " is constant within ".join(names[feature] for feature in self.features)


Equation: TypeAlias = Sum | Product
Relation: TypeAlias = Equation | Inequality | Constant


def is_kept(relation: Relation, cells: Floats) -> Mask:
    """Mark the rows that are within a relation's tolerance."""
    gap, tolerance = relation.gap(cells)
    return np.abs(gap) <= tolerance


def is_plain_sum(relation: Relation) -> bool:
    """Tell whether a relation only adds and subtracts."""
    return isinstance(relation, Sum) and bool((np.abs(relation.weights) == 1).all())


def is_identity(relation: Relation) -> bool:
    """Tell whether a relation says that two features are equal."""
    return isinstance(relation, Sum) and [*relation.weights, relation.offset] == [-1, 1, 0]
