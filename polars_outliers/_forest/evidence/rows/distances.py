"""A row's distance to the nearest of a few others, averaged over many small samples.

Sugiyama and Borgwardt (2013), "Rapid distance-based outlier detection via sampling", NIPS 26.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from polars_outliers._arrays import Floats, Indices, quantiles, row_hashes, slices
from polars_outliers._forest.columns.encoding import Encoding
from polars_outliers._forest.columns.matrix import Rows
from polars_outliers._forest.evidence.numbers.cells import Cells
from polars_outliers._storage.records import record
from polars_outliers._threads import run_all, threads_for

_N_SAMPLES, _SAMPLE_ROWS = 60, 16  # a small sample seldom holds an odd row, even of a cluster
_TAIL = 0.01  # a column's unit is its range without this share at each end
_OTHER_LEVEL = 0.5  # in those units: the distance between two labels
_FARTHEST = 1e6
_CHUNK_ROWS = 512


@record("landmarks", "numbers codes features")
@dataclass(frozen=True, eq=False)
class Landmarks:
    """Some rows of the reference data. `features` has the places of `numbers` in the encoding."""

    numbers: Floats
    codes: Indices
    features: Indices

    @classmethod
    def of(cls, cells: Cells, sample: Indices, encoding: Encoding) -> Self:
        """Draw some rows. Times and keys move on, so they take no part."""
        features = np.flatnonzero([number.known is None for number in encoding.numbers])
        hashes = row_hashes(np.vstack(cells.rows.take(sample)))  # an order that rows keep anywhere
        drawn = np.random.default_rng(0).permutation(sample[hashes.argsort()])
        drawn = drawn[: _N_SAMPLES * _SAMPLE_ROWS]
        return cls(*_filled(cells, drawn, features, len(encoding.texts)), features)

    def scores(self, cells: Cells, n_threads: int) -> Floats:
        """Return each row's distance, over that of a usual row."""
        scores = np.empty(cells.values.shape[1])

        def measure(part: slice) -> None:
            rows = _filled(cells, np.arange(part.start, part.stop), self.features, len(self.codes))
            scores[part] = self._distances(rows)

        run_all(measure, slices(len(scores), _CHUNK_ROWS), threads_for(len(scores), n_threads))
        return scores / self._usual if self._usual else 1 + scores

    @cached_property
    def _usual(self) -> float:
        distances = self._distances(Rows(self.numbers, self.codes))
        return float(np.median(distances) or distances.mean())

    @cached_property
    def _units(self) -> tuple[Floats, Floats]:
        finite = np.where(np.isinf(self.numbers), np.nan, self.numbers)
        least, low, centre, high, most = (
            quantiles(finite, share)[:, None] for share in (0, _TAIL, 0.5, 1 - _TAIL, 1)
        )
        return centre, np.where(high > low, high - low, np.where(most > least, most - least, 1))

    @np.errstate(all="ignore")
    def _scaled(self, numbers: Floats) -> Floats:
        centre, unit = self._units
        return np.nan_to_num(((numbers - centre) / unit).clip(-_FARTHEST, _FARTHEST)).T  # type: ignore[no-any-return]

    def _distances(self, rows: Rows) -> Floats:
        from scipy.spatial.distance import cdist

        squares = cdist(self._scaled(self.numbers), self._scaled(rows.numbers), "sqeuclidean")
        n_unlike = np.zeros(squares.shape, np.min_scalar_type(len(self.codes)))
        for known, codes in zip(self.codes, rows.codes, strict=True):
            n_unlike += known[:, None] != codes
        squares += np.float32(_OTHER_LEVEL**2) * n_unlike
        twins = np.flatnonzero(squares.min(axis=0) == 0)  # a row is not its own neighbour
        squares[squares[:, twins].argmin(axis=0), twins] = np.inf
        nearest = np.resize(squares, (_N_SAMPLES, _SAMPLE_ROWS, squares.shape[1])).min(axis=1)
        return np.sqrt(nearest).cumsum(axis=0)[-1] / _N_SAMPLES  # type: ignore[no-any-return]


def _filled(cells: Cells, rows: Indices, features: Indices, n_texts: int) -> Rows:
    """Return some rows, with its prediction for a checked number that is missing."""
    numbers, predicted = cells.values[np.ix_(features, rows)], cells.predicted[:, rows]
    np.copyto(numbers[: len(predicted)], predicted, where=np.isnan(numbers[: len(predicted)]))
    return Rows(numbers, cells.codes[:n_texts, rows])
