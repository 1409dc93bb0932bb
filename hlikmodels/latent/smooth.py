"""The distribution of a smooth's coefficients, and what the data say of its variance.

A smooth has a few unpenalised coefficients, for what is linear, and others that are independent
N(0, τ). Its smoothing parameter is 1/τ.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hlikmodels._typing import Floats, Ints

# τ stops where the penalised part has so few degrees of freedom, or where the penalty is idle.
_LEAST_SHARE, _IDLE = 1e-5, 1e6
_RESOLUTION = 1e-11  # the least information that rounding leaves, as a share of the largest
_GRID = 0.25  # in log τ
# With none of it a band covers a shallow bend 88% of the time; with all, a straight line 99%.
_GROWTH = 0.5


@dataclass(frozen=True, eq=False)
class SmoothLaw:
    """A term that owns some `columns` of the parameters, of which some are `penalised`.

    τ maximises the restricted likelihood, unless `precision` holds 1/τ, `df` holds the term's
    effective degrees of freedom, or it is chosen `by_aic`.
    """

    name: str
    columns: Ints
    penalised: Ints
    precision: float | None = None
    df: float | None = None
    by_aic: bool = False
    is_curve: bool = True  # false for a ridge, whose coefficients mean something one by one
    weights: Floats | None = None  # what each penalised coefficient's τ is divided by
    # Other columns, if it is the change of their effect. Its test as a whole includes them.
    level: Ints | None = None

    @property
    def is_estimated(self) -> bool:
        """Whether τ depends on the outcome."""
        return self.precision is None and self.df is None and len(self.penalised) > 0

    @property
    def precisions(self) -> Floats:
        """Those of the penalised coefficients, times τ."""
        return np.ones(len(self.penalised)) if self.weights is None else self.weights

    def moved(self, places: Ints) -> "SmoothLaw":
        """Return it among other parameters, where parameter j has gone to ``places[j]``."""
        level = None if self.level is None else places[self.level]
        return replace(
            self, columns=places[self.columns], penalised=places[self.penalised], level=level
        )


@dataclass(frozen=True, eq=False)
class Spectrum:
    """A smooth's likelihood along orthonormal `axes`, on which it is a product of normal ones.

    Each has this `information` and these `scores` at 0, both times the `dispersion`. `tilt` is the
    slope, along each, of what a changing information adds to the restricted likelihood.
    """

    axes: Floats
    information: Floats
    scores: Floats
    tilt: Floats
    dispersion: float

    @classmethod
    def of(
        cls, covariance: Floats, precision: float, moves: Floats, dispersion: float
    ) -> "Spectrum":
        """Take the prior out of a posterior `covariance`.

        The two columns of `moves` are the coefficients, and that covariance times the tilt.
        """
        variances, axes = np.linalg.eigh(covariance)
        information = 1 / np.maximum(variances, 1e-300) - precision
        seen = (variances > 0) & (
            information > _RESOLUTION * max(information.max(), 10 * precision)
        )
        scores, tilt = moves.T @ axes[:, seen] / variances[seen]
        return cls(axes[:, seen], information[seen], scores, tilt, dispersion)

    @cached_property
    def grid(self) -> Floats:
        """Values of log τ, from a smooth that is all but linear to one that is not penalised."""
        low, high = np.log([_LEAST_SHARE / self.information.max(), _IDLE / self.information.min()])
        return np.arange(low, min(high, low + 40), _GRID)

    def variances(self, logs: Floats) -> Floats:
        """Return the posterior variance on each axis, over the dispersion, at each log τ."""
        return 1 / (self.information + np.exp(-logs)[:, None])

    def shares(self, log: float) -> Floats:
        """Return the degree of freedom that each axis keeps."""
        return self.information / (self.information + np.exp(-log))

    def df(self, logs: Floats) -> Floats:
        return self.variances(logs) @ self.information

    def restricted(self, logs: Floats) -> Floats:
        """Return the restricted log-likelihood, less that of τ = 0."""
        pulls = self.scores * (self.scores / (2 * self.dispersion) + self.tilt)
        spread = np.log1p(np.exp(logs)[:, None] * self.information).sum(axis=1)
        return self.variances(logs) @ pulls - spread / 2

    def minus_half_aic(self, logs: Floats) -> Floats:
        variances = self.variances(logs)
        fit = variances * (1 - variances * self.information / 2) @ self.scores**2
        return fit / self.dispersion - self.df(logs)

    def best(
        self, law: SmoothLaw, current: float, ends: tuple[float, float]
    ) -> tuple[float, float]:
        """Return the best log τ between these `ends`, and its gain over the `current` one."""
        if law.precision is not None or not len(self.information):
            return current, 0.0
        criterion: Callable[[Floats], Floats] = self.restricted
        if law.by_aic:
            criterion = self.minus_half_aic
        elif law.df is not None:
            wanted = law.df - (len(law.columns) - len(law.penalised))
            criterion = lambda logs: -10 * (self.df(logs) - wanted) ** 2  # noqa: E731
        low, high = np.clip(self.grid[[0, -1]], *ends)
        logs = np.append(self.grid[(self.grid > low) & (self.grid < high)], [low, high])
        for step in (_GRID, _GRID / 16, _GRID / 256):
            centre = logs[criterion(logs).argmax()]
            logs = np.clip(centre + step * np.linspace(-1, 1, 33), low, high)
        values = criterion(np.append(logs, current))
        return float(logs[values[:-1].argmax()]), float(abs(values[:-1].max() - values[-1]))

    def smoothing_error(self, current: float) -> Floats:
        """Return a root of what the error of τ adds to the coefficients' mean squared error.

        That is their spread around the estimates as τ runs over its posterior, and a share of the
        growth in their variances. The prior is flat in the edf, so it is proper and has no scale.
        The root is divided by their covariance, so that it carries over to other parameters.
        """
        if not len(self.information):
            return self.axes
        heights, variances = self.restricted(self.grid), self.variances(self.grid)
        shares = variances * self.information
        weights = np.exp(heights - heights.max()) * np.sum(shares * (1 - shares), axis=1)
        weights, changes = weights / weights.sum(), variances - self.variances(np.array([current]))
        spread = changes * self.scores * np.sqrt(weights)[:, None]
        growth = _GROWTH * self.dispersion * np.maximum(weights @ changes, 0)
        rows = np.vstack([spread, np.diag(np.sqrt(growth))])
        precisions = self.information + np.exp(-current)
        return self.axes * precisions @ np.asarray(np.linalg.qr(rows, "r")).T
