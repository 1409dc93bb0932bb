"""A two-block sampler for linear mixed models.

Drawing a precision given its effects, as the textbook sampler does, moves it by a few per cent at
a time in a smooth trend. Here the first block draws all the precisions with β and the effects
integrated out, by a Metropolis-Hastings step, and the second draws β exactly, given them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import compress, pairwise

import numpy as np
from scipy.special import logsumexp, softmax

from hlikmodels._progress import counting
from hlikmodels._threads import numerics
from hlikmodels._typing import Floats, Ints
from hlikmodels.engine.bayes.averaging import Average, weighted_moments
from hlikmodels.engine.bayes.posterior import Posterior, PosteriorNode

_DF = 5
_WALK = 0.15  # the share of proposals that start from the current point
_PILOT = 100  # proposals per round and dimension, from which they learn the posterior's moments
WARM_UP = 50

Tick = Callable[[int], None]


@dataclass(frozen=True)
class Proposal:
    """A mixture of t distributions, with a centre and a square root of a scale matrix for each."""

    shares: Floats
    centres: Floats
    roots: Floats

    def draw(self, rng: np.random.Generator, count: int) -> Floats:
        which = rng.choice(len(self.shares), count, p=self.shares)
        points = rng.standard_normal((count, self.centres.shape[1], 1))
        points /= np.sqrt(rng.chisquare(_DF, (count, 1, 1)) / _DF)
        return self.centres[which] + (self.roots[which] @ points)[..., 0]

    def log_density(self, zs: Floats) -> Floats:
        points = np.linalg.solve(self.roots, zs.T - self.centres[..., None])
        kernels = -(_DF + zs.shape[1]) / 2 * np.log1p((points**2).sum(axis=1) / _DF)
        heights = np.log(self.shares) - np.linalg.slogdet(self.roots)[1]
        return logsumexp(kernels + heights[:, None], axis=0)


@numerics
def learn_proposal(posterior: Posterior, rng: np.random.Generator) -> Proposal:
    """Start from the modes, and add a part with the moments of a weighted pilot sample."""
    peaks = posterior.peaks
    roots = np.array([peak.root for peak in peaks])
    masses = softmax([peak.value for peak in peaks] + np.linalg.slogdet(roots)[1])
    centres = np.array([peak.x for peak in peaks])
    first = Proposal(0.8 * masses + 0.2 / len(peaks), centres, 1.2 * roots)
    zs = first.draw(rng, _PILOT * len(peaks[0].x))
    weights = softmax([posterior.at(z).value for z in zs] - first.log_density(zs))
    centre, spread = weighted_moments(zs, weights)
    root = np.linalg.cholesky(0.8 * spread + 0.1 * roots[0] @ roots[0].T)
    shares = np.append(0.3 * first.shares, 0.7)
    return Proposal(shares, np.vstack([centres, centre]), np.vstack([first.roots, root[None]]))


@numerics
def _chain(
    posterior: Posterior, proposal: Proposal, count: int, rng: np.random.Generator, tick: Tick
) -> tuple[list[PosteriorNode], Floats]:
    """Take `count` steps from a dispersed start; return them, and the draws of β."""
    zs = proposal.draw(rng, count + 1)
    densities = proposal.log_density(zs)
    node = posterior.at(2 * zs[-1] - proposal.centres[-1])
    density = proposal.log_density(node.z[None])[0]
    stride, nodes = 2.4 * proposal.roots[-1] / np.sqrt(zs.shape[1]), []
    for z, new_density in zip(zs[:count], densities, strict=False):
        correction = density - new_density
        if rng.random() < _WALK:
            z = node.z + stride @ rng.standard_normal(len(z))
            correction, new_density = 0.0, proposal.log_density(z[None])[0]
        trial = posterior.at(z)
        if trial.value - node.value + correction > -rng.exponential():
            node, density = trial, new_density
        nodes.append(node)
        tick(1)
    p = posterior.model.p
    return nodes, np.array([each.beta + each.root @ rng.standard_normal(p) for each in nodes])


def sample(
    posterior: Posterior, chains: int, draws: int, rng: np.random.Generator
) -> tuple[Average, Ints, Floats]:
    """Return the distinct nodes, the number of each draw's node, and the user's coefficients.

    The last two are indexed by (chain, draw).
    """
    proposal, nodes, betas = learn_proposal(posterior, rng), [], []
    with counting("Gibbs", chains * (WARM_UP + draws)) as tick:
        for generator in rng.spawn(chains):
            steps, beta = _chain(posterior, proposal, WARM_UP + draws, generator, tick)
            nodes += steps[WARM_UP:]
            betas.append(beta[WARM_UP:] @ posterior.fit.to_user.T)
    moved = np.append(True, [a is not b for a, b in pairwise(nodes)])
    visits = np.cumsum(moved) - 1
    average = Average(list(compress(nodes, moved)), np.bincount(visits) / len(nodes))
    return average, visits.reshape(chains, draws), np.array(betas)
