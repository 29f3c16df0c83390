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

from polars_outliers._arguments import PathLike, check_choice, one_or_several, thread_count
from polars_outliers._forest.check.limits import LimitsArgument, parse_limits
from polars_outliers._forest.check.panel import Period
from polars_outliers._forest.check.reference import Reference
from polars_outliers._forest.check.run import Checker
from polars_outliers._forest.check.verdict import Verdict
from polars_outliers._forest.detector import Detector
from polars_outliers._forest.files import Orphans
from polars_outliers._forest.fitting import Outcome
from polars_outliers._forest.output.findings import Findings, index_names
from polars_outliers._forest.output.lazy import LazyFindings
from polars_outliers._forest.parameters import MIN_PROBABILITY, FlagParameters, ReplaceArgument
from polars_outliers._forest.result import Result
from polars_outliers._frames import Columns, Frame, FrameT, listed, require_columns, schema_of
from polars_outliers._storage import container
from polars_outliers._storage.records import record
from polars_outliers._threads import shared_threads
from polars_outliers._types import TEXT

_OF_VARYING_COLUMNS = ("constant", "zeros", "unit", "shuffled")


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
        result = self._predict(options, index, n_threads, new)
        result._model = self
        return result

    def _predict(
        self,
        options: FlagParameters,
        index: Columns | None,
        n_threads: int | None,
        new: FrameT,
        partition_keys: Collection[str] = (),
    ) -> OutForestResult[FrameT]:
        detector, schema, n_threads = self._detector, schema_of(new, "new"), thread_count(n_threads)
        keys = index_names((detector.index or None) if index is None else index, schema)
        require_columns(schema, options.modes, "`replace`")
        options = dataclasses.replace(options, index=keys, partition_keys=partition_keys)

        def find(frame: pl.DataFrame) -> Findings:
            with shared_threads(n_threads) as share:
                return detector.find(frame, options, share)

        def run(frame: pl.DataFrame) -> Outcome:
            return Outcome(detector, find(frame), lambda: self._reference)

        if isinstance(new, pl.DataFrame):
            return OutForestResult(schema, run(new))
        detector.require_columns(new)
        is_capped = (options.max_n_outliers, options.max_prop_outliers) != (None, None)
        streams = detector.rows_are_independent and not is_capped
        plans = LazyFindings(new, find, detector.columns, detector.encoding.checked, keys, streams)
        return OutForestResult(schema, lambda: run(new.collect()), plans, detector)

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
        checker = Checker(self._detector, self._reference, thread_count(n_threads))
        return checker.check(batch, parse_limits(limits, checker.kinds), period)

    def _check_file(
        self, limits: LimitsArgument, n_threads: int | None, file: Frame, keys: Collection[str]
    ) -> Verdict:
        """Check what may be a part of a period, and has one value of each partition key."""
        known = [key for key in keys if self._reference and key in self._reference.names]
        waived = ["row_count", "missing_series", *product(known, _OF_VARYING_COLUMNS)]
        return self.check(file, limits={**dict.fromkeys(waived), **limits}, n_threads=n_threads)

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
        from polars_outliers._forest.files.clean import clean_files
        from polars_outliers._forest.files.worker import Cleaner

        threshold = self.threshold if threshold is None else threshold
        options = FlagParameters(
            threshold, max_n_outliers, max_prop_outliers, pmm_k, seed, min_probability
        ).with_modes(replace, self.method)
        check_choice("check", check, (True, False))
        if limits is not None and not check:
            raise ValueError("`limits` needs `check=True`")
        checker = Checker(self._detector, self._reference, thread_count(n_threads))
        parse_limits(limits, checker.kinds)
        limits = dict(limits or {})  # a worker may have to unpickle it
        index = None if index is None else one_or_several(index)  # each file reads it again
        keys = index and [k.meta.serialize() if isinstance(k, pl.Expr) else k for k in index]
        find = partial(self._predict, options, index, n_threads)
        judge = partial(self._check_file, limits, n_threads) if check else None
        settings = repr((self._fingerprint, options, check, limits, keys))
        texts = [name for name, kind in self._detector.needs.items() if kind == TEXT]
        cleaner_for = partial(Cleaner, find, judge, settings, texts)
        return clean_files(cleaner_for, paths, output_dir, orphans, executor, progress)

    def save(self, path: PathLike) -> None:
        """Write the model to one file, which `polars_outliers.load` reads."""
        container.write(self._stored(), path)

    def _stored(self) -> OutForestModel:
        scorer = self._detector.scorer.without_spare_folds()
        return OutForestModel(dataclasses.replace(self._detector, scorer=scorer), self._reference)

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
