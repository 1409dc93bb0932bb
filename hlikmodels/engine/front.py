# mypy: ignore-errors
# ruff: noqa
"""The record's names on the classes that still estimate in their constructors."""

from functools import cached_property, partial

import numpy as np
from scipy.linalg import block_diag

from hlikmodels.engine.fit import Fit, Parameters, RandomEstimates
from hlikmodels.engine.likelihood import Likelihood
from hlikmodels.engine.linalg import covariance_root


def _is(fit, name):
    return any(kind.__name__ == name for kind in type(fit).__mro__)


class FrontLikelihood(Likelihood):
    def __init__(self, fit):
        self.fit = fit

    @property
    def maximum(self):
        coefficients, value = self.fit.at_maximum
        return np.r_[coefficients, self.fit.parameters.estimates[len(coefficients) :]], value

    def _cut(self, L):
        p = len(self.fit.coefficients)
        if L[:, p:].any():
            raise ValueError("Only coefficients can be constrained.")
        return L[:, :p]

    def maximise(self, L, values, near=None):
        return self.fit.refit(self._cut(L), values, near)

    def maximise_each(self, L, values):
        return self.fit.refit_each(self._cut(L), values)

    def forbids(self, L, values):
        fit = self.fit
        if hasattr(type(fit), "is_singular"):
            from hlikmodels.engine.user.bounded import feasible

            scales = np.array([fit.stride(j) if k else 1 for j, k in enumerate(np.abs(L).sum(0))])
            x = feasible(fit.coefficients, L, values, scales, fit.function.domain)
            return x is None or fit.is_singular(x)
        return fit.forbids(self._cut(L), values)

    def se_derivative(self, j):
        return self.fit.se_derivative(j)

    def se_derivative_bounds(self):
        return self.fit.se_derivative_bounds()

    @cached_property
    def _surface(self):
        from hlikmodels.engine.surfaces import base, glm, incomplete

        fit = self.fit
        if _is(fit, "UserFit"):
            return base.UserSurface(fit)
        if _is(fit, "IncompleteFit"):
            return incomplete.IncompleteSurface(fit)
        if fit.is_mixed:
            return base.MixedSurface(fit)
        if type(getattr(fit.regression.response, "family", None)) in glm.NATURAL:
            return glm.GLMSurface(fit)
        return base.RegressionSurface(fit, fit.spec.counts if fit.has_spec else None)

    approximation = property(lambda self: self._surface.approximation)
    basis = property(lambda self: self._surface.basis)

    def point(self, refit=None):
        return self._surface.maximum if refit is None else self._surface.at(refit.state)

    def row(self, j):
        return self._surface.row(j)

    def information(self, point, directions):
        return self._surface.information(point, directions)

    def scores(self, point):
        return self._surface.scores(point)

    def canonical(self, point):
        return self._surface.canonical(point)

    def canonical_slopes(self, point):
        return self._surface.canonical_slopes(point)


def _covariance(fit):
    p = fit.regression.p
    if not fit.is_mixed:
        to_user = block_diag(fit.to_user, np.eye(len(fit.ancillary)))
        return to_user @ fit.working_covariance @ to_user.T
    covariance = fit.working_covariance
    if len(covariance) == p:
        covariance = block_diag(covariance, fit.dispersion_covariance)
    jacobians = [part.jacobian for part in fit.components]
    to_user = block_diag(fit.to_user, np.eye(len(fit.ancillary)), *jacobians)
    if hasattr(fit, "drift") and fit.drift is not None:
        to_user[: len(fit.drift), p] = fit.drift
    return to_user @ covariance @ to_user.T


def _effect_errors(fit):
    return [errors for _, errors in fit.predicted_effects]


class Front(Fit):
    ancillary = np.empty(0)
    dispersion_ratio = 1.0
    drift = None

    def _rows(self):
        return self

    is_mixed = property(lambda self: _is(self, "MixedFit"))
    has_likelihood = property(lambda self: not _is(self, "HeldFit"))
    method_name = property(lambda self: self.method.name if self.is_mixed else "ML")
    approximation = property(lambda self: self.method.detail if self.is_mixed else "")
    likelihood = cached_property(FrontLikelihood)

    @property
    def root(self):
        if not _is(self, "RegressionFit") or self.parts:
            return covariance_root(self.covariance)
        if self.drift is not None:
            return self._user_root()[: len(self.drift)]
        return self.to_user @ self.working_root(False)

    def working_root(self, ancillary):
        p, k, covariance = self.regression.p, len(self.ancillary), self.working_covariance
        size = p + k * (ancillary or self.drift is not None)
        if len(covariance) < size:
            covariance = block_diag(covariance, self.dispersion_covariance)
        return covariance_root(covariance[:size, :size])

    def _user_root(self):
        to_user = block_diag(self.to_user, np.eye(len(self.ancillary)))
        if self.drift is not None:
            to_user[: len(self.drift), -1] = self.drift
        return to_user @ self.working_root(True)

    @property
    def ml_fit(self):
        if self.parts:
            return self.joint.ml_fit
        if _is(self, "DispersedFit"):
            from hlikmodels.engine.surfaces.glm import with_dispersion

            return with_dispersion(self.spec.regression)
        if _is(self, "FixedFit") and self.point is not self.fixed_maximum.solution.point:
            from hlikmodels.engine.estimate import estimate

            return estimate(self.spec.with_options(criterion=None))
        return self

    @cached_property
    def random(self):
        if not self.is_mixed:
            raise ValueError("This needs a model with random effects.")
        get = lambda name: partial(getattr, self, name)
        return RandomEstimates(
            self.model.thetas(self.solution.x),
            get("components"),
            get("component_errors"),
            get("effect_estimates"),
            partial(_effect_errors, self),
            get("likelihoods"),
        )

    @cached_property
    def parameters(self):
        p = len(self.coefficients)
        blocks, parts = {"coefficients": slice(0, p)}, [self.coefficients]
        boundary = [
            getattr(self, "boundary", np.zeros(p, bool)) if not self.parts else np.zeros(p, bool)
        ]
        covariance, root = partial(getattr, self, "covariance"), None
        if _is(self, "RegressionFit") and not self.parts:
            covariance, root = partial(_covariance, self), self._user_root
            if k := len(self.ancillary):
                name = "scale" if _is(self.regression.response, "Censored") else "dispersion"
                blocks[name] = slice(p, p + k)
                parts.append(self.ancillary)
                boundary.append(np.zeros(k, bool))
            if self.is_mixed:
                parts += [part.estimates for part in self.components]
                boundary += [part.boundary for part in self.components]
                blocks["variances"] = slice(p + k, sum(map(len, parts)))
        estimates = np.concatenate(parts)
        bounds = np.tile([-np.inf, np.inf], (len(estimates), 1))
        bounds[:p] = np.reshape([self.bounds(j) for j in range(p)], (p, 2))
        return Parameters(estimates, blocks, covariance, root, np.concatenate(boundary), bounds)
