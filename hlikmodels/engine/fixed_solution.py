"""The estimates of a regression without random effects, with the rows that gave them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hlikmodels._arrays import blocks
from hlikmodels._threads import numerics
from hlikmodels._typing import Floats, Ints
from hlikmodels.engine.linalg import covariance_within
from hlikmodels.engine.problem import RegressionPoint
from hlikmodels.engine.spec import Options, Sandwich
from hlikmodels.engine.working import Working


@dataclass(frozen=True, eq=False, repr=False)
class FixedSolution(Working[RegressionPoint]):
    """A maximum of the likelihood, or of its form with Firth's penalty.

    Attributes
    ----------
    dispersion_ratio : float
        What Pearson's dispersion multiplies `model_covariance` by.
    """

    options: Options
    sandwich: Sandwich | None = None
    dispersion_ratio: float = 1.0

    @property
    def point(self) -> RegressionPoint:
        return self.solution.point

    @property
    def cluster(self) -> Ints | None:
        return None if self.sandwich is None else self.sandwich.cluster

    @property
    def unit_counts(self) -> Floats | None:
        return None if self.sandwich is None else self.sandwich.unit_counts

    @property
    def edge_rows(self) -> int:
        domain = self.fixed_maximum.regression.domain
        return 0 if domain is None else len(domain.touched(self.fixed_maximum.solution.x))

    @cached_property
    @numerics
    def model_covariance(self) -> Floats:
        """The inverse of the expected information, which leverages need."""
        return covariance_within(self.point.expected_information, self.fixed_maximum.free)

    @cached_property
    @numerics
    def working_covariance(self) -> Floats:
        if self.sandwich is not None:
            influence = self.influence(self.point, self.model_covariance)
            return influence.T @ influence
        if self.options.observed and not (self.options.firth or self.edge_rows):
            return covariance_within(self.point.information, self.fixed_maximum.free)
        return self.dispersion_ratio * self.model_covariance

    @property
    def plain_covariance(self) -> Floats:
        """The covariance of the user's coefficients that the model implies."""
        p = self.regression.p
        return self.dispersion_ratio * self.to_user @ self.model_covariance[:p, :p] @ self.to_user.T

    @cached_property
    def copies(self) -> int:
        """How many times every row is repeated within its cluster, which adds no information."""
        if self.cluster is None or np.gcd.reduce(np.bincount(self.cluster)) == 1:
            return 1
        marks = self.point.derivatives.gradient.astype(np.float32).view(np.uint32)
        keys = (self.cluster.astype(np.int64) << 32) + marks
        return int(np.gcd.reduce(np.unique(keys, return_counts=True)[1]))

    def influence(self, point: RegressionPoint, along: Floats) -> Floats:
        """Return each independent unit's score along each column of `along`."""
        assert self.sandwich is not None
        parts = blocks(along.shape[1], point.regression.response.n, 1 << 22)
        scores = [self.sandwich.scores(point, along[:, columns]) for columns in parts]
        return scores[0] if len(scores) == 1 else np.hstack(scores or [np.empty((1, 0))])
