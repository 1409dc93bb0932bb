"""A fitted model cut down to its arrays, ready to take other rows or another outcome.

A replica is what travels to the workers, so it holds neither the data frame nor the fit.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from copy import copy
from typing import Any, Generic, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from hlikmodels._typing import Floats, Ints
from hlikmodels.engine.fit import Fit
from hlikmodels.exceptions import NotConverged
from hlikmodels.inference.hypotheses import Hypothesis

Draws = Callable[[np.random.Generator], Any]  # of an outcome, in the form that its replica takes
AnyFit = TypeVar("AnyFit", bound=Fit)
Original = TypeVar("Original")


class Replica(ABC, Generic[AnyFit]):
    """What the bootstrap asks of a model.

    Attributes
    ----------
    n : int
        The rows.
    obstacle : str
        Why the model cannot be simulated; empty if it can.
    other_names : sequence of str
        The labels of `others`.
    rows : ndarray or None
        Which of the original rows these are; None for all, in order.
    frequencies : ndarray or None
        The subjects that each row stands for, if the weights count them.
    nested_strata : bool
        Whether a cluster that is drawn twice brings two sets of strata.
    """

    n: int
    nested_strata = False
    one_column = False  # whether the outcome is always a single column
    obstacle = ""
    other_names: Sequence[str] = ()
    rows: Ints | None = None
    frequencies: Floats | None = None

    @abstractmethod
    def with_rows(self, rows: Ints, copies: Ints | None) -> Self:
        """Take these `rows`; `copies` numbers the drawn cluster that each belongs to."""

    @abstractmethod
    def fit(self) -> AnyFit:
        """Estimate the model as it was first estimated."""

    def for_likelihood_ratios(self) -> Self:
        """Return the replica whose fit is the quickest way to the top of the likelihood."""
        return self

    def with_frequencies(self, counts: Floats) -> Self:
        """Take other `frequencies`."""
        raise NotImplementedError

    def with_outcome(self, outcome: Any) -> Self:
        """Take an outcome that `draws` made."""
        raise NotImplementedError

    def draws(self, fit: AnyFit, hypothesis: Hypothesis | None, conditional: bool) -> Draws:
        """Return what draws outcomes from `fit`, or from the fit under a `hypothesis`."""
        raise NotImplementedError

    def columns(self, outcome: Any) -> dict[str, NDArray]:
        """Write an outcome in the user's terms."""
        raise NotImplementedError

    def others(self, fit: AnyFit) -> Floats:
        """Return the estimates besides the coefficients."""
        return np.empty(0)

    def estimates(self) -> Floats:
        """Return the coefficients, which may be infinite, then `others`; raise if the fit fails."""
        return self.values(converged(self.fit()))

    def values(self, fit: AnyFit) -> Floats:
        infinite = fit.separation != 0
        coefficients = np.where(infinite, (fit.separation + ~infinite) * np.inf, fit.coefficients)
        return np.concatenate([np.where(fit.aliased, np.nan, coefficients), self.others(fit)])

    def _but(self, **changes: object) -> Self:
        return changed(self, **changes)


def converged(fit: AnyFit) -> AnyFit:
    """Return `fit`, or raise `NotConverged`."""
    if not fit.convergence.converged:
        raise NotConverged(fit.convergence.message)
    return fit


def changed(original: Original, **changes: object) -> Original:
    """Return a shallow copy with other attributes."""
    other = copy(original)
    for name, value in changes.items():
        setattr(other, name, value)
    return other
