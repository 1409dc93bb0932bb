# mypy: disable-error-code="override,assignment,misc"
"""Fits of censored data, in which the coefficients and the scale are not orthogonal."""

from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from hlikmodels._threads import numerics
from hlikmodels._typing import Floats
from hlikmodels.engine.fixed_fit import FixedFit
from hlikmodels.engine.fixed_maximum import Maximum
from hlikmodels.engine.linalg import covariance_within, narrow
from hlikmodels.engine.mixed.degeneracy import SCALE_GROWS, largest_log_scale
from hlikmodels.engine.mixed.effects import Effects
from hlikmodels.engine.problem import Regression
from hlikmodels.engine.variants.recast_fit import RecastFit
from hlikmodels.responses.base import RowDerivatives
from hlikmodels.responses.censored import Censored

_STEP = 1e-3  # in standard errors
# No tail that carries information changes its curvature by more than this factor per unit of z.
_GROWTH = 8.0
_UNDETERMINED = 1e4  # a variance of the log scale


class ScaleFit(FixedFit):
    """A fit whose profile directions move the scale as well as the coefficients."""

    def __init__(self, regression: Regression, **options: Any) -> None:
        super().__init__(regression, **options)
        variances = self.model_covariance.diagonal()[self.regression.p :] * regression.lightness
        if (
            not self.convergence.converged
            and (self.ancillary > largest_log_scale(regression)).any()
        ):
            self.convergence = replace(self.convergence, message=SCALE_GROWS)
        elif not ((variances < _UNDETERMINED) & (self.ancillary > -200)).all():
            message = "the scale was still undetermined, as when the predictors fit exactly"
            self.convergence = replace(self.convergence, converged=False, message=message)

    @cached_property
    def _joint_directions(self) -> Floats:
        p = self.regression.p
        directions = self.to_user @ self.model_covariance[:p]
        errors = np.sqrt(np.einsum("ij,ij->i", directions[:, :p], self.to_user))
        return directions / np.where(errors > 0, errors, 1)[:, None]

    @numerics
    def se_derivative(self, j: int) -> float:
        direction, at = self._joint_directions[j], self.point.regression.at
        above, below = (at(self.point.x + h * direction).gradient for h in (_STEP, -_STEP))
        return float((above + below - 2 * self.point.gradient) @ direction / _STEP**2 / 2)

    def _score(self, fixed_maximum: Maximum, rows: Floats, shared: Floats) -> float:
        point, p = copy(fixed_maximum.solution.point), self.regression.p
        information = point.information
        free = narrow(fixed_maximum.informed, self.working_rows(shared, len(self.x)))
        if np.isnan(covariance_within(information, free)).any():
            # Far from the estimate the information is not positive, but it is for a known scale.
            point.expected_information = block_diag(information[:p, :p], information[p:, p:])
        solution = replace(fixed_maximum.solution, point=point)
        return super()._score(replace(fixed_maximum, solution=solution), rows, shared)

    @numerics
    def se_derivative_bounds(self) -> Floats:
        response, p = self.regression.response, self.regression.p
        assert isinstance(response, Censored)
        if not p:
            return np.empty(0)
        eta = 0.0 if response.hazard else self.regression.predictor(self.x)
        scale = np.exp(np.min(response.log_scales(self.ancillary)))
        lever = 1 + np.abs(response.typical - eta).max() / scale
        moves = np.abs(self._joint_directions)
        derivatives = self.point.derivatives
        assert isinstance(derivatives, RowDerivatives)
        # The rows show how fast the curvature grows with η; twice that allows for the scale.
        seen = 2 * np.abs(derivatives.d_weights / (np.abs(derivatives.weights) + 1e-300)).max()
        growth = min(seen, _GROWTH / (1 if response.hazard else scale))
        stretch = _GROWTH * lever * moves[:, p:].max(axis=1, initial=0)
        return (growth * self._shift_bounds(moves[:, :p]) + stretch) / 2


class RecentredFit(RecastFit):
    """An h-likelihood fit in the hazard metric, which does not depend on the unit of time.

    The h-likelihood methods estimate the shape with the coefficients held fixed. That needs the
    two to be orthogonal, so time is measured in the unit that makes the intercept orthogonal to
    the shape. Coefficients and their tests are then given for the user's unit.

    Parameters
    ----------
    constant : ndarray
        The coefficients for which ``X @ constant`` is 1.

    Attributes
    ----------
    drift : ndarray
        The derivative of the reported coefficients in log σ.
    """

    drift: Floats

    @numerics
    def __init__(
        self, regression: Regression, effects: Effects, method: str | None, constant: Floats
    ) -> None:
        response, plain = regression.response, FixedFit(regression)
        assert isinstance(response, Censored)
        derivatives = plain.point.derivatives
        assert isinstance(derivatives, RowDerivatives)
        origin = (
            np.exp(plain.ancillary[0])
            * derivatives.ancillary_cross.sum()
            / derivatives.weights.sum()
        )
        self._given = regression
        super().__init__(replace(regression, response=response.shifted(origin)), effects, method)
        self.drift = constant * origin * np.exp(-self.ancillary[0])
        self.coefficients = self.coefficients - self.drift
        jacobian, size = np.column_stack([self.to_user, self.drift]), self.model.p + 1
        self.covariance = jacobian @ self.working_covariance[:size, :size] @ jacobian.T
