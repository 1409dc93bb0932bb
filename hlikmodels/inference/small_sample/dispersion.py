"""Tests in a regression whose dispersion has a model, and few rows to estimate it from.

The coefficients' covariance is Kenward and Roger's, with Satterthwaite's degrees of freedom. That
of the dispersion's effects inverts the restricted information. Both allow for the bias of maximum
likelihood, which the leverages give to first order. All the information is the expected one, so
that whether a test is corrected depends on the design and the weights, and not on the residuals.

Censored data have no expected information. Their factors and degrees of freedom are those of normal
data with the same scales, in the rows that have an event.
"""

import numpy as np
from scipy.linalg import block_diag, eigh

from hlikmodels._arrays import quadratic_forms, row_dots, weighted_gram
from hlikmodels._threads import numerics
from hlikmodels._typing import Floats
from hlikmodels.engine.fit import Fit
from hlikmodels.engine.linalg import ascent_root, covariance_within
from hlikmodels.inference.hypotheses import Reference, joint_df
from hlikmodels.inference.small_sample.base import (
    NOTICEABLE_SIZE,
    Correction,
    SmallSample,
    is_liberal,
)

_CENSORED_SHARE = 0.01  # of a row, so that a column without events still has some information
_LEAST_SHARE = 0.25  # of the information on a log scale, that the coefficients leave


def models_only_dispersion(fit: Fit) -> bool:
    """Whether a fit has a formula for its dispersion, no random effects, and regular estimates."""
    if not (fit.has_spec and fit.has_likelihood) or fit.robust or not len(fit.ancillary):
        return False
    response, further = fit.spec.response, fit.spec.regression.further
    if response.scale_is_unit and "scale" in further:
        if further["scale"].basis is None or fit.firth:  # strata keep R's tests
            return False
    elif not (response.is_dispersed and "dispersion" in further):
        return False
    if (fit.is_mixed and fit.random.thetas) or fit.spread:
        return False
    return not (fit.directions or fit.edge_rows or fit.parameters.boundary.any())


def _rows(fit: Fit) -> tuple[Floats, Floats, Floats]:
    """Return the design of log φ, and each row's weight and information on log φ."""
    regression, x = fit.working.regression, fit.working.x
    if (response := regression.response).is_dispersed:
        derivatives = regression.at(x).derivatives
        # The deviance cancels from this sum, which leaves ½ for a Gaussian.
        k = response.mean_predictors
        informations = -(derivatives.rows.partial(k) + derivatives.rows.partial(k, k))
        return (regression.predictors["dispersion"].X, derivatives.expected.weights, informations)
    seen = response.has_residual if response.has_residual.any() else np.ones(response.n, bool)
    counts = response.weighted(np.where(seen, 1, _CENSORED_SHARE))
    weights = counts * np.exp(-2 * regression.log_scale(x[regression.p :]))
    return 2 * regression.predictors["scale"].X, weights, counts / 2


class FewRows(SmallSample):
    """The corrections of such a `fit`, whose coefficients may include the dispersion's."""

    units = "rows"
    description = (
        "variances that allow for the estimation of the dispersion, with t and F distributions"
    )

    @numerics
    def __init__(self, fit: Fit) -> None:
        super().__init__(fit)
        working, regression = fit.working, fit.working.regression
        X, (design, weights, self._informations) = regression.compact, _rows(fit)
        if regression.response.is_curve:  # whose tangent is a linear model
            X, weights = regression.at(working.x).derivatives.apart(X)
        self._Z = Z = np.broadcast_to(design, (len(weights), design.shape[1]))
        of_beta, of_scales = map(
            regression.prior_precision, (slice(regression.p), slice(regression.p, None))
        )
        root = ascent_root(weighted_gram(X, weights) + of_beta)  # which makes the information I

        def information(shares: Floats) -> Floats:
            return root.T @ weighted_gram(X, weights * shares) @ root

        leverages = weights * np.sum((X @ root) ** 2, axis=1)
        self._slopes = slopes = np.array([information(column) for column in Z.T])
        # What the coefficients take of that information, less what their weights give back.
        taken = weighted_gram(Z, leverages)
        shared = np.tensordot(slopes, slopes, ((1, 2), (1, 2)))
        plain = weighted_gram(Z, self._informations) + of_scales
        restricted = plain - taken + shared / 2
        if self._stands_in:  # the coefficients may use up the events, but censored rows remain
            shares, axes = eigh(restricted, plain)
            restricted = plain @ axes * shares.clip(_LEAST_SHARE) @ axes.T @ plain
        self._noise = noise = covariance_within(restricted, None)
        self._usual = covariance_within(plain, None)
        # The weights' noise adds this to the variance, and takes as much from its estimate.
        added = information(row_dots(Z @ noise, Z))
        added -= np.tensordot(np.tensordot(noise, slopes, 1), slopes, ((0, 2), (0, 1)))
        bias = noise @ (leverages @ Z) / 2  # by which maximum likelihood falls short
        of_mean, shortfall = np.eye(len(added)) + 2 * added, information(np.maximum(Z @ bias, 0))

        size, self._p = len(fit.coefficients), len(added)
        self._to_user = (working.jacobian @ block_diag(root, np.eye(len(noise))))[:size]
        self._plain = self._for_user(np.eye(self._p), self._usual)
        # LR and score tests of the mean refit by maximum likelihood, whatever the method.
        self._of_refits = self._for_user(of_mean + shortfall, self._usual)
        self._covariance = self._for_user(of_mean, noise)
        if fit.method_name == "ML":
            biased = noise + np.outer(bias, bias)
            self._of_refits = self._for_user(of_mean + shortfall, biased)
            # The mean follows the rows that gain weight, which then seem still less dispersed.
            amplified = biased + noise @ (taken - shared) @ noise
            self._covariance = self._for_user(of_mean + shortfall, amplified)

    def _for_user(self, of_mean: Floats, of_dispersion: Floats) -> Floats:
        return self._to_user @ block_diag(of_mean, of_dispersion) @ self._to_user.T

    def _df(self, L: Floats) -> Floats:
        """Return Satterthwaite's df; for a dispersion's effect, the rows that are behind it."""
        mean, dispersion = np.hsplit(L @ self._to_user, [self._p])
        slopes = np.column_stack([quadratic_forms(mean, slope) for slope in self._slopes])
        spread = quadratic_forms(slopes, self._noise) / 2
        if dispersion.any() and self._stands_in:  # whose observed errors follow the outlying rows
            spare = max(2 * self._informations.sum() - self.fit.degrees[: self._p].sum(), 1)
            spread += quadratic_forms(dispersion, self._usual) ** 2 / spare
        elif dispersion.any():
            spread += self._informations**2 @ (self._Z @ self._usual @ dispersion.T) ** 4
        return quadratic_forms(L, self._plain) ** 2 / spread

    def _correction(self, L: Floats, covariance: Floats) -> tuple[Correction, float]:
        found = Correction(L @ covariance @ L.T, joint_df(self.fit, L, self._df))
        inflation = found.inflation(L @ self._plain @ L.T)
        if self._stands_in:
            found = Correction(inflation * L @ self.fit.covariance @ L.T, found.df)
        return found, inflation

    @property
    def _stands_in(self) -> bool:
        """Whether normal data stand in for the fit's, and so give only the factor of a variance."""
        return not self.fit.spec.response.is_dispersed

    @numerics
    def wald(self, L: Floats) -> Correction | None:
        found, inflation = self._correction(L, self._covariance)
        # Under REML the usual test of the coefficients is Satterthwaite's already.
        of_mean = not L[:, len(self.fit.working.to_user) :].any()
        usual = found.df if self.fit.is_restricted_gaussian and of_mean else np.inf
        return found if is_liberal(len(L), inflation, found.df, usual, NOTICEABLE_SIZE) else None

    @numerics
    def predictions(self, L: Floats) -> tuple[Floats, Floats] | None:
        if not any(self.wald_each(np.eye(L.shape[1])[~self.fit.aliased])):
            return None
        usual = self._plain if self._stands_in else self.fit.covariance
        return quadratic_forms(L, self._covariance) / quadratic_forms(L, usual), self._df(L)

    @numerics
    def reference(self, L: Floats) -> Reference:
        if len(L):
            found, inflation = self._correction(L, self._of_refits)
            if is_liberal(len(L), inflation, found.df, tolerated=NOTICEABLE_SIZE):
                return Reference(len(L), found.df, found.df * inflation)
        return super().reference(L)
