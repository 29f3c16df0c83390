"""Missing predictors filled in before any fit, by chained forests or by sampling."""

from functools import partial
from typing import NamedTuple

import numpy as np

from polars_outliers._arrays import Floats, Indices, Mask, row_hashes, scramble
from polars_outliers._forest.columns.matrix import UNSEEN, Matrix, Rows
from polars_outliers._forest.evidence.numbers.fit.column import fit_forests
from polars_outliers._forest.evidence.numbers.fit.training_data import Block, FitPlan, TrainingData
from polars_outliers._forest.learners.predictors import UNUSED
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
        absent = np.where(missing[:, sample], np.nan, 0)
        matrix = Matrix.of(absent, standardized[:, sample], codes[:, sample], None, plan.domain)
        training = TrainingData(matrix, np.zeros_like(matrix.missing), plan)
        chain = _Round(training, Rows(standardized, codes), np.flatnonzero(may_predict))
        guesses = run_all(partial(chain.numbers, missing), numbers.tolist(), plan.n_threads)
        levels = run_all(
            partial(chain.levels, unknown, sample), categories.tolist(), plan.n_threads
        )
        for index, values in zip(numbers, guesses, strict=True):
            standardized[index, missing[index]] = values
        for index, values in zip(categories, levels, strict=True):
            codes[index, unknown[index]] = values
    return standardized, codes


class _Round(NamedTuple):
    """One link of the chain: each column's gaps predicted from the others' `last` guesses."""

    training: TrainingData
    last: Rows
    predictors: Indices

    def _guess(self, data: Block, gaps: Mask) -> Floats:
        models = fit_forests(data, self.training.plan.parameters(np.arange(1)), 1).models
        last, known = self.last.take(np.flatnonzero(gaps)), data.predictors
        gathered = last.numbers[known.numbers], last.codes[known.categories]
        return models.mean(known.inputs(data.inputs.columns, *gathered))[0]  # type: ignore[no-any-return]

    def numbers(self, missing: Mask, feature: int) -> Floats:
        """Return guesses for the gaps of a numeric feature."""
        data, domain = self.training.of_columns(np.array([feature])), self.training.plan.domain
        target = data.target.clip(domain.low[feature], domain.high[feature])
        return self._guess(data._replace(target=target), missing[feature])

    def levels(self, unknown: Mask, sample: Indices, category: int) -> Indices:
        """Return guesses for a category: a forest predicts a place on a line of levels."""
        matrix, numbers = self.training.matrix, self.predictors[:MAX_NUMBERS]
        known = ~unknown[category, sample]
        counts = np.bincount(levels := matrix.codes[category, known])
        values = np.nan_to_num(matrix.standardized[np.ix_(numbers, known)]).clip(-_CLIP, _CLIP)
        # The line is the direction in which the levels' means differ most.
        sums = (np.bincount(levels, v - v.mean()) for v in values)
        means = np.array([counts / counts.sum(), *(s / counts.clip(1) for s in sums)])
        ranks = np.argsort(np.linalg.svd(means, full_matrices=False)[2][0], kind="stable")
        target = np.full((1, len(known)), np.nan)
        target[0, known] = np.argsort(ranks)[levels]
        others = np.setdiff1d(self.training.plan.choices.categories[:, 0], [category, UNUSED])
        choice = PredictorSet(numbers[:, None], others[:, None])
        data = self.training.block(choice, np.array([False]), target, 1.0 * known[None])
        place = np.rint(self._guess(data, unknown[category])).astype(np.intp)
        return ranks.take(place, mode="clip")
