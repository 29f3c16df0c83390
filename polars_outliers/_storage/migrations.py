"""Records of old format versions, rewritten as today's. No other module knows of old versions."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from polars_outliers._arrays import stacked
from polars_outliers._storage.records import Record


def migrate(stored: Any, version: int) -> Any:
    """Take the content of a file through each step from its version to the current one."""
    for step in (_from_version_1, _from_version_2, _from_version_3)[version - 1 :]:
        stored = _rewrite(stored, step)
    return stored


def _rewrite(value: Any, step: Callable[[str, dict[str, Any]], Record]) -> Any:
    """Apply a step to each record, the innermost first."""
    if isinstance(value, Record):
        return step(value.tag, {key: _rewrite(item, step) for key, item in value.fields.items()})
    return [_rewrite(item, step) for item in value] if isinstance(value, list) else value


def _from_version_3(tag: str, fields: dict[str, Any]) -> Record:
    """Hold all columns' models in the same arrays."""
    if tag in ("scorer", "robust_scorer"):
        fields["models"] = _side_by_side(fields["models"])
    return Record(tag, fields)


def _side_by_side(models: list[Record]) -> Record:
    def each(records: list[Record], key: str) -> list[Any]:
        return [record.fields[key] for record in records]

    def stack(records: list[Record], fill: float = 0.0, **n_axes: int) -> dict[str, Any]:
        return {key: stacked(each(records, key), n, fill) for key, n in n_axes.items()}

    # A column that was served by one fold repeats it.
    n_folds = max(n_serving := each(models, "n_serving"), default=1)
    served = zip(each(models, "folds"), n_serving, strict=True)
    by_column = [(folds[:n] * n_folds)[:n_folds] for folds, n in served]
    by_fold = [each([folds[k] for folds in by_column], "linear") for k in range(n_folds)]
    folds = [stack(linears, intercept=0, weights=1) for linears in by_fold]
    linear = {key: np.stack([fold[key] for fold in folds], axis=-2) for key in folds[0]}
    known, moves = each(models, "predictors"), each(models, "sensitivity")
    predictors = stack(known, -1, numbers=1, categories=1)
    predictors |= {key: end.sum(axis=1) for key, end in stack(known, low=2, high=2).items()}
    predictors["imputer"] = Record("imputer", stack(each(known, "imputer"), mean=1, precision=2))
    sizes = [[len(table) - 1 for table in tables] for tables in each(by_fold[0], "means")]
    predictors |= stack(known, False, transformed=0) | {"n_levels": stacked(sizes, 1, 0)}
    unused = [np.zeros(1)] * len(predictors["categories"])
    for key in ("effects", "means", "shrinkage"):
        tables = (
            [table for slots in each(linears, key) for table in (slots + unused)[: len(unused)]]
            for linears in by_fold
        )
        linear[key] = np.array([np.concatenate([[], *of_fold]) for of_fold in tables])
    sensitivity = stack(moves, slopes=1, losses=1, category_losses=1, most=0)
    fields = stack(models, forest_weight=0, scale=0, extrapolation_error=0) | {
        "predictors": Record("predictors", predictors),
        "linear": Record("linear", linear),
        "forests": [each(folds, "forest") for folds in by_column],
        "n_serving": n_folds,
        "sensitivity": Record("sensitivity", sensitivity),
        "scale_forests": each(models, "scale_forest"),
    }
    return Record("column_models", fields)


def _from_version_2(tag: str, fields: dict[str, Any]) -> Record:
    """Give each record what version 3 added to it."""
    if tag in ("scorer", "robust_scorer"):
        ends = np.hstack([fields["transform"].fields[end] for end in ("low", "high")])
        fields["calibration"].fields.update(span=ends[: len(fields["models"])], hidden_rate=0.0)
    if tag == "robust_scorer":
        # Twenty times as far as the data was seen to run.
        limits = fields["transform"].fields["extreme"][: len(fields["models"]), 0] * 20 / 3
        fields["extremes"] = Record("extremes", {"limits": limits, "n_past": np.zeros(len(limits))})
    if tag == "detector":
        bounds = np.tile([-np.inf, np.inf], (len(fields["donors"]), 1))
        codes = {"code_columns": np.zeros(0, np.int64), "codes": np.zeros(0)}
        fields["validity"] = Record("validity", {"bounds": bounds, **codes})
        unseen = [np.array([-1])] * len(fields["encoding"].fields["categories"])
        fields["company"] = Record("company", {"rare_levels": unseen, "patterns": np.zeros((0, 3))})
        of_type = ("text", "in `", "of type Date", "of type Time", "of type Duration")
        fields["captions"] = [name for name, why in fields["skipped"] if why.startswith(of_type)]
        encoding = fields["encoding"].fields
        numbers = [number.fields["name"] for number in encoding["numbers"][: encoding["n_checked"]]]
        fields |= {"columns": numbers, "kinds": [], "sources": [], "landmarks": None}
    if tag == "value_profile":
        fields["floor"] = np.full(len(fields["mode"]), np.nan)
    if tag == "fit_profile":
        fields["min_correlation"] = 0.6
    if tag == "reference":
        fields |= {"shared_rows": np.zeros(len(fields.pop("is_steady"))), "key_twins": np.nan}
        fields |= {"schedule": None, "series": None, "drifts": []}
    if tag == "outforest_model":
        fields["reference"] = fields["detector"].fields["reference"]
    return Record(tag, fields)


_VERSION_1_KEYS = {
    "scaling": "transform",
    "regressions": "models",
    "bend": "curvature",
    "remote": "extreme",
    "bent": "transformed",
    "filler": "imputer",
    "doubts": "shrinkage",
}
_VERSION_1_TAGS = {"Scaling": "transform", "Regression": "column_model", "Filler": "imputer"}


def _from_version_1(name: str, old: dict[str, Any]) -> Record:
    """Version 1 used the Python names of classes and fields."""
    tag = _VERSION_1_TAGS.get(name) or re.sub("(?<=.)(?=[A-Z])", "_", name).lower()
    fields = {_VERSION_1_KEYS.get(key, key.lstrip("_")): value for key, value in old.items()}
    if tag == "column_model":
        fields["extrapolation_error"] = 0.35
    if tag == "scorer" and fields["robust"]:
        tag = "robust_scorer"
    if tag == "key":
        # Decimals were stored as floats.
        fields |= {"scale": None if old["fractional"] else 0, "rounded": old["fractional"]}
    if tag == "lof1d_model":
        options = fields["options"].fields
        fields |= {"ks": _version_1_ks(fields), "widen": options["duplicates"] == "widen"}
    if tag == "out_forest_model":
        scorer = fields["scorer"].fields
        scorer["calibration"] = _assumed_calibration(scorer, fields["donors"])
        fields["index"] = []
        fields["rulebook"] = Record("rulebook", {"rules": []})
        fields["ordering"] = fields["context"] = scorer["series"] = fields["reference"] = None
        return Record("outforest_model", {"detector": Record("detector", fields)})
    return Record(tag, fields)


def _version_1_ks(model: dict[str, Any]) -> Any:
    """Return the k that each group of a LOF model had. The default was at most 20."""
    k, groups = model["options"].fields["k"], model["groups"]
    n_values = len(model["points"].fields["positions"])
    sizes = np.array([n_values]) if groups is None else np.bincount(groups)
    if k is None:
        return np.minimum(sizes // 2, 20)
    return np.where(sizes > k, min(k, n_values), sizes // 2)


def _assumed_calibration(scorer: dict[str, Any], donors: list[Record]) -> Record:
    """Assume a cautious error model, as version 1 kept only a factor and a floor for each tail."""
    n, tails = len(donors), scorer["tails"]
    shares = (np.arange(256) + 0.5) / 256
    values = (donor.fields["observed"] for donor in donors)
    quantiles = np.array(
        [np.quantile(v if len(v) else [0.0], shares, method="nearest") for v in values]
    )
    lowest, median = quantiles[:, 0], quantiles[:, 128]
    # The wider a tail was found, the more weight goes to few degrees of freedom.
    shapes = np.exp(-2 * np.log(np.array([1, 1.5, 2, 3, 4, 6, 9]) * tails[..., None] ** 2 / 4) ** 2)
    fields = {
        "quantiles": quantiles,
        "floors": 0.75 * scorer["floors"],
        "reach": tails,
        "tail_mass": 0.08 * tails,
        "tail_shape": shapes / shapes.sum(axis=-1, keepdims=True),
        "negative": np.where((lowest >= 0) & (4 * lowest < median), 0.01, 1),
        "piles": np.zeros((n, 3, 2)),
        "rates": np.tile([1e-3, 2e-3, 1e-3, 2e-4, 2e-4], (n, 1)),
        "placeholder_rates": np.tile([1e-5, 1e-4], (n, 1)),
    }
    return Record("calibration", fields)
