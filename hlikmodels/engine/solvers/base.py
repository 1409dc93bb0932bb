"""The interface behind which every solver sits."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np

from hlikmodels._typing import Floats, Matrix
from hlikmodels.engine.mixed.effects import Effects, ScaledZ
from hlikmodels.responses.base import Derivatives

Structure = TypeVar("Structure", bound=Derivatives)


@dataclass(frozen=True)
class Inverse:
    """What the methods need of V = H⁻¹.

    Attributes
    ----------
    entries : list of ndarray
        V on each law's pattern.
    by_row : ndarray
        `Derivatives`' summary of the covariance of η that V implies: for independent rows, the
        variances of η, or each row's covariance of several predictors.
    """

    entries: list[Floats]
    by_row: Floats

    def plus(self, effects: Effects, derivatives: Derivatives, G: Floats, F: Floats) -> "Inverse":
        """Add ``G @ G.T`` to V, which adds ``F @ F.T`` to the variance of η."""
        parts = zip(effects.laws, effects.spans, self.entries, strict=True)
        entries = [old + law.moments(G[span]) for law, span, old in parts]
        return Inverse(entries, self.by_row + derivatives.summarise(F))


class Factorisation(ABC):
    """H at one point, ready for solves."""

    logdet: float

    @abstractmethod
    def solve(self, R: Floats) -> Floats:
        """Return ``H⁻¹ @ R`` for a vector or a matrix."""

    @abstractmethod
    def inverse(self) -> Inverse:
        """Compute the parts of H⁻¹ that derivatives of `logdet` need."""

    def level_roots(self) -> Floats:
        """For one grouping factor, return each level's T, upper triangular, with H⁻¹ = TT'."""
        raise ValueError("The effects of different levels are linked.")

    def level_inverse(self, M: Floats) -> Inverse:
        """Return the same parts of TMT', where M has the shape (width, width, levels)."""
        raise ValueError("The effects of different levels are linked.")


class SolverFor(ABC, Generic[Structure]):
    """What can be prepared once for random terms, and a W of some structure."""

    is_dear = False  # whether a factor costs much more than a solve and a gradient

    @abstractmethod
    def factor(
        self, scaled_Z: ScaledZ, derivatives: Structure, precisions: Sequence[Floats]
    ) -> Factorisation:
        """Factor H; raise `numpy.linalg.LinAlgError` unless it is positive definite."""


Solver: TypeAlias = SolverFor[Any]  # which `choose_solver` has matched to its response


class Projection:
    """Columns B, with what the random effects can explain of them taken out.

    Attributes
    ----------
    absorbed : ndarray of shape (q, m)
        ``H⁻¹ @ (ZΛ).T @ W @ B``.
    information : ndarray of shape (m, m)
        The Schur complement of H in the joint information.
    """

    def __init__(
        self, factor: Factorisation, scaled_Z: ScaledZ, derivatives: Derivatives, B: Matrix
    ) -> None:
        self.scaled_Z, self.B = scaled_Z, B
        gram, cross = derivatives.blocks_of_information(B, scaled_Z.effects.Zt)
        self._absorb(factor, gram, scaled_Z.standardise(cross))

    def _absorb(self, factor: Factorisation, gram: Floats, pulled: Floats) -> None:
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
        F -= self.scaled_Z.predictor(G)
        return G, F


class Submodel:
    """Some of a model's terms, as a model of their own."""

    def __init__(self, whole: Effects, numbers: Sequence[int]) -> None:
        self.numbers = list(numbers)
        self.effects = Effects([whole.terms[number] for number in numbers])
        self.positions = np.concatenate([np.arange(whole.size)[whole.spans[k]] for k in numbers])

    def pick(self, by_term: Sequence[Floats]) -> list[Floats]:
        return [by_term[number] for number in self.numbers]

    def scaled_Z(self, whole: ScaledZ) -> ScaledZ:
        return ScaledZ(self.effects, self.pick(whole.loadings))


def merge_entries(*parts: tuple[Submodel, list[Floats]]) -> list[Floats]:
    """Put the entries of each part back in the order of the whole model's terms."""
    by_number = {
        k: e for part, entries in parts for k, e in zip(part.numbers, entries, strict=True)
    }
    return [by_number[number] for number in sorted(by_number)]
