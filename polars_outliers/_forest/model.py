"""Fitted forests, applied to new data."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Collection, Iterable
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.metadata import distributions
from itertools import product

import polars as pl

from polars_outliers._arguments import check_choice, one_or_several
from polars_outliers._forest.check.layout import Period
from polars_outliers._forest.check.limits import LimitsArgument, parse_limits
from polars_outliers._forest.check.reference import Reference
from polars_outliers._forest.check.run import check_batch, expected_kinds
from polars_outliers._forest.check.verdict import Verdict
from polars_outliers._forest.detector import Detector
from polars_outliers._forest.files.clean import clean_files
from polars_outliers._forest.files.orphans import Orphans
from polars_outliers._forest.fitting import Outcome
from polars_outliers._forest.output.findings import Findings, index_names
from polars_outliers._forest.output.lazy import LazyFindings
from polars_outliers._forest.parameters import MIN_PROBABILITY, FlagParameters, ReplaceArgument
from polars_outliers._forest.result import Result
from polars_outliers._frames import (
    Columns,
    Frame,
    FrameT,
    listed,
    require_columns,
    schema_of,
    thread_count,
)
from polars_outliers._storage import container
from polars_outliers._storage.container import PathLike
from polars_outliers._storage.records import record
from polars_outliers._threads import shared_threads
from polars_outliers._types import TEXT


@record("outforest_model", "detector reference")
@dataclass(frozen=True, eq=False, repr=False)
class OutForestModel:
    """Forests fitted on reference data, from `fit_outforest`.

    It holds values of the reference data: the donors for mean matching, all text levels, the
    names of its series, each key of a rule that a value is constant within it, and some whole rows.
    """

    _detector: Detector
    _reference: Reference | None

    @property
    def threshold(self) -> float:
        """The default of `predict`."""
        return self._detector.threshold

    @property
    def columns(self) -> list[str]:
        """The names of the checked columns."""
        return list(self._detector.columns)

    @property
    def index(self) -> list[str]:
        """The names of the key columns: the default of `predict`."""
        return list(self._detector.index)

    @property
    def rules(self) -> list[str]:
        """The exact rules that the reference data keeps, such as "total = net + tax"."""
        return [rule.text for rule in self._detector.rulebook.rules]

    @property
    def method(self) -> str:
        """Either "robust" or "classic"."""
        return self._detector.scorer.method

    def predict(
        self,
        new: FrameT,
        *,
        index: Columns | None = None,
        threshold: float | None = None,
        max_n_outliers: int | None = None,
        max_prop_outliers: float | None = None,
        replace: ReplaceArgument = None,
        min_probability: float = MIN_PROBABILITY,
        pmm_k: int = 3,
        seed: int = 0,
        n_threads: int | None = None,
    ) -> OutForestResult[FrameT]:
        """Find and repair wrong cells in new data.

        The options are those of `outforest`; `threshold` and `index` default to the model's. Each
        row's result depends on that row alone, and a LazyFrame streams. With a cap, or a model
        fitted with `order_by`, it is held in memory when collected.
        """
        threshold = self.threshold if threshold is None else threshold
        options = FlagParameters(
            threshold, max_n_outliers, max_prop_outliers, pmm_k, seed, min_probability
        ).with_modes(replace, self.method)
        result = _predict(self, new, index, options, thread_count(n_threads))
        result._model = self
        return result

    def check(
        self,
        batch: Frame,
        *,
        period: Period | None = None,
        limits: LimitsArgument | None = None,
        n_threads: int | None = None,
    ) -> Verdict:
        """Say whether a batch looks like the reference data.

        A LazyFrame is run at once, in one streaming pass; with `order_by` it is held in memory.

        Parameters
        ----------
        batch
            A DataFrame or LazyFrame.
        period
            The `(start, end)` that the batch should fill, where start <= time < end; by default,
            its own span. It needs a model with `order_by`, or with one date in its `index`.
        limits
            Limits to use in place of the learned ones, by check or by column and check, as in
            `{"nulls": 0.2, ("chol", "nulls"): 0.6}`. None turns a check off.
        n_threads
            By default as many as Polars uses.

        Returns
        -------
        A verdict, with `ok`, `report` and `raise_if_failed()`.
        """
        return check_batch(
            self._detector, self._reference, batch, limits, period, thread_count(n_threads)
        )

    def clean_files(
        self,
        paths: PathLike | Iterable[PathLike],
        output_dir: PathLike,
        *,
        check: bool = False,
        limits: LimitsArgument | None = None,
        orphans: Orphans | None = None,
        executor: Executor | None = None,
        index: Columns | None = None,
        threshold: float | None = None,
        max_n_outliers: int | None = None,
        max_prop_outliers: float | None = None,
        replace: ReplaceArgument = None,
        min_probability: float = MIN_PROBABILITY,
        pmm_k: int = 3,
        seed: int = 0,
        n_threads: int | None = None,
        progress: bool | None = None,
    ) -> pl.DataFrame:
        """Copy Parquet files to `output_dir/cleaned`, changing only the repaired cells.

        Each file's `outliers` go to `output_dir/outliers`. Both folders mirror the inputs' relative
        paths. An output appears whole or not at all, and replaces only an earlier output of the
        same input. The other options are those of `predict`, and caps apply to each file.

        Parameters
        ----------
        paths
            Local Parquet files, folders of them, or glob patterns.
        output_dir
            Created if need be.
        check, limits
            Whether to run `check` on each file first, and with what `limits`. A file that fails
            gets no new output, and the status "rejected".
        orphans
            Whether to "keep" or "delete" the outputs whose input has gone from a folder or pattern
            in `paths`. With None, any such output is an error.
        executor
            Any `concurrent.futures.Executor` whose workers see the same paths. Without one,
            files are cleaned here, one after another.

        Returns
        -------
        A row per file: `path`, output `name`, `rows`, `outliers`, `status`, the `reason` if that
        is not "ok", and `reused`: whether its input, the model and the options were unchanged.

        Raises
        ------
        CleanFilesError
            If any file failed or was rejected, after the others are done. Its `report` is the
            frame above.
        """
        threshold = self.threshold if threshold is None else threshold
        options = FlagParameters(
            threshold, max_n_outliers, max_prop_outliers, pmm_k, seed, min_probability
        ).with_modes(replace, self.method)
        thread_count(n_threads)
        check_choice("check", check, (True, False))
        if limits is not None and not check:
            raise ValueError("`limits` needs `check=True`")
        parse_limits(limits, expected_kinds(self._detector, self._reference))
        limits = dict(limits or {})  # a worker may have to unpickle it
        index = None if index is None else one_or_several(index)  # each file reads it again
        keys = index and [k.meta.serialize() if isinstance(k, pl.Expr) else k for k in index]
        return clean_files(
            paths,
            output_dir,
            find=partial(_outliers, self, index, options, n_threads),
            check=partial(_verdict, self, limits, n_threads) if check else None,
            settings=repr((self._fingerprint, options, check, limits, keys)),
            orphans=orphans,
            text_columns=[name for name, kind in self._detector.needs.items() if kind == TEXT],
            executor=executor,
            progress=progress,
        )

    def save(self, path: PathLike) -> None:
        """Write the model to one file, which `polars_outliers.load` reads."""
        container.write(self._stored(), path)

    def _stored(self) -> OutForestModel:
        scorer = self._detector.scorer.without_spare_folds()
        detector = dataclasses.replace(self._detector, scorer=scorer)
        return OutForestModel(detector, self._reference)

    @cached_property
    def _fingerprint(self) -> str:
        """What differs if the model does, or the release that applies it."""
        releases = [found.version for found in distributions(name="polars-outliers")]
        return f"{releases[:1]} {hashlib.sha256(container.to_bytes(self._stored())).hexdigest()}"

    def __repr__(self) -> str:
        return f"<OutForestModel, {self.method}, checking {listed(self.columns)}>"


class OutForestResult(Result[FrameT]):
    """The cells found, and the data repaired. It unpacks as `outliers, cleaned`.

    From a LazyFrame, `outliers`, `cleaned`, `scores` and `predictions` are LazyFrames. The other
    members run the query when first used, and hold its result in memory.
    """

    _model: OutForestModel | None = None

    @property
    def model(self) -> OutForestModel:
        """The fitted model, to check new data with."""
        if self._model is None:
            outcome = self._run()
            self._model = OutForestModel(outcome.detector, outcome.measure_reference())
        return self._model


def _predict(
    model: OutForestModel,
    new: FrameT,
    index: Columns | None,
    options: FlagParameters,
    n_threads: int,
) -> OutForestResult[FrameT]:
    detector, schema = model._detector, schema_of(new, "new")
    keys = index_names((detector.index or None) if index is None else index, schema)
    require_columns(schema, options.modes, "`replace`")
    options = dataclasses.replace(options, index=keys)

    def find(frame: pl.DataFrame) -> Findings:
        with shared_threads(n_threads) as own:
            return detector.find(frame, options, own)

    def run(frame: pl.DataFrame) -> Outcome:
        return Outcome(detector, find(frame), lambda: model._reference)

    if isinstance(new, pl.DataFrame):
        outcome = run(new)
        return OutForestResult(outcome.findings, schema, outcome)
    detector.require_columns(new)
    streams = detector.rows_are_independent and not options.capped
    deferred = LazyFindings(new, find, detector.columns, detector.encoding.checked, keys, streams)
    return OutForestResult(deferred, schema, lambda: run(new.collect()), detector)


def _outliers(
    model: OutForestModel,
    index: Columns | None,
    options: FlagParameters,
    n_threads: int | None,
    new: FrameT,
    partition_keys: Collection[str],
) -> FrameT:
    """Run in a worker, so the default number of threads is the worker's own."""
    options = dataclasses.replace(options, partition_keys=partition_keys)
    return _predict(model, new, index, options, thread_count(n_threads)).outliers


def _verdict(
    model: OutForestModel,
    limits: LimitsArgument,
    n_threads: int | None,
    file: Frame,
    partition_keys: Collection[str],
) -> Verdict:
    """Check one file, which may be a part of a period, and has one value of a partition key."""
    known = model._reference.names if model._reference else ()
    keys = [key for key in partition_keys if key in known]
    waived = dict.fromkeys(product(keys, ("constant", "zeros", "unit", "shuffled")))
    of_a_part = {"row_count": None, "missing_series": None}
    return model.check(file, limits={**waived, **of_a_part, **limits}, n_threads=n_threads)
