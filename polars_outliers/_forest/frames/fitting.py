"""Fitting a detector to a frame."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import polars as pl

from polars_outliers._forest.fit.pipeline import Features, fit_cells
from polars_outliers._forest.frames.context import Ordering
from polars_outliers._forest.frames.detector import Detector
from polars_outliers._forest.frames.encoding import Encoding
from polars_outliers._forest.frames.findings import Findings
from polars_outliers._forest.frames.profile import Profiles
from polars_outliers._forest.frames.roles import Request, assign_roles
from polars_outliers._forest.frames.sampling import Sampler
from polars_outliers._forest.parameters import FitParameters, FlagParameters
from polars_outliers._forest.regression.trees import check_parameters
from polars_outliers._forest.repair.donors import Donors
from polars_outliers._progress import check_progress, progress_bar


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

    @property
    def sampler(self) -> Sampler:
        return Sampler(self.request.columns, self.fit)

    def run(
        self, frame: pl.DataFrame, profiles: Profiles | None = None
    ) -> tuple[Detector, Findings]:
        """Fit and score a frame. With `profiles`, it is the sample of a larger one."""
        profiles = Profiles.of(frame) if profiles is None else profiles
        sample = self.sampler.rows(frame, profiles)
        sampled = frame if len(sample) == frame.height else frame[sample]
        roles = assign_roles(sampled, profiles, self.request)
        encoding = Encoding.of(sampled, roles)
        features = Features(
            *encoding.encode(frame),
            encoding.n_checked,
            [len(category.levels) for category in encoding.categories],
            np.isin([number.name for number in encoding.numbers], roles.predictors),
        )
        with progress_bar("outforest", self.progress) as advance:
            scorer, cells = fit_cells(features, sample, self.fit, self.n_threads, advance)
        by_column = zip(cells.predicted, cells.observed, cells.scores, strict=True)
        threshold = self.flags.threshold
        donors = [Donors.of(p[sample], o[sample], s[sample], threshold) for p, o, s in by_column]
        skipped = [[name, reason] for name, reason in roles.skipped.items()]
        detector = Detector(threshold, encoding, scorer, donors, skipped, self.ordering)
        return detector, Findings(frame, roles.checked, cells, donors, self.flags)
