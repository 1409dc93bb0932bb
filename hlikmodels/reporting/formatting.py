"""Numbers as text for summaries."""

import math
from collections.abc import Iterable
from typing import Any

from hlikmodels._version import __version__

VERSION = "Version", f"hlikmodels {__version__}"
SOFTWARE = f"The analysis used hlikmodels {__version__} for Python."
# Outside these magnitudes, scientific notation reads better.
_SMALL, _LARGE = 1e-4, 1e9


def number(x: float, digits: int = 4) -> str:
    """Write `x` to `digits` significant digits, never rounding away part of a whole number."""
    if math.isnan(x):
        return "NaN"
    if x == 0:
        return "0"
    if not _SMALL <= abs(x) < _LARGE:  # which spells an infinity too
        return f"{x:.{digits - 1}e}"
    return f"{x:.{_decimals(x, digits)}f}"


def column(values: Iterable[float], digits: int = 4) -> list[str]:
    """Write `values` with a common number of decimals, so that their points line up.

    The largest value has about `digits` significant digits and the others at least two. One that
    is too small or too large for the rest is written by itself, as by `number`. A column of whole
    numbers has no decimals.
    """
    numbers = [float(x) for x in values]
    ordinary = [abs(x) for x in numbers if _SMALL <= abs(x) < _LARGE]
    if all(x.is_integer() for x in ordinary):
        decimals = 0
    else:
        largest = max(ordinary)
        # Small values earn more decimals, up to two more digits than the largest one needs.
        wanted = min(_decimals(min(ordinary), digits), _decimals(largest, digits + 2), digits)
        decimals = max(wanted, min(_decimals(largest, digits), digits))
        decimals = max(decimals, _decimals(largest, digits - 1))

    def write(x: float) -> str:
        if x == 0:
            return f"{0:.{decimals}f}"
        if _SMALL <= abs(x) < _LARGE and (x.is_integer() or _decimals(x, 2) <= decimals):
            return f"{x:.{decimals}f}"
        return number(x, digits if abs(x) >= 1 else min(digits, 2))

    return [write(x) for x in numbers]


def p_value(p: float) -> str:
    """Write a p-value: 0.4120, 0.0013, 3.9e-08. One that underflowed is "<1e-300", never 0."""
    if math.isnan(p):
        return "NaN"
    if p < 1e-300:
        return "<1e-300"
    return f"{p:.1e}" if p < 0.000995 else f"{p:.4f}"


def interval(lower: float, upper: float, digits: int = 4) -> str:
    """Write an interval as "(0.4311, 0.8316)"."""
    return f"({number(lower, digits)}, {number(upper, digits)})"


def heading(title: str, converged: bool) -> str:
    """Head a summary, so that an unconverged fit never looks converged."""
    return title if converged else f"{title} (NOT CONVERGED)"


def level(alpha: float) -> str:
    """Write the coverage of an interval, as "95%"."""
    return f"{100 * (1 - alpha):g}%"


def count(n: float, noun: str, plural: str | None = None) -> str:
    """Write "1 event" or "1,200 events"; `plural` is for a noun that does not just add s."""
    amount = f"{int(n):,}" if float(n).is_integer() else number(n)
    return f"{amount} {noun if n == 1 else plural or noun + 's'}"


def flat_names(names: Iterable[Any]) -> list[str]:
    """Write each label as one string; ``(1, "age")`` becomes ``"age@1"``."""
    return [f"{name[1]}@{name[0]}" if isinstance(name, tuple) else str(name) for name in names]


def listing(items: Iterable[str], most: int = 10) -> str:
    """Join `items` as in a sentence, naming no more than `most`."""
    words = list(items)
    if len(words) > most:
        words = [*words[:most], f"{len(words) - most:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def _decimals(x: float, digits: int) -> int:
    """The decimals that show `digits` significant digits of `x`, after rounding."""
    exponent = int(f"{x:.{max(digits, 1) - 1}e}".partition("e")[2])
    return max(digits - 1 - exponent, 0)
