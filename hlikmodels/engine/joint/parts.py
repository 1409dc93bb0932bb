"""The parts of a joint likelihood: rows whose first predictor is linear in a subject's effects.

The effects are b = Λu, for a standard normal u. A part's predictor is its own regression, plus an
association times each of some quantities of other parts, so it is ``C @ (1, u)`` for each row.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol, Self, TypeAlias

import numpy as np

from hlikmodels._arrays import as_dense
from hlikmodels._typing import Floats, Ints, Matrix
from hlikmodels.responses.base import Response

# Differentiates each row's log-likelihood at each node, in up to two predictors; None stands for 0.
Partials: TypeAlias = Callable[..., Floats | None]


class Outcome(Protocol):
    """The log-likelihood of rows that are independent, given the effects."""

    def at(self, rows: slice, eta: Floats, further: Sequence[Floats]) -> Partials:
        """Expand some `rows` at a column of `eta` for each node, and one value of the others."""


class Further(Protocol):
    """A predictor after the first. It has no random effects, and need not be linear."""

    @property
    def places(self) -> Ints:
        """Its parameters among all those of the joint model."""

    def values(self, own: Floats) -> Floats:
        """Return each row's value, given those parameters."""

    def slopes(self, own: Floats, rows: slice) -> Floats:
        """Differentiate the values of some `rows` in them."""

    def bend(self, own: Floats, weights: Floats) -> Floats | float:
        """Differentiate ``weights @ values`` twice."""


@dataclass(frozen=True)
class ResponseRows:
    """The `Outcome` of any response of independent rows."""

    response: Response

    def at(self, rows: slice, eta: Floats, further: Sequence[Floats]) -> Partials:
        response, nodes = self.response, eta.shape[1]
        if nodes > 1 or len(eta) < response.n:
            response = response.take(np.arange(rows.start, rows.stop).repeat(nodes))
        others = (x if len(x) == 1 else x[rows].repeat(nodes) for x in further)
        found = response.derivatives([eta.ravel(), *others]).rows
        return lambda *order: np.broadcast_to(found.partial(*order), eta.size).reshape(eta.shape)


@dataclass(frozen=True)
class PlainPredictor:
    """``X @ own + offset``. An X of one row is common to all the rows."""

    places: Ints
    X: Matrix
    offset: Floats | float = 0.0

    def values(self, own: Floats) -> Floats:
        return self.X @ own + self.offset

    def slopes(self, own: Floats, rows: slice) -> Floats:
        if self.X.shape[0] == 1:
            return as_dense(self.X).repeat(rows.stop - rows.start, axis=0)
        return as_dense(self.X[rows])

    def bend(self, own: Floats, weights: Floats) -> float:
        return 0.0


@dataclass(frozen=True)
class LogVariance:
    """The logarithm of the square of one entry of Λ, for an effect that is sometimes observed."""

    places: Ints

    def values(self, own: Floats) -> Floats:
        return np.log(own**2)

    def slopes(self, own: Floats, rows: slice) -> Floats:
        return np.full((rows.stop - rows.start, 1), 2 / own[0])

    def bend(self, own: Floats, weights: Floats) -> float:
        return -2 * weights.sum() / own[0] ** 2


@dataclass(frozen=True)
class Linear:
    """``X @ x[places] + offset + Z @ b``, for the parameters x and the effects b of each row."""

    places: Ints
    X: Floats
    offset: Floats
    Z: Floats

    def loadings(self, x: Floats, factor: Floats) -> Floats:
        """Return each row's coefficients of (1, u), where Λ is the `factor`."""
        return np.column_stack([self.X @ x[self.places] + self.offset, self.Z @ factor])

    def take(self, rows: Ints | slice) -> Self:
        return type(self)(self.places, self.X[rows], self.offset[rows], self.Z[rows])


class Link(NamedTuple):
    """Adds the parameter at `place`, an association, times a `quantity` of another part."""

    place: int
    quantity: Linear


@dataclass(frozen=True)
class Factor:
    """The entries of Λ that are estimated, and their `places` among the parameters."""

    size: int
    rows: Ints
    columns: Ints
    places: Ints

    def at(self, x: Floats) -> Floats:
        factor = np.zeros((self.size, self.size))
        factor[self.rows, self.columns] = x[self.places]
        return factor

    def covariances(self, x: Floats) -> tuple[Floats, Floats]:
        """Return the same entries of ΛΛ′, and their Jacobian in those of Λ."""
        factor, i, j = self.at(x), self.rows[:, None], self.columns[:, None]
        by_row = (i == self.rows) * factor[j, self.columns]
        by_column = (j == self.rows) * factor[i, self.columns]
        return (factor @ factor.T)[self.rows, self.columns], by_row + by_column


class Slopes(NamedTuple):
    """A `predictor` moves with the parameters at `places` by `X` times an `axis` of (1, u)."""

    predictor: int
    axis: int
    places: Ints
    X: Floats


@dataclass(frozen=True, eq=False)
class Part:
    """An outcome's rows, in the order of their `subjects`."""

    outcome: Outcome
    subjects: Ints
    own: Linear
    links: tuple[Link, ...] = ()
    further: tuple[Further, ...] = ()

    def loadings(self, x: Floats, factor: Floats) -> Floats:
        """Return C."""
        found = self.own.loadings(x, factor)
        for place, quantity in self.links:
            found += x[place] * quantity.loadings(x, factor)
        return found

    def slopes(self, x: Floats, factor: Factor, rows: slice) -> list[Slopes]:
        """Differentiate the predictors of some `rows` in the parameters."""
        own, root = self.own.take(rows), factor.at(x)
        links = [(place, quantity.take(rows)) for place, quantity in self.links]
        Z = own.Z + sum(x[place] * quantity.Z for place, quantity in links)
        by_axis = [[(own.places, own.X), *((y.places, x[place] * y.X) for place, y in links)]]
        for j in range(factor.size):
            entries = (factor.columns == j) & self._reached[factor.rows]
            by_axis.append([(factor.places[entries], Z[:, factor.rows[entries]])])
        for place, quantity in links:
            for pieces, column in zip(by_axis, quantity.loadings(x, root).T, strict=True):
                pieces.append((np.array([place]), column[:, None]))
        found = [
            Slopes(0, axis, *(np.hstack(each) for each in zip(*pieces, strict=True)))
            for axis, pieces in enumerate(by_axis)
        ]
        for k, each in enumerate(self.further, 1):
            found.append(Slopes(k, 0, each.places, each.slopes(x[each.places], rows)))
        return [each for each in found if len(each.places)]

    @cached_property
    def _reached(self) -> np.ndarray:
        """The effects that enter any row."""
        return np.any([x.Z.any(axis=0) for x in (self.own, *(y for _, y in self.links))], axis=0)

    def bend(self, x: Floats, factor: Factor, pulls: Floats) -> Floats:
        """Return what the predictors' own second derivatives add to the Hessian.

        `pulls` has each row's expected score times (1, u), and then that in each further predictor.
        """
        found, width = np.zeros((len(x), len(x))), factor.size + 1
        for place, quantity in self.links:
            found[place, quantity.places] += pulls[:, 0] @ quantity.X
            by_entry = quantity.Z.T @ pulls[:, 1:width]
            found[place, factor.places] += by_entry[factor.rows, factor.columns]
        found += found.T
        for each, weights in zip(self.further, pulls.T[width:], strict=True):
            found[np.ix_(each.places, each.places)] += each.bend(x[each.places], weights)
        return found


@dataclass(frozen=True, eq=False)
class Tied:
    """Parts that are independent, given the effects of their `count` subjects."""

    parts: tuple[Part, ...]
    factor: Factor
    count: int

    @cached_property
    def starts(self) -> Ints:
        """Where each subject's rows begin in each part, and where the last one's end."""
        return np.array([x.subjects.searchsorted(np.arange(self.count + 1)) for x in self.parts])
