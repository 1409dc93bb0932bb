"""The interface behind which every solver sits."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hlikmodels._arrays import row_dots
from hlikmodels._typing import Floats, Matrix
from hlikmodels.engine.mixed.effects import Effects, Loaded
from hlikmodels.responses.base import Expansion, RowExpansion


@dataclass(frozen=True)
class Inverse:
    """What the methods need of V = H⁻¹.

    Attributes
    ----------
    entries : list of ndarray
        V on each law's pattern.
    by_row : ndarray of shape (n,)
        For independent rows, the variances of η that V implies. Otherwise the derivative in η of
        ``trace(V H)``, V held fixed. Either is linear in V.
    """

    entries: list[Floats]
    by_row: Floats

    def slopes(self, local: Expansion) -> Floats:
        """Return the derivative of log det H in η."""
        return local.weight_slopes * self.by_row if isinstance(local, RowExpansion) else self.by_row

    def plus(self, effects: Effects, local: Expansion, G: Floats, F: Floats) -> "Inverse":
        """Add ``G @ G.T`` to V, which adds ``F @ F.T`` to the variance of η."""
        parts = zip(effects.laws, effects.spans, self.entries, strict=True)
        entries = [old + law.moments(G[span]) for law, span, old in parts]
        return Inverse(entries, self.by_row + row_summary(local, F))


def row_summary(local: Expansion, F: Floats) -> Floats:
    """Return `Inverse.by_row` for a variance of η equal to ``F @ F.T``."""
    return row_dots(F, F) if isinstance(local, RowExpansion) else local.trace_gradient(F)


class Factor(ABC):
    """H at one point, ready for solves."""

    logdet: float

    @abstractmethod
    def solve(self, R: Floats) -> Floats:
        """Return ``H⁻¹ @ R`` for a vector or a matrix."""

    @abstractmethod
    def inverse(self) -> Inverse:
        """Compute the parts of H⁻¹ that derivatives of `logdet` need."""


class Solver(ABC):
    """What can be prepared once for a response and its random terms."""

    is_dear = False  # whether a factor costs much more than a solve and a gradient

    @abstractmethod
    def factor(self, loaded: Loaded, local: Expansion, precisions: Sequence[Floats]) -> Factor:
        """Factor H; raise `numpy.linalg.LinAlgError` unless it is positive definite."""


class Projection:
    """Columns B, with what the random effects can explain of them taken out.

    Attributes
    ----------
    absorbed : ndarray of shape (q, m)
        ``H⁻¹ @ (ZΛ).T @ W @ B``.
    information : ndarray of shape (m, m)
        The Schur complement of H in the joint information.
    """

    def __init__(self, factor: Factor, loaded: Loaded, local: Expansion, B: Matrix) -> None:
        self.loaded, self.B = loaded, B
        gram, cross = local.blocks_of_information(B, loaded.effects.Zt)
        self._absorb(factor, gram, loaded.standardise(cross))

    def _absorb(self, factor: Factor, gram: Floats, pulled: Floats) -> None:
        self.absorbed = factor.solve(pulled)
        information = gram - pulled.T @ self.absorbed
        self.information = (information + information.T) / 2

    def dots(self, Y: Floats) -> Floats:
        """Return ``B.T @ Y``."""
        return self.B.T @ Y

    def roots(self, root: Floats) -> tuple[Floats, Floats]:
        """Return what ``root @ root.T``, a variance of B's coefficients, adds to u's and η's."""
        G = self.absorbed @ root
        F = self.B @ root
        F -= self.loaded.predictor(G)
        return G, F


class Part:
    """Some of a model's terms, as a model of their own."""

    def __init__(self, whole: Effects, numbers: Sequence[int]) -> None:
        self.numbers = list(numbers)
        self.effects = Effects([whole.terms[number] for number in numbers])
        self.positions = np.concatenate([np.arange(whole.size)[whole.spans[k]] for k in numbers])

    def pick(self, by_term: Sequence[Floats]) -> list[Floats]:
        return [by_term[number] for number in self.numbers]

    def loaded(self, whole: Loaded) -> Loaded:
        return Loaded(self.effects, self.pick(whole.loadings))


def merge_entries(*parts: tuple[Part, list[Floats]]) -> list[Floats]:
    """Put the entries of each part back in the order of the whole model's terms."""
    by_number = {
        k: e for part, entries in parts for k, e in zip(part.numbers, entries, strict=True)
    }
    return [by_number[number] for number in sorted(by_number)]
