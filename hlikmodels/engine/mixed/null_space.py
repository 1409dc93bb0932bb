"""Which directions of the improper laws' null spaces the data can tell from the coefficients."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.linalg import orth
from scipy.sparse import csr_array, eye_array

from hlikmodels._arrays import row_dots
from hlikmodels._threads import numerics
from hlikmodels._typing import Floats, Ints
from hlikmodels.engine.fixed_fit import FixedFit
from hlikmodels.engine.mixed.effects import EffectTerm
from hlikmodels.engine.problem import Regression
from hlikmodels.responses.base import Derivatives

_UNINFORMATIVE = 1e-11  # of a direction's weighted sum of squares


class NullSpaces:
    """The columns that have no prior: X, then the `flat` directions of the terms so far."""

    def __init__(self, regression: Regression) -> None:
        self.regression, self.flat = regression, np.empty((len(regression.X), 0))

    @cached_property
    def derivatives(self) -> Derivatives:
        return self.regression.at(self.regression.start()).derivatives.expected

    def _span(self) -> Floats:
        columns = np.hstack([self.regression.X, self.flat])
        return orth(columns / (np.linalg.norm(columns, axis=0) + 1e-300), 1e-12)

    @numerics
    def aliased(self, B: Floats) -> Floats:
        """Span the combinations of B's columns that add no information to the earlier columns."""
        span, weights = self._span(), np.abs(self.derivatives.weights)
        information = self.derivatives.information(np.hstack([span, B - span @ (span.T @ B)]))
        values, vectors = np.linalg.eigh(information[: span.shape[1], : span.shape[1]])
        seen = values > _UNINFORMATIVE * weights.mean()
        cross = information[span.shape[1] :, : span.shape[1]] @ (
            vectors[:, seen] / values[seen] ** 0.5
        )
        values, vectors = np.linalg.eigh(
            information[span.shape[1] :, span.shape[1] :] - cross @ cross.T
        )
        return vectors[:, values <= _UNINFORMATIVE * (weights @ B**2).max()]

    def absorbs(self, term: EffectTerm, patterns: csr_array | None = None) -> bool:
        """Whether the columns hold all of a term's effects, or all of these rows of `patterns`."""
        # If an arbitrary sum is absorbed, each is. A user's own data may well come from seed 0.
        law, rng = term.law, np.random.default_rng(0x5EEDF00D)
        patterns = eye_array(law.width * law.levels, format="csr") if patterns is None else patterns
        effects = (rng.normal(size=patterns.shape[0]) @ patterns).reshape(law.width, -1)
        return bool(self.aliased(row_dots(effects.T[term.codes], term.values)[:, None]).size)

    def escapes(self, rows: Floats) -> bool:
        """Whether the likelihood never falls as η rises, or as it falls, in the `rows` marked 1."""
        found = (self.regression.response.violated_constraints(sign * rows, 1) for sign in (-1, 1))
        return not rows.any() or any(each is not None and not each.shape[0] for each in found)

    def admit(self, B: Floats) -> bool:
        """Give B's columns a flat prior; return whether their estimates are finite."""
        self.flat = np.hstack([self.flat, B])
        if not B.size or self.regression.response.quadratic:
            return True
        fit = FixedFit(replace(self.regression, X=np.hstack([self.regression.X, self.flat])))
        return not (fit.separation[-B.shape[1] :] != 0).any()

    def residuals(self, codes: Ints, size: int) -> Floats:
        """Return the score of each level, roughly adjusted for X, in units of its spread."""
        span, gradient = self._span(), self.derivatives.gradient
        spreads = np.sqrt(np.bincount(codes, np.abs(self.derivatives.weights), size) + 1e-300)
        return np.bincount(codes, gradient - span @ (gradient @ span), size) / spreads
