"""Improper laws: some differences of the effects are N(0, λ), and the rest has no prior."""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.linalg import qr
from scipy.sparse import csr_array, diags_array, eye_array, triu, vstack

from hlikmodels._arrays import sparse_rows
from hlikmodels._typing import Bools, Floats, Ints, lazy
from hlikmodels.latent.base import Sampler
from hlikmodels.latent.structured import Structured, symmetric_factor


class Intrinsic(Structured):
    """Q is R = D'D, for a sparse matrix D of `differences`.

    R's entries are of order 1, while those of u's covariance V can be of order 1e15, so that
    trace(VR) is lost if it is summed entry by entry. The pattern is therefore the diagonal, and
    one more place that stands for the whole of R: there a precision holds a multiple of R, and a
    covariance holds trace(VR).
    """

    is_intrinsic = True

    def __init__(self, name: str, differences: csr_array, null: Floats, typical: float) -> None:
        super().__init__(name, differences.shape[1])
        self.D, self.Dt, self.typical = differences, csr_array(differences.T), typical
        self.null, self.nullity, self.flat = null, null.shape[1], null.shape[1]
        every = np.arange(self.levels)
        self.pattern = (np.append(every, 0), np.append(every, 1))
        self._precision = np.append(np.zeros(self.levels), 1.0)

    def hold(self, directions: Floats) -> None:
        """Hold ``null @ directions`` at zero, and leave the rest of the null space flat."""
        count = directions.shape[1]
        self.null = self.null @ np.linalg.qr(directions, mode="complete")[0]
        self.constraints, self.flat = self.null[:, :count], self.nullity - count

    @cached_property
    def anchors(self) -> Ints:
        """Levels, far apart, whose values determine a vector of the null space."""
        return qr(self.null.T, mode="r", pivoting=True)[1][: self.nullity]

    def pinned(self, strength: float) -> tuple[Floats, float]:
        precision = self._precision.copy()
        precision[self.anchors] = strength
        return precision, self.nullity * np.log(strength) + self.volume(self.anchors)

    def volume(self, levels: Ints) -> float:
        """Return log det of R without `levels`, less `logdet`."""
        return 2 * float(np.linalg.slogdet(self.null[levels])[1])

    @abstractmethod
    def _integrator(self) -> Callable[[Floats], Floats]:
        """Return what finds effects whose differences are as near to given ones as can be."""

    def times(self, theta: Floats, u: Floats) -> tuple[Floats, float]:
        differences = self.D @ u
        return self.Dt @ differences, float(differences @ differences)

    def square(self, theta: Floats, u: Floats, other: Floats) -> float:
        return float((self.D @ u) @ (self.D @ other))

    def matrix(self, precision: Floats) -> Floats:
        return precision[-1] * self.R.toarray() + np.diag(precision[:-1])

    def read(self, covariance: Floats) -> Floats:
        return np.append(covariance.diagonal(), self.R.multiply(covariance).sum())

    def moments(self, G: Floats) -> Floats:
        return np.append(np.einsum("ij,ij->i", G, G), np.sum((self.D @ G) ** 2))

    @property
    def least_size(self) -> float:
        return float(np.clip(1e-12 * self.typical * self.levels, 1e-7, 2e-3))

    def sampler(self, theta: Floats, u: Floats) -> Sampler:
        integrate = self._integrator()

        def draw(rng: np.random.Generator) -> Floats:
            new = integrate(rng.standard_normal(self.D.shape[0]))
            return (new + self.null @ ((u[0] - new) @ self.null))[None]

        return draw


class Series(Intrinsic):
    """Each row of D holds the same stencil, one place further on."""

    @lazy
    def _logdet(self) -> float:
        return -self.volume(np.arange(self.nullity))  # without these columns D is unit triangular

    def _integrator(self) -> Callable[[Floats], Floats]:
        from scipy.signal import lfilter

        weights = self.D[[0], : self.nullity + 1].toarray()[0]
        return lambda steps: lfilter([1.0], weights[::-1], np.pad(steps, (self.nullity, 0)))


class Map(Intrinsic):
    """Each row of D is the difference of two neighbours, or an island."""

    @cached_property
    def _loose(self) -> Ints:
        """The levels that are not anchors, among which R is positive definite."""
        return np.delete(np.arange(self.levels), self.anchors)

    @lazy
    def _logdet(self) -> float:
        pivots = symmetric_factor(self.R[self._loose][:, self._loose]).U.diagonal()
        return float(np.log(pivots).sum()) - self.volume(self.anchors)

    def _integrator(self) -> Callable[[Floats], Floats]:
        factor = symmetric_factor(self.R[self._loose][:, self._loose])

        def integrate(differences: Floats) -> Floats:
            u = np.zeros(self.levels)
            u[self._loose] = factor.solve((self.Dt @ differences)[self._loose])
            return u

        return integrate


def stencil(name: str, period: int = 0) -> Floats:
    """Return the weights of the consecutive effects whose sum is N(0, λ)."""
    return {"rw1": np.array([-1.0, 1]), "rw2": np.array([1.0, -2, 1])}.get(name, np.ones(period))


def series(name: str, length: int, period: int = 0) -> Intrinsic:
    """Return the law "rw1", "rw2" or "season" of `length` equally spaced effects."""
    weights, times = stencil(name, period), np.arange(length)
    order = len(weights) - 1
    places = times[: length - order, None] + np.arange(order + 1)
    D = sparse_rows(places, np.broadcast_to(weights, places.shape), length)
    if name == "season":
        phases = times[:, None] % period
        null = 1.0 * (phases == np.arange(order)) - (phases == order)
        typical = length / 3 / period
    else:
        null = np.vander(times - times.mean(), order, increasing=True)
        squared = float(length) ** 2
        # The trace of R's pseudo-inverse.
        trace = (squared - 1) / 6 if order == 1 else (squared - 4) * (squared + 5) / 420
        typical = trace / length
    return Series(name, D, np.linalg.qr(null)[0], typical)


def icar(W: csr_array, pieces: Ints, proper: Bools) -> Intrinsic:
    """Return the intrinsic autoregression of a map; the `proper` islands are N(0, λ)."""
    size, edges = W.shape[0], triu(W, 1, "coo")
    identity = eye_array(size, format="csr")
    differences = diags_array(np.sqrt(edges.data)) @ (identity[edges.row] - identity[edges.col])
    D = csr_array(vstack([differences, identity[np.flatnonzero(proper)]]))
    members = pieces[:, None] == np.unique(pieces[~proper])
    degrees = W.sum(axis=1)
    typical = float(np.mean(1 / degrees[degrees > 0]))
    return Map("icar", D, members / np.sqrt(members.sum(axis=0)), typical)
