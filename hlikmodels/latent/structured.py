"""Normal effects whose levels depend on one another: v = √λ u, where u has a precision Q."""

from functools import cached_property

import numpy as np
from scipy.sparse import coo_array, csc_array, csr_array, sparray
from scipy.sparse.linalg import SuperLU, splu

from hlikmodels._special import LOG_2PI
from hlikmodels._typing import Floats
from hlikmodels.latent.base import Density, Law, Range, Sampler


class Structured(Law):
    """θ starts with the variance λ. Q is constant, unless a subclass makes it depend on a ρ."""

    independent_levels = False
    is_structured = True
    _precision: Floats
    _logdet: float

    def __init__(self, name: str, levels: int) -> None:
        self.name, self.levels, self._variance_axis = name, levels, np.eye(self.size)[0]

    def precision(self, theta: Floats) -> Floats:
        """Return Q on the pattern."""
        return self._precision

    def logdet(self, theta: Floats) -> float:
        """Return the logarithm of the product of Q's non-zero eigenvalues."""
        return self._logdet

    def sparse(self, values: Floats) -> csr_array:
        """Lay out `values` on the pattern, which is sorted by row."""
        return csr_array((values, self.pattern[1], self._bounds), shape=(self.levels,) * 2)

    def times(self, theta: Floats, u: Floats) -> tuple[Floats, float]:
        """Return ``Q @ u``, and ``u @ Q @ u``."""
        product = self.sparse(self.precision(theta)) @ u
        return product, float(u @ product)

    def square(self, theta: Floats, u: Floats, other: Floats) -> float:
        """Return ``u @ Q @ other``."""
        return float(u @ self.times(theta, other)[0])

    @cached_property
    def _bounds(self) -> Floats:
        return np.searchsorted(self.pattern[0], np.arange(self.levels + 1))

    @property
    def least_size(self) -> float:
        return 1e-8 * self.levels

    def range(self, variances: Floats, sampling: Floats) -> Range:
        floor = sampling * self.least_size / (self.typical * self.levels)
        return Range(variances / self.typical**0.75, floor, np.full(1, np.inf))

    def loading(self, theta: Floats) -> Floats:
        return np.sqrt(theta[:1, None])

    def density(self, theta: Floats, u: Floats) -> Density:
        # Flat priors and constraints are in the scale of v, so they leave a Jacobian in that of u.
        constant = self.logdet(theta) + self.nullity * np.log(theta[0])
        constant -= (self.levels - self.nullity) * LOG_2PI
        pull, square = self.times(theta, u[0])
        return Density(np.array([constant - square]) / 2, -pull[None], self.precision(theta))

    def deviance(self, theta: Floats, u: Floats) -> float:
        return self.square(theta, u[0], u[0])

    def score(self, theta: Floats, u: Floats, weights: Floats | float = 1.0) -> Floats:
        excess = self.deviance(theta, u) - self.levels + self.nullity
        return self._variance_axis * excess / (2 * theta[0])

    def adjustment_score(
        self, theta: Floats, u: Floats, covariance: Floats, adjoint: Floats
    ) -> Floats:
        trace = self.precision(theta) @ covariance
        return self._variance_axis * (self.square(theta, adjoint[0], u[0]) + trace / 2) / theta[0]

    def mode_sensitivity(self, theta: Floats, u: Floats) -> Floats:
        pull = (u - u @ self.null @ self.null.T) / np.sqrt(theta[0])
        return np.multiply.outer(self._variance_axis, pull)

    def sampler(self, theta: Floats, u: Floats) -> Sampler:
        factor = symmetric_factor(self.sparse(self.precision(theta)))
        L, root = factor.L, np.sqrt(factor.U.diagonal())

        def draw(rng: np.random.Generator) -> Floats:
            # If b has the covariance Q = LDL', then Q⁻¹b has the covariance Q⁻¹.
            b = L @ (root * rng.standard_normal(self.levels))
            new = factor.solve(b[factor.perm_r])
            return (new - self.constraints @ (new @ self.constraints))[None]

        return draw


class Known(Structured):
    """Effects with covariance λK, given K's inverse.

    A singular K has `constraints` that span its null space, on which `inverse` is the identity.
    """

    def __init__(self, inverse: sparray, logdet: float, constraints: Floats, typical: float):
        super().__init__("known", inverse.shape[0])
        entries = coo_array(csr_array(inverse))
        self.pattern = (entries.row.astype(np.intp), entries.col.astype(np.intp))
        self._precision, self._logdet, self.typical = entries.data, logdet, typical
        self.constraints, self.nullity = constraints, constraints.shape[1]


def symmetric_factor(matrix: sparray) -> SuperLU:
    """Return SuperLU's factors of a positive definite matrix, whose pivots are U's diagonal."""
    options = {"SymmetricMode": True}
    try:
        return splu(csc_array(matrix), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options=options)
    except RuntimeError as error:
        raise np.linalg.LinAlgError(str(error)) from None
