"""The values that people and programs write where they have none."""

import re

import numpy as np

from polars_outliers._arrays import Floats, Mask

NO_AMOUNT = 90  # a code of a smaller size is often a true value

_NINES = [10**digits - last for digits in range(2, 11) for last in (1, 2, 3, 4)]
_REPEATED_DIGITS = [digit * int("1" * digits) for digit in (7, 8) for digits in range(2, 7)]
_DECIMAL_NINES = [
    float("9" * whole + "." + "9" * part) for whole in (2, 3, 4, 5) for part in (1, 2)
]
_TYPE_LIMITS = [2**bits - 1 for bits in (8, 15, 16, 31, 32, 63)]
_SIZES = np.array([*_NINES, *_REPEATED_DIGITS, *_DECIMAL_NINES, *_TYPE_LIMITS], float)
_CODES = np.array([*_SIZES, *-_SIZES, *range(-9, 1), -(2**15), -(2**31)])
_CODES = np.unique([_CODES, _CODES.astype(np.float32)])

TEXT_CODE = re.compile(
    r"(?i:#?n[/.]a\.?|#(value!|ref!|name\?|div/0!|null!|num!)|[<(\[](na|null|none|blank)[>)\]])"
    r"|NA|na|NaN|NAN|nan|NULL|null|undefined|\\N|[-\u2013\u2014.?]*"
)
MAYBE_ANSWER = re.compile(r"(?i)none|nil|null|missing|unknown")  # these may be answers too


def looks_like_code(values: Floats) -> Mask:
    """Mark the values, of any shape, that could be codes: 0, -1, 98, -999, 65535 and the like.

    Such a value stands for a missing one only where it lies outside its column's range.
    """
    return _CODES.take(_CODES.searchsorted(values), mode="clip") == values  # type: ignore[no-any-return]
