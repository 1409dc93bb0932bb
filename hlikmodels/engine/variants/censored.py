"""Censored data, in which the coefficients and the scale are not orthogonal."""

from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from hlikmodels._threads import numerics
from hlikmodels._typing import Floats
from hlikmodels.engine.fixed_likelihood import FixedLikelihood
from hlikmodels.engine.fixed_solution import FixedSolution
from hlikmodels.engine.linalg import covariance_within
from hlikmodels.engine.mixed.degeneracy import SCALE_GROWS
from hlikmodels.engine.optimise import Convergence
from hlikmodels.engine.problem import RegressionPoint
from hlikmodels.responses.censored import Censored

# No tail that carries information changes its curvature by more than this factor per unit of z.
_GROWTH = 8.0
_UNDETERMINED = 1e4  # a variance of the log scale


def scale_convergence(found: FixedSolution) -> Convergence:
    """Say how the search ended, and why if the scale has no finite estimate."""
    regression, convergence = found.regression, found.solution.convergence
    if not convergence.converged and (found.ancillary > regression.largest_log_scale).any():
        return replace(convergence, message=SCALE_GROWS)
    variances = found.model_covariance.diagonal()[regression.p :] * regression.lightness
    if ((variances < _UNDETERMINED) & (found.ancillary > -200)).all():
        return convergence
    message = "the scale was still undetermined, as when the predictors fit exactly"
    return replace(convergence, converged=False, message=message)


class CensoredLikelihood(FixedLikelihood):
    """Its profile directions move the scale as well as the coefficients."""

    def __init__(
        self, fitted: FixedSolution, loglike: float, counts: Floats | None, response: Censored
    ) -> None:
        super().__init__(fitted, loglike, counts)
        self.response = response

    def _score_information(self, point: RegressionPoint, free: Floats | None) -> Floats:
        information, p = point.information, self.regression.p
        if not np.isnan(covariance_within(information, free)).any():
            return information
        # Far from the estimate the information is not positive, but it is for a known scale.
        return block_diag(information[:p, :p], information[p:, p:])

    @numerics
    def se_derivative_bounds(self) -> Floats | float:
        fitted, response, p = self.fitted, self.response, self.regression.p
        if not p:
            return np.inf
        eta = 0.0 if response.hazard else self.regression.predictor(fitted.x)
        scale = np.exp(np.min(self.regression.log_scale(fitted.ancillary)))
        lever = 1 + np.abs(response.typical - eta).max() / scale
        moves, rows = np.abs(self._profile_directions), fitted.point.derivatives.rows
        # The rows show how fast the curvature grows with η; twice that allows for the scale.
        seen = 2 * np.abs(rows.d_weights / (np.abs(rows.weights) + 1e-300)).max()
        growth = min(seen, _GROWTH / (1 if response.hazard else scale))
        stretch = _GROWTH * lever * moves[:, p:].max(axis=1, initial=0)
        return (growth * self._shift_bounds(moves[:, :p]) + stretch) / 2
