"""Find and repair outliers in Polars. Importing this registers the `outliers` namespace."""

from polars_outliers import _namespaces as _namespaces
from polars_outliers._forest.api import fit_outforest, outforest
from polars_outliers._forest.check.verdict import BatchError, Verdict
from polars_outliers._forest.files import CleanFilesError
from polars_outliers._forest.model import OutForestModel, OutForestResult
from polars_outliers._generate import generate_outliers
from polars_outliers._load import load
from polars_outliers._lof.frame import lof1d
from polars_outliers._lof.model import Lof1dModel, fit_lof1d
from polars_outliers._repairs import apply_repairs
from polars_outliers._review import apply_review

__all__ = [
    "BatchError",
    "CleanFilesError",
    "Lof1dModel",
    "OutForestModel",
    "OutForestResult",
    "Verdict",
    "apply_repairs",
    "apply_review",
    "fit_lof1d",
    "fit_outforest",
    "generate_outliers",
    "load",
    "lof1d",
    "outforest",
]
