"""Missing predictors filled in before any fit, by chained forests or by sampling."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from polars_outliers._arrays import Array
from polars_outliers._forest.fitting import fit_regression
from polars_outliers._forest.lessons import Lessons, Plan
from polars_outliers._forest.selection import MOST_NUMBERS, Choice
from polars_outliers._forest.table import Table
from polars_outliers._threads import run_all

_ROUNDS = 2


def impute(plain: Array, codes: Array, may_predict: Array, sample: Array, plan: Plan) -> None:
    """Fill the gaps of the predictors in place, learning from the sampled rows."""
    missing = np.isnan(plain)
    unknown = codes == np.array(plan.n_levels, np.intp)[:, None]
    numbers = np.flatnonzero(may_predict & missing.any(axis=1) & ~missing[:, sample].all(axis=1))
    categories = np.flatnonzero(unknown.any(axis=1))
    if plan.options.imputation == "sample":
        rng = np.random.default_rng(plan.options.seed)
        for features, gaps, chosen in ((plain, missing, numbers), (codes, unknown, categories)):
            for index in chosen:
                known = features[index, sample[~gaps[index, sample]]]
                features[index, gaps[index]] = rng.choice(known, gaps[index].sum())
        return
    for _ in range(_ROUNDS if len(numbers) + len(categories) else 0):
        chain = _Round(plain, codes, may_predict, missing, unknown, sample, plan)
        guesses = run_all(chain.numbers, numbers.tolist(), plan.n_threads)
        levels = run_all(chain.levels, categories.tolist(), plan.n_threads)
        for index, values in zip(numbers, guesses, strict=True):
            plain[index, missing[index]] = values
        for index, values in zip(categories, levels, strict=True):
            codes[index, unknown[index]] = values


class _Round:
    """One link of the chain: each column's gaps predicted from the last guesses for the others."""

    def __init__(
        self,
        plain: Array,
        codes: Array,
        may_predict: Array,
        missing: Array,
        unknown: Array,
        sample: Array,
        plan: Plan,
    ) -> None:
        self.plain, self.codes, self.missing, self.unknown = plain, codes, missing, unknown
        self.sample, self.plan, self.may_predict = sample, plan, may_predict
        table = Table.of(plain[:, sample], missing[:, sample], codes[:, sample], None, plan.scaling)
        self.lessons = Lessons(table, np.zeros_like(table.missing), plan, {False})

    def _guess(self, choice: Choice, target: Array, rows: Array) -> Array:
        examples = self.lessons.examples(choice, target, 1.0 * ~np.isnan(target), bent=False)
        model = fit_regression(examples, self.plan.growth(0), robust=False).regression
        numbers, codes = (
            self.plain[np.ix_(choice.numbers, rows)],
            self.codes[np.ix_(choice.categories, rows)],
        )
        return model.predict(model.prepare(numbers, codes), None)[0]

    def numbers(self, feature: int) -> Array:
        """Return guesses for the gaps of a numeric feature."""
        scaling = self.plan.scaling
        target = self.lessons.table.observed(feature).clip(
            scaling.low[feature], scaling.high[feature]
        )
        return self._guess(self.plan.choices[feature], target, self.missing[feature])

    def levels(self, category: int) -> Array:
        """Return guesses for a category: a forest predicts a place on a line of levels."""
        numbers = np.flatnonzero(self.may_predict)[:MOST_NUMBERS]
        known = ~self.unknown[category, self.sample]
        levels = self.codes[category, self.sample[known]]
        counts = np.bincount(levels)
        values = np.nan_to_num(self.lessons.table.plain[np.ix_(numbers, known)]).clip(-3, 3)
        # The line is the direction in which the levels' means differ most.
        means = np.array(
            [counts / counts.sum(), *(np.bincount(levels, v - v.mean()) / counts for v in values)]
        )
        ranks = np.argsort(np.linalg.svd(means, full_matrices=False)[2][0], kind="stable")
        target = np.full(len(known), np.nan)
        target[known] = np.argsort(ranks)[levels]
        choice = replace(self.plan.choices[0], numbers=numbers)
        choice = replace(choice, categories=choice.categories[choice.categories != category])
        place = np.rint(self._guess(choice, target, self.unknown[category])).astype(np.intp)
        return ranks.take(place, mode="clip")
