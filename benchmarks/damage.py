"""Errors planted in a table, of the kinds that people and programs make."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import polars as pl

SLIPS = ("decimal point", "sign", "placeholder", "columns swapped")


@dataclass(frozen=True)
class Damaged:
    """A table with errors. `truth` and `wrong` have a column for each of `names`."""

    frame: pl.DataFrame
    names: list[str]
    truth: np.ndarray
    wrong: np.ndarray


def measurements(frame: pl.DataFrame) -> list[str]:
    return [s.name for s in frame if s.dtype.is_numeric() and s.drop_nulls().n_unique() > 2]


def damage(frame: pl.DataFrame, kind: str, rate: float, seed: int) -> Damaged:
    """Spoil a share of the cells, each by at least one standard deviation of its column."""
    rng, names = np.random.default_rng(seed), measurements(frame)
    truth = frame.select(names).cast(pl.Float64).to_numpy()
    spread, partner = np.nanstd(truth, axis=0), np.arange(len(names))
    if kind == "columns swapped":
        pairs = rng.permutation(len(names))[: len(names) // 2 * 2].reshape(-1, 2)
        partner[pairs] = pairs[:, ::-1]
    spoilt = {
        "shift": truth + spread * rng.uniform(2, 6, truth.shape) * rng.choice([-1, 1], truth.shape),
        "other row": rng.permuted(truth, axis=0),
        "decimal point": truth * 10.0 ** rng.choice([-1, 1], truth.shape),
        "sign": -truth,
        "placeholder": np.full_like(truth, -999),
        "columns swapped": truth[:, partner],
    }[kind]
    spoilt = np.where([frame[name].dtype.is_integer() for name in names], np.rint(spoilt), spoilt)
    far_enough = np.abs(spoilt - truth) >= spread
    # Both cells of a swapped pair share one draw.
    draws = np.where(far_enough & far_enough[:, partner], rng.random(truth.shape), np.inf)
    draws = draws[:, np.minimum(partner, np.arange(len(names)))]
    wrong = draws < np.sort(draws, axis=0)[max(round(rate * frame.height), 1)]
    values = pl.DataFrame(np.where(wrong, spoilt, truth), names, orient="row").fill_nan(None)
    return Damaged(
        frame.with_columns(values.cast({n: frame[n].dtype for n in names})), names, truth, wrong
    )
