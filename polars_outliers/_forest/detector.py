"""All that a fitted model knows, and its use on new frames."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_outliers._arrays import Floats, Indices
from polars_outliers._forest.columns.encoding import Encoding
from polars_outliers._forest.columns.matrix import Rows
from polars_outliers._forest.columns.validity import Validity
from polars_outliers._forest.decide.flags import decide
from polars_outliers._forest.decide.others import Others, mended
from polars_outliers._forest.decide.peers import Peers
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
from polars_outliers._forest.evidence.series.ordering import Ordering, Timeline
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
    peers: Peers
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
        timeline = self.ordering.timeline(mend.frame) if self.ordering and self.context else None

        def in_context(numbers: Floats) -> Floats:
            if self.context and timeline:
                return self.context.extend(numbers, timeline, n_threads)
            return numbers

        judge = Judge(self.encoding, self.scorer, self.rulebook, self.validity)
        cells, breaks = judge.score(mend.frame, in_context, None, n_threads)
        scored = judge.explain(cells, breaks, options.threshold, n_threads)
        mend = mend._replace(numbers=scored)
        evidence += (source.examine(mend) for source in self.sources if source.needs_context)
        others, posterior = judge.weigh(table, scored, evidence, options.threshold)
        if keys := set(options.index):  # a column that the model checks may be this call's key
            cells.scores[[name in keys for name in self.encoding.checked]] = np.nan
            others.scores[[name in keys for name in table.columns]] = np.nan
        judged = cells, others, breaks, posterior
        return self.findings(frame.clone(), judged, timeline, options, n_threads)

    def findings(
        self,
        frame: pl.DataFrame,
        judged: tuple[Cells, Others, Breaks, Posterior],
        timeline: Timeline | None,
        options: FlagParameters,
        n_threads: int,
    ) -> Findings:
        """Return the outputs of a judged frame."""
        names = [*self.encoding.checked, *dict(self.kinds)]
        found = frame, names, self.captions, *judged
        learnt = self.scorer, self.donors, self.validity, self.peers
        return Findings(
            *found,
            *learnt,
            timeline,
            options,
            in_order=self.columns,
            landmarks=self.landmarks,
            n_threads=n_threads,
        )


class Judge(NamedTuple):
    """The steps from numbers to a posterior, which a fit and new data share."""

    encoding: Encoding
    scorer: Scorer
    rulebook: Rulebook
    validity: Validity

    @np.errstate(all="ignore")
    def score(
        self,
        frame: pl.DataFrame,
        in_context: Callable[[Floats], Floats],
        folds: Indices | None,
        n_threads: int,
    ) -> tuple[Cells, Breaks]:
        """Predict each number from its row, to which `in_context` adds a series' features."""
        scorer, (numbers, codes) = self.scorer, self.encoding.encode(frame)
        invalid = self.validity.take_out(numbers)
        breaks = self.rulebook.breaks(rows := Rows(in_context(numbers), codes))
        standardized = scorer.domain.standardized(rows.numbers)
        cells = Cells.blank(rows, standardized, folds, len(scorer.models))
        cells.ages.update(self.encoding.ages(frame))
        score_rows(cells, np.arange(frame.height), breaks.unknowns, scorer, n_threads)
        cells.put_back(*invalid, scorer.domain)
        return cells, breaks

    def explain(self, cells: Cells, breaks: Breaks, threshold: float, n_threads: int) -> Numbers:
        """Gather the explanations of the forests and of the rules."""
        lines, scorer = Proposals.join([]), self.scorer
        if scorer.models:
            lines = propose(cells, scorer, self.validity, threshold, breaks.terms, n_threads)
        if self.rulebook.rules:
            errors = scorer.for_new_data.errors
            rules = RuleEvidence(breaks, cells.rows, errors, cells.sample, cells.is_new)
            lines = rules.added_to(lines)
        return Numbers(self.encoding, cells, lines, partial(self._retry, cells))

    def _retry(self, cells: Cells, rows: Indices, frame: pl.DataFrame) -> tuple[Proposals, Floats]:
        """Explain every number of some rows, once their labels or dates have been altered."""
        context = cells.values[len(self.encoding.numbers) :, rows]
        folds = None if cells.folds is None else cells.folds[rows]
        trial, breaks = self.score(frame, lambda numbers: np.vstack([numbers, context]), folds, 1)
        return self.explain(trial, breaks, ODD, 1).proposals, trial.scores

    def weigh(
        self, table: Table, numbers: Numbers, evidence: list[Evidence], threshold: float
    ) -> tuple[Others, Posterior]:
        """Weigh the explanations of every source against each other."""
        others, proposals = Others.of(table, evidence, threshold)
        proposals = Proposals.join([numbers.proposals, proposals])
        return others, decide(proposals, numbers.cells, others, self.scorer)
