"""The validated arguments of fitting and of flagging."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self, get_args

from polars_outliers._arguments import (
    check_choice,
    check_integer,
    check_positive,
    check_share,
    refusal,
)

Method = Literal["robust", "classic"]
Impute = Literal["linear", "forest", "sample"]
Replace = Literal["auto", "probable", "pmm", "predictions", "null", "no"]
ReplaceArgument = Replace | Mapping[str, Replace] | None
Bounds = Mapping[str, tuple[Any, Any]]

MODES = get_args(Replace)
EXPLAINED = ("auto", "probable")  # these write what explains a cell, where the guards allow it
MIN_ROWS = 10
THRESHOLD = 3.0
MIN_PROBABILITY = 0.5
N_FOLDS = 3
N_TREES = 10
MIN_NODE_SIZE = 10
MAX_TRAIN_ROWS = 50_000
_MAX_SEED = 2**64 - 1


@dataclass
class FitParameters:
    """How the forests are grown."""

    method: Method
    impute: Impute | None
    n_folds: int
    n_trees: int
    min_node_size: int
    max_train_rows: int | None
    xgb_params: Mapping[str, Any] | None
    seed: int

    def __post_init__(self) -> None:
        check_choice("method", self.method, get_args(Method))
        check_choice("impute", self.impute, (*get_args(Impute), None))
        self.n_folds = check_integer("n_folds", self.n_folds, 2, 100)
        self.n_trees = check_integer("n_trees", self.n_trees, 1, 10_000)
        self.min_node_size = check_integer("min_node_size", self.min_node_size, 1, 2**31)
        self.seed = check_integer("seed", self.seed, 0, _MAX_SEED)
        if self.max_train_rows is not None:
            least = self.min_rows
            self.max_train_rows = check_integer("max_train_rows", self.max_train_rows, least)
        if not isinstance(self.xgb_params, Mapping | None):
            raise TypeError(refusal("xgb_params", "a dict or None", self.xgb_params))
        self.xgb_params = dict(self.xgb_params or {})

    @property
    def imputation(self) -> Impute:
        """`impute`, or the method's own choice."""
        return self.impute or ("linear" if self.method == "robust" else "forest")

    @property
    def min_rows(self) -> int:
        return max(MIN_ROWS, self.n_folds)


@dataclass
class FlagParameters:
    """Which cells are flagged, and what replaces them."""

    threshold: float
    max_n_outliers: int | None = None
    max_prop_outliers: float | None = None
    pmm_k: int = 1
    seed: int = 0
    min_probability: float = MIN_PROBABILITY
    index: tuple[str, ...] = ()  # the key columns, which name a flagged cell's row
    replace: Replace = "no"
    partition_keys: Collection[str] = ()
    modes: Mapping[str, Replace] = field(default_factory=dict)  # in place of `replace`, by column

    def __post_init__(self) -> None:
        self.threshold = check_positive("threshold", self.threshold)
        if self.max_n_outliers is not None:
            self.max_n_outliers = check_integer("max_n_outliers", self.max_n_outliers, 0)
        if self.max_prop_outliers is not None:
            check_share("max_prop_outliers", self.max_prop_outliers)
        self.pmm_k = check_integer("pmm_k", self.pmm_k, 1)
        check_share("min_probability", self.min_probability)
        self.seed = check_integer("seed", self.seed, 0, _MAX_SEED)

    def mode_of(self, name: str) -> Replace:
        """Return how a column is cleaned."""
        return self.modes.get(name, self.replace)

    def with_modes(self, given: ReplaceArgument, method: str) -> Self:
        """Return the parameters under the argument `replace`, or the method's own choice."""
        modes = dict(given) if isinstance(given, Mapping) else {}
        mode = None if isinstance(given, Mapping) else given
        named = {f"replace[{name!r}]": choice for name, choice in modes.items()}
        for name, choice in (named if mode is None else {"replace": mode}).items():
            check_choice(name, choice, MODES)
            if choice in EXPLAINED and method == "classic":
                why = f"the classic method has no probabilities for {choice!r}"
                raise ValueError(refusal(name, f"another mode, since {why}", choice))
        default: Replace = "pmm" if method == "classic" else "auto"
        return replace(self, replace=mode or default, modes=modes)
