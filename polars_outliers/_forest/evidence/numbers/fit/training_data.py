"""What a pass of fitting learns from."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from polars_outliers._arrays import Floats, Indices, Mask
from polars_outliers._forest.columns.domain import Domain
from polars_outliers._forest.columns.matrix import Matrix
from polars_outliers._forest.evidence.numbers.extremes import Extremes
from polars_outliers._forest.evidence.series.errors import SeriesErrors
from polars_outliers._forest.learners.calibration import Calibration
from polars_outliers._forest.learners.column_model import Predictors
from polars_outliers._forest.learners.imputer import GaussianImputer
from polars_outliers._forest.learners.moments import Moments, moments
from polars_outliers._forest.learners.selection import PredictorSet
from polars_outliers._forest.learners.trees import ForestParameters
from polars_outliers._forest.parameters import FitParameters

FOREST_ROWS = 12_000  # more add little to trees of bounded depth


@dataclass(frozen=True)
class ColumnData:
    """The rows that one column is learnt from, in random order: the first few are a sample.

    `numbers` is of shape (n_numbers, n_rows), `codes` of shape (n_categories, n_rows), and the
    other arrays of shape (n_rows,). `sample_weight` weighs each row in the linear stage, and is 0
    where the target is missing or wrong. Without `folds` there is one model, which sees every row.
    """

    predictors: Predictors
    numbers: Floats
    codes: Indices
    n_levels: list[int]
    target: Floats
    sample_weight: Floats
    folds: Indices | None

    def head(self, n_rows: int) -> ColumnData:
        """Keep the first rows of data that has no folds."""
        return replace(
            self,
            numbers=self.numbers[:, :n_rows],
            codes=self.codes[:, :n_rows],
            target=self.target[:n_rows],
            sample_weight=self.sample_weight[:n_rows],
        )


@dataclass(frozen=True)
class FitPlan:
    """What every pass of a fit shares. `admitted` is the mask from `admit_clusters`."""

    domain: Domain
    admitted: Mask
    n_checked: int
    n_levels: list[int]
    choices: dict[int, PredictorSet]
    options: FitParameters
    max_depth: int
    calibration: Calibration
    series: SeriesErrors | None
    extremes: Extremes
    n_threads: int

    def forest_parameters(self, job: int) -> ForestParameters:
        """Return the shape of the forests for one of a fit's jobs, with seeds of their own."""
        options = self.options
        seed = int(np.random.SeedSequence([options.seed, job]).generate_state(1)[0])
        overrides = options.xgb_params or {}
        return ForestParameters(
            options.n_trees, options.min_node_size, self.max_depth, seed, overrides
        )


class TrainingData:
    """A table less its masked cells, from which each column's data is cut."""

    def __init__(self, matrix: Matrix, masked: Mask, plan: FitPlan, units: set[bool]) -> None:
        self.matrix, self.masked, self.plan = matrix, masked, plan
        self.numbers: dict[bool, Floats] = {}
        self.moments: dict[bool, Moments] = {}
        self.ranges: dict[bool, tuple[Floats, Floats]] = {}
        for transformed in units:
            self.numbers[transformed] = np.where(masked, np.nan, matrix.units(transformed))
            self.ranges[transformed] = plan.domain.fitted_range(transformed=transformed)
            self.moments[transformed] = moments(
                self.numbers[transformed].clip(*self.ranges[transformed])
            )

    def of_target(
        self, choice: PredictorSet, target: Floats, sample_weight: Floats, *, transformed: bool
    ) -> ColumnData:
        """Return the data for any target, with the chosen predictors."""
        (low, high), chosen = self.ranges[transformed], choice.numbers
        imputer = GaussianImputer.of(self.moments[transformed], chosen)
        predictors = Predictors(
            chosen, choice.categories, transformed, imputer, low[chosen], high[chosen]
        )
        n_levels = [self.plan.n_levels[category] for category in choice.categories]
        numbers, codes = self.numbers[transformed][chosen], self.matrix.codes[choice.categories]
        return ColumnData(
            predictors, numbers, codes, n_levels, target, sample_weight, self.matrix.folds
        )

    def of_column(
        self, column: int, *, transformed: bool = False, weights: Floats | float = 1.0
    ) -> ColumnData:
        """Return the data for a numeric column."""
        target = self.matrix.observed(column, transformed=transformed)
        sample_weight = weights * ~(self.matrix.missing[column] | self.masked[column])
        return self.of_target(
            self.plan.choices[column], target, sample_weight, transformed=transformed
        )
