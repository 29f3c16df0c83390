"""What the reference data looks like, as a whole and window by window."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from polars_outliers._arrays import Floats, Indices, Mask, quantiles, thinned
from polars_outliers._forest.check import measures
from polars_outliers._forest.check.drift import Drift
from polars_outliers._forest.check.measures import MIN_VALUES, TAIL, Scored, Spread, in_blocks, runs
from polars_outliers._forest.check.panel import Panel
from polars_outliers._forest.check.schedule import Schedule
from polars_outliers._forest.check.series import SeriesProfile
from polars_outliers._forest.check.tally import Repetition, Tally, row_hashes
from polars_outliers._forest.columns.profile import Profile, Profiles
from polars_outliers._forest.detector import Detector
from polars_outliers._forest.evidence.numbers.cells import Cells
from polars_outliers._forest.parameters import THRESHOLD
from polars_outliers._frames import Frame, series_of
from polars_outliers._storage.records import record
from polars_outliers._types import DATES, kind_of, to_floats

_ODD_NULLS = 0.05  # of the windows; outages are common, and are what the check is for
_ODD_VALUES = 0.001  # at each end, which do not count for the range
_TRANSIENT = 0.005  # of the rows
_MIN_FLOOR, _MIN_READINGS = 0.01, 20  # its share of the values, and their distinct number
_MAX_LINK_CANDIDATES = 32
_MIN_CORRELATION = 0.7  # weaker ones come and go from day to day


@record("value_profile", "mode at_mode at_runner_up zeros magnitude low high size_deciles floor")
@dataclass(frozen=True)
class ValueProfile:
    """Each feature alone: the numbers, then the categories. Arrays are of shape (n_features,).

    `at_runner_up` is the share of a window's commonest value other than the `mode`.
    `size_deciles`, of shape (n_features, 2), has the first and last decile of the magnitudes.
    Readings pile up at or under `floor`, as at an instrument's limit; it is NaN if they do not.
    """

    mode: Floats
    at_mode: Spread
    at_runner_up: Spread
    zeros: Spread
    magnitude: Spread
    low: Floats
    high: Floats
    size_deciles: Floats
    floor: Floats

    @classmethod
    def of(cls, values: Floats) -> Self:
        """Profile values of shape (n_features, n_rows)."""
        values = np.where(np.isinf(values), np.nan, values)
        mode, blocks = measures.commonest(values)[:, None], in_blocks(values)
        sizes = measures.magnitude(values)
        others = np.where(blocks == mode[..., None], np.nan, blocks)
        runner_up = measures.commonest(others)[..., None]
        in_rows = blocks.reshape(len(values), np.prod(blocks.shape[1:]))
        return cls(
            mode[:, 0],
            _share(values == mode, values),
            _share((blocks == runner_up).reshape(in_rows.shape), in_rows),
            _share(values == 0, values),
            Spread.of(sizes),
            quantiles(values, _ODD_VALUES),
            quantiles(values, 1 - _ODD_VALUES),
            np.column_stack([quantiles(sizes, TAIL), quantiles(sizes, 1 - TAIL)]),
            _floors(np.sort(values)),
        )

    @property
    def is_episodic(self) -> Mask:
        """Whether a feature is mostly zero, and for whole windows, as rain is."""
        marked: Mask = (2 * self.zeros.mean > 1) & (self.zeros.high[:, 0] == 1)
        return marked

    def moving(self, values: Floats) -> Floats:
        """Blank the values of the first features that a reading may keep for any time."""
        rest = np.where(self.at_mode.mean > TAIL, self.mode, np.nan)
        low, floor, rest = (a[: len(values), None] for a in (self.low, self.floor, rest))
        return np.where((low <= values) & (values <= floor) | (values == rest), np.nan, values)


@record("fit_profile", "excess median_excess surprise wrong correlation min_correlation")
@dataclass(frozen=True)
class FitProfile:
    """Each checked column against its predictions. `excess` is the difference in magnitude.

    Only a column whose correlation should reach `min_correlation` is tested for a shuffle.
    """

    excess: Spread
    median_excess: Floats
    surprise: Spread
    wrong: Spread
    correlation: Floats
    min_correlation: float = _MIN_CORRELATION

    @classmethod
    def of(cls, scored: Scored) -> Self:
        """Profile the scored reference rows."""
        excess, surprise = scored.excess, Spread.of(scored.surprise)
        wrong = _share(np.abs(scored.scores) > THRESHOLD, scored.scores)
        correlation = measures.rank_correlation(scored.observed, scored.predicted)
        return cls(Spread.of(excess), quantiles(excess, 1 / 2), surprise, wrong, correlation)


@record("link", "column correlation mean std")
@dataclass(frozen=True)
class Link:
    """The checked column that a category says most about, with its `mean` and `std` by level.

    Both are of shape (n_levels + 1,), and NaN for a rare level and for the last, which is none.
    """

    column: int
    correlation: float
    mean: Floats
    std: Floats

    @classmethod
    def of(cls, column: int, values: Floats, codes: Floats, n_levels: int) -> Self:
        """Describe one column by level."""
        is_known = ~np.isnan(values + codes)
        values, codes = values[is_known], codes[is_known].astype(np.intp)
        counts = np.bincount(codes, minlength=n_levels + 1)
        counts = np.where(counts >= MIN_VALUES, counts, np.nan)
        means = np.bincount(codes, values, len(counts)) / counts
        within = np.bincount(codes, (values - means[codes]) ** 2, len(counts))
        between = np.nansum(counts * (means - np.nansum(counts * means) / np.nansum(counts)) ** 2)
        correlation = np.nan_to_num(np.sqrt(between / (between + np.nansum(within))))
        return cls(column, float(correlation), means, np.sqrt(within / (counts - 1)))


@record(
    "reference",
    "names kinds repetition lengths nulls fleeting links values fit "
    "shared_rows key_twins schedule series drifts",
)
@dataclass(frozen=True)
class Reference:
    """The profile of the reference data, as `check` needs it.

    `lengths` are those of the windows, in rows. `transient` has, for each category feature, the
    share of rows whose level comes and goes, as an order's number does: so many new rows may have a
    new level. `shared_rows` has how many rows in turn hold one value, as they do the day's price of
    oil. `key_twins` is the share of rows whose key repeats.
    """

    names: list[str]
    kinds: list[str | None]
    repetition: Repetition
    lengths: Floats
    nulls: Spread
    transient: Floats
    links: list[Link]
    values: ValueProfile
    fit: FitProfile
    shared_rows: Floats
    key_twins: float
    schedule: Schedule | None
    series: SeriesProfile | None
    drifts: list[Drift]

    @classmethod
    @np.errstate(all="ignore")
    def of(
        cls,
        frame: pl.DataFrame,
        names: list[str],
        sample: Indices,
        hashes: Profile | None,
        detector: Detector,
        cells: Cells,
        whole: Frame,
    ) -> Self:
        """Profile the named columns of a scored frame, by its sampled rows.

        `hashes` profiles the row hashes of the `whole` data, if the frame is only a part of it.
        """
        frame_hashes = row_hashes(frame, names)
        hashes = hashes or Profiles.of(frame_hashes.to_frame("hash"))["hash"]
        rows, encoding, n_numbers = frame[sample], detector.encoding, len(detector.encoding.numbers)
        panel, sampled = Panel.of(rows, detector), measures.feature_values(rows, encoding)
        kinds = {name: kind_of(series_of(frame, name).dtype) for name in names}
        time = panel.time if panel else next((n for n in names if kinds[n] in DATES), None)
        times = np.full(len(sample), np.nan) if time is None else to_floats(series_of(rows, time))
        measured = thinned(np.arange(len(sample)), measures.rows_to_measure(len(names)))
        if panel:
            measured = measured[times[measured].argsort(kind="stable")]
        kept, values = sample[measured], sampled[:, measured]
        steady = {f.name: v for f, v in zip(encoding.numbers, sampled, strict=False) if not f.known}
        missing = np.array([measures.is_missing(series_of(frame, n)[kept]) for n in names], float)
        n_blocks, alone = in_blocks(missing).shape[1], ValueProfile.of(values)
        candidates = thinned(np.arange(encoding.n_checked), _MAX_LINK_CANDIDATES).tolist()
        clipped = {c: np.clip(values[c], alone.low[c], alone.high[c]) for c in candidates}
        links = [
            [Link.of(c, clipped[c], codes, len(text.levels)) for c in candidates]
            for text, codes in zip(encoding.texts, values[n_numbers:], strict=True)
        ]
        shared = quantiles(runs(sampled[:, times.argsort(kind="stable")]), 1 / 2)
        key, schedule, series = panel.key if panel else detector.index, None, None
        if panel and np.isfinite(times).any():
            schedule = Schedule.of(whole.lazy(), panel, times[np.isfinite(times)])
            series = SeriesProfile.of(whole, schedule, encoding, alone.moving) if steady else None
        return cls(
            names,
            list(kinds.values()),
            Repetition.of(frame_hashes[sample], hashes),
            measures.window_lengths(n_blocks) * hashes.n_values / n_blocks,
            Spread.of(missing, _ODD_NULLS),
            np.array([_transient_share(codes, times) for codes in sampled[n_numbers:]]),
            [max(rivals, key=lambda link: link.correlation) for rivals in links if rivals],
            alone,
            FitProfile.of(Scored.of(cells, kept)),
            # Short runs come by chance, and are no longer in the whole data than in its sample.
            np.where(shared < MIN_VALUES, shared, shared * hashes.n_values / len(sample)),
            Tally(whole, key, [], measures.rows_to_measure(1)).twins(key) if key else np.nan,
            schedule,
            series,
            list(Drift.find(steady, time or "", times)),
        )

    def length_for(self, n_rows: int) -> int:
        """Choose the windows to compare a batch with: short enough for one to lie within it."""
        return max(int(self.lengths.searchsorted(n_rows / 2, "right")) - 1, 0)


def _share(marked: Mask, values: Floats) -> Spread:
    """Summarise the share of the values that are marked."""
    return Spread.of(np.where(np.isnan(values), np.nan, marked))


def _floors(ordered: Floats) -> Floats:
    """Return each measurement's highest low value that is commoner than all below it together."""
    copies, below, n = runs(ordered), np.arange(ordered.shape[1]), measures.count(ordered)[:, None]
    is_floor = (copies >= np.maximum(below, _MIN_FLOOR * n)) & (below < TAIL * n)
    is_floor &= np.nansum(1 / copies, axis=1, keepdims=True) > _MIN_READINGS
    return quantiles(np.where(is_floor, ordered, np.nan), 1)


def _transient_share(codes: Floats, times: Floats) -> float:
    """Return the share of values whose level occurs only within a short run of rows.

    It is 1 if most later rows have levels that the earlier ones lack, as with a season's name.
    """
    is_early = times < (middle := quantiles(times, 1 / 2))
    later = codes[(times >= middle) & ~np.isnan(codes)]
    if is_early.any() and 2 * np.isin(later, codes[is_early]).sum() < len(later):
        return 1
    rows = pl.DataFrame({"level": codes}).with_row_index().drop_nans()
    extent = (pl.col("index").max() - pl.col("index").min()).over("level")
    return float(rows.select((extent <= _TRANSIENT * len(codes)).mean()).item() or 0)
