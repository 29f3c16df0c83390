"""Fitting a detector to a frame."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import polars as pl
import polars.selectors as cs

from polars_outliers._arrays import Indices
from polars_outliers._forest.fit.pipeline import Features, fit_cells
from polars_outliers._forest.frames.context import Ordering
from polars_outliers._forest.frames.detector import Detector
from polars_outliers._forest.frames.encoding import Encoding
from polars_outliers._forest.frames.findings import Findings
from polars_outliers._forest.frames.profile import Profile, Profiles
from polars_outliers._forest.frames.reference import Reference
from polars_outliers._forest.frames.roles import Request, assign_roles
from polars_outliers._forest.frames.sampling import Sampler
from polars_outliers._forest.parameters import FitParameters, FlagParameters
from polars_outliers._forest.preprocess.context import Context
from polars_outliers._forest.regression.trees import check_parameters
from polars_outliers._forest.repair.donors import Donors
from polars_outliers._forest.rules.blame import blame_breaks
from polars_outliers._forest.rules.rulebook import Rows, Rulebook, one_of_each
from polars_outliers._forest.rules.search import find_rules
from polars_outliers._frames import Frame, column, unused_name
from polars_outliers._progress import check_progress, progress_bar
from polars_outliers._types import NUMBERS


@dataclass(frozen=True)
class FitJob:
    """The checked arguments of one call."""

    request: Request
    ordering: Ordering | None
    fit: FitParameters
    flags: FlagParameters
    n_threads: int
    progress: bool | None

    def __post_init__(self) -> None:
        check_progress(self.progress)
        check_parameters(self.fit.xgb_params or {})
        if self.ordering:
            object.__setattr__(self, "request", self.ordering.spared_from(self.request))

    @property
    def sampler(self) -> Sampler:
        series = self.ordering.reasons if self.ordering else {}
        return Sampler(dict.fromkeys([*self.request.columns, *series]), self.fit)

    @property
    def _expected(self) -> list[str]:
        """The columns that a batch should have."""
        series = self.ordering.reasons if self.ordering else {}
        return list(dict.fromkeys([*self.request.columns, *series, *self.flags.index]))

    def run_on_sample(self, frame: Frame) -> Detector:
        """Fit to a sample, kept in the order of the rows, which the reference's stretches need."""
        if self.ordering:  # a sampled row's neighbours may be anywhere
            whole = frame.collect() if isinstance(frame, pl.LazyFrame) else frame
            return self.run(whole, scores_rest=False)[0]
        position, digest = (unused_name(s, frame.collect_schema()) for s in ("position", "hash"))
        hashes = pl.struct(cs.by_name(self._expected)).hash().alias(digest)
        sample, profiles = self.sampler.draw(frame.with_columns(hashes).with_row_index(position))
        # A lazy draw gives all copies of a row one position. Spread them, or they make a stretch.
        anywhere = np.random.default_rng(0).integers(profiles[digest].n_values, size=sample.height)
        order = pl.when(column(position).is_unique()).then(position).otherwise(pl.Series(anywhere))
        sample = sample.sort(order, digest).drop(position, digest)
        return self.run(sample, profiles, profiles[digest])[0]

    def run(
        self,
        frame: pl.DataFrame,
        profiles: Profiles | None = None,
        hashes: Profile | None = None,
        *,
        scores_rest: bool = True,
    ) -> tuple[Detector, Findings]:
        """Fit and score a frame. With the profiles of a larger one, it is the sample of that."""
        profiles = Profiles.of(frame) if profiles is None else profiles
        sample, sources, twins = self.sampler.choose(frame, profiles)
        sampled = frame if len(sample) == frame.height else frame[sample]
        roles = assign_roles(sampled, profiles, self.request)
        if self.ordering:
            self.ordering.amend(roles)
        encoding = Encoding.of(sampled, roles)
        (numbers, codes), context = encoding.encode(frame), None
        if self.ordering:
            timeline = self.ordering.timeline(frame)
            context = Context.fit(numbers[: encoding.n_checked], timeline, self.n_threads)
            numbers = context.extend(numbers, timeline, self.n_threads)
        may_predict = np.isin([number.name for number in encoding.numbers], roles.predictors)
        rulebook = self._find_rules(Rows(numbers, codes), sample, encoding)
        copies = rulebook.copies()
        may_predict = one_of_each(copies, may_predict, numbers)
        if self.ordering:
            # The neighbours know the trend better than trees could, which would blur each step.
            may_predict &= [number.name != self.ordering.order_by for number in encoding.numbers]
        features = Features(
            numbers,
            codes,
            encoding.n_checked,
            [len(category.levels) for category in encoding.categories],
            np.pad(may_predict, (0, len(numbers) - len(may_predict))),
            context is not None,
            copies,
        )
        with progress_bar("outforest", self.progress) as advance:
            threshold = self.flags.threshold
            scorer, cells, learnt = fit_cells(
                features,
                sample,
                self.fit,
                threshold,
                self.n_threads,
                advance,
                scores_rest=scores_rest,
            )
        if not self.ordering:  # or chance would decide which of equal rows gets which result
            cells.copy_rows(sources, twins)
        breaks = blame_breaks(rulebook, cells, scorer)
        donors = [Donors.of(cells, column, learnt) for column in scorer.columns]
        skipped = [[name, reason] for name, reason in roles.skipped.items()]
        reference = Reference.of(
            frame, self._expected, sample, hashes, encoding, roles.drifting, cells
        )
        detector = Detector(
            threshold,
            encoding,
            scorer,
            donors,
            skipped,
            self.ordering,
            context,
            reference,
            list(self.flags.index),
            rulebook,
        )
        return detector, Findings(
            frame.clone(), roles.checked, cells, breaks, scorer, donors, self.flags
        )

    def _find_rules(self, rows: Rows, sample: Indices, encoding: Encoding) -> Rulebook:
        """Search the columns of numbers and of text. Times and derived features take no part."""
        if self.fit.method == "classic":
            return Rulebook([])
        names = [feature.name for feature in encoding.numbers]
        names += [""] * (len(rows.numbers) - len(names)) + [text.name for text in encoding.texts]
        plain = np.flatnonzero([feature.kind == NUMBERS for feature in encoding.numbers])
        n_levels = [len(text.levels) for text in encoding.texts]
        return find_rules(rows, sample, names, encoding.n_checked, plain, n_levels)
