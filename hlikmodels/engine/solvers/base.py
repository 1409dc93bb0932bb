"""The interface behind which every solver sits."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from hlikmodels._typing import Floats
from hlikmodels.engine.mixed.effects import Effects, ScaledZ
from hlikmodels.responses.base import Derivatives

Item = TypeVar("Item")
Structure = TypeVar("Structure", bound=Derivatives, covariant=True)


class Submodel:
    """Some of a model's terms, as a model of their own."""

    def __init__(self, whole: Effects, numbers: Sequence[int]) -> None:
        self.numbers = list(numbers)
        self.effects = Effects(self.pick(whole.terms))
        self.positions = np.concatenate([np.arange(whole.size)[s] for s in self.pick(whole.spans)])

    def pick(self, by_term: Sequence[Item]) -> list[Item]:
        return [by_term[number] for number in self.numbers]

    def merge(self, picked: list[Item], others: list[Item]) -> list[Item]:
        """Undo `pick`, given the items of the other terms in order."""
        own, rest = dict(zip(self.numbers, picked, strict=True)), iter(others)
        return [own[k] if k in own else next(rest) for k in range(len(picked) + len(others))]


@dataclass(frozen=True)
class Hessian(Generic[Structure]):
    """H = (ZΛ)'W(ZΛ) + Q, the negative Hessian of h in the standardised effects."""

    scaled_Z: ScaledZ
    derivatives: Structure
    precisions: Sequence[Floats]  # Q on each distribution's pattern

    @property
    def effects(self) -> Effects:
        return self.scaled_Z.effects

    def of(self, part: Submodel) -> "Hessian[Structure]":
        """Return the block of some terms."""
        scaled_Z = ScaledZ(part.effects, part.pick(self.scaled_Z.loadings))
        return Hessian(scaled_Z, self.derivatives, part.pick(self.precisions))

    def dense_Q(self) -> Floats:
        effects, Q = self.effects, np.zeros((self.effects.size,) * 2)
        for law, span, precision in zip(effects.laws, effects.spans, self.precisions, strict=True):
            Q[span, span] = law.matrix(precision)
        return Q


@dataclass(frozen=True)
class Inverse:
    """What the methods need of V = H⁻¹."""

    entries: list[Floats]  # V on each distribution's pattern
    by_row: Floats  # `Derivatives`' summary of the covariance of η; for one predictor, variances

    def plus(self, effects: Effects, derivatives: Derivatives, G: Floats, F: Floats) -> "Inverse":
        """Add ``G @ G.T`` to V, which adds ``F @ F.T`` to the variance of η."""
        entries = [old + new for old, new in zip(self.entries, effects.moments(G), strict=True)]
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


class Solver(ABC):
    """What can be prepared once for random terms, and a W of some structure."""

    is_dear = False  # whether a factor costs much more than a solve and a gradient

    @abstractmethod
    def factor(self, H: Hessian[Any]) -> Factorisation:
        """Factor H; raise `numpy.linalg.LinAlgError` unless it is positive definite."""
