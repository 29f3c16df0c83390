"""Made-up tables as businesses keep them. Each holds something unusual, and nothing wrong."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from typing import Any

import numpy as np
import polars as pl

import polars_outliers as po
from benchmarks.measure import header, row

Rng = np.random.Generator


@dataclass(frozen=True)
class Story:
    """A `table`, which is cleaned by itself, or by a model of its `past`."""

    table: pl.DataFrame
    past: pl.DataFrame | None = None
    options: dict[str, Any] = field(default_factory=dict)

    def result(self, replace: str = "auto") -> po.OutForestResult:
        if self.past is None:
            return po.outforest(self.table, replace=replace, **self.options)
        return po.fit_outforest(self.past, **self.options).predict(self.table, replace=replace)


def scaled(frame: pl.DataFrame, rows: Any, **factors: Any) -> pl.DataFrame:
    """Multiply some columns in the given rows, and keep their types and cents."""
    is_chosen = pl.Series(np.isin(np.arange(frame.height), np.arange(frame.height)[rows]))
    return frame.with_columns(
        pl.when(is_chosen)
        .then((pl.col(name) * factor).round(2))
        .otherwise(name)
        .cast(frame.schema[name])
        for name, factor in factors.items()
    )


def invoices(rng: Rng, n: int = 1500) -> pl.DataFrame:
    """`net = hours * rate` and `gross = net + vat`; a grade has its rate."""
    grade, hours = rng.integers(0, 12, n), rng.integers(4, 41, n)
    rate = 40.0 + 7.5 * grade
    vat = (hours * rate * rng.choice([0.05, 0.2], n)).round(2)
    parts = {"hours": hours, "rate": rate, "net": hours * rate, "vat": vat}
    frame = pl.DataFrame({"grade": [f"grade {chr(65 + g) * 3}" for g in grade], **parts})
    return frame.with_columns(gross=(pl.col("net") + pl.col("vat")).round(2))


def parcels(rng: Rng, n: int = 1500) -> pl.DataFrame:
    """Postage follows weight and volume, though by no exact rule."""
    kg = rng.lognormal(1, 0.4, n)
    return pl.DataFrame(
        {
            "depot": rng.choice(["north", "east", "harbour"], n),
            "kg": kg.round(2),
            "litres": (4 * kg * rng.lognormal(0, 0.15, n)).round(1),
            "postage": ((3 + 2 * kg) * rng.lognormal(0, 0.06, n)).round(2),
        }
    )


def takings(rng: Rng, factor: Callable[[Any], pl.Series], n_cafes: int = 4) -> pl.DataFrame:
    """Three years of some cafés, whose takings are multiplied by a `factor` of the date."""
    day = pl.date_range(date(2022, 1, 1), date(2024, 12, 31), eager=True)
    level = factor(day.dt).to_numpy() * np.where(day.dt.weekday() > 5, 1.1, 1)
    return pl.concat(
        pl.DataFrame(
            {
                "day": day,
                "cafe": name,
                "takings": (level * rng.normal(2000 + 50 * i, 70, len(day))).round(),
            }
        )
        for i, name in enumerate(["quay", "market", "station", "park"][:n_cafes])
    )


def _credit_notes(rng: Rng) -> Story:
    return Story(scaled(parcels(rng), slice(0, None, 60), postage=-1))


def _pallets(rng: Rng) -> Story:
    return Story(scaled(parcels(rng), slice(5), kg=100, litres=100, postage=10))


def _long_projects(rng: Rng) -> Story:
    return Story(scaled(invoices(rng), slice(4), hours=10, net=10, vat=10, gross=10))


def _goodwill(rng: Rng) -> Story:
    return Story(scaled(invoices(rng), slice(3), gross=0.5))


def _free_delivery(rng: Rng) -> Story:
    table = scaled(parcels(rng), slice(0, None, 100), postage=0)
    return Story(table.with_columns(voucher=pl.col("postage") == 0))


def _a_foreign_depot(rng: Rng) -> Story:
    table = scaled(parcels(rng), slice(2), postage=1000)
    table[[0, 1], "depot"] = "Seoul"
    return Story(table)


def _a_few_giants(rng: Rng) -> Story:
    staff = np.ceil(5 * (1 + rng.pareto(1.0, 1500)))
    return Story(
        pl.DataFrame({"staff": staff, "sales": (staff * rng.lognormal(11, 0.8, 1500)).round()})
    )


_BY_CAFE = {"order_by": "day", "by": "cafe"}


def _closed_on_new_year(rng: Rng) -> Story:
    return Story(takings(rng, lambda day: day.ordinal_day() != 1, 1), options=_BY_CAFE)


def _a_festival(rng: Rng) -> Story:
    table = takings(rng, lambda day: 1 + 9 * (day.date() == date(2023, 6, 17)).cast(int))
    return Story(table, options=_BY_CAFE)


def _next_years_festival(rng: Rng) -> Story:
    table = takings(rng, lambda day: 1 + 9 * ((day.month() == 6) & (day.day() == 17)).cast(int))
    later = pl.col("day") > date(2024, 3, 1)
    return Story(table.filter(later), table.filter(~later), _BY_CAFE)


def _a_stoppage(rng: Rng) -> Story:
    at = [datetime(2024, 1, 1) + timedelta(hours=hour) for hour in range(1000)]
    table = pl.DataFrame({"at": at, "kw": rng.normal(400, 9, 1000).round(1)})
    return Story(scaled(table, slice(500, 509), kw=0), options={"order_by": "at"})


def _a_new_rate_card(rng: Rng) -> Story:
    return Story(
        scaled(invoices(rng), slice(None), rate=1.5, net=1.5, vat=1.5, gross=1.5), invoices(rng)
    )


def _a_new_service(rng: Rng) -> Story:
    table = scaled(parcels(rng), slice(30), postage=10)
    table[list(range(30)), "depot"] = "courier"
    return Story(table, parcels(rng))


def _years_of_inflation(rng: Rng) -> Story:
    day = pl.Series(np.sort(rng.integers(18_000, 20_000, 3000))).cast(pl.Date)
    table = parcels(rng, 3000).with_columns(day=day)
    growth = (1.3 ** ((pl.col("day").cast(pl.Int64) - 18_000) / 365)).alias("growth")
    table = table.with_columns((pl.col("postage") * growth).round(2))
    return Story(table[1200:], table[:1200])


STORIES = {
    story.__name__[1:].replace("_", " "): story
    for story in (
        _credit_notes,
        _pallets,
        _long_projects,
        _goodwill,
        _free_delivery,
        _a_foreign_depot,
        _a_few_giants,
        _closed_on_new_year,
        _a_festival,
        _next_years_festival,
        _a_stoppage,
        _a_new_rate_card,
        _a_new_service,
        _years_of_inflation,
    )
}


def run(quick: bool) -> None:
    header(
        "Sound business tables: cells flagged, and true cells changed, over three random draws",
        *("Story", "Flagged", "Changed", 'Changed by `"probable"`'),
    )
    for name in list(STORIES)[: 1 if quick else None]:
        counts = np.zeros(3, int)
        for seed in range(3):
            story = STORIES[name](np.random.default_rng(seed))
            sure, probable = (story.result(mode).outliers for mode in ("auto", "probable"))
            counts += [sure.height, sure["repaired"].sum(), probable["repaired"].sum()]
        row(name, *counts)
