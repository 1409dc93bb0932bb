"""Tests that treat random effects as penalised coefficients (Gray, 1992), as SAS prints them."""

import numpy as np

from hlikmodels._typing import Floats
from hlikmodels.engine.fit import Fit
from hlikmodels.engine.linalg import covariance_within


def adjusted_df(fit: Fit, columns: list[int]) -> float:
    """Return the effective degrees of freedom of some coefficients.

    It is the trace of their block of V H* V over their block of V, where V inverts the joint
    Hessian and H* is that Hessian without the effects' density.
    """
    laplace = fit.mixed.laplace
    root = (fit.mixed.to_user @ laplace.fixed_root[: fit.mixed.model.p])[columns]
    cross = laplace.fixed_roots[0] @ root.T
    precision = covariance_within(root @ root.T, None)
    return len(columns) - float(np.trace(precision @ _penalty(fit, cross)))


def joint_wald(fit: Fit) -> tuple[float, float]:
    """Return Wald's statistics for the coefficients and effects together, and for the effects."""
    mixed = fit.mixed
    mode, derivatives, X = mixed.laplace.mode, mixed.laplace.derivatives, mixed.regression.X
    effects = mode.scaled_Z.predictor(mode.u)
    eta, curved = X @ mixed.x[: X.shape[1]] + effects, derivatives.curvature(effects)
    penalty, pulled = _penalty(fit, mode.u[:, None]).item(), curved @ X
    explained = pulled @ covariance_within(derivatives.information(X), mixed.model.free) @ pulled
    return eta @ derivatives.curvature(eta) + penalty, effects @ curved + penalty - explained


def _penalty(fit: Fit, U: Floats) -> Floats:
    """Return ``U.T @ Q @ U``, where Q is the effects' precision."""
    total, effects = np.zeros((U.shape[1], U.shape[1])), fit.mixed.effects
    densities = fit.mixed.laplace.mode.densities
    for law, span, density in zip(effects.laws, effects.spans, densities, strict=True):
        rows, columns = law.pattern
        total += (U[span][rows].T * density.precision) @ U[span][columns]
    return total
