"""Random forests by XGBoost.

Features are of shape (n_features, n_rows), as everywhere in the package.

Breiman (2001), "Random forests", Machine Learning 45(1).
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from polars_outliers._arguments import refusal
from polars_outliers._arrays import Floats, Indices, thinned
from polars_outliers._forest.learners import native
from polars_outliers._storage.records import record
from polars_outliers._threads import stop_if_abandoned

# Together these make one boosting round a random forest of means.
_FOREST = {"eta": 1, "reg_lambda": 0, "base_score": 0}
_ALIASES = {"lambda": "reg_lambda", "alpha": "reg_alpha", "min_split_loss": "gamma"}
_TUNABLE = (
    *("max_depth", "max_leaves", "grow_policy", "max_bin", "min_child_weight", "max_delta_step"),
    *("subsample", "colsample_bytree", "colsample_bylevel", "colsample_bynode"),
    *("gamma", "min_split_loss", "lambda", "reg_lambda", "alpha", "reg_alpha"),
)
_BINS = 64
_ROW_SHARE = 0.63  # that of a bootstrap sample
_FEATURE_SHARE = 0.5
_ROWS_FOR_BINS = 2048
_MIN_FEATURES = 2.01  # at each split; a little over 2, since XGBoost rounds down


def _as_rows(features: Floats) -> Floats:
    return features.astype(np.float32, copy=False).T


@record("forest", "ubjson")
@dataclass(frozen=True, eq=False, repr=False)
class Forest:
    """A fitted forest in XGBoost's UBJSON format, safe to use from several threads."""

    ubjson: bytes

    @cached_property
    def _booster(self) -> native.Handle:
        return native.load(self.ubjson)

    def __reduce__(self) -> tuple[type[Forest], tuple[bytes]]:
        return Forest, (self.ubjson,)

    def _outputs(self, features: Floats, kind: int) -> Floats:
        stop_if_abandoned()
        return native.predict(self._booster, _as_rows(features), kind).T

    def predict(self, features: Floats) -> Floats:
        """Return the mean of the trees for each of at least one row."""
        return self._outputs(features, native.MARGINS).ravel()

    def leaves(self, features: Floats) -> Indices:
        """Return the leaf of each row in each tree, of shape (n_trees, n_rows)."""
        return self._outputs(features, native.LEAVES).astype(np.intp)

    def contributions(self, features: Floats) -> Floats:
        """Return each feature's share of each prediction (SHAP values)."""
        return self._outputs(features, native.CONTRIBUTIONS)[:-1]


@dataclass(frozen=True)
class ForestParameters:
    """The shape of a forest. `min_leaf` counts rows of the whole training set."""

    n_trees: int
    min_leaf: float
    max_depth: int
    seed: int
    overrides: Mapping[str, Any] = field(default_factory=dict)

    def parameters(self, n_features: int) -> dict[str, Any]:
        """Return the same in XGBoost's terms."""
        return {
            **_FOREST,
            "num_parallel_tree": self.n_trees,
            "max_depth": self.max_depth,
            "min_child_weight": max(1.0, self.min_leaf * _ROW_SHARE),
            "subsample": _ROW_SHARE,
            "colsample_bynode": min(1.0, max(_FEATURE_SHARE, _MIN_FEATURES / n_features)),
            "max_bin": _BINS,
            "seed": self.seed % 2**31,
            **{_ALIASES.get(name, name): value for name, value in self.overrides.items()},
        }


class ForestBuilder:
    """Grows forests on features like `example`, finding their bin edges only once."""

    def __init__(self, example: Floats, parameters: ForestParameters) -> None:
        self.parameters, self._bins = parameters, parameters.parameters(len(example))["max_bin"]
        # XGBoost's own sketch takes as long as ten trees, and lets a bin span the gap to a cluster.
        sample = np.sort(thinned(example, _ROWS_FOR_BINS), axis=1)
        ranks = np.linspace(0, sample.shape[1] - 1, min(self._bins, sample.shape[1]))
        values = sample[:, ranks.astype(int)]
        # Between values, not on them: level means differ a little from fold to fold.
        edges = np.column_stack([values[:, 0], (values[:, :-1] + values[:, 1:]) / 2])
        self._edges = native.binned(_as_rows(edges), self._bins)

    def grow(self, features: Floats, labels: Floats, parameters: ForestParameters) -> Forest:
        """Fit a forest to the labels, or to each row of them. A row's trees leave out its NaNs."""
        stop_if_abandoned()
        data = native.binned(_as_rows(features), self._bins, self._edges)
        # The gradient of squared error at 0; setting labels would wake all cores.
        gradients = np.atleast_2d(-labels).astype(np.float32)
        hessians = (gradients == gradients).astype(np.float32)
        rounds = zip(np.where(hessians, gradients, hessians), hessians, strict=True)
        settings = parameters.parameters(len(features)) | {"max_bin": self._bins}
        booster, ubjson = native.train(data, settings, rounds)
        forest = Forest(ubjson)
        vars(forest)["_booster"] = booster
        return forest


def check_parameters(overrides: Mapping[str, Any]) -> None:
    """Refuse `xgb_params` that would not give a random forest, or that XGBoost rejects."""
    for name, value in overrides.items():
        if name not in _TUNABLE:
            raise ValueError(refusal("xgb_params", f"a dict with keys among {_TUNABLE}", name))
        if _ALIASES.get(name) in overrides:
            raise ValueError(f"`xgb_params` has both {name!r} and its alias {_ALIASES[name]!r}")
        example, parameters = np.arange(4.0)[None], ForestParameters(1, 1, 1, 0, {name: value})
        try:
            ForestBuilder(example, parameters).grow(example, example[0], parameters)
        except (ValueError, TypeError):
            allowed = f"a dict whose {name!r} is in the range that XGBoost documents"
            raise ValueError(refusal("xgb_params", allowed, value)) from None
