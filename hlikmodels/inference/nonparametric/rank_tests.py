"""What every rank test shares: scores, the questions put to them, and the chi-squared test."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import chdtrc

from hlikmodels._typing import Bools, Floats, Ints
from hlikmodels.inference.nonparametric.weightings import Weighting
from hlikmodels.responses.timeline import ratio

MOST_GROUPS = 2_000
MOST_ENTRIES = 50_000_000  # entries of an array with a column per group


@dataclass(frozen=True)
class RankTest:
    """Observed and expected weighted events in each group, and the chi-squared test on them."""

    observed: Floats
    expected: Floats
    variance: Floats
    statistic: float
    df: int
    p: float
    z: float = np.nan  # of a single contrast

    @classmethod
    def of(cls, observed: Floats, expected: Floats, variance: Floats) -> "RankTest":
        """Test on as many degrees of freedom as there are groups that the data can tell apart."""
        spread = np.sqrt(np.maximum(np.diag(variance), 0))
        scale = ratio(1.0, np.where(_varies(spread, expected), spread, 0))
        values, vectors = np.linalg.eigh(variance * np.outer(scale, scale))
        kept = values > 1e-8
        projected = ((observed - expected) * scale) @ vectors[:, kept]
        df, statistic = int(kept.sum()), float(np.sum(projected**2 / values[kept]))
        p = float(chdtrc(df, statistic)) if df else np.nan
        return cls(observed, expected, variance, statistic if df else np.nan, df, p)

    @classmethod
    def along(
        cls, contrast: Floats, observed: Floats, expected: Floats, variance: Floats
    ) -> "RankTest":
        """Test one weighted sum of the scores."""
        spread = np.sqrt(max(contrast @ variance @ contrast, 0))
        if not _varies(spread, contrast**2 @ expected):
            return cls(observed, expected, variance, np.nan, 0, np.nan)
        z = float(contrast @ (observed - expected) / spread)
        return cls(observed, expected, variance, z**2, 1, float(chdtrc(1, z**2)), z)


def _varies(spread: Floats, expected: Floats) -> Bools:
    """Whether a score's standard deviation is more than rounding error."""
    return spread > 1e-6 * np.sqrt(expected)


class Scores(Protocol):
    """Each group's weighted events, beside those that are expected of it."""

    def totals(self, weighting: Weighting) -> tuple[Floats, Floats]:
        """Observed and expected."""

    def covariance(self, first: Weighting, second: Weighting) -> Floats:
        """That of observed less expected, between two weightings (groups × groups)."""

    def guarded(self, question: "Question") -> "Guarded | None":
        """A safer p-value, if these data make the usual one too small."""


@dataclass(frozen=True)
class Question:
    """What is tested: any difference between the groups, or else one `contrast` of them.

    A contrast is judged by its most extreme z among the `weightings`, in the direction of `side`,
    which is 0 for either.
    """

    weightings: tuple[Weighting, ...]
    statistic: float
    tail: Callable[[float], float]  # the p-value of a statistic, in large samples
    contrast: Floats | None = None
    side: int = 0

    def extreme(self, z: Floats) -> Floats:
        """The statistic, from a row of z for each weighting."""
        return (z * self.side if self.side else np.abs(z)).max(axis=0)


class Guarded(NamedTuple):
    """A p-value, and why it is the one to report."""

    p: float
    reason: str


def count_groups(group: Ints) -> int:
    if (n_groups := int(group.max()) + 1) > MOST_GROUPS:
        raise ValueError(f"A test compares at most {MOST_GROUPS:,} groups, not {n_groups:,}.")
    return n_groups


def check_table(length: int, what: str, n_groups: int) -> None:
    if length * n_groups > MOST_ENTRIES:
        raise ValueError(
            f"The test needs a table of {length:,} {what} by {n_groups:,} groups, above the limit "
            f"of {MOST_ENTRIES:,} entries. Compare fewer groups."
        )
