"""Checks of the arguments that many calls take."""

from collections.abc import Collection
from numbers import Integral
from typing import Any, TypeVar

Option = TypeVar("Option", bound=str | None)


def choice(name: str, value: Any, allowed: Collection[Option]) -> Option:
    """Return the option that `value` names, whatever its case, or say what `name` may be."""
    # A curve may have both the parameters A and a.
    for option in sorted(allowed, key=lambda x: not (isinstance(value, str) and x == value)):
        if option is value or (isinstance(value, str) and str(option).lower() == value.lower()):
            return option
    raise ValueError(f"{name}={value!r} is unknown; choose from {', '.join(map(repr, allowed))}.")


def whole_number(name: str, value: Any, least: int = 1, most: int | None = None) -> int:
    """Return `value` if it is a whole number from `least` to `most`."""
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if whole and value >= least and (most is None or value <= most):
        return int(value)
    limits = f"of {least} or more" if most is None else f"from {least} to {most:,}"
    raise ValueError(f"{name}={value!r} must be a whole number {limits}.")


def check_level(alpha: float) -> None:
    """Refuse an `alpha` that is not a probability."""
    if not 0 < alpha < 1:
        raise ValueError(f"alpha={alpha!r} must lie between 0 and 1; 0.05 gives 95% intervals.")
