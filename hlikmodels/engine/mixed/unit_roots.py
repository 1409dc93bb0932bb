"""Refitting an autoregression as the intrinsic law that it becomes at a correlation of ±1."""

from collections.abc import Callable

import numpy as np

from hlikmodels.engine.mixed.effects import Effects, EffectTerm
from hlikmodels.engine.mixed.fit import MixedFit
from hlikmodels.engine.mixed.null_space import NullSpaces
from hlikmodels.latent.autoregressive import Correlated
from hlikmodels.latent.unit_root import UnitRoot

MOST_NULL_DIRECTIONS = 2_000
MOST_NULL_ENTRIES = 50_000_000  # rows or levels, times the directions without a prior
_NEAR = 1e-3  # from where a search may crawl along the ridge that leads to the limit


def fit_with_limits(fit_to: Callable[[Effects], MixedFit], effects: Effects) -> MixedFit:
    """Fit a mixed model, and then the limiting one where the fixed terms absorb a unit root.

    Just short of that limit the intercept and the effects have huge errors, which cancel.
    """
    first = fit = fit_to(effects)
    for k, law in enumerate(first.effects.laws):
        if isinstance(law, Correlated) and (term := _limiting_term(fit, k, law)) is not None:
            terms = fit.effects.terms
            limit = fit_to(Effects([*terms[:k], term, *terms[k + 1 :]]))
            # The restricted likelihood is continuous at the limit.
            higher = limit.likelihoods.restricted > fit.likelihoods.restricted - 1e-3
            if limit.convergence.converged and (higher or fit.components[k].boundary[1]):
                fit, limit.before_limit = limit, first
    return fit


def _limiting_term(fit: MixedFit, k: int, law: Correlated) -> EffectTerm | None:
    """Return term k at its limit, if it is near one whose patterns the data cannot see."""
    term, rho = fit.effects.terms[k], fit.components[k].estimates[1]
    if not abs(rho) > 1 - _NEAR:
        return None
    links = law.links(np.sign(rho))
    count, size = links.patterns.shape
    if not 0 < count <= min(MOST_NULL_DIRECTIONS, MOST_NULL_ENTRIES / max(size, len(term.codes))):
        return None
    spaces = NullSpaces(fit.regression)
    flat = [t.law.null[t.codes, -t.law.flat :] for t in fit.effects.terms if t.law.flat]
    spaces.flat = np.hstack([spaces.flat, *flat])
    if not spaces.absorbs(term, links.patterns):
        return None
    codes = term.values.argmax(axis=1) * law.levels + term.codes
    limit = UnitRoot(law.name, links, np.sign(rho))
    return EffectTerm(term.name, limit, codes, term.values.sum(axis=1, keepdims=True))
