"""Deterministic quadrature over the posterior of the variances."""

from dataclasses import dataclass
from itertools import compress

import numpy as np
from scipy.special import logsumexp, softmax, stdtrit

from hlikmodels._progress import progress
from hlikmodels._threads import numerics
from hlikmodels._typing import Floats
from hlikmodels.engine.bayes.posterior import Posterior, PosteriorNode

# Lattice spacings by dimension, in conditional standard deviations. For a normal density the
# relative error of the trapezoidal rule is 2 exp(−2π² / spacing²).
_SPACINGS = {1: 0.5, 2: 0.8, 3: 1.25, 4: 1.5}
# With a standard deviation below this a coordinate is all but normal, and takes the wide spacing.
_SHARP, _WIDE_SPACING = 0.15, 1.4
_DEPTH = 7.5  # the lattice spreads from each node whose log weight is this close to the largest
_STRETCH = 3.0  # standard deviations, beyond which it widens to cover a long tail
_MOST_NODES = 10_000
_ROUND, _LEAST_ROUNDS, _MOST_ROUNDS = 256, 4, 40  # of Sobol's points
_SOBOL_DF = 6
LEAST_EFFECTIVE = 200


@dataclass(frozen=True)
class Average:
    """Nodes and weights that sum to 1. Off a lattice, they are worth so many `effective` draws.

    `complete` is false if the posterior could not be evaluated right beside a node that counts.
    """

    nodes: list[PosteriorNode]
    weights: Floats
    effective: float = np.inf
    complete: bool = True


@numerics
def average(posterior: Posterior) -> Average:
    """Integrate on a lattice, or in more than four dimensions on Sobol's points."""
    found = _lattice(posterior) if len(posterior.prior.start) in _SPACINGS else None
    return found or _sobol(posterior)


def _lattice(posterior: Posterior) -> Average | None:
    """Spread from the modes for as long as there is weight, whatever the posterior's shape."""
    peaks = posterior.peaks
    maximum = peaks[0]
    spacing = np.full(len(maximum.x), _SPACINGS[len(maximum.x)])
    sd = np.minimum(maximum.information.diagonal() ** -0.5, 1.2 / spacing)
    sharp = (np.linalg.norm(maximum.root, axis=1) < _SHARP) & (len(peaks) == 1)
    spacing[sharp] = np.maximum(spacing[sharp], _WIDE_SPACING)
    # Gamma priors leave no long tail, and may leave a second mode that needs the same spacing.
    stretch = np.where(sharp, 3 * _STRETCH, _STRETCH) if posterior.prior.gamma is None else 1e6
    waiting = [
        (tuple(np.round((peak.x - maximum.x) / (sd * spacing))), peak.node) for peak in peaks
    ]
    seen, nodes, logs = {cell for cell, _ in waiting}, [], []
    moves = np.vstack([np.eye(len(sd)), -np.eye(len(sd))])
    best, beside_failure = maximum.value, -np.inf
    for cell, near in progress(iter(waiting), "Averaging"):  # the list grows
        angles = np.array(cell) * spacing / stretch
        node = maximum.nearby(maximum.x + sd * stretch * np.sinh(angles), near)
        nodes.append(node)
        logs.append(node.value + np.log(np.cosh(angles)).sum())
        best = max(best, logs[-1])
        if node.value == -np.inf:
            beside_failure = max(beside_failure, near.value)
        if logs[-1] > best - _DEPTH:
            new = [other for other in map(tuple, cell + moves) if other not in seen]
            seen.update(new)
            waiting += [(other, node) for other in new]
        if len(waiting) > _MOST_NODES:
            return None
    weights = softmax(logs)
    kept = list(compress(nodes, weights))
    return Average(kept, weights[weights > 0], complete=beside_failure < best - _DEPTH / 2)


def _sobol(posterior: Posterior) -> Average:
    """Add rounds of the quantiles of a t law, which follows the moments as they emerge.

    Every point is weighted as a draw from the mixture of the rounds' laws, so none is wasted.
    """
    from scipy.stats import qmc

    maximum = posterior.peaks[0]
    sequence = qmc.Sobol(len(maximum.x), rng=0)
    laws, nodes = [(maximum.x, maximum.root)], []
    for _ in progress(range(_MOST_ROUNDS), "Averaging"):
        centre, root = laws[-1]
        points = centre + stdtrit(_SOBOL_DF, sequence.random(_ROUND)) @ root.T
        nodes += [maximum.nearby(z) for z in points]
        zs = np.array([node.z for node in nodes])
        proposed = logsumexp([_t_log_density(zs, *law) for law in laws], axis=0)
        weights = softmax([node.value for node in nodes] - proposed)
        effective = 1 / (weights @ weights)
        if len(laws) >= _LEAST_ROUNDS and effective > 2 * LEAST_EFFECTIVE:
            break
        centre, spread = weighted_moments(zs, weights)
        trust = effective / (effective + 2 * len(centre))
        laws.append((centre, np.linalg.cholesky(trust * spread + (1 - trust) * root @ root.T)))
    return Average(list(compress(nodes, weights)), weights[weights > 0], effective)


def _t_log_density(zs: Floats, centre: Floats, root: Floats) -> Floats:
    """Up to a constant, that of ``centre + root @ t``, where the entries of t are independent."""
    t = np.linalg.solve(root, (zs - centre).T)
    return -(_SOBOL_DF + 1) / 2 * np.log1p(t**2 / _SOBOL_DF).sum(0) - np.linalg.slogdet(root)[1]


def weighted_moments(zs: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return the mean and the covariance of the rows of `zs`."""
    return weights @ zs, np.atleast_2d(np.cov(zs.T, aweights=weights, ddof=0))
