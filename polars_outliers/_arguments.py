"""Checks of arguments. Each error names the parameter, what is allowed and what was given."""

from __future__ import annotations

import math
import sys
import warnings
from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import Any


def refusal(name: str, allowed: str, given: object) -> str:
    """Word the error for a bad argument."""
    shown = repr(given)
    if len(shown) > 60 or "\n" in shown:
        shown = f"a {type(given).__module__.partition('.')[0]}.{type(given).__name__}"
        shown = shown.replace("builtins.", "")
    return f"`{name}` must be {allowed}, got {shown}"


def check_integer(name: str, given: object, low: int, high: float = math.inf) -> int:
    """Return `given` as an int from `low` to `high`."""
    allowed = "an integer " + (
        f"of at least {low}" if high == math.inf else f"from {low} to {high}"
    )
    if isinstance(given, bool) or not isinstance(given, Integral):
        raise TypeError(refusal(name, allowed, given))
    if not low <= int(given) <= high:
        raise ValueError(refusal(name, allowed, given))
    return int(given)


def _check_number(name: str, given: object, allowed: str, low: float, high: float) -> float:
    if isinstance(given, bool) or not isinstance(given, Real):
        raise TypeError(refusal(name, allowed, given))
    if not low <= float(given) <= high:
        raise ValueError(refusal(name, allowed, given))
    return float(given)


def check_share(name: str, given: object) -> float:
    """Return `given` as a float from 0 to 1."""
    return _check_number(name, given, "a number from 0 to 1", 0, 1)


def check_positive(name: str, given: object) -> float:
    """Return `given` as a finite float above 0."""
    largest = math.nextafter(math.inf, 0)
    return _check_number(name, given, "a finite number above 0", math.ulp(0), largest)


def check_choice(name: str, given: object, choices: Sequence[str | bool | None]) -> None:
    """Refuse anything but one of `choices`."""
    if not any(isinstance(given, type(choice)) and given == choice for choice in choices):
        raise ValueError(refusal(name, "one of " + ", ".join(map(repr, choices)), given))


def one_or_several(given: Any) -> list[Any]:
    """Return the items of an iterable, or else the one item. A string is one item."""
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def warn(message: str) -> None:
    """Warn at the first line outside this package."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("polars_outliers."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, UserWarning, stacklevel=level)
