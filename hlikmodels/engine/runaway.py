"""Searches that settle far out on a ridge, where the likelihood has no finite maximum.

Separation proves such limits for the coefficients. One that needs the scales to move too is known
only by its curvature, which has all but vanished, or exploded, since the start.
"""

from dataclasses import replace

import numpy as np

from hlikmodels.engine.fixed_maximum import Maximum
from hlikmodels.engine.linalg import ascent_root
from hlikmodels.engine.optimise import Convergence

_USUAL = 15  # Newton's steps, within which a finite maximum is found
_FLAT, _SHARP = 1e-9, 1e5  # ratios of the information in some direction to that at the start
_MESSAGE = (
    "the baseline was still undetermined, as when it can fit some intervals exactly, or when all "
    "the rows enter far out in its tail"
)


def settled(ended: Convergence, plain: Maximum) -> Convergence:
    """Return how a search `ended`, given the `plain` maximum that it had without random effects."""
    regression, solution = plain.regression, plain.solution
    suspect = plain.directions or solution.convergence.iterations > _USUAL
    if not (ended.converged and regression.response.linear_scales and suspect):
        return ended
    root = ascent_root(regression.at(regression.start()).information, plain.free)
    relative = root.T @ solution.point.information @ root
    if np.isfinite(relative).all():
        ratios = np.linalg.eigvalsh(relative)
        if ((ratios > _FLAT) & (ratios < _SHARP)).all():
            return ended
    return replace(ended, converged=False, message=_MESSAGE)
