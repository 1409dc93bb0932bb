"""Barndorff-Nielsen's p* density of a maximum-likelihood estimator.

The data vary in the tangent exponential model, l(θ; s) = l(θ) + s · φ(θ), where each s has its own
estimate t. Then p*(t; θ) = |j(t) / 2π|^½ exp(l(θ; s) − l(t; s)), and the estimates of the nuisance
parameters are integrated out by Laplace's method.
"""

from functools import cached_property
from typing import Any

import numpy as np

from hlikmodels._progress import progress
from hlikmodels._special import LOG_2PI
from hlikmodels._threads import numerics
from hlikmodels._typing import Floats
from hlikmodels.engine.fit import Fit
from hlikmodels.engine.linalg import ascent_root, log_determinant, split_space
from hlikmodels.engine.optimise import Search, maximise
from hlikmodels.inference.higher_order import require_tangent

MOST_PARAMETERS = 10
_MOST_PANELS = 60


class _Sample:
    """Data whose estimate is at the coordinates `x`; `value` is the exponent of p*.

    `axes` are columns of about one standard error there.
    """

    def __init__(self, density: "PStar", x: Floats, axes: Floats) -> None:
        self.density, self.x = density, x
        likelihood, point = density.likelihood, density.point(x)
        self.value, self.gradient = np.nan, np.full(len(x), np.nan)
        if not np.isfinite(point.value):
            return
        try:
            inverse = np.linalg.inv(likelihood.canonical_slopes(point) @ likelihood.basis)
            tilt = -(point.gradient @ likelihood.basis) @ inverse
            changes = [self._tilted(-1e-3 * a, tilt) - self._tilted(1e-3 * a, tilt) for a in axes.T]
            information = np.linalg.solve(axes.T, np.array(changes) / 2e-3)
        except np.linalg.LinAlgError:
            return
        self.information = (information + information.T) / 2
        self.log_size = log_determinant(self.information)
        if np.isfinite(self.log_size):
            gap = density.phi - likelihood.canonical(point)
            self.value = density.truth.value - point.value + tilt @ gap
            self.gradient = self.information @ inverse @ gap

    def _tilted(self, move: Floats, tilt: Floats) -> Floats:
        likelihood, point = self.density.likelihood, self.density.point(self.x + move)
        return (point.gradient + tilt @ likelihood.canonical_slopes(point)) @ likelihood.basis

    @cached_property
    def root(self) -> Floats:
        return ascent_root(self.information)


class PStar:
    """The density of coefficient `j`'s estimator, when the parameters are those of `truth`."""

    @numerics
    def __init__(self, fit: Fit, j: int, truth: Any) -> None:
        likelihood = fit.likelihood
        size = likelihood.basis.shape[1]
        if size > MOST_PARAMETERS:
            raise ValueError(
                f"p* is limited to {MOST_PARAMETERS} parameters; the model has {size}."
            )
        self.likelihood, self.truth, self.phi = likelihood, truth, likelihood.canonical(truth)
        require_tangent(likelihood, likelihood.basis)
        self.row, self.centre = likelihood.row(j) @ likelihood.basis, likelihood.row(j) @ truth.x
        self.nuisance, self.bounds = split_space(self.row[None])[1], fit.parameters.bounds[j]
        first = _Sample(self, np.zeros(size), np.eye(size) / 100)
        if not np.isfinite(first.value):
            raise ValueError(
                "p* is not defined at this true value: no data would have it as their estimate."
            )
        self._known = {self.centre: first}

    def point(self, x: Floats) -> Any:
        return self.likelihood.at(self.truth.x + self.likelihood.basis @ x)

    def _sample(self, x: Floats, near: _Sample) -> _Sample:
        return _Sample(self, x, near.root)

    def _nearest(self, value: float) -> _Sample:
        return self._known[min(self._known, key=lambda known: abs(known - value))]

    @numerics
    def at(self, value: float) -> float:
        """Return the density before renormalisation; 0 at a value that cannot be an estimate."""
        if not self.bounds[0] < value < self.bounds[1]:
            return 0.0
        near = self._nearest(value)
        along = near.root @ (self.row @ near.root)
        x = near.x + along * (value - self.centre - self.row @ near.x) / (self.row @ along)
        sample = self._sample(x, near)
        if np.isfinite(sample.value):
            sample = self._sample(x, sample)
        search = Search(1e-10, secant=True, patience=15)
        maximum = maximise(self._sample, sample, search, free=self.nuisance)
        if not maximum.convergence.converged:
            return 0.0
        sample = self._known[value] = maximum.point
        # The curvature of the exponent in the nuisance estimates, along axes that whiten j.
        within = self.nuisance.T @ sample.information @ self.nuisance
        axes = self.nuisance @ ascent_root(within)
        changes = [
            self._sample(sample.x - a, sample).gradient
            - self._sample(sample.x + a, sample).gradient
            for a in 0.02 * axes.T
        ]
        bends = np.reshape(changes, (-1, len(x))) @ axes / 0.04
        spread = log_determinant((bends + bends.T) / 2) + log_determinant(within)
        density = np.exp(maximum.value + (sample.log_size - spread - LOG_2PI) / 2)
        return float(np.nan_to_num(density / np.linalg.norm(self.row)))

    @cached_property
    def total(self) -> float:
        """The integral, by Gauss's rule on panels that run out from the true value."""
        nodes, weights = np.polynomial.legendre.leggauss(8)
        total = 0.0
        for side, bound in zip((-1, 1), self.bounds, strict=True):
            edge, width = self.centre, np.inf
            for _ in progress(iter(range(_MOST_PANELS)), "Integrating"):
                error = np.linalg.norm(self.row @ self._nearest(edge).root)
                width = min(2 * width, 3 * float(error), 0.8 * abs(bound - edge))
                values = np.array([self.at(edge + side * width * (1 + t) / 2) for t in nodes])
                mass = width * weights @ values / 2
                if mass <= 1e-9 * total:
                    break
                if not values.all():  # the range of the estimate ends within this panel
                    width /= 4
                    continue
                total, edge = total + mass, edge + side * width
                if width * values[-1] <= 1e-9 * total:  # and the next panel would add less
                    break
        return total
