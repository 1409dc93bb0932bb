"""Drawing new random effects from their fitted laws."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from hlikmodels._typing import Floats
from hlikmodels.engine.fit import Fit
from hlikmodels.engine.mixed.effects import EffectTerm
from hlikmodels.engine.mixed.fit import MixedFit
from hlikmodels.latent.base import Sampler


@dataclass(frozen=True)
class FittedTerm:
    """A random term, with its parameters θ and its predicted standardised effects u."""

    term: EffectTerm
    theta: Floats
    u: Floats

    @classmethod
    def each(cls, fit: Fit) -> list[Self]:
        """List the terms of a fit, which may have none."""
        if not isinstance(fit, MixedFit):
            return []
        parts = zip(fit.effects.terms, fit.laplace.mode.by_law, strict=True)
        return [cls(term, theta, u) for term, (_, theta, u) in parts]

    def __getstate__(self) -> dict[str, object]:  # the sampler cannot be pickled
        return {"term": self.term, "theta": self.theta, "u": self.u}

    def shifts(self, rng: np.random.Generator | None = None) -> Floats:
        """Return what new effects add to each row, or without `rng` the predicted ones."""
        term = self.term
        effects = term.law.loading(self.theta) @ (self.u if rng is None else self._draw(rng))
        return np.einsum("ij,ji->i", term.values, effects[:, term.codes])

    @cached_property
    def _draw(self) -> Sampler:
        return self.term.law.sampler(self.theta, self.u)


@dataclass(frozen=True)
class Predictor:
    """A linear predictor: a `fixed` part, plus `terms` that are drawn anew each time."""

    fixed: Floats
    terms: list[FittedTerm]

    @property
    def fitted(self) -> Floats:
        """The value at the predicted effects."""
        return sum((term.shifts() for term in self.terms), self.fixed)

    def held(self, conditional: bool) -> "Predictor":
        """If `conditional`, keep the effects at their predictions."""
        return Predictor(self.fitted, []) if conditional else self

    def __call__(self, rng: np.random.Generator) -> Floats:
        return sum((term.shifts(rng) for term in self.terms), self.fixed)
