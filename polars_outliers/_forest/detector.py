"""All that a fitted model knows, and its use on new frames."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from polars_outliers._arrays import Floats, Indices
from polars_outliers._forest.columns.encoding import Encoding
from polars_outliers._forest.columns.matrix import Rows
from polars_outliers._forest.columns.validity import Validity
from polars_outliers._forest.decide.company import Company
from polars_outliers._forest.decide.flags import decide
from polars_outliers._forest.decide.others import Others, mended
from polars_outliers._forest.decide.posterior import Posterior
from polars_outliers._forest.evidence.numbers.cells import Cells, score_rows
from polars_outliers._forest.evidence.numbers.diagnosis import propose
from polars_outliers._forest.evidence.numbers.donors import Donors
from polars_outliers._forest.evidence.numbers.scorer import Scorer
from polars_outliers._forest.evidence.proposals import Proposals
from polars_outliers._forest.evidence.rows.distances import Landmarks
from polars_outliers._forest.evidence.rules.evidence import RuleEvidence
from polars_outliers._forest.evidence.rules.rulebook import Breaks, Rulebook
from polars_outliers._forest.evidence.series.context import Context
from polars_outliers._forest.evidence.series.ordering import Ordering
from polars_outliers._forest.evidence.series.timeline import Timeline
from polars_outliers._forest.evidence.source import Evidence, Numbers, Source, Table
from polars_outliers._forest.learners.error_model import ODD
from polars_outliers._forest.output.findings import Findings
from polars_outliers._forest.parameters import FlagParameters
from polars_outliers._frames import Frame
from polars_outliers._storage.records import record
from polars_outliers._types import require_kinds, shows_values


@record(
    "detector",
    "threshold encoding scorer donors skipped ordering context index rulebook captions "
    "columns kinds sources validity company landmarks",
)
@dataclass(frozen=True, eq=False, repr=False)
class Detector:
    """The content of an `OutForestModel`.

    `columns` has all that are checked, in order. `skipped` pairs the other names with reasons, and
    `kinds` the checked columns that are not numbers with what they hold.
    """

    threshold: float
    encoding: Encoding
    scorer: Scorer
    donors: list[Donors]
    skipped: list[list[str]]
    ordering: Ordering | None
    context: Context | None
    index: list[str]
    rulebook: Rulebook
    captions: list[str]
    columns: list[str]
    kinds: list[list[str]]
    sources: list[Source]
    validity: Validity
    company: Company
    landmarks: Landmarks | None

    @property
    def rows_are_independent(self) -> bool:
        """Whether a row's scores depend on that row alone. If not, `find` needs a batch whole."""
        return self.ordering is None

    @property
    def needs(self) -> dict[str, str]:
        """What new data must hold, by column name."""
        return self.encoding.kinds | dict(self.kinds)

    def require_columns(self, new: Frame) -> None:
        """Raise unless new data has the columns of the reference data."""
        require_kinds(new, self.needs)
        if self.ordering:
            self.ordering.require_columns(new)
        schema = new.collect_schema()
        for name in self.encoding.checked:
            if schema[name] == pl.Boolean and shows_values(new, name):
                raise TypeError(f"the model checks numbers in {name!r}, but that column is Boolean")

    def find(self, frame: pl.DataFrame, options: FlagParameters, n_threads: int) -> Findings:
        """Score new rows."""
        self.require_columns(frame)
        table = Table.of(frame, dict(self.kinds), self.encoding.n_checked, n_threads)
        evidence = [source.examine(table) for source in self.sources if not source.needs_context]
        mend = mended(table, evidence)
        numbers, codes = self.encoding.encode(mend.frame)
        invalid, timeline = self.validity.take_out(numbers), None
        if self.ordering and self.context:
            timeline = self.ordering.timeline(mend.frame)
            numbers = self.context.extend(numbers, timeline, n_threads)
        rows, scorer = Rows(numbers, codes), self.scorer
        breaks = self.rulebook.breaks(rows)
        with np.errstate(all="ignore"):
            cells = Cells.blank(rows, scorer.domain.standardized(numbers), None, len(scorer.models))
            cells.ages.update(self.encoding.ages(mend.frame))
        score_rows(cells, np.arange(frame.height), breaks.unknowns, scorer, n_threads)
        cells.put_back(*invalid, scorer.domain)
        proposals = explain_numbers(
            cells, breaks, scorer, self.validity, options.threshold, n_threads
        )
        retry = partial(retry_numbers, cells, scorer, self.rulebook, self.validity, self.encoding)
        scored = Numbers(self.encoding, scorer, cells, proposals, retry)
        mend = mend._replace(numbers=scored)
        evidence += (source.examine(mend) for source in self.sources if source.needs_context)
        others, posterior = judge(table, scored, evidence, options.threshold)
        if keys := set(options.index):  # a column that the model checks may be this call's key
            cells.scores[[name in keys for name in self.encoding.checked]] = np.nan
            others.scores[[name in keys for name in table.columns]] = np.nan
        return self.findings(frame.clone(), cells, others, breaks, posterior, timeline, options)

    def findings(
        self,
        frame: pl.DataFrame,
        cells: Cells,
        others: Others,
        breaks: Breaks,
        posterior: Posterior,
        timeline: Timeline | None,
        options: FlagParameters,
    ) -> Findings:
        """Return the outputs of a judged frame."""
        names, evidence = (
            [*self.encoding.checked, *dict(self.kinds)],
            (cells, others, breaks, posterior),
        )
        return Findings(
            frame,
            names,
            self.captions,
            *evidence,
            self.scorer,
            self.donors,
            self.validity,
            self.company,
            timeline,
            options,
            in_order=self.columns,
            landmarks=self.landmarks,
        )


def explain_numbers(
    cells: Cells,
    breaks: Breaks,
    scorer: Scorer,
    validity: Validity,
    threshold: float,
    n_threads: int,
) -> Proposals:
    """Gather the explanations of the forests and of the rules."""
    if not scorer.models:
        return Proposals.join([])
    proposals = propose(cells, scorer, validity, threshold, breaks.terms, n_threads)
    rules = RuleEvidence(
        breaks, cells.rows, scorer.for_new_data().errors, cells.sample, cells.is_new
    )
    return rules.added_to(proposals)


def retry_numbers(
    cells: Cells,
    scorer: Scorer,
    rulebook: Rulebook,
    validity: Validity,
    encoding: Encoding,
    rows: Indices,
    frame: pl.DataFrame,
) -> tuple[Proposals, Floats]:
    """Explain every number of some rows, once their labels or dates have been altered."""
    numbers, codes = encoding.encode(frame)
    invalid = validity.take_out(numbers)
    numbers = np.vstack([numbers, cells.values[len(numbers) :, rows]])  # with a series' context
    breaks = rulebook.breaks(altered := Rows(numbers, codes))
    folds = None if cells.folds is None else cells.folds[rows]
    trial = Cells.blank(altered, scorer.domain.standardized(numbers), folds, len(scorer.models))
    trial.ages.update(encoding.ages(frame))
    score_rows(trial, np.arange(len(rows)), breaks.unknowns, scorer, 1)
    trial.put_back(*invalid, scorer.domain)
    return explain_numbers(trial, breaks, scorer, validity, ODD, 1), trial.scores


def judge(
    table: Table, numbers: Numbers, evidence: list[Evidence], threshold: float
) -> tuple[Others, Posterior]:
    """Weigh the explanations of every source against each other."""
    others, proposals = Others.of(table, evidence, threshold)
    proposals = Proposals.join([numbers.proposals, proposals])
    return others, decide(proposals, numbers.cells, others, numbers.scorer)
