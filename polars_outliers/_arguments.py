"""Checks of arguments. Each error names the parameter, what is allowed and what was given."""

import math
import os
import re
import sys
import warnings
from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from pathlib import Path
from typing import Any, cast

import polars as pl

PathLike = str | os.PathLike[str]

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:/")  # `Path` turns the two slashes into one


def refusal(name: str, allowed: str, given: object) -> str:
    """Word the error for a bad argument."""
    shown = repr(given)
    if len(shown) > 60 or "\n" in shown:
        shown = f"a {type(given).__module__.partition('.')[0]}.{type(given).__name__}"
        shown = shown.replace("builtins.", "")
    return f"`{name}` must be {allowed}, got {shown}"


def check_integer(name: str, given: object, low: int, high: float = math.inf) -> int:
    """Return `given` as an int from `low` to `high`."""
    ends = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
    return int(check_number(name, given, f"an integer {ends}", low, high, Integral))


def check_number(
    name: str, given: Any, allowed: str, low: float, high: float, kind: type = Real
) -> float:
    """Return `given` as a plain number from `low` to `high`. A Boolean is none."""
    if isinstance(given, bool) or not isinstance(given, kind):
        raise TypeError(refusal(name, allowed, given))
    number = (int if kind is Integral else float)(cast(float, given))
    if not low <= number <= high:
        raise ValueError(refusal(name, allowed, given))
    return number


def check_share(name: str, given: object) -> float:
    """Return `given` as a float from 0 to 1."""
    return check_number(name, given, "a number from 0 to 1", 0, 1)


def check_positive(name: str, given: object) -> float:
    """Return `given` as a finite float above 0."""
    return check_number(name, given, "a finite number above 0", math.ulp(0), sys.float_info.max)


def check_choice(name: str, given: object, choices: Sequence[str | bool | None]) -> None:
    """Refuse anything but one of `choices`."""
    if not any(isinstance(given, type(choice)) and given == choice for choice in choices):
        raise ValueError(refusal(name, "one of " + ", ".join(map(repr, choices)), given))


def thread_count(n_threads: int | None) -> int:
    """Check `n_threads`, or follow Polars."""
    return pl.thread_pool_size() if n_threads is None else check_integer("n_threads", n_threads, 1)


def as_path(name: str, given: object, advice: str = "copy the file with its own client") -> Path:
    """Return a path argument, with `~` expanded. A URL is refused with the `advice`."""
    if not isinstance(given, str | os.PathLike):
        raise TypeError(refusal(name, "a path", given))
    if url := _URL.match(os.fspath(given)):  # the rest is not shown, as it may hold a password
        raise ValueError(f"`{name}` must be a local path, got a URL ({url[0]}/...); {advice}")
    return Path(given).expanduser()


def one_or_several(given: Any) -> list[Any]:
    """Return the items of an iterable, or else the one item. A string is one item."""
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def warn(message: str) -> None:
    """Warn at the first line outside this package."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("polars_outliers."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, UserWarning, stacklevel=level)
