"""Tables with known rules."""

import numpy as np
import polars as pl

from polars_outliers._forest.columns.encoding import Encoding, NumberFeature
from polars_outliers._forest.columns.matrix import Rows
from polars_outliers._forest.evidence.rules.discovery.search import find_rules


def money(rng, n, mean=5.0, sigma=0.7):
    return rng.lognormal(mean, sigma, n).round(2)


def ledger(n=600, seed=0):
    """`total = net + tax`. The weight foretells the net closely, and the zone the tax."""
    rng = np.random.default_rng(seed)
    weight, zone = rng.uniform(10, 100, n), rng.uniform(1, 9, n)
    net = (20 * weight + rng.normal(0, 15, n)).round(2)
    tax = (30 * zone + rng.normal(0, 5, n)).round(2)
    total = (net + tax).round(2)
    return pl.DataFrame({"weight": weight, "zone": zone, "net": net, "tax": tax, "total": total})


def visits(n_patients=80, seed=0):
    """Five visits a patient. `born` is constant within `patient_id`."""
    rng = np.random.default_rng(seed)
    patient = np.repeat(rng.permutation(n_patients) + 1000, 5)
    born = rng.integers(1930, 2000, n_patients)[patient - 1000] + 0.5
    pulse = rng.normal(70, 8, len(patient)).round(1)
    return pl.DataFrame({"patient_id": patient, "born": born, "pulse": pulse})


def prices(n=600, seed=0):
    """`low <= close <= high`, all far closer together than the days are."""
    rng = np.random.default_rng(seed)
    close = rng.uniform(100, 300, n).round(2)
    below, above = rng.exponential(1, (2, n)).round(2) + 0.01
    return pl.DataFrame({"low": close - below, "close": close, "high": close + above})


def search(frame):
    """Return the rulebook of numeric columns that are all checked, without fitting forests."""
    numbers = frame.cast(pl.Float64).to_numpy().T
    rows = Rows(numbers, np.empty((0, frame.height), np.intp))
    features = [NumberFeature(name, "numbers", None) for name in frame.columns]
    return find_rules(rows, np.arange(frame.height), Encoding(features, [], frame.width))


def texts(frame):
    return [rule.text for rule in search(frame).rules]
