"""A likelihood that is a sum of parts, each with its own block of coefficients."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from scipy.linalg import block_diag

from hlikmodels._arrays import dense_rank
from hlikmodels._stack import spans_of
from hlikmodels._threads import numerics
from hlikmodels._typing import Floats
from hlikmodels.engine.deferred import later
from hlikmodels.engine.fit import Fit
from hlikmodels.engine.fixed_fit import fit_fixed
from hlikmodels.engine.likelihood import Likelihood, Refit
from hlikmodels.engine.linalg import covariance_root
from hlikmodels.engine.spec import Sandwich, Spec
from hlikmodels.engine.start import Start


@numerics
def fit_separately(spec: Spec) -> Fit:
    """Fit a block-diagonal design at the cost of its blocks.

    What needs the blocks together, such as a hypothesis that links two, comes from the joint fit
    on first use.
    """
    parts, units = [], []
    for part, rows in zip(spec.parts, spec.origins.spans, strict=True):
        alone, counts = None, None if spec.counts is None else spec.counts[rows]
        if spec.sandwich:
            present, codes = dense_rank(spec.sandwich.cluster[rows])
            alone = Sandwich(codes)
            units.append(present)
        own = spec.but(regression=part, sandwich=alone, counts=counts, stack=None)
        parts.append(fit_fixed(own))
    if any(part.directions for part in parts):
        # Infinite estimates and the hazards that go with them must come from the same limit.
        return fit_fixed(spec)
    likelihood = SumOfParts(spec, tuple(parts))
    covariance = plain = block_diag(*(part.plain_covariance for part in parts))
    root: Callable[[], Floats] | Floats = partial(_separate_roots, parts)
    if units:
        spans = spans_of([len(part.fixed.x) for part in parts])
        scores = np.zeros((max(each[-1] for each in units) + 1, spans[-1].stop))
        for found, present, span in zip((x.fixed for x in parts), units, spans, strict=True):
            scores[present, span] = found.influence(found.point, found.model_covariance)
        # In the working coordinates, a root loses no digits to ill-conditioned columns.
        factor = block_diag(*(x.fixed.to_user for x in parts)) @ covariance_root(scores.T @ scores)
        root, covariance = factor, factor @ factor.T
    endings = (part.convergence for part in parts)
    return Fit(
        coefficients=likelihood.maximum[0],
        covariance=covariance,
        plain_covariance=plain,
        root=root,
        aliased=np.concatenate([part.aliased for part in parts]),
        loglike=likelihood.maximum[1],
        parameter_count=sum(part.parameter_count for part in parts),
        convergence=max(endings, key=lambda end: (not end.converged, end.iterations)),
        robust=parts[0].robust,
        firth=parts[0].firth,
        spec=spec,
        likelihood=likelihood,
        parts=likelihood.parts,
        joint=later(likelihood, "joint"),
        ml_fit=later(likelihood, "joint.ml_fit"),
        fixed=later(likelihood, "joint.fixed"),
    )


def _separate_roots(parts: Sequence[Fit]) -> Floats:
    return block_diag(*(part.root for part in parts))


class SumOfParts(Likelihood[dict[int, Refit], None]):
    """Refits only the parts that a hypothesis concerns."""

    def __init__(self, spec: Spec, parts: tuple[Fit, ...]) -> None:
        self.spec, self.parts = spec, parts
        self.spans = spans_of([len(part.coefficients) for part in parts])

    @cached_property
    def maximum(self) -> tuple[Floats, float]:
        coefficients = np.concatenate([part.coefficients for part in self.parts])
        return coefficients, sum(part.loglike for part in self.parts)

    @cached_property
    def joint(self) -> Fit:
        return fit_fixed(self.spec, Start(self.maximum[0]))

    def maximise(self, L: Floats, values: Floats, near: Refit | None = None) -> Refit:
        blocks = self._blocks(L)
        touched = np.array([block.any(axis=1) for block in blocks])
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
        touched = np.array([block.any(axis=1) for block in blocks])
        if (touched.sum(axis=0) > 1).any():
            yield from self.joint.likelihood.maximise_each(L, values)
            return
        parts = zip(self.parts, blocks, touched, strict=True)
        refits = [part.likelihood.maximise_each(b[rows], values[rows]) for part, b, rows in parts]
        for k in touched.argmax(axis=0).tolist():
            found, others = next(refits[k]), self.maximum[1] - self.parts[k].loglike
            yield found and replace(found, loglike=found.loglike + others, state={k: found})

    def se_derivative(self, j: int) -> float:
        k = sum(span.stop <= j for span in self.spans)
        return self.parts[k].likelihood.se_derivative(j - self.spans[k].start)

    def se_derivative_bounds(self) -> Floats:
        found = np.empty(self.spans[-1].stop)
        for part, span in zip(self.parts, self.spans, strict=True):
            if len(part.coefficients):
                found[span] = part.likelihood.se_derivative_bounds()
        return found

    def _blocks(self, L: Floats) -> list[Floats]:
        return [L[:, span] for span in self.spans]
