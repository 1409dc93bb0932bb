"""Residuals of a parametric survival model. They are those of one row, before its case weight."""

from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from hlikmodels._typing import Floats
from hlikmodels.engine.fit import Fit
from hlikmodels.engine.linalg import ascent_root, covariance_root
from hlikmodels.inference.quantities.predictor import effect_loadings
from hlikmodels.responses.base import Predictors
from hlikmodels.responses.censored import Censored
from hlikmodels.responses.censored_terms import log_between

KINDS = ("response", "standardized", "deviance", "working", "cox_snell", "martingale")


class Residuals:
    """Each of `KINDS`, as a property."""

    def __init__(self, response: Censored, predictors: Predictors) -> None:
        self.data = data = replace(response, weights=None)
        self.eta, self.predictors, self.law = predictors[0], predictors, response.law
        self.scale = np.exp(data.log_scale(predictors[1:]))
        self.between = np.isfinite(data.lower) & np.isfinite(data.upper) & ~data.exact
        self.width = np.where(self.between, data.upper - data.lower, 0) / self.scale
        self.best = self.law.likeliest(self.width)
        # An interval stands for the location that makes it most likely.
        self.y = np.where(self.between, data.lower - self.scale * self.best, data.typical)

    def _z(self, y: Floats) -> Floats:
        return self.data.standardise(y, self.eta, self.scale)

    def _hazard_by(self, y: Floats) -> Floats:
        return np.where(y == -np.inf, 0, -self.law.log_sf(self._z(y))[0])

    @property
    def standardized(self) -> Floats:
        return self._z(self.y)

    @property
    def response(self) -> Floats:
        fitted = -self.scale * self.eta if self.data.hazard else self.eta
        return np.exp(self.y) - np.exp(fitted) if self.data.logged else self.y - fitted

    @property
    def working(self) -> Floats:
        derivatives = self.data.derivatives(self.predictors)
        return derivatives.gradient / derivatives.weights

    @property
    def deviance(self) -> Floats:
        data, law = self.data, self.law
        if data.entry is not None:
            raise ValueError(
                "With delayed entry a row has no saturated fit to measure a deviance from. Use "
                "kind='martingale'."
            )
        derivatives = data.derivatives(self.predictors)
        top = data.exact * (law.log_pdf(np.zeros(1))[0] - np.log(self.scale) + data.jacobians)
        top = np.where(self.between, log_between(law, self.best, self.best + self.width), top)
        values = np.sign(derivatives.gradient) * np.sqrt(
            2 * np.maximum(top - derivatives.row_loglikes, 0)
        )
        return np.where(np.isinf(self.eta), 0, values)

    @property
    def cox_snell(self) -> Floats:
        data = self.data
        entry = np.full(data.n, -np.inf) if data.entry is None else data.entry
        reached = self._hazard_by(np.maximum(data.lower, entry))
        # The cumulative hazard at failure is exponential, here confined to an interval.
        gap = self._hazard_by(data.upper) - reached
        inside = np.where(np.isinf(gap), 1, 1 - gap / np.expm1(gap))
        uncertain = np.isfinite(data.upper) & (gap > 0)
        return reached - self._hazard_by(entry) + np.where(uncertain, inside, 0)

    @property
    def martingale(self) -> Floats:
        return np.isfinite(self.data.upper) - self.cox_snell


def dfbeta(fit: Fit, standardised: bool) -> Floats:
    """Return what each row adds to the coefficients and the log scales, to first order."""
    working, p = fit.working, fit.working.regression.p
    to_user = block_diag(working.to_user, np.eye(len(fit.ancillary)))
    if fit.is_mixed:
        laplace, regression = fit.mixed.laplace, fit.mixed.model.regression
        root = ascent_root(laplace.response_information(), working.fixed_maximum.informed)
        shifts = regression.compact @ root[:p]
        shifts += laplace.mode.scaled_Z.predictor(effect_loadings(laplace, root))
        scores = laplace.derivatives.score_residuals(shifts)
        scores += regression.ancillary_scores(laplace.derivatives) @ root[p:]
        if fit.mixed.drift is not None:
            to_user[: len(fit.coefficients), -1] = fit.mixed.drift
    else:
        root = covariance_root(fit.fixed.model_covariance)
        scores = fit.fixed.point.score_residuals(root)
    root = to_user @ root
    errors = np.linalg.norm(root, axis=1) if standardised else np.ones(len(root))
    errors[: len(fit.coefficients)][fit.aliased | (fit.separation != 0)] = np.nan
    return scores @ root.T / errors
