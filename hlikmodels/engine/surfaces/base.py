"""A fit's likelihood in all its parameters, nuisance ones included, for higher-order inference."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np

from hlikmodels._typing import Floats
from hlikmodels.engine.fit import Fit
from hlikmodels.engine.fixed_fit import FixedFit
from hlikmodels.engine.linalg import ascent_root, inverse_root, split_space
from hlikmodels.engine.mixed import quadrature
from hlikmodels.engine.mixed.fit import MixedFit
from hlikmodels.engine.mixed.methods import Method, MixedPoint
from hlikmodels.engine.mixed.mode import MixedModel, find_mode
from hlikmodels.engine.solvers.nested import NestedFactor
from hlikmodels.engine.user.bounded import on_bounds
from hlikmodels.engine.user.fit import UserFit
from hlikmodels.engine.user.point import UserPoint
from hlikmodels.responses.base import RowDerivatives

_STEP = 2e-3  # in standard errors


class Surface(ABC):
    """The likelihood that `fit` maximises, whose top is at the parameters of the point `maximum`.

    Attributes
    ----------
    basis : ndarray
        Columns, of about one standard error, that span the parameters that are neither infinite
        nor on a bound.
    approximation : str
        What stands in for derivatives in the sample space.
    """

    fit: Fit
    maximum: Any
    basis: Floats
    approximation = "Severini's approximation, from the sample covariance of the rows' scores"

    @abstractmethod
    def at(self, state: Any) -> Any:
        """Return the point at which a `Refit` with this state ended."""

    @abstractmethod
    def row(self, j: int) -> Floats:
        """Write coefficient j as a linear function of the parameters."""

    @abstractmethod
    def scores(self, point: Any) -> Floats:
        """Return the gradient of each independent part of the likelihood."""

    def terms(self, point: Any) -> Floats:
        """Return the log-likelihood of each of those parts."""
        raise ValueError(
            "r* and p* are for GLM, SurvReg and Likelihood, whose rows are independent. For this "
            "model use profile(name, adjust='cox-reid')."
        )

    def information(self, point: Any, directions: Floats) -> Floats:
        """Return the observed information along `directions`."""
        return directions.T @ point.information @ directions

    def nuisance(self, j: int) -> Floats:
        """Span the part of `basis` that leaves coefficient j alone."""
        return self.basis @ split_space((self.row(j) @ self.basis)[None])[1]

    def canonical(self, point: Any) -> Floats:
        """Return φ, the derivative of the log-likelihood in the sample space, in `basis`."""
        return self.terms(point) @ self._scores_at_maximum

    def canonical_slopes(self, point: Any) -> Floats:
        """Differentiate φ in the parameters."""
        return self._scores_at_maximum.T @ self.scores(point)

    @cached_property
    def _scores_at_maximum(self) -> Floats:
        return self.scores(self.maximum) @ self.basis


class UserSurface(Surface):
    """That of a user's likelihood."""

    fit: UserFit

    def __init__(self, fit: UserFit) -> None:
        self.fit, self.maximum = fit, fit.maximum
        self.basis = _whiten(fit.informed, fit.maximum.information)

    def at(self, state: Floats) -> UserPoint:
        point = self.fit.at(state)
        if not self.fit.domain.contains(state):
            point.value = np.nan
        return point

    def row(self, j: int) -> Floats:
        return np.eye(1, len(self.maximum.x), j)[0]

    def scores(self, point: UserPoint) -> Floats:
        return point.numerical.scores

    def terms(self, point: UserPoint) -> Floats:
        return point.rows


class RegressionSurface(Surface):
    """That of a regression without random effects; `counts` says how many rows each stands for."""

    fit: FixedFit

    def __init__(self, fit: FixedFit, counts: Floats | None = None) -> None:
        self.fit, self.regression, self.counts = fit, fit.fixed_maximum.regression, counts
        self.maximum, free = self.at(fit.x), fit.fixed_maximum.free
        free = np.eye(len(fit.x)) if free is None else free
        if len(
            fit.ancillary
        ):  # one that no row has a score in is on its bound, as a Poisson limit is
            spread = (self.maximum.derivatives.ancillary_scores**2).sum(axis=0)
            held = spread <= 1e-6 * np.abs(
                self.maximum.derivatives.ancillary_information.diagonal()
            )
            free = free[:, ~free[self.regression.p :][held].any(axis=0)]
        self.basis = _whiten(free, self.maximum.information)

    def at(self, state: Floats) -> Any:
        return self.regression.at(state)

    def row(self, j: int) -> Floats:
        return np.pad(self.fit.to_user[j], (0, len(self.fit.ancillary)))

    def scores(self, point: Any) -> Floats:
        return point.score_residuals(np.eye(len(point.x)))

    def terms(self, point: Any) -> Floats:
        if not isinstance(point.derivatives, RowDerivatives):
            return super().terms(point)
        return point.derivatives.row_loglikes

    @cached_property
    def _scores_at_maximum(self) -> Floats:
        scores = self.scores(self.maximum) @ self.basis
        if self.counts is None:
            return scores
        counts = np.resize(self.counts, len(scores))  # rows may be stacked, once for each cause
        return scores / np.where(counts > 0, counts, 1)[:, None]


class MixedSurface(Surface):
    """The marginal likelihood of a model with random effects."""

    fit: MixedFit
    approximation = (
        "Severini's approximation, from the sample covariance of the groups' Laplace scores"
    )

    def __init__(self, fit: MixedFit) -> None:
        self.fit, self.model, maximum = fit, fit.model, fit.maximum
        self.maximum = self.at((maximum.x, maximum.point.v))
        held = on_bounds(maximum.x, np.abs(maximum.metric.diagonal()) ** -0.5, self.model.domain)
        parts = zip(fit.effects.laws, self.model.thetas(maximum.x), fit.ranges, strict=True)
        edges = [law.components(theta, limits).boundary for law, theta, limits in parts]
        held[self.model.theta_start :] = np.concatenate(edges)
        free = np.eye(len(held)) if fit.free is None else fit.free
        self.basis = _whiten(free[:, ~free[held].any(axis=0)], maximum.metric)

    def at(self, state: tuple[Floats, Floats | None]) -> MixedPoint:
        return MixedPoint(self.fit.ml_method, self.model, *state)

    def row(self, j: int) -> Floats:
        return np.pad(self.fit.to_user[j], (0, len(self.maximum.x) - self.model.p))

    def information(self, point: MixedPoint, directions: Floats) -> Floats:
        return marginal_information(self.model, self.fit.ml_method, point, directions)

    def scores(self, point: MixedPoint) -> Floats:
        if not quadrature.can_integrate(self.model):
            raise ValueError(
                "The modified profile needs independent groups, to approximate the sample-space "
                "derivative. Risk sets, further grouping factors and correlated levels link the "
                "groups. Use adjust='cox-reid'."
            )
        if self.model.regression.response.selection is not None:
            raise ValueError(
                "The modified profile needs each group's score, which a likelihood that is "
                "conditioned on entry does not supply. Use adjust='cox-reid'."
            )
        changes = []
        for direction in self.basis.T:
            ahead, behind = _steps_inside(self.model, point.x, direction)
            above, below = (self._levels(point.x + t * direction, point) for t in (ahead, behind))
            changes.append((above - below) / (ahead - behind))
        return np.transpose(changes) @ np.linalg.pinv(self.basis, rcond=0)

    def _levels(self, x: Floats, near: MixedPoint) -> Floats:
        """Return each group's Laplace likelihood, but for a constant."""
        mode = find_mode(self.model, x, near.v)
        mode = mode.moved(mode.step)
        assert isinstance(mode.factor, NestedFactor)
        spreads = sum(np.log(mode.factor.T[a, a]) for a in mode.factor.plan.slots)
        return quadrature.level_heights(mode) + spreads


def log_determinant(information: Floats) -> float:
    """Return it, or NaN unless the matrix is positive definite."""
    try:
        return inverse_root(information)[1]
    except np.linalg.LinAlgError:
        return np.nan


def marginal_information(
    model: MixedModel, method: Method, point: MixedPoint, directions: Floats
) -> Floats:
    """Return the curvature of a method's value along `directions`, of about a standard error."""
    rows = []
    for direction in directions.T:
        ahead, behind = _steps_inside(model, point.x, direction)
        above, below = (
            method.at(model, point.x + t * direction, point) if t else point
            for t in (ahead, behind)
        )
        rows.append((below.gradient - above.gradient) / (ahead - behind))
    curvature = np.reshape(rows, (-1, len(point.x))) @ directions
    return (curvature + curvature.T) / 2


def _steps_inside(model: MixedModel, x: Floats, direction: Floats) -> tuple[float, float]:
    """Return a step forwards and one back; 0 for one that would leave the domain."""
    ahead, behind = (
        t * np.allclose(model.domain.project(x + t * direction), x + t * direction, 1e-9, 0)
        for t in (_STEP, -_STEP)
    )
    return (ahead, behind) if ahead or behind else (np.nan, np.nan)


def _whiten(free: Floats, information: Floats) -> Floats:
    return free @ ascent_root(free.T @ information @ free)
