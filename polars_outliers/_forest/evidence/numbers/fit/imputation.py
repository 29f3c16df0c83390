"""Missing predictors filled in before any fit, by chained forests or by sampling."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from polars_outliers._arrays import Floats, Indices, Mask, row_hashes, scramble
from polars_outliers._forest.columns.matrix import UNSEEN, Matrix
from polars_outliers._forest.evidence.numbers.fit.column import fit_forests
from polars_outliers._forest.evidence.numbers.fit.training_data import FitPlan, TrainingData
from polars_outliers._forest.learners.selection import MAX_NUMBERS, PredictorSet
from polars_outliers._threads import run_all

_ROUNDS = 2
_CLIP = 3  # in standardized units, so that no wrong value decides the order of levels


def impute(
    standardized: Floats, codes: Indices, may_predict: Mask, sample: Indices, plan: FitPlan
) -> tuple[Floats, Indices]:
    """Return the features with the predictors' gaps filled, learning from the sampled rows."""
    standardized, codes = standardized.copy(), codes.copy()
    missing = np.isnan(standardized)
    unknown = (codes == np.array(plan.n_levels, np.intp)[:, None]) | (codes == UNSEEN)
    numbers = np.flatnonzero(may_predict & missing.any(axis=1) & ~missing[:, sample].all(axis=1))
    categories = np.flatnonzero(unknown.any(axis=1))
    if plan.options.imputation == "sample":
        draws = row_hashes(np.vstack([standardized, codes]), plan.options.seed)
        parts = (standardized, missing, numbers), (codes, unknown, categories)
        for features, gaps, chosen in parts:
            for index in chosen:
                known = features[index, sample[~gaps[index, sample]]]
                draws = scramble(draws)
                features[index, gaps[index]] = known[draws[gaps[index]] % len(known)]
        return standardized, codes
    for _ in range(_ROUNDS if len(numbers) + len(categories) else 0):
        chain = _Round(standardized, codes, may_predict, missing, unknown, sample, plan)
        guesses = run_all(chain.numbers, numbers.tolist(), plan.n_threads)
        levels = run_all(chain.levels, categories.tolist(), plan.n_threads)
        for index, values in zip(numbers, guesses, strict=True):
            standardized[index, missing[index]] = values
        for index, values in zip(categories, levels, strict=True):
            codes[index, unknown[index]] = values
    return standardized, codes


class _Round:
    """One link of the chain: each column's gaps predicted from the last guesses for the others."""

    def __init__(
        self,
        standardized: Floats,
        codes: Indices,
        may_predict: Mask,
        missing: Mask,
        unknown: Mask,
        sample: Indices,
        plan: FitPlan,
    ) -> None:
        self.standardized, self.codes = standardized, codes
        self.missing, self.unknown = missing, unknown
        self.sample, self.plan, self.may_predict = sample, plan, may_predict
        values = np.where(missing[:, sample], np.nan, 0)
        matrix = Matrix.of(values, standardized[:, sample], codes[:, sample], None, plan.domain)
        self.training = TrainingData(matrix, np.zeros_like(matrix.missing), plan, {False})

    def _guess(self, choice: PredictorSet, target: Floats, rows: Mask) -> Floats:
        data = self.training.of_target(choice, target, 1.0 * ~np.isnan(target), transformed=False)
        model = fit_forests(data, self.plan.forest_parameters(0)).model
        numbers = self.standardized[np.ix_(choice.numbers, rows)]
        codes = self.codes[np.ix_(choice.categories, rows)]
        return model.predict(model.prepare(numbers, codes), None)[0]

    def numbers(self, feature: int) -> Floats:
        """Return guesses for the gaps of a numeric feature."""
        low, high = self.plan.domain.low[feature], self.plan.domain.high[feature]
        target = self.training.matrix.observed(feature).clip(low, high)
        return self._guess(self.plan.choices[feature], target, self.missing[feature])

    def levels(self, category: int) -> Indices:
        """Return guesses for a category: a forest predicts a place on a line of levels."""
        numbers = np.flatnonzero(self.may_predict)[:MAX_NUMBERS]
        known = ~self.unknown[category, self.sample]
        levels = self.codes[category, self.sample[known]]
        counts = np.bincount(levels)
        values = self.training.matrix.standardized[np.ix_(numbers, known)]
        values = np.nan_to_num(values).clip(-_CLIP, _CLIP)
        # The line is the direction in which the levels' means differ most.
        sums = (np.bincount(levels, v - v.mean()) for v in values)
        means = np.array([counts / counts.sum(), *(s / counts.clip(1) for s in sums)])
        ranks = np.argsort(np.linalg.svd(means, full_matrices=False)[2][0], kind="stable")
        target = np.full(len(known), np.nan)
        target[known] = np.argsort(ranks)[levels]
        choice = replace(self.plan.choices[0], numbers=numbers)
        choice = replace(choice, categories=choice.categories[choice.categories != category])
        place = np.rint(self._guess(choice, target, self.unknown[category])).astype(np.intp)
        return ranks.take(place, mode="clip")
