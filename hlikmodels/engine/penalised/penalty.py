"""Penalties on the coefficients, the sample that they apply to, and a solution."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hlikmodels._stack import Stack
from hlikmodels._typing import Bools, Floats, Ints
from hlikmodels.engine.optimise import Convergence
from hlikmodels.engine.problem import Regression

SCAD_REACH = 3.7  # the penalty is flat beyond this multiple of alpha
MOST_TANGENTS = 30  # that stand in for a concave penalty between passes over the data
_LEAST_L1 = 1e-3  # no ridge penalty gives zeros, so its path starts where this mixture's would
SCREEN = 0.98  # a column whose score is forecast to reach this share of its threshold is tried


@dataclass(frozen=True)
class Penalty:
    """The elastic net on ``units * x``, times `size` to match a log-likelihood.

    Parameter j has the strength ``alpha * weights[j]``, of which the share `l1` is not ridge.
    """

    weights: Floats
    l1: float
    units: Floats | float = 1.0
    size: float = 1.0
    alpha: float = 1.0

    @property
    def name(self) -> str:
        return {0.0: "ridge", 1.0: "lasso"}.get(self.l1, "elastic net")

    @property
    def is_convex(self) -> bool:
        """Whether there is one solution, from wherever the search starts."""
        return True

    @property
    def only_drops(self) -> bool:
        """Whether a coefficient that is 0 stays so, whatever its score."""
        return False

    @property
    def reach(self) -> float:
        """The alpha that selects nothing, in units of the lasso's."""
        return 1 / max(self.l1, _LEAST_L1)

    def part(self, columns: Ints, free: int = 0) -> "Penalty":
        """Keep some `columns`, followed by so many `free` parameters."""
        weights = np.concatenate([self.weights[columns], np.zeros(free)])
        if not isinstance(self.units, np.ndarray):
            return replace(self, weights=weights)
        return replace(self, weights=weights, units=np.append(self.units[columns], np.ones(free)))

    @cached_property
    def _level(self) -> Floats:
        return self.alpha * self.l1 * self.weights

    @cached_property
    def threshold(self) -> Floats:
        """The score that a coefficient needs to leave 0."""
        return self.size * self.units * self._level

    @cached_property
    def _ridge(self) -> Floats:
        return self.size * self.units**2 * self.alpha * (1 - self.l1) * self.weights

    def ridge(self, x: Floats) -> Floats:
        """Return the curvature of the parabola about 0 that touches the smooth part at `x`."""
        return self._ridge

    def slopes(self, x: Floats) -> Floats:
        """Differentiate the rest in ``|x|``."""
        return self.threshold

    def concavity(self, x: Floats) -> Floats:
        """Return how fast the `slopes` fall."""
        return np.zeros(len(x))

    def value(self, x: Floats) -> float:
        return float(self.slopes(x) @ np.abs(x) + self._ridge @ x**2 / 2)

    def least_selected(self, variances: Floats) -> Floats:
        """Return the least unpenalised estimates, of these `variances`, that are not set to 0."""
        return variances * self.threshold


@dataclass(frozen=True)
class Scad(Penalty):
    """Fan and Li's penalty: the lasso's near 0, and flat far from it."""

    stretch: float = 1.0  # of the values at which the slope starts and ends its fall

    name, is_convex = "SCAD", False

    def _fading(self, x: Floats) -> Floats:
        """How far each ``units * |x|`` has gone through the stretch where the slope falls."""
        return np.clip(
            self.units * np.abs(x) / self.stretch - self._level, 0, (SCAD_REACH - 1) * self._level
        )

    def slopes(self, x: Floats) -> Floats:
        return self.size * self.units * np.abs(self._level - self._fading(x) / (SCAD_REACH - 1))

    def concavity(self, x: Floats) -> Floats:
        fading = self._fading(x)
        inside = (fading > 0) & (fading < (SCAD_REACH - 1) * self._level)
        return self.size * self.units**2 * inside / (SCAD_REACH - 1) / self.stretch

    def value(self, x: Floats) -> float:
        fading = self._fading(x)
        bend = self.size * fading @ (self._level + fading / 2) / (SCAD_REACH - 1)
        return super().value(x) + self.stretch * float(bend)


def log_unit(regression: Regression) -> float:
    """Return the mean log of what is known of a dispersion, which divides the penalty too."""
    if not regression.response.is_dispersed:
        return 0.0
    return float(np.mean(regression.predictors["dispersion"].offset))


@dataclass(frozen=True)
class PenalisedSample:
    """A regression and its penalty, with the weight of each row of the data, and its intercepts.

    A response may stack several copies of those rows, each with columns of its own. `size` is the
    n of BIC. The penalty applies to the user's columns, unless it is to `standardize` them.
    """

    regression: Regression
    weights: Floats
    intercepts: Bools
    size: int
    penalty: Penalty
    standardize: bool
    stack: Stack | None = None

    @cached_property
    def origins(self) -> Stack:
        """The `stack`; by default each copy has all the rows."""
        size = len(self.weights)
        return self.stack or Stack.full(size, self.regression.response.n // size)

    def part(self, chosen: Bools) -> "PenalisedSample":
        regression = self.regression.take(np.flatnonzero(chosen[self.origins.rows]))
        stack = self.stack and self.stack.take(np.flatnonzero(chosen))[0]
        return replace(self, regression=regression, weights=self.weights[chosen], stack=stack)


@dataclass(frozen=True)
class PenalisedEstimate:
    """The solution at one `alpha`, in working coordinates."""

    alpha: float
    beta: Floats
    rest: Floats  # the response's ancillary parameters, then the variances
    scores: Floats  # the gradient in `beta` that the penalty balances
    loglike: float  # marginal, if there are random effects
    df: float  # the effective size of `beta`
    convergence: Convergence

    @property
    def x(self) -> Floats:
        """All the parameters."""
        return np.concatenate([self.beta, self.rest])


def entrants(scores: Floats, threshold: Floats, inside: Bools) -> Ints:
    """Return the columns outside whose score passes the threshold; if very many, the strongest."""
    found = np.flatnonzero(~inside & (np.abs(scores) > threshold * (1 + 1e-9)))
    if not threshold[found].all():
        return found
    order = np.argsort(-np.abs(scores[found]) / threshold[found])
    return found[order[: max(50, np.count_nonzero(inside))]]
