"""What the error model knows of a table. `evidence/numbers/fit/calibration.py` learns it."""

from dataclasses import dataclass, replace

import numpy as np

from polars_outliers._arrays import Floats
from polars_outliers._storage.records import record

# A clean reference table says little of how often other tables are wrong.
_NEW_DATA_RATES = np.array([3e-4, 8e-4, 5e-4, 2e-4, 2e-4])  # in the order of `KINDS`
_NEW_DATA_PLACEHOLDERS = 1e-4


@record(
    "calibration",
    "quantiles floors reach tail_mass tail_shape negative piles rates placeholder_rates span "
    "hidden_rate",
)
@dataclass(frozen=True)
class Calibration:
    """What was learnt of each checked column's errors. The first axis is always n_checked.

    Attributes
    ----------
    quantiles : of shape (n_checked, N_QUANTILES), in the columns' own units
    floors : of shape (n_checked, 2)
        The least error to expect below and above the prediction, in standardized units.
    reach : of shape (n_checked, 2)
        How far each tail runs before few true values are left, in units of `SUSPECT`.
    tail_mass, tail_shape : of shape (n_checked, 2) and (n_checked, 2, len(DEGREES_OF_FREEDOM))
        The share of true values in each tail, and the weight of each shape in it.
    negative : of shape (n_checked,)
        How often true values are below zero, as a share of how often the tails would put them
        there.
    point_masses : of shape (n_checked, n_points, 2)
        For the commonest value and for zero: the value, and the density that it has in any row.
    rates : of shape (n_checked, len(KINDS))
        The share of cells that are wrong in each way.
    placeholder_rates : of shape (n_checked, 2)
        The share of cells that hold a code for "no answer": zero, and any other.
    span : of shape (n_checked, 2)
        The lowest and highest value that is likely true, in standardized units.
    hidden_rate : float
        The share of cells that are wrong by their number alone: too many lie far out.
    """

    quantiles: Floats
    floors: Floats
    reach: Floats
    tail_mass: Floats
    tail_shape: Floats
    negative: Floats
    point_masses: Floats
    rates: Floats
    placeholder_rates: Floats
    span: Floats
    hidden_rate: float


def with_new_data_rates(calibration: Calibration) -> Calibration:
    """Raise the rates to those that unseen data is taken to have at least."""
    return replace(
        calibration,
        rates=np.maximum(calibration.rates, _NEW_DATA_RATES),
        placeholder_rates=np.maximum(calibration.placeholder_rates, _NEW_DATA_PLACEHOLDERS),
    )
