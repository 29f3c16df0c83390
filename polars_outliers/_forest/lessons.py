"""What a pass of fitting learns from."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from polars_outliers._arrays import Array
from polars_outliers._forest.fitting import Examples
from polars_outliers._forest.gaps import Filler, Moments, moments
from polars_outliers._forest.options import FitOptions
from polars_outliers._forest.regression import Predictors
from polars_outliers._forest.scaling import Scaling
from polars_outliers._forest.selection import Choice
from polars_outliers._forest.table import Table
from polars_outliers._forest.trees import Growth

_MAX_DEPTH = 8


@dataclass(frozen=True)
class Plan:
    """What every pass of a fit shares. `admitted` is the mask from `admit_clusters`."""

    scaling: Scaling
    admitted: Array
    n_checked: int
    n_levels: list[int]
    choices: dict[int, Choice]
    options: FitOptions
    n_threads: int

    def growth(self, job: int) -> Growth:
        """Return the shape of the forests for one of a fit's jobs, with seeds of their own."""
        options = self.options
        seed = int(np.random.SeedSequence([options.seed, job]).generate_state(1)[0])
        overrides = options.xgb_params or {}
        return Growth(options.n_trees, options.min_node_size, _MAX_DEPTH, seed, overrides)


class Lessons:
    """A table less its hidden cells, from which each column's examples are cut."""

    def __init__(self, table: Table, hidden: Array, plan: Plan, units: set[bool]) -> None:
        self.table, self.hidden, self.plan = table, hidden, plan
        self.numbers: dict[bool, Array] = {}
        self.moments: dict[bool, Moments] = {}
        self.ranges: dict[bool, tuple[Array, Array]] = {}
        for bent in units:
            self.numbers[bent] = np.where(hidden, np.nan, table.units(bent))
            self.ranges[bent] = plan.scaling.usual_range(np.arange(len(hidden)), bent=bent)
            self.moments[bent] = moments(self.numbers[bent].clip(*self.ranges[bent]))

    def examples(self, choice: Choice, target: Array, trust: Array, *, bent: bool) -> Examples:
        """Return the examples for any target, with the chosen predictors."""
        (low, high), chosen = self.ranges[bent], choice.numbers
        filler = Filler.of(self.moments[bent], chosen)
        predictors = Predictors(chosen, choice.categories, bent, filler, low[chosen], high[chosen])
        n_levels = [self.plan.n_levels[category] for category in choice.categories]
        numbers, codes = self.numbers[bent][chosen], self.table.codes[choice.categories]
        return Examples(predictors, numbers, codes, n_levels, target, trust, self.table.folds)

    def of_column(
        self, column: int, *, bent: bool = False, weights: Array | float = 1.0
    ) -> Examples:
        """Return the examples for a numeric column."""
        target = self.table.observed(column, bent=bent)
        if not self.plan.options.robust:
            # One huge label would spoil a whole forest, which works in float32.
            target = target.clip(*(end[column] for end in self.ranges[bent]))
        trust = weights * ~(self.table.missing[column] | self.hidden[column])
        return self.examples(self.plan.choices[column], target, trust, bent=bent)
