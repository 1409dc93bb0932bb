"""What an autoregression becomes at a correlation of ±1.

There the effects of each series, or piece of a map, gain a pattern (a constant, or alternating
signs) whose variance is infinite beside that of the rest. Either the pattern keeps a finite
variance and is all that remains, or the fixed terms absorb it and the rest is an intrinsic law.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array, eye_array, vstack
from scipy.sparse.csgraph import connected_components

from hlikmodels._arrays import sparse_rows
from hlikmodels._typing import Bools, Floats, Ints
from hlikmodels.latent.base import Components, Range
from hlikmodels.latent.intrinsic import Map

EDGE = 1e-6  # a correlation of ±1 is held this far inside


@dataclass(frozen=True)
class Links:
    """At the limit, ``v[first] − signs * v[second]`` has a precision proportional to `weights`."""

    first: Ints
    second: Ints
    signs: Floats
    weights: Floats
    islands: Bools  # the effects that are N(0, λ) whatever the correlation

    @cached_property
    def patterns(self) -> csr_array:
        """A row of ±1 for each piece in which every difference can vanish."""
        # Each effect is two nodes, one for each sign. A pattern exists where they stay apart.
        size, flipped = len(self.islands), self.signs < 0
        ends = np.r_[self.second + size * flipped, self.second + size * ~flipped]
        edges = np.ones(len(ends)), (np.r_[self.first, self.first + size], ends)
        graph = csr_array(edges, shape=(2 * size, 2 * size))
        plus, minus = connected_components(graph, directed=False)[1].reshape(2, size)
        members = np.flatnonzero((plus != minus) & ~self.islands)
        names, pieces = np.unique(np.minimum(plus, minus)[members], return_inverse=True)
        signs = np.sign(minus - plus)[members].astype(float)
        return csr_array((signs, (pieces, members)), shape=(len(names), size))


class UnitRoot(Map):
    """The intrinsic law of the `links`, without their patterns. θ[1] stays at the `sign`'s edge."""

    size = 2

    def __init__(self, name: str, links: Links, sign: float) -> None:
        size, roots = len(links.islands), np.sqrt(links.weights)
        values = np.column_stack([roots, -links.signs * roots])
        pairs = sparse_rows(np.column_stack([links.first, links.second]), values, size)
        islands = eye_array(size, format="csr")[np.flatnonzero(links.islands)]
        D, null = csr_array(vstack([pairs, islands])), links.patterns.toarray().T
        degrees, null = (D**2).sum(axis=0), null / np.linalg.norm(null, axis=0)
        typical = float(np.mean(1 / degrees[degrees > 0]))
        if name == "ar1":  # a random walk wanders further the longer it is
            typical = float(np.sum(1 / links.weights)) / null.shape[1] / 6
        super().__init__(name, D, null, typical)
        self.hold(np.eye(self.nullity))
        self.unit_root = sign

    def range(self, variances: Floats, sampling: Floats) -> Range:
        variance, rho = super().range(variances, sampling), self.unit_root * (1 - EDGE)
        start, lower, upper = np.c_[[variance.start, variance.lower, variance.upper], [rho] * 3]
        return Range(start, lower, upper, damping=np.array([0.0, 1.0]))

    def components(self, theta: Floats, limits: Range) -> Components:
        return correlated_components(theta, limits)


def correlated_components(theta: Floats, limits: Range) -> Components:
    """Report λ and ρ; effects without variance have no correlation."""
    at_zero = theta[0] < 2 * limits.lower[0]
    at_edge = min(theta[1] - limits.lower[1], limits.upper[1] - theta[1]) < EDGE
    rho = theta[1].round() if at_edge else theta[1]
    estimates = np.array([0.0, np.nan] if at_zero else [theta[0], rho])
    labels = (("var", (0,)), ("rho", (0,)))
    return Components(labels, estimates, np.eye(2), np.array([at_zero, at_zero | at_edge]))
