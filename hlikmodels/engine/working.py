"""A regression's estimates in the coordinates in which they were found."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from hlikmodels._typing import Floats
from hlikmodels.engine.conditioning import Coordinates
from hlikmodels.engine.fixed_maximum import Maximum
from hlikmodels.engine.linalg import covariance_root
from hlikmodels.engine.optimise import P, Solution
from hlikmodels.engine.problem import Regression
from hlikmodels.engine.separation import infinite_signs


class Constraint(NamedTuple):
    """A user's Lx = c as ``rows @ x = values`` in the working parameters.

    `slopes` is the derivative of `values` in c, and `on_coefficients` the leading part of L.
    """

    rows: Floats
    values: Floats
    slopes: Floats | float
    on_coefficients: Floats


@dataclass(frozen=True, eq=False, repr=False)
class Working(ABC, Generic[P]):
    """What fits with and without random effects share: working coordinates and separation.

    The parameters `x` are the working β, the `ancillary` ones, then any of random effects.

    Attributes
    ----------
    regression : Regression
        The likelihood in working coordinates, before any limit is taken.
    fixed_maximum : Maximum
        Its maximum without random effects.
    solution : Solution
        Where the fit itself ended.
    """

    regression: Regression
    coordinates: Coordinates
    fixed_maximum: Maximum
    solution: Solution[P]

    @property
    def x(self) -> Floats:
        return self.solution.x

    @property
    @abstractmethod
    def working_covariance(self) -> Floats:
        """The covariance of the leading entries of `x`: β at least."""

    @property
    def full_covariance(self) -> Floats:
        """That of all of `x`."""
        return self.working_covariance

    @property
    def to_user(self) -> Floats:
        return self.coordinates.to_user

    @property
    def size(self) -> int:
        """The number of working β and ancillary parameters."""
        return self.regression.p + self.regression.ancillary_size

    @property
    def ancillary(self) -> Floats:
        return self.x[self.regression.p : self.size]

    @cached_property
    def separation(self) -> Floats:
        return infinite_signs(self.regression, self.fixed_maximum.flat, self.to_user)

    @cached_property
    def flat(self) -> Floats:
        return (self.separation != 0)[:, None] * (self.to_user @ self.fixed_maximum.flat)

    @property
    def directions(self) -> tuple[Floats, ...]:
        found = self.fixed_maximum.directions
        return tuple((self.separation != 0) * (self.to_user @ each) for each in found)

    @property
    def coefficients(self) -> Floats:
        return self.to_user @ self.x[: self.regression.p]

    def user_parameters(self, x: Floats) -> Floats:
        """Express `x` as `Fit.parameters` has it."""
        p = self.regression.p
        return np.concatenate([self.to_user @ x[:p], self.further_at(x)])

    def further_at(self, x: Floats) -> Floats:
        """Express the ancillary part of `x` as `Fit.parameters` has it."""
        ancillary = x[self.regression.p : self.size]
        return self.regression.user_ancillary(ancillary)[0] if len(ancillary) else ancillary

    @cached_property
    def jacobian(self) -> Floats:
        """The derivative of the user's coefficients and further parameters in the working ones."""
        return block_diag(self.to_user, self.regression.user_ancillary(self.ancillary)[1])

    @property
    def _mean_jacobian(self) -> Floats:
        """That of the coefficients alone, in as many parameters as they depend on."""
        return self.to_user

    @property
    def covariance(self) -> Floats:
        """That of the user's coefficients."""
        jacobian = self._mean_jacobian
        size = jacobian.shape[1]
        covariance = jacobian @ self.working_covariance[:size, :size] @ jacobian.T
        # A sandwich has no variance in what one cluster determines, and rounding may go below that.
        np.fill_diagonal(covariance, np.maximum(covariance.diagonal(), 0))
        return covariance

    def working_root(self, ancillary: bool) -> Floats:
        """Return a square root of the covariance of the working β, with or without the rest."""
        size = self.size if ancillary else self._mean_jacobian.shape[1]
        covariance = self.working_covariance
        covariance = covariance if len(covariance) >= size else self.full_covariance
        return covariance_root(covariance[:size, :size])

    def user_root(self, ancillary: bool) -> Floats:
        """Do the same in the user's coordinates."""
        return (self.jacobian if ancillary else self._mean_jacobian) @ self.working_root(ancillary)

    def working_rows(self, L: Floats, size: int) -> Floats:
        """Write L for `size` working parameters."""
        rows = self.constraint(L, np.zeros(len(L))).rows
        return np.pad(rows, ((0, 0), (0, size - self.size)))

    def constraint(self, L: Floats, values: Floats) -> Constraint:
        """Write ``L @ parameters = values`` for the working β and ancillary parameters."""
        count, p = len(self.to_user), self.regression.p
        rows, further = np.zeros((len(L), self.size)), L[:, count:]
        rows[:, :p] = L[:, :count] @ self.to_user
        if not further.any():
            return Constraint(rows, values, 1.0, L[:, :count])
        k = self.size - p
        if further[:, k:].any():
            raise ValueError(
                "A hypothesis cannot involve a variance component. Use test_variances() or "
                "variance_intervals()."
            )
        further = np.pad(further, ((0, 0), (0, k)))[:, :k]
        if not self.regression.response.root_scale:
            origin, basis = self.regression.user_ancillary(np.zeros(k))
            rows[:, p:] = further @ basis
            return Constraint(rows, values - further @ origin, 1.0, L[:, :count])
        held = further[:, 0] != 0
        if rows[held].any():
            raise ValueError(
                "A negative binomial's dispersion can be held at a value, but not tied to a "
                "coefficient."
            )
        values, slopes = values.astype(float), np.ones(len(L))
        rows[held, p] = np.copysign(1, self.x[p])  # the root may have either sign
        values[held] = np.exp(values[held] / further[held, 0] / 2)
        slopes[held] = values[held] / further[held, 0] / 2
        return Constraint(rows, values, slopes, L[:, :count])
