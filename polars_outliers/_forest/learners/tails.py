"""The shapes that a tail of true errors can have: Student's t, past `TAIL_START`."""

from __future__ import annotations

import numpy as np

from polars_outliers._arrays import Floats

TAIL_START = 1.5  # in scales of a true error; nearer ones are normal
DEGREES_OF_FREEDOM = np.array([1, 1.5, 2, 3, 4, 6, 9])


def student_t(scores: Floats, degrees: Floats | float) -> Floats:
    """Return the density of Student's t, up to its constant."""
    return (1 + scores**2 / degrees) ** (-(degrees + 1) / 2)  # type: ignore[no-any-return]


TAIL_GRID = np.geomspace(TAIL_START, 1e5, 400)
_ON_GRID = student_t(TAIL_GRID[:, None], DEGREES_OF_FREEDOM)
_STRIPS = (_ON_GRID[1:] + _ON_GRID[:-1]) / 2 * np.diff(TAIL_GRID)[:, None]
_TAIL_AREAS = _STRIPS.sum(axis=0)
# The share of each tail that lies past each point of the grid.
TAIL_SURVIVAL = np.cumsum([*_STRIPS, _STRIPS[-1]][::-1], axis=0)[::-1] / _TAIL_AREAS


def tail_densities(sizes: Floats) -> Floats:
    """Return each shape's density past `TAIL_START`, along a new last axis."""
    return student_t(sizes[..., None], DEGREES_OF_FREEDOM) / _TAIL_AREAS  # type: ignore[no-any-return]
