# mypy: disable-error-code="override,assignment,misc,attr-defined"
"""A likelihood that is a sum of parts, each with its own block of coefficients."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from hlikmodels._typing import Floats
from hlikmodels.engine.fit import Refit
from hlikmodels.engine.fixed_fit import FixedFit


class SeparateFits(FixedFit):
    """The fit of a block-diagonal design, at the cost of its blocks.

    The `parts` have equally many coefficients, all finite, and the same sandwich units. What needs
    them together, such as a hypothesis that links two, comes from `fit_jointly` on first use.
    """

    def __init__(self, parts: Sequence[FixedFit], fit_jointly: Callable[..., FixedFit]) -> None:
        self.parts, self._fit_jointly = parts, fit_jointly
        self.firth, self.robust = parts[0].firth, parts[0].robust
        self.coefficients = np.concatenate([part.coefficients for part in parts])
        self.aliased = np.concatenate([part.aliased for part in parts])
        self.separation = np.zeros(len(self.aliased))
        self.flat = np.empty((len(self.aliased), 0))
        self.loglike = sum(part.loglike for part in parts)
        self.parameter_count = sum(part.parameter_count for part in parts)
        endings = (part.convergence for part in parts)
        self.convergence = max(endings, key=lambda end: (not end.converged, end.iterations))
        self.covariance = block_diag(*(part.covariance for part in parts))
        if self.robust:
            influence = np.hstack(
                [
                    each.influence(each.point, each.model_covariance @ each.to_user.T)
                    for each in parts
                ]
            )
            self.covariance = influence.T @ influence

    @cached_property
    def joint(self) -> FixedFit:
        return self._fit_jointly(guess=self.coefficients)

    def _rows(self) -> FixedFit:
        return self.joint

    @property
    def plain_covariance(self) -> Floats:
        return block_diag(*(part.plain_covariance for part in self.parts))

    @cached_property
    def copies(self) -> int:
        return min(part.copies for part in self.parts)

    def __getattr__(self, name: str) -> Any:
        """Take the working coordinates, and all that depends on them, from the joint fit."""
        if name.startswith("_") or name == "joint":
            raise AttributeError(name)
        return getattr(self.joint, name)

    def forbids(self, L: Floats, values: Floats) -> bool:
        return False  # risk sets allow every coefficient, so the joint fit need not be asked

    def refit(self, L: Floats, values: Floats, near: Refit | None = None) -> Refit:
        blocks = self._blocks(L)
        touched = np.asarray(blocks.any(axis=2))
        if (touched.sum(axis=0) > 1).any() or (self.robust and touched.any(axis=1).sum() > 1):
            return self.joint.refit(L, values, near)
        earlier = near.state if near and near.state else {}
        loglike, slope, refits = self.loglike, np.zeros(len(L)), {}
        for k in np.flatnonzero(touched.any(axis=1)).tolist():
            part, rows = self.parts[k], touched[k]
            refits[k] = part.refit(blocks[k][rows], values[rows], earlier.get(k))
            loglike += refits[k].loglike - part.loglike
            slope[rows] = refits[k].slope

        def score(shared: Floats) -> float:
            held = self._blocks(shared)
            return sum(each.score(held[k][held[k].any(axis=1)]) for k, each in refits.items())

        return Refit(loglike, slope, score, refits)

    def refit_each(self, L: Floats, values: Floats) -> Iterator[Refit | None]:
        blocks = self._blocks(L)
        touched = np.count_nonzero(blocks, axis=2) > 0
        if (touched.sum(axis=0) > 1).any():
            yield from self.joint.refit_each(L, values)
            return
        parts = zip(self.parts, blocks, touched, strict=True)
        refits = [part.refit_each(block[rows], values[rows]) for part, block, rows in parts]
        for k in touched.argmax(axis=0).tolist():
            found, others = next(refits[k]), self.loglike - self.parts[k].loglike
            yield found and replace(found, loglike=found.loglike + others, state={k: found.state})

    def se_derivative(self, j: int) -> float:
        k, j = divmod(j, len(self.parts[0].aliased))
        return self.parts[k].se_derivative(j)

    def se_derivative_bounds(self) -> Floats:
        return np.concatenate([part.se_derivative_bounds() for part in self.parts])

    def _blocks(self, L: Floats) -> Floats:
        return np.array(np.split(L, len(self.parts), axis=1))
