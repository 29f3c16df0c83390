"""Measuring how each column's prediction depends on each of its predictors."""

from dataclasses import replace

import numpy as np

from polars_outliers._arrays import Floats
from polars_outliers._forest.evidence.numbers.fit.training_data import PROBE_ROWS
from polars_outliers._forest.learners.column_models import ColumnModels, Sensitivity
from polars_outliers._forest.learners.predictors import Inputs

_MAX_LOSS = 1.5  # in variances of the prediction, when no predictor is known
_WORST_LEVEL_DISCOUNT = 6  # on the largest loss, since few unseen levels are that extreme


def measure_sensitivity(models: ColumnModels, inputs: Inputs, predicted: Floats) -> ColumnModels:
    """Measure what each predictor is worth, by masking it in a few rows."""
    numbers, levels = inputs.in_range[..., :PROBE_ROWS], inputs.levels[..., :PROBE_ROWS]
    imputer, n_numbers = models.predictors.imputer, len(numbers)
    lone_variance = 1 / imputer.precision.diagonal().T
    centred = (numbers - imputer.mean[..., None]).swapaxes(0, 1)
    shifts = -lone_variance[..., None] * (imputer.precision.T @ centred).swapaxes(0, 1)

    # A trial for each slot, and a last one that masks nothing.
    slots = np.arange(n_numbers + len(levels))
    numbers, levels = (
        part[:, :, None].repeat(len(slots) + 1, axis=2) for part in (numbers, levels)
    )
    of_numbers, of_levels = slots[:n_numbers], slots[n_numbers:]
    numbers[of_numbers, :, of_numbers] += shifts
    levels[of_levels - n_numbers, :, of_levels] = models.predictors.unseen[..., None]
    outputs = models.mean(Inputs(inputs.columns[..., None], numbers, numbers, levels, []))
    changes = (outputs[:, :-1] - outputs[:, -1:]).swapaxes(0, 1)

    slopes = (changes[:n_numbers] * shifts).sum(axis=2) / ((shifts**2).sum(axis=2) + 1e-12)
    losses = ((changes[:n_numbers] - slopes[..., None] * shifts) ** 2).mean(axis=2) / lone_variance
    # An unseen level may be like the rarest and most extreme known one.
    squares = changes[n_numbers:] ** 2
    category_losses = np.maximum(squares.mean(axis=2), squares.max(axis=2) / _WORST_LEVEL_DISCOUNT)
    is_in_range = (inputs.numbers == inputs.in_range).all(axis=0)
    most = _MAX_LOSS * predicted.var(axis=1, where=is_in_range | ~is_in_range.any(axis=1)[:, None])
    most = np.maximum(most, category_losses.max(axis=0, initial=0))
    return replace(models, sensitivity=Sensitivity(slopes, losses, category_losses, most))
