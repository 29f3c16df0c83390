"""The columns behind a prediction.

The forests' part in a prediction is split among columns as in Lundberg and Lee (2017), "A unified
approach to interpreting model predictions", NeurIPS 30.
"""

from collections.abc import Iterator

import numpy as np

from polars_outliers._arrays import Floats, Indices, Mask
from polars_outliers._forest.columns.encoding import Encoding
from polars_outliers._forest.columns.matrix import Matrix
from polars_outliers._forest.evidence.numbers.scorer import Scorer
from polars_outliers._forest.learners.column_models import ColumnModels
from polars_outliers._forest.learners.predictors import UNUSED, Inputs

_LEAST = np.array([0, 0.01, 0.2])  # for each of three drivers, of what the first one does
_USUAL = 0.25  # the weight of what a column usually does, beside what it did


def drivers_of(
    scorer: Scorer, encoding: Encoding, matrix: Matrix, masked: Mask, column: int, rows: Indices
) -> Iterator[list[str]]:
    """Yield for each row the two or three columns that moved its prediction most.

    The column itself stands for its neighbours in time.
    """
    models, predictors = scorer.models, scorer.models.predictors
    numbers, categories = (
        features[features != UNUSED]
        for features in (predictors.numbers[:, column], predictors.categories[:, column])
    )
    # The context of a series goes by the name of the column that it was made from.
    n_numbers = len(encoding.numbers)
    sources = np.where(numbers < n_numbers, numbers, (numbers - n_numbers) % encoding.n_checked)
    features = [encoding.numbers[i].name for i in sources]
    features += [encoding.categories[i].name for i in categories]
    inputs = scorer.inputs(matrix, np.full(len(rows), column), rows, masked)
    passes = models.passes(None if matrix.folds is None else matrix.folds[rows])
    shares = np.mean([_contributions(models, column, inputs, fold) for fold in passes], axis=0)
    # A prediction near the mean moves by nothing, yet rests on the columns that usually move it.
    moves, used = models.sensitivity, slice(len(numbers))
    spreads = np.sqrt(np.linalg.inv(predictors.imputer.precision[used, used, column]).diagonal())
    slopes, losses = moves.slopes[used, column], moves.losses[used, column]
    by_number = np.copysign(np.hypot(slopes, np.sqrt(losses)), slopes) * spreads
    usual = np.append(by_number, np.sqrt(moves.category_losses[: len(categories), column]))[:, None]
    absent = masked | matrix.missing
    gone = absent[np.ix_(sources, rows)] & (sources != column)[:, None]
    present = ~np.pad(gone | absent[np.ix_(numbers, rows)], [(0, len(categories)), (0, 0)])
    names = list(dict.fromkeys(features))
    parts = np.array(names, object)[:, None] == np.array(features, object)
    shares = np.abs(parts @ (shares * present)) + _USUAL * np.abs(parts @ (usual * present))
    for row_shares in shares.T:
        best = np.argsort(-row_shares, kind="stable")[: len(_LEAST)]
        least = row_shares.max(initial=0) * _LEAST[: len(best)]
        yield [names[i] for i in best[row_shares[best] > least]]


def _contributions(
    models: ColumnModels, column: int, inputs: Inputs, folds: Indices | int
) -> Floats:
    """Return how far each predictor moved some predictions of a column from the average."""
    linear, used = models.linear, models.features_used[column]
    folds = np.broadcast_to(folds, inputs.columns.shape)
    centred = inputs.numbers - models.predictors.imputer.mean[:, column, None]
    by_slot = linear.weights[:, folds, column] * centred, linear.effects[folds, inputs.levels]
    shares: Floats = np.vstack(by_slot)[used[:-1]]
    features = models.features(inputs, folds, linear.predict(inputs, folds))[used]
    # The last feature is the linear prediction, so its credit goes to the columns that made it.
    parts = np.abs(shares) / (np.abs(shares).sum(axis=0) + 1e-300)
    for fold, forest in enumerate(models.forests[column]):
        if forest and (at := folds == fold).any():
            trees = models.forest_weight[column] * forest.contributions(features[:, at])
            shares[:, at] += trees[:-1] + trees[-1] * parts[:, at]
    return shares
