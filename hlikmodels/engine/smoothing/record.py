"""What a fit says of its smooth terms."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hlikmodels._typing import Bools, Floats, Ints


@dataclass(frozen=True, eq=False)
class FittedSmooth:
    """A `SmoothLaw` at its estimate. Its `columns` leave out any that are aliased."""

    name: str
    columns: Ints
    penalised: Ints
    variance: float  # of each penalised coefficient
    shares: Floats  # the degree of freedom that each of its axes keeps, from 0 to 1
    is_estimated: bool
    is_curve: bool
    level: Ints | None = None
    wanted_df: float | None = None

    @property
    def unpenalised(self) -> Ints:
        return np.setdiff1d(self.columns, self.penalised)

    @property
    def edf(self) -> float:
        """The effective degrees of freedom."""
        return len(self.unpenalised) + float(self.shares.sum())

    @property
    def log_shrinkage(self) -> float:
        """What integrating out the penalised coefficients adds to twice their log-likelihood."""
        return float(np.log1p(-self.shares).sum())


@dataclass(frozen=True, eq=False)
class Smoothing:
    """The smooth `terms` of a fit, of which there may be none.

    `error` is a root of what the error of their variances adds to the covariance of the
    coefficients and scales. It is None once `Fit.root` includes it.
    """

    terms: tuple[FittedSmooth, ...] = ()
    basis: Ints | None = None  # the parameters that mean nothing one by one
    error: Floats | None = None

    @classmethod
    def averaged(cls, each: Sequence["Smoothing"]) -> "Smoothing":
        """Return the terms of the first of some fits, each with its mean edf."""
        alike = zip(*(one.terms for one in each), strict=True)
        terms = (
            replace(x[0], shares=np.array([np.mean([y.shares.sum() for y in x])])) for x in alike
        )
        return cls(tuple(terms), each[0].basis)

    @property
    def curves(self) -> list[FittedSmooth]:
        return [term for term in self.terms if term.is_curve]

    @property
    def shrinkage(self) -> float:
        """The degrees of freedom that the penalties save."""
        return sum(len(term.columns) - term.edf for term in self.terms)

    def in_basis(self, count: int) -> Bools:
        """Mark the `basis` among the first `count` parameters."""
        marks = np.zeros(count, bool)
        if self.basis is not None:
            marks[self.basis[self.basis < count]] = True
        return marks
