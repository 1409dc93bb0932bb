"""What the engine asks of a response."""

from abc import ABC, abstractmethod

import numpy as np
from scipy.sparse import csr_array

from hlikmodels._arrays import as_dense, blocks, row_dots, scale_rows, weighted_gram
from hlikmodels._typing import Floats, Ints, Matrix

NO_PARAMETERS = np.empty(0)

# Differences below this, along a direction whose largest entry is 1, are rounding error.
DIRECTION_TOLERANCE = 1e-8


class Derivatives(ABC):
    """A log-likelihood and its derivatives at one value of the linear predictor η.

    The negative Hessian in η is W = diag(weights) − C, where C couples the rows. It is never
    stored.

    Attributes
    ----------
    loglike : float
        Not finite where η is outside the response's domain.
    gradient, weights : ndarray of shape (n,)
    """

    loglike: float
    gradient: Floats
    weights: Floats

    @abstractmethod
    def curvature(self, U: Floats) -> Floats:
        """Return ``W @ U`` for a vector or a matrix."""

    @abstractmethod
    def trace_gradient(self, F: Floats) -> Floats:
        """Differentiate ``trace(F.T @ W @ F)`` in η: the third derivative, contracted with F."""

    @abstractmethod
    def score_residuals(self, X: Floats) -> Floats:
        """Split ``X.T @ gradient`` into each row's independent contribution, shape (n, p)."""

    def information(self, X: Matrix) -> Floats:
        """Return ``X.T @ W @ X``."""
        return X.T @ self.curvature(as_dense(X))

    def blocks_of_information(self, X: Matrix, Zt: csr_array) -> tuple[Floats, Floats]:
        """Return ``X.T @ W @ X`` and ``Zt @ W @ X``."""
        gram, cross = np.empty((X.shape[1],) * 2), np.empty((Zt.shape[0], X.shape[1]))
        for columns in blocks(X.shape[1], X.shape[0], 1 << 22):
            curved = self.curvature(np.ascontiguousarray(as_dense(X[:, columns])))
            gram[:, columns], cross[:, columns] = X.T @ curved, Zt @ curved
        return gram, cross

    def third(self, direction: Floats) -> float:
        """Differentiate ``direction @ W @ direction`` along `direction`."""
        return float(direction @ self.trace_gradient(direction[:, None]))

    @property
    def expected(self) -> "Derivatives":
        """The same with the curvature that standard errors and score tests use."""
        return self


class RowDerivatives(Derivatives):
    """The expansion of a response whose rows are independent, so that W is diagonal.

    Attributes
    ----------
    row_loglikes : ndarray of shape (n,)
        The terms of `loglike`.
    d_weights : ndarray of shape (n,)
        The derivative of `weights` in η.
    ancillary_scores, ancillary_cross, ancillary_d_weights : ndarray of shape (n, m)
        The derivatives of `row_loglikes`, `gradient` and `weights` in the response's m own
        parameters. Only a response with such parameters needs them.
    ancillary_information : ndarray of shape (m, m)
        The negative Hessian of `loglike` in those parameters.
    """

    row_loglikes: Floats
    d_weights: Floats
    ancillary_scores: Floats
    ancillary_cross: Floats
    ancillary_d_weights: Floats
    ancillary_information: Floats

    def curvature(self, U: Floats) -> Floats:
        return scale_rows(self.weights, U)

    def information(self, X: Matrix) -> Floats:
        return weighted_gram(X, self.weights)

    def blocks_of_information(self, X: Matrix, Zt: csr_array) -> tuple[Floats, Floats]:
        return self.information(X), as_dense(scale_rows(self.weights, Zt.T).T @ X)

    def trace_gradient(self, F: Floats) -> Floats:
        return self.d_weights * row_dots(F, F)

    def score_residuals(self, X: Floats) -> Floats:
        return X * self.gradient[:, None]


class Response(ABC):
    """A log-likelihood in the linear predictor η, and perhaps in parameters of its own.

    Attributes
    ----------
    n : int
        The length of η.
    independent_rows : bool
        Whether `at` returns a `RowDerivatives`.
    quadratic : bool
        Whether W is the same for every η.
    shift_invariant : bool
        Whether adding a constant to η changes nothing.
    is_dispersed : bool
        Whether the log-likelihood is a deviance over a dispersion.
    has_likelihood : bool
        False for a quasi-likelihood.
    survives_sampling : bool
        Whether a share of the rows holds about that share of the information.
    curvature_growth : float
        A bound on ``|third(d)| / (d @ W @ d * size(d))``, where the size is the range of d for a
        shift-invariant response and its largest magnitude otherwise. It saves third derivatives
        where they cannot matter.
    event_counts : ndarray or None
        The y for which the rows' log-likelihood is ``y * η − c * exp(η)``, if it has that form.
        Gamma effects then integrate out exactly.
    edges : (ndarray, ndarray) or None
        Each row's least and greatest η, where its likelihood is still finite at such an end.
    is_log_concave : bool
        Whether the log-likelihood is smooth and concave over all η. If not, the effects may have
        several modes, and approximations of the marginal likelihood have kinks and poles.
    orthogonal_dispersion : bool
        Whether estimates of the coefficients hardly depend on those of scales and variances.
    selection : Response or None
        The chance, given η, that each row is observed at all. The marginal likelihood is divided by
        its integral over the random effects.
    """

    n: int
    independent_rows = False
    quadratic = False
    shift_invariant = False
    is_dispersed = False
    has_likelihood = True
    survives_sampling = True
    curvature_growth = np.inf
    event_counts: Floats | None = None
    edges: tuple[Floats, Floats] | None = None
    is_log_concave = True
    orthogonal_dispersion = True
    selection: "Response | None" = None

    @abstractmethod
    def at(self, eta: Floats, ancillary: Floats = NO_PARAMETERS) -> Derivatives:
        """Expand the log-likelihood at `eta` and the response's `ancillary` parameters."""

    def start(self, X: Floats, offset: Floats | float) -> tuple[Floats, Floats]:
        """Return coefficients and own parameters at which the log-likelihood is finite."""
        return np.zeros(X.shape[1]), NO_PARAMETERS

    def d2_weights(self, eta: Floats, ancillary: Floats) -> Floats:
        """Differentiate the weights of independent rows twice in η."""
        above, below = (self.at(eta + step, ancillary) for step in (1e-3, -1e-3))
        assert isinstance(above, RowDerivatives) and isinstance(below, RowDerivatives)
        return (above.d_weights - below.d_weights) / 2e-3

    def subset(self, rows: Ints) -> "Response | None":
        """Return the response of some rows, if that is a cheap source of starting values."""
        return None

    def violated_constraints(self, direction: Floats, most: int) -> csr_array | None:
        """Say why the likelihood falls in the end as η moves along `direction`.

        Returns up to `most` rows a, the worst first, with ``a @ direction < 0`` but ``a @ d >= 0``
        for every d along which the likelihood never falls. No rows prove `direction` to be such a
        d. None means that this response has no infinite estimates.
        """
        return None

    def limit(self, direction: Floats) -> "Response":
        """Return the response that remains after η has gone to infinity along `direction`."""
        raise NotImplementedError


def worst_first(shortfall: Floats, most: int) -> Ints:
    """Return the positions of the `most` largest shortfalls that are not rounding error."""
    found = np.flatnonzero(shortfall > DIRECTION_TOLERANCE)
    return found[np.argsort(-shortfall[found], kind="stable")[:most]]
