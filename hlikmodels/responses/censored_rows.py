"""Rows whose outcome is known exactly or between bounds, and is a rising function of an error."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from hlikmodels._typing import Bools, Floats, Ints, lazy
from hlikmodels.responses.base import Predictors, Response
from hlikmodels.responses.censored_terms import LikelihoodPart
from hlikmodels.responses.event_draws import CensoringDraws
from hlikmodels.responses.follow_up import FollowUp
from hlikmodels.responses.outcome_laws import Tails
from hlikmodels.responses.tails import ErrorLaw

_ROUNDING = 1e-6  # of a drawn y


class Expansion(NamedTuple):
    """A function of some rows' predictors, and its slope in each of them."""

    value: Floats
    slopes: list[Floats | float]


@dataclass(frozen=True)
class CensoredRows(Response):
    """Each y lies in (lower, upper], or equals both, and is seen only if it is above `entry`.

    A subclass says how y and the predictors give the error z, which follows `law`.
    """

    law: ErrorLaw
    lower: Floats  # infinite where there is no such bound, as are the next two
    upper: Floats
    entry: Floats | None = None
    weights: Floats | None = None
    strata: Ints | None = None  # the groups whose censoring a simulation draws apart
    # The rows whose chance of entry is left to `selection`, as it says something of their effects.
    selected: Bools | None = field(default=None, kw_only=True)

    independent_rows = True
    orthogonal_dispersion = False
    hazard = False  # whether η adds to z, as a log hazard ratio does, and does not move y
    logged = False  # y is a log time, so that densities need a Jacobian
    knots = np.empty(0)  # beyond the first and the last of these values of y, z is linear in it

    def __post_init__(self) -> None:
        exact = self.exact
        vars(self).update(n=len(exact), is_log_concave=self.law.is_log_concave)
        if self.hazard and self.law.has_proportional_hazards and (exact | self.survived).all():
            vars(self).update(curvature_growth=1.0, event_counts=self.weighted(1.0 * exact))

    @abstractmethod
    def error_at(self, y: Floats, predictors: Predictors) -> Expansion:
        """Return z at each finite y. This and the next two read no row."""

    @abstractmethod
    def rate_at(self, y: Floats, predictors: Predictors) -> Expansion:
        """Return the derivative of z in y."""

    @abstractmethod
    def outcome_at(self, z: Floats, predictors: Predictors) -> Floats:
        """Return the least y whose error reaches z."""

    @property
    def survived(self) -> Bools:
        return self.upper == np.inf

    @cached_property
    def exact(self) -> Bools:
        return self.lower == self.upper

    @cached_property
    def parts(self) -> list[LikelihoodPart]:
        """The factors of the likelihood, each over the rows that have it."""
        law, lower, upper, entry = self.law, self.lower, self.upper, self.entry
        used = True if self.weights is None else self.weights > 0
        if entry is not None:
            lower = np.maximum(lower, entry)
        low, high = np.isfinite(lower), np.isfinite(upper)
        kinds = [
            (self.exact, law.log_pdf, [lower], 1),
            (low & ~high, law.log_sf, [lower], 1),
            (high & ~low, law.log_cdf, [upper], 1),
            (low & high & ~self.exact, None, [lower, upper], 1),
        ]
        if entry is not None:
            late = np.isfinite(entry) & (self.selected is None or ~self.selected)
            kinds.append((late, law.log_sf, [entry], -1))
        return [
            LikelihoodPart(rows, [y[rows] for y in ends], expand, sign)
            for chosen, expand, ends, sign in kinds
            if len(rows := np.flatnonzero(chosen & used))
        ]

    @lazy
    def selection(self) -> "Response | None":
        if self.selected is None or self.entry is None:
            return None
        never, weights = np.full(self.n, np.inf), self.weighted(1.0 * self.selected)
        entry = np.where(self.selected, self.entry, self.typical)
        return replace(self, lower=entry, upper=never, entry=None, weights=weights, selected=None)

    @cached_property
    def jacobians(self) -> Floats | float:
        """What turns the log density of y into that of the time."""
        return np.where(self.exact, -self.lower, 0) if self.logged else 0.0

    @cached_property
    def typical(self) -> Floats:
        """A finite y for each row: its value, its one bound or the middle of its interval."""
        lower = np.where(np.isfinite(self.lower), self.lower, self.upper)
        return np.where(np.isfinite(self.upper), (lower + self.upper) / 2, lower)

    def beside(self, predictors: Predictors) -> Tails:
        entry = np.full(self.n, -np.inf) if self.entry is None else self.entry
        ends = entry, self.lower, self.upper
        spent, first, last = (self.cumulative_hazard(y, predictors) for y in ends)
        return -np.expm1(-np.maximum(first - spent, 0)), np.exp(spent - last)

    def cumulative_hazard(self, y: Floats, predictors: Predictors) -> Floats:
        """Return that of the errors' law up to each y, which may be infinite."""
        z = self.error_at(np.where(np.isinf(y), self.typical, y), predictors).value
        return np.where(np.isinf(y), y.clip(0), -self.law.log_sf(z)[0])

    def sampler(self, fitted: Predictors) -> Callable[..., tuple[Floats, Floats]]:
        stop = -self.upper if np.isinf(self.lower).any() else self.lower  # censored from the right
        # Risk sets need a finite stand-in for "from the start".
        start = None if self.entry is None else np.maximum(self.entry, self.lower.min() - 1)
        return partial(self._draw, CensoringDraws(FollowUp(stop, self.exact, start, self.strata)))

    def _draw(
        self, censoring: CensoringDraws, predictors: Predictors, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """Draw `lower` and `upper`, censored on the side that the data are."""
        hazard = rng.exponential(size=self.n)
        if self.entry is not None:
            hazard += self.cumulative_hazard(self.entry, predictors)
        y, limit = self.outcome_at(self.law.at_hazard(hazard), predictors), censoring(rng)
        early = self.entry is not None and (y < self.entry - _ROUNDING).any()
        if early or np.isposinf(np.minimum(y, limit)).any():
            raise ValueError(
                "The fitted hazard is negative at some times, so some rows have no time to draw. "
                "Simplify the model, or use bootstrap(kind='cases')."
            )
        if np.isinf(self.lower).any():
            return np.where(y < -limit, -np.inf, y), np.maximum(y, -limit)
        return np.minimum(y, limit), np.where(y > limit, np.inf, y)

    @property
    def why_no_sample(self) -> str:
        if self.selection is not None:
            return (
                "entry= selects the clusters, so new effects cannot be drawn from their "
                "distribution. Use bootstrap(kind='cluster')"
            )
        right, left = np.isinf(self.upper), np.isinf(self.lower)
        from_left = (self.exact | left).all() and self.entry is None
        if not (from_left or (self.exact | (right & ~left)).all()):
            return (
                "the data do not show when a row would have been inspected had its event come at "
                "another time. Use bootstrap(kind='cases') or kind='cluster'"
            )
        return super().why_no_sample

    def columns(self, outcome: tuple[Floats, Floats]) -> dict[str, NDArray]:
        lower, upper = outcome
        y = np.where(np.isfinite(lower), lower, upper)
        return {"time": np.exp(y) if self.logged else y, "status": (lower == upper).astype(int)}

    def with_outcome(self, outcome: tuple[Floats, Floats]) -> Self:
        return replace(self, lower=outcome[0], upper=outcome[1])

    @property
    def has_residual(self) -> Bools:
        return np.isfinite(self.lower) & np.isfinite(self.upper)

    @lazy
    def escapes(self) -> Floats:
        entry = -np.inf if self.entry is None else self.entry
        early = (self.lower <= entry) & (self.upper < np.inf)
        if self.law.has_bounded_hazard:  # which never makes failure certain
            early &= np.isinf(entry)
        escapes = 1.0 * self.survived - early
        return -escapes if self.hazard else escapes
