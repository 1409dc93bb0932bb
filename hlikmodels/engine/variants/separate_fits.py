"""A likelihood that is a sum of parts, each with its own block of coefficients."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from scipy.linalg import block_diag

from hlikmodels._threads import numerics
from hlikmodels._typing import Floats
from hlikmodels.engine.deferred import later
from hlikmodels.engine.fit import Fit
from hlikmodels.engine.fixed_fit import fit_fixed
from hlikmodels.engine.likelihood import Likelihood, Refit
from hlikmodels.engine.spec import Sandwich, Spec
from hlikmodels.engine.start import Start


@numerics
def fit_separately(spec: Spec) -> Fit:
    """Fit a block-diagonal design at the cost of its blocks.

    The blocks have equally many coefficients and the same sandwich units. What needs them
    together, such as a hypothesis that links two, comes from the joint fit on first use.
    """
    alone = spec.sandwich and Sandwich(spec.sandwich.cluster[: len(spec.parts[0].X)])
    parts = tuple(fit_fixed(spec.but(regression=part, sandwich=alone)) for part in spec.parts)
    if any(part.directions for part in parts):
        # Infinite estimates and the hazards that go with them must come from the same limit.
        return fit_fixed(spec)
    likelihood = SumOfParts(spec, parts)
    covariance = plain = block_diag(*(part.plain_covariance for part in parts))
    if alone:
        each = (part.fixed for part in parts)
        scores = np.hstack([f.influence(f.point, f.model_covariance @ f.to_user.T) for f in each])
        covariance = scores.T @ scores
    endings = (part.convergence for part in parts)
    return Fit(
        coefficients=likelihood.maximum[0],
        covariance=covariance,
        plain_covariance=plain,
        root=later(likelihood, "joint.root"),
        aliased=np.concatenate([part.aliased for part in parts]),
        loglike=likelihood.maximum[1],
        parameter_count=sum(part.parameter_count for part in parts),
        convergence=max(endings, key=lambda end: (not end.converged, end.iterations)),
        robust=parts[0].robust,
        firth=parts[0].firth,
        spec=spec,
        likelihood=likelihood,
        parts=parts,
        joint=later(likelihood, "joint"),
        ml_fit=later(likelihood, "joint.ml_fit"),
        fixed=later(likelihood, "joint.fixed"),
    )


class SumOfParts(Likelihood[dict[int, Refit], None]):
    """Refits only the parts that a hypothesis concerns."""

    def __init__(self, spec: Spec, parts: tuple[Fit, ...]) -> None:
        self.spec, self.parts = spec, parts
        self.width = len(parts[0].coefficients)

    @cached_property
    def maximum(self) -> tuple[Floats, float]:
        coefficients = np.concatenate([part.coefficients for part in self.parts])
        return coefficients, sum(part.loglike for part in self.parts)

    @cached_property
    def joint(self) -> Fit:
        return fit_fixed(self.spec, Start(self.maximum[0]))

    def maximise(self, L: Floats, values: Floats, near: Refit | None = None) -> Refit:
        blocks = self._blocks(L)
        touched = np.asarray(blocks.any(axis=2))
        several = touched.any(axis=1).sum() > 1
        if (touched.sum(axis=0) > 1).any() or (self.spec.sandwich and several):
            return self.joint.likelihood.maximise(L, values, near)
        earlier = near.state if near and near.state else {}
        loglike, slope, refits = self.maximum[1], np.zeros(len(L)), {}
        for k in np.flatnonzero(touched.any(axis=1)).tolist():
            part, rows = self.parts[k], touched[k]
            refits[k] = part.likelihood.maximise(blocks[k][rows], values[rows], earlier.get(k))
            loglike += refits[k].loglike - part.loglike
            slope[rows] = refits[k].slope
        return Refit(loglike, slope, partial(self._score, refits), refits)

    def _score(self, refits: dict[int, Refit], shared: Floats) -> float:
        held = self._blocks(shared)
        return sum(each.score(held[k][held[k].any(axis=1)]) for k, each in refits.items())

    def maximise_each(self, L: Floats, values: Floats) -> Iterator[Refit | None]:
        blocks = self._blocks(L)
        touched = np.count_nonzero(blocks, axis=2) > 0
        if (touched.sum(axis=0) > 1).any():
            yield from self.joint.likelihood.maximise_each(L, values)
            return
        parts = zip(self.parts, blocks, touched, strict=True)
        refits = [part.likelihood.maximise_each(b[rows], values[rows]) for part, b, rows in parts]
        for k in touched.argmax(axis=0).tolist():
            found, others = next(refits[k]), self.maximum[1] - self.parts[k].loglike
            yield found and replace(found, loglike=found.loglike + others, state={k: found})

    def se_derivative(self, j: int) -> float:
        return self.parts[j // self.width].likelihood.se_derivative(j % self.width)

    def se_derivative_bounds(self) -> Floats:
        bounds = (part.likelihood.se_derivative_bounds() for part in self.parts)
        return np.concatenate([np.broadcast_to(each, self.width) for each in bounds])

    def _blocks(self, L: Floats) -> Floats:
        return np.array(np.split(L, len(self.parts), axis=1))
