"""Residuals of a parametric survival model. They are those of one row, before its case weight."""

from dataclasses import replace
from functools import partial

import numpy as np

from hlikmodels._typing import Floats
from hlikmodels.engine.fit import Fit
from hlikmodels.engine.linalg import ascent_root, covariance_root
from hlikmodels.inference.quantities.predictor import effect_loadings
from hlikmodels.responses.base import Predictors
from hlikmodels.responses.censored_rows import CensoredRows
from hlikmodels.responses.censored_terms import log_between

KINDS = ("response", "standardized", "deviance", "working", "cox_snell", "martingale")


def residuals(response: CensoredRows, predictors: Predictors, kind: str) -> Floats:
    """Return one of the `KINDS`."""
    data, eta, law = replace(response, weights=None), predictors[0], response.law
    if kind in ("cox_snell", "martingale"):
        hazards = _cox_snell(data, predictors)
        return hazards if kind == "cox_snell" else np.isfinite(data.upper) - hazards
    # An interval stands for the location that makes it most likely.
    between = np.isfinite(data.lower) & np.isfinite(data.upper) & ~data.exact
    ends = [np.where(between, y, data.typical) for y in (data.lower, data.upper)]
    centred = [np.zeros(data.n), *predictors[1:]]  # since η may be infinite
    width = np.subtract(*(data.error_at(y, centred).value for y in ends[::-1]))
    best = law.likeliest(width)
    if kind == "standardized":
        return data.error_at(ends[0], predictors).value - best
    if kind == "response":
        y, fitted = ends[0], data.outcome_at(np.zeros(1), predictors)
        if between.any():
            inside = data.outcome_at(data.error_at(y, centred).value - best, centred)
            y = np.where(between, inside, y)
        return np.exp(y) - np.exp(fitted) if data.logged else y - fitted
    derivatives = data.derivatives(predictors).rows
    if kind == "working":
        return derivatives.gradient / derivatives.weights
    if data.entry is not None:
        raise ValueError(
            "With delayed entry a row has no saturated fit to measure a deviance from. Use "
            "kind='martingale'."
        )
    rates = np.where(data.exact, data.rate_at(ends[0], predictors).value, 1)
    top = data.exact * (law.log_pdf(np.zeros(1))[0] + np.log(rates) + data.jacobians)
    top = np.where(between, log_between(law, best, best + width), top)
    deviances = 2 * np.maximum(top - derivatives.row_loglikes, 0)
    return np.where(np.isinf(eta), 0, np.sign(derivatives.gradient) * np.sqrt(deviances))


def _cox_snell(data: CensoredRows, predictors: Predictors) -> Floats:
    hazard_by = partial(data.cumulative_hazard, predictors=predictors)
    entry = np.full(data.n, -np.inf) if data.entry is None else data.entry
    reached = hazard_by(np.maximum(data.lower, entry))
    # The cumulative hazard at failure is exponential, here confined to an interval.
    gap = hazard_by(data.upper) - reached
    inside = np.where(np.isinf(gap), 1, 1 - gap / np.expm1(gap))
    uncertain = np.isfinite(data.upper) & (gap > 0)
    return reached - hazard_by(entry) + np.where(uncertain, inside, 0)


def dfbeta(fit: Fit, standardised: bool) -> Floats:
    """Return what each row adds to the coefficients and the further ones, to first order."""
    working, p = fit.working, fit.working.regression.p
    if fit.is_mixed:
        laplace, regression = fit.mixed.laplace, fit.mixed.model.regression
        root = ascent_root(laplace.response_information(), working.fixed_maximum.informed)
        shifts = regression.compact @ root[:p]
        shifts += laplace.mode.scaled_Z.predictor(effect_loadings(laplace, root))
        scores = laplace.derivatives.score_residuals(shifts)
        scores += regression.ancillary_scores(laplace.derivatives) @ root[p:]
    else:
        root = covariance_root(fit.fixed.model_covariance)
        scores = fit.fixed.point.score_residuals(root)
    root = working.jacobian @ root
    errors = np.linalg.norm(root, axis=1) if standardised else np.ones(len(root))
    errors[: len(fit.coefficients)][fit.aliased | (fit.separation != 0)] = np.nan
    return scores @ root.T / errors
