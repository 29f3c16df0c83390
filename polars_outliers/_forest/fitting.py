"""Fitting a detector to a frame."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl
import polars.selectors as cs

from polars_outliers._arrays import Indices
from polars_outliers._forest.check.reference import Reference
from polars_outliers._forest.columns.encoding import Encoding
from polars_outliers._forest.columns.matrix import Rows
from polars_outliers._forest.columns.profile import Profile, Profiles
from polars_outliers._forest.columns.roles import Request, Roles, assign_roles
from polars_outliers._forest.columns.sampling import Sampler
from polars_outliers._forest.columns.validity import Validity
from polars_outliers._forest.decide.others import mended
from polars_outliers._forest.decide.peers import Peers
from polars_outliers._forest.decide.totals import CAPTION_ROWS, find_captions
from polars_outliers._forest.detector import Detector, Judge
from polars_outliers._forest.evidence.consistency import Consistency
from polars_outliers._forest.evidence.dates.invalid import InvalidDates
from polars_outliers._forest.evidence.numbers.donors import Donors
from polars_outliers._forest.evidence.numbers.fit.pipeline import Features, fit_cells
from polars_outliers._forest.evidence.rows.distances import Landmarks
from polars_outliers._forest.evidence.rules.discovery.search import find_rules
from polars_outliers._forest.evidence.rules.rulebook import Rulebook, one_of_each
from polars_outliers._forest.evidence.series.context import Context
from polars_outliers._forest.evidence.series.ordering import Ordering, Timeline
from polars_outliers._forest.evidence.source import Evidence, Source, Table, Training
from polars_outliers._forest.evidence.spellings.source import Spellings
from polars_outliers._forest.learners.trees import check_parameters
from polars_outliers._forest.output.findings import Findings
from polars_outliers._forest.parameters import FitParameters, FlagParameters
from polars_outliers._frames import Frame, column, unused_name
from polars_outliers._progress import check_progress, progress_bar
from polars_outliers._threads import run_all, threads_for

# The sources of evidence on columns that are not numbers.
SOURCES: tuple[type[Source], ...] = (Spellings, InvalidDates, Consistency)


class Outcome(NamedTuple):
    """A detector, and what it found in a frame.

    Only `check` needs the reference profile, so a fit leaves that to `measure_reference`.
    """

    detector: Detector
    findings: Findings
    measure_reference: Callable[[], Reference | None]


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
    def _inputs(self) -> list[str]:
        """The columns that a fit reads."""
        series = self.ordering.reasons if self.ordering else {}
        return list(dict.fromkeys([*self.request.columns, *series]))

    @property
    def _expected(self) -> list[str]:
        """The columns that a batch should have."""
        return list(dict.fromkeys([*self._inputs, *self.flags.index]))

    @property
    def _sampler(self) -> Sampler:
        return Sampler(self._inputs, self.fit)

    def run_on_sample(self, frame: Frame) -> Outcome:
        """Fit to a sample, kept in the order of the rows, which the reference's windows need."""
        if self.ordering:  # a sampled row's neighbours may be anywhere
            whole = frame.collect() if isinstance(frame, pl.LazyFrame) else frame
            return self.run(whole, scores_rest=False)
        position, digest = (unused_name(s, frame.collect_schema()) for s in ("position", "hash"))
        hashes = pl.struct(cs.by_name(self._expected)).hash().alias(digest)
        sample, profiles = self._sampler.draw(frame.with_columns(hashes).with_row_index(position))
        # A lazy draw gives all copies of a row one position. Spread them, or they fill a window.
        anywhere = np.random.default_rng(0).integers(profiles[digest].n_values, size=sample.height)
        order = pl.when(column(position).is_unique()).then(position).otherwise(pl.Series(anywhere))
        sample = sample.sort(order, digest).drop(position, digest)
        return self.run(sample, profiles, profiles[digest], frame)

    def run(
        self,
        frame: pl.DataFrame,
        profiles: Profiles | None = None,
        hashes: Profile | None = None,
        whole: Frame | None = None,
        *,
        scores_rest: bool = True,
    ) -> Outcome:
        """Fit and score a frame. With the profiles of a larger `whole`, it is its sample."""
        frame, threshold = frame.clone(), self.flags.threshold
        profiles = Profiles.of(frame) if profiles is None else profiles
        sample, originals, twins = self._sampler.choose(frame, profiles)
        sampled = frame if len(sample) == frame.height else frame[sample]
        roles = assign_roles(sampled, profiles, self.request)
        table = Table.of(frame, roles.others, len(roles.checked), self.n_threads)
        training = Training(sample, roles.predictors, self.fit, self.request.bounds)
        sources, evidence = _fit_sources(table, training)
        mend = mended(table, evidence)
        encoding = Encoding.of(
            sampled, roles, mend.frame if sampled is frame else mend.frame[sample]
        )
        rows = Rows(*encoding.encode(mend.frame))
        validity = self._find_validity(rows, sample, encoding, frame.schema)
        invalid = validity.take_out(rows.numbers)
        rows, timeline, context = self._in_context(rows, mend.frame, encoding)
        is_robust = self.fit.method == "robust"
        rulebook = find_rules(rows, sample, encoding) if is_robust else Rulebook([])
        features = self._features(rows, encoding, roles, rulebook)
        breaks = rulebook.breaks(rows)
        with progress_bar("outforest", self.progress) as advance:
            scorer, cells, learnt = fit_cells(
                features,
                sample,
                self.fit,
                breaks.unknowns,
                self.n_threads,
                advance,
                scores_rest=scores_rest,
            )
        if not self.ordering:  # or chance would decide which of equal rows gets which result
            cells.copy_rows(originals, twins)
        cells.put_back(*invalid, scorer.domain)
        judge = Judge(encoding, scorer, rulebook, validity)
        scored = judge.explain(cells, breaks, threshold, self.n_threads)
        mend = mend._replace(numbers=scored)
        later, more = _fit_sources(mend, training._replace(rows=learnt))
        others, posterior = judge.weigh(table, scored, evidence + more, threshold)
        donors = run_all(
            partial(Donors.of, cells, scorer.domain, learnt, threshold),
            scorer.columns,
            threads_for(len(learnt), self.n_threads),
        )
        detector = Detector(
            threshold,
            encoding,
            scorer.for_new_data,
            donors,
            skipped=[[name, reason] for name, reason in roles.skipped.items()],
            ordering=self.ordering,
            context=context,
            index=list(self.flags.index),
            rulebook=rulebook,
            captions=find_captions(frame[learnt[:CAPTION_ROWS]]),
            columns=[name for name in frame.schema if name not in roles.skipped],
            kinds=[[name, kind] for name, kind in roles.others.items()],
            sources=sources + later,
            landmarks=Landmarks.of(cells, sample, encoding),
            validity=validity,
            peers=Peers.of(cells.rows.take(learnt), cells.scores[:, learnt], encoding),
        )
        judged = cells, others, breaks, posterior
        findings = detector.findings(frame, judged, timeline, self.flags, self.n_threads)
        whole = frame if whole is None else whole
        measured = frame, self._expected, sample, hashes, detector, cells, whole
        return Outcome(detector, findings, partial(Reference.of, *measured))

    def _find_validity(
        self, rows: Rows, sample: Indices, encoding: Encoding, schema: pl.Schema
    ) -> Validity:
        """Take the user's bounds. Under the robust method, seek the table's own codes too."""
        searched = sample if self.fit.method == "robust" else sample[:1]
        types = {name: schema[name] for name in encoding.checked}
        return Validity.of(rows.numbers[: encoding.n_checked, searched], types, self.request.bounds)

    def _in_context(
        self, rows: Rows, frame: pl.DataFrame, encoding: Encoding
    ) -> tuple[Rows, Timeline | None, Context | None]:
        """In a series, add features of each row's neighbours."""
        if not (self.ordering and encoding.n_checked):
            return rows, None, None
        timeline = self.ordering.timeline(frame)
        context = Context.fit(rows.numbers[: encoding.n_checked], timeline, self.n_threads)
        numbers = context.extend(rows.numbers, timeline, self.n_threads)
        return Rows(numbers, rows.codes), timeline, context

    def _features(
        self, rows: Rows, encoding: Encoding, roles: Roles, rulebook: Rulebook
    ) -> Features:
        """Add to the matrices which numbers may predict."""
        names, copies = [number.name for number in encoding.numbers], rulebook.copies()
        may_predict = one_of_each(copies, np.isin(names, roles.predictors), rows.numbers)
        if self.ordering:
            # The neighbours know the trend better than trees could, which would blur each step.
            may_predict &= [name != self.ordering.order_by for name in names]
        return Features(
            *rows,
            encoding.n_checked,
            [len(category.levels) for category in encoding.categories],
            np.pad(may_predict, (0, len(rows.numbers) - len(names))),
            self.ordering is not None,
            copies,
        )


def _fit_sources(table: Table, training: Training) -> tuple[list[Source], list[Evidence]]:
    """Fit the sources that need context if the table has it, and else those that need none."""
    due = [source for source in SOURCES if source.needs_context == (table.numbers is not None)]
    fits = [source.fit(table, training) for source in due if table.columns]
    return [source for source, _ in fits], [evidence for _, evidence in fits]
