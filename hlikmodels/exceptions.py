"""The warnings that hlikmodels raises. Bad input raises ``ValueError``."""

import inspect
import warnings
from pathlib import Path
from typing import Protocol, TypeVar

NO_ROWS = "This needs the fitted rows. A pooled fit has none, nor has one saved without its data."
_PACKAGE = str(Path(__file__).parent)


class HlikWarning(UserWarning):
    """Base class of every warning of this package."""


class SeparationWarning(HlikWarning):
    """The likelihood rises for ever along some direction, so an estimate is infinite."""


class HauckDonnerWarning(HlikWarning):
    """A larger effect would give a smaller Wald statistic, so Wald's test misleads."""


class ConvergenceWarning(HlikWarning):
    """The fit stopped before it reached a solution."""


class CollinearityWarning(HlikWarning):
    """A column adds nothing to the earlier ones, so its coefficient is NaN."""


class HeywoodWarning(HlikWarning):
    """A factor model is on a boundary: an item has no noise of its own, or a factor no loadings."""


class FewEventsWarning(HlikWarning):
    """There are too few events for the number of coefficients."""


class DataWarning(HlikWarning):
    """The data can be fitted, but look as if they hold a mistake."""


class _KeepsWarnings(Protocol):
    @property
    def warnings(self) -> tuple[HlikWarning, ...]: ...


Warned = TypeVar("Warned", bound=_KeepsWarnings)


class NotConverged(ValueError):
    """A fit that a replicate needs did not converge."""


def warn(*raised: HlikWarning) -> None:
    """Raise warnings at the line of the user's code that led to them."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    for warning in raised:
        warnings.warn(warning, stacklevel=level)


def with_warnings(result: Warned) -> Warned:
    """Raise the warnings that a result keeps, and return it."""
    warn(*result.warnings)
    return result
