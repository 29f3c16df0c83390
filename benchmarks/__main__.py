"""Print the benchmark tables: all of them, or the ones named."""

from __future__ import annotations

import argparse
import os
import platform
from importlib.metadata import version

from benchmarks import accuracy, business, interfaces, memory, mixed, peers, series, verdicts

SUITES = {
    "lof": peers.lof,
    "forest": peers.forest,
    "memory": memory.run,
    "levels": memory.levels,
    "interfaces": interfaces.ranking,
    "lof-inputs": interfaces.lof_inputs,
    "forest-inputs": interfaces.forest_inputs,
    "rules": interfaces.rule_search,
    "calls": interfaces.calls,
    "accuracy": accuracy.detection,
    "safety": accuracy.safety,
    "business": business.run,
    "probabilities": accuracy.probabilities,
    "slips": accuracy.slips,
    "spellings": mixed.spellings,
    "labels": mixed.labels,
    "rows": mixed.rows,
    "series": series.accuracy,
    "drift": series.drift,
    "series-speed": series.speed,
    "verdicts": verdicts.run,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="suite", help=", ".join(SUITES))
    parser.add_argument("--quick", action="store_true", help="tiny inputs, to see that it works")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"unknown suite {unknown.pop()!r}; choose from {', '.join(SUITES)}")
    packages = ", ".join(
        f"{p} {version(p)}" for p in ("polars", "numpy", "xgboost", "scikit-learn")
    )
    print(f"{os.cpu_count()} cores, Python {platform.python_version()}, {packages}")
    for name in arguments.suites or SUITES:
        SUITES[name](arguments.quick)


if __name__ == "__main__":
    main()
