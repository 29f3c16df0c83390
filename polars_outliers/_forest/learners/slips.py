"""The slips of a hand or a program that can be named, and most of them undone."""

from decimal import Decimal

import numpy as np

from polars_outliers._arrays import Indices, Mask

POWERS = np.array([1, -1, 2, -2, 3, -3, 4, -4, 6, -6, 9, -9])
# What multiplied the true value: each power of ten, then a flipped sign.
FACTORS = np.append(10.0**POWERS, -1)

# A cell's slip is 1 + its place in `FACTORS`, or one of these.
NO_SLIP, SIGN = 0, len(FACTORS)
PLACEHOLDER, SWAP, COPY = SIGN + 1, SIGN + 2, SIGN + 3
TYPO, VARIANT, ENCODING, LEADING_ZEROS, FORMAT, DAY_AND_MONTH, YEAR = range(COPY + 1, COPY + 8)


def is_factor(slips: Indices) -> Mask:
    """Mark the slips that multiplied the true value."""
    return (slips > NO_SLIP) & (slips <= SIGN)


def slip_label(slip: int, partner: str) -> str | None:
    """Name a slip. `partner` is the other column of a swap or a copy."""
    if NO_SLIP < slip < SIGN:
        power = int(POWERS[slip - 1])
        return f"x{10.0**power:.{max(-power, 0)}f}"
    return {
        SIGN: "sign",
        PLACEHOLDER: "placeholder",
        SWAP: f"swapped with {partner}",
        COPY: f"copied from {partner}",
        **{TYPO: "typo", VARIANT: "variant", ENCODING: "encoding", FORMAT: "format"},
        **{LEADING_ZEROS: "leading zeros", DAY_AND_MONTH: "day and month", YEAR: "year"},
    }.get(slip)


def undo(slip: int, value: Decimal) -> Decimal:
    """Take back a moved decimal point or a flipped sign, exactly."""
    return -value if slip == SIGN else value.scaleb(-int(POWERS[slip - 1]))
