"""Fitting the models of a block of columns."""

from __future__ import annotations

from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from polars_outliers._arrays import Floats, concatenated
from polars_outliers._forest.evidence.numbers.fit.scale import fit_scale, robust_scale
from polars_outliers._forest.evidence.numbers.fit.sensitivity import measure_sensitivity
from polars_outliers._forest.evidence.numbers.fit.training_data import FOREST_ROWS, Block
from polars_outliers._forest.learners.column_models import ColumnModels
from polars_outliers._forest.learners.linear import fit_linear
from polars_outliers._forest.learners.trees import ForestBuilder, ForestParameters
from polars_outliers._threads import run_all

_ROWS_FOR_ONE_FOLD = 10_000  # one fold then knows enough, and predicts in a fraction of the time
_MAX_FOREST_WEIGHT = 1.2  # above 1, since averaging trees shrinks what they find
_MISFIT = 3  # in robust scales of the errors
_MISFIT_WEIGHT = 1e-3  # not 0, so that some weight is always left
_MASKED_LABEL_CAP = 0.99  # the quantile of the other rows' labels that bounds a masked row's


class Fit(NamedTuple):
    """Models, and what they say of their own data, of shape (n_columns, n_rows)."""

    models: ColumnModels
    predicted: Floats
    residual_std: Floats

    @classmethod
    def join(cls, fits: list[Fit]) -> Fit:
        """Join blocks of columns."""
        models, predicted, residual_std = zip(*fits, strict=True)
        return cls(concatenated(models), np.vstack(predicted), np.vstack(residual_std))


def fit_line(data: Block) -> ColumnModels:
    """Fit a linear stage, and again without the worst misfits, which nothing has masked yet."""
    in_range = data.inputs._replace(numbers=data.inputs.in_range)
    sizes = np.abs(data.target - _first_stage(data).mean(in_range))
    weights = np.where(sizes > _MISFIT * robust_scale(sizes), _MISFIT_WEIGHT, 1)
    return _first_stage(data._replace(sample_weight=data.sample_weight * weights))


def fit_forests(data: Block, parameters: list[ForestParameters], n_threads: int) -> Fit:
    """Fit forests alone, as the classic method does."""
    models = _first_stage(data, regresses=False)
    models, _, first, correction = _second_stage(models, data, parameters, n_threads)
    models = replace(models, forest_weight=np.ones(len(models)))
    predicted = first + correction
    return Fit(measure_sensitivity(models, data.inputs, predicted), predicted, np.ones_like(first))


def fit_boosted(data: Block, parameters: list[ForestParameters], n_threads: int) -> Fit:
    """Fit a linear stage, forests on its errors, and a scale."""
    models = _first_stage(data)
    models, builders, first, correction = _second_stage(models, data, parameters, n_threads)
    # Where the linear stage leaves only noise, a few trees would add to it.
    weighted = correction * data.sample_weight
    explained = np.nansum((data.target - first) * weighted, axis=1)
    gain = (explained / ((correction * weighted).sum(axis=1) + 1e-300)).clip(0, _MAX_FOREST_WEIGHT)
    forests = [
        [f if kept else None for f in fs] for fs, kept in zip(models.forests, gain, strict=True)
    ]
    models = replace(models, forests=forests, forest_weight=gain)
    return measured(models, data, first + gain[:, None] * correction, builders, n_threads)


def measured(
    models: ColumnModels,
    data: Block,
    predicted: Floats,
    builders: dict[int, ForestBuilder],
    n_threads: int,
) -> Fit:
    """Measure the models' sensitivity, and the scale of their errors."""
    models = measure_sensitivity(models, data.inputs, predicted)
    models, residual_std = fit_scale(models, data, predicted, builders, n_threads)
    return Fit(models, predicted, residual_std)


def _first_stage(data: Block, *, regresses: bool = True) -> ColumnModels:
    """Fit each fold's linear stage."""
    linears = [
        fit_linear(data.predictors, data.inputs, target, data.sample_weight, regresses=regresses)
        for target in (np.where(learns, data.target, np.nan) for learns in data.learns)
    ]
    n_serving = 1 if data.target.shape[1] >= _ROWS_FOR_ONE_FOLD else len(linears)
    return ColumnModels.of(data.predictors, concatenated(linears, axis=-2), n_serving)


def _second_stage(
    models: ColumnModels, data: Block, parameters: list[ForestParameters], n_threads: int
) -> tuple[ColumnModels, dict[int, ForestBuilder], Floats, Floats]:
    """Grow forests on each fold's errors. Also return the builders, and each stage out of fold."""
    learns, is_known = data.learns, ~np.isnan(data.target)
    firsts = [models.linear.predict(data.inputs, fold) for fold in range(len(learns))]
    forests, correction = [list(by_fold) for by_fold in models.forests], np.zeros(is_known.shape)

    def features(column: int, fold: int) -> Floats:
        in_range, levels = data.inputs.in_range[:, column], data.inputs.levels[:, column]
        inputs = data.inputs._replace(in_range=in_range, levels=levels)
        return models.features(inputs, fold, firsts[fold][column])[models.features_used[column]]

    def prepare(column: int) -> ForestBuilder:
        rows = np.flatnonzero(max(is_known[column] & learns, key=np.any))[:FOREST_ROWS]
        return ForestBuilder(features(column, 0).take(rows, axis=1), parameters[column])

    def grow(job: tuple[int, int]) -> None:
        column, fold = job
        rows = np.flatnonzero(is_known[column] & learns[fold])[:FOREST_ROWS]
        labels = data.target[column, rows] - firsts[fold][column, rows]
        if not (is_trusted := data.sample_weight[column, rows] > 0).any():
            return
        # Clipped, not dropped: the trees may learn a cluster that a line finds odd.
        sizes = np.abs(labels[is_trusted])
        bound = np.partition(sizes, rank := int(_MASKED_LABEL_CAP * (len(sizes) - 1)))[rank]
        labels = np.where(is_trusted, labels, labels.clip(-bound, bound))
        given, builder = features(column, fold), builders[column]
        seeded = replace(builder.parameters, seed=builder.parameters.seed + fold)
        forest = forests[column][fold] = builder.grow(given.take(rows, axis=1), labels, seeded)
        if data.folds is not None:
            held_out = np.flatnonzero(~learns[fold])
            correction[column, held_out] = forest.predict(given.take(held_out, axis=1))

    has_data = data.predictors.is_used.any(axis=0) & data.sample_weight.any(axis=1)
    columns = np.flatnonzero(has_data).tolist()
    builders = dict(zip(columns, run_all(prepare, columns, n_threads), strict=True))
    run_all(grow, list(product(columns, range(len(learns)))), n_threads)
    first = np.where(learns[:, None], 0, firsts).sum(axis=0)
    return replace(models, forests=forests), builders, first, correction
