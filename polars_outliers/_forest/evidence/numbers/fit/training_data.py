"""What a pass of fitting learns from."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from polars_outliers._arrays import Floats, Indices, Mask, slices
from polars_outliers._forest.columns.domain import Domain
from polars_outliers._forest.columns.matrix import Matrix
from polars_outliers._forest.evidence.numbers.extremes import Extremes
from polars_outliers._forest.evidence.series.errors import SeriesErrors
from polars_outliers._forest.learners.calibration import Calibration
from polars_outliers._forest.learners.imputer import GaussianImputer
from polars_outliers._forest.learners.moments import moments
from polars_outliers._forest.learners.predictors import EVERY, UNUSED, Inputs, Predictors
from polars_outliers._forest.learners.selection import PredictorSet
from polars_outliers._forest.learners.trees import ForestParameters
from polars_outliers._forest.parameters import FitParameters

FOREST_ROWS = 12_000  # more add little to trees of bounded depth
PROBE_ROWS = 128  # in which each predictor is masked, to see what it is worth

_LEVEL_ROWS = 50  # on average
_BLOCK_CELLS = 400_000  # of predictors: the columns that are fitted at once stay in cache


class Block(NamedTuple):
    """The rows that some columns are learnt from, in random order: the first few are a sample.

    `target` and `sample_weight` are of shape (n_columns, n_rows). The weight is for the linear
    stage, and 0 where the target is missing or wrong. Without `folds` there is one model, which
    sees every row.
    """

    predictors: Predictors
    inputs: Inputs
    target: Floats
    sample_weight: Floats
    folds: Indices | None

    @property
    def learns(self) -> Mask:
        """The rows that each fold's model learns from, of shape (n_folds, n_rows)."""
        if self.folds is None:
            return np.ones((1, self.target.shape[1]), bool)
        return self.folds != np.c_[: self.folds.max() + 1]  # type: ignore[no-any-return]


@dataclass(frozen=True)
class FitPlan:
    """What every pass of a fit shares. `admitted` is the mask from `admit_clusters`."""

    domain: Domain
    admitted: Mask
    n_checked: int
    n_levels: list[int]
    choices: PredictorSet
    options: FitParameters
    max_depth: int
    calibration: Calibration
    series: SeriesErrors | None
    extremes: Extremes
    n_threads: int

    def parameters(self, columns: Indices) -> list[ForestParameters]:
        """Return the shape of each column's forests, with a seed of their own."""
        options = self.options
        shape = options.n_trees, options.min_node_size, self.max_depth
        seeds = (np.random.SeedSequence([options.seed, c]).generate_state(1) for c in columns)
        return [ForestParameters(*shape, seed.item(), options.xgb_params or {}) for seed in seeds]

    def blocks(self, n_rows: int) -> list[Indices]:
        """Part the checked columns into those that are fitted at once."""
        n_slots = len(self.choices.numbers) + len(self.choices.categories) + 1
        most = max(_BLOCK_CELLS // (n_slots * (n_rows + n_slots * PROBE_ROWS)), 1)
        return [np.arange(part.start, part.stop) for part in slices(self.n_checked, most)]


class TrainingData:
    """A table less its masked cells, in both units, from which blocks are cut."""

    def __init__(self, matrix: Matrix, masked: Mask, plan: FitPlan) -> None:
        self.matrix, self.masked, self.plan = matrix, masked, plan
        # Two folds do where half of the rows are all that a forest, or a level's mean, can use.
        enough = max(FOREST_ROWS, _LEVEL_ROWS * max(plan.n_levels, default=0))
        is_long = (~matrix.missing[: plan.n_checked]).sum(axis=1).min() >= 2 * enough
        n_folds = 2 if is_long else plan.options.n_folds
        self.folds = None if matrix.folds is None else matrix.folds % n_folds
        self.numbers = np.where(masked, np.nan, matrix.units)
        self.low, self.high = plan.domain.fitted_ranges()
        self.moments = list(map(moments, self.numbers.clip(self.low, self.high)))

    def block(
        self, choices: PredictorSet, transformed: Mask, target: Floats, sample_weight: Floats
    ) -> Block:
        """Return the data for any targets, in as many of the first rows as they have."""
        units, rows = transformed.astype(np.intp), slice(target.shape[1])
        numbers, categories = choices.numbers, choices.categories
        imputer = GaussianImputer.of([self.moments[each] for each in units], numbers)
        n_levels = np.array([*self.plan.n_levels, 0])[categories]
        low, high = (end[units, numbers, 0] * (numbers != UNUSED) for end in (self.low, self.high))
        predictors = Predictors(numbers, categories, n_levels, transformed, imputer, low, high)
        gathered = self.numbers[units, numbers, rows], self.matrix.codes[categories, rows]
        inputs = predictors.inputs(np.c_[: len(units)], *gathered)
        return Block(predictors, inputs, target, sample_weight, self.folds)

    def of_columns(
        self,
        columns: Indices,
        transformed: Mask | bool = False,
        weights: Floats | float = 1.0,
        rows: slice = EVERY,
    ) -> Block:
        """Return the data for some numeric columns."""
        transformed = np.full(len(columns), transformed)
        missing = self.matrix.missing[columns, rows]
        target = np.where(missing, np.nan, self.matrix.units[1 * transformed, columns, rows])
        sample_weight = weights * ~(missing | self.masked[columns, rows])
        return self.block(self.plan.choices.take(columns), transformed, target, sample_weight)
