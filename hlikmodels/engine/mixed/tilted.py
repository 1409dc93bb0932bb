"""Integrals of each row's likelihood against a normal law, for expectation propagation.

A row's *site* stands in for its log-likelihood by a parabola in η. If the sites make η normal with
mean m and variance s, the row's *tilted* law is that normal with the row's site exchanged for its
true likelihood.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import roots_hermitenorm

from hlikmodels._arrays import blocks
from hlikmodels._typing import Floats, Ints
from hlikmodels.responses.base import Predictors, Response, RowDerivatives

NODE_COUNTS = (5, 9, 15, 25, 45, 91, 181)
_BLOCK = 1 << 14  # entries that are evaluated together
_CALL = 2500  # entries that cost as much as one more call
_MOST_COPIED = 1 << 19  # entries of a response that is repeated for each node
_STEEP_FROM = NODE_COUNTS.index(45)
_WIDEST = 10.0  # standard deviations
_TOLERANCE = 2e-5  # of a row's standardised moments


@dataclass(frozen=True)
class Sites:
    """Parabolas with this `gradient` at `eta`, and the negative second derivative `weights`."""

    eta: Floats
    gradient: Floats
    weights: Floats

    def around(self, eta: Floats) -> "Sites":
        """Write the same parabolas about `eta`."""
        return Sites(eta, self.gradient - self.weights * (eta - self.eta), self.weights)


@dataclass(frozen=True)
class Moments:
    """What the tilted laws say of the sites."""

    matched: Sites  # that would give η the tilted mean and variance
    loglikes: Floats  # the heights at which the given sites have the same mass as the likelihoods
    mismatch: Floats  # how far the tilted moments are from the normal's
    error: Floats  # of the rule, in those moments


@cache
def _rule(count: int) -> tuple[Floats, Floats]:
    """Return nodes for a standard normal variable, and their weights times 1, z and z²."""
    z, weights = roots_hermitenorm(count)
    if z[-1] > _WIDEST:  # Gauss and Hermite would spend most nodes where there is no mass
        z = np.linspace(-_WIDEST, _WIDEST, count)
        weights = np.exp(-z * z / 2)
    return z[:, None], weights / weights.sum() * z ** np.arange(3)[:, None]


class TiltedRule:
    """Quadrature with ``NODE_COUNTS[ranks[i]]`` nodes for row i, which is at least as `wanted`."""

    def __init__(self, response: Response, wanted: Ints) -> None:
        self.response, self.ranks = response, wanted.copy()
        self._blocks: list[tuple[Ints, int, Response]] = []
        counts = np.take(NODE_COUNTS, wanted)
        copied = counts.sum() <= _MOST_COPIED
        while count := counts.max():
            # Rows that need fewer nodes join in, while that costs less than a call of their own.
            spare = [np.sum(count - counts[counts >= least]) for least in NODE_COUNTS]
            rows = np.flatnonzero(counts >= NODE_COUNTS[np.argmax(np.less_equal(spare, _CALL))])
            self.ranks[rows], counts[rows] = NODE_COUNTS.index(count), 0
            copies = count if copied else 1
            for some in blocks(len(rows), copies, _BLOCK):
                part = response.take(np.tile(rows[some], copies))
                self._blocks.append((rows[some], count, part))

    def refined(self, moments: Moments, trigger: float) -> "TiltedRule":
        """Add nodes to the rows that need them, if an error is `trigger` times the tolerance."""
        # Far from the fixed point the integrand is harder than it will be.
        rough = moments.error > np.maximum(_TOLERANCE, moments.mismatch / 10)
        rough &= self.ranks < len(NODE_COUNTS) - 1
        if not (moments.error[rough] > trigger * _TOLERANCE).any():
            return self
        return TiltedRule(self.response, self.ranks + rough)

    def _tilt(
        self, sites: Sites, sd: Floats, others: Predictors, read: Callable[[RowDerivatives], Floats]
    ) -> Floats:
        """Return each row's log mass, and its tilted means of z, z², `read` and z × `read`."""
        found = np.empty((5, len(sd)))
        for rows, count, response in self._blocks:
            z, powers = _rule(count)
            shifts = z * sd[rows]
            loglikes, values = [], []
            held = [
                each if len(each) == 1 else np.resize(each[rows], response.n) for each in others
            ]
            for eta in (sites.eta[rows] + shifts).reshape(-1, response.n):
                derivatives = response.derivatives([eta, *held]).rows
                loglikes.append(derivatives.row_loglikes)
                values.append(read(derivatives))
            log_ratios = np.concatenate(loglikes).reshape(shifts.shape)
            log_ratios -= shifts * (sites.gradient[rows] - shifts * (sites.weights[rows] / 2))
            centre = np.fmax.reduce(log_ratios)
            ratios = np.exp(np.subtract(log_ratios, centre, out=log_ratios), out=log_ratios)
            weighted = np.concatenate(values).reshape(shifts.shape) * ratios
            if not np.isfinite(weighted.sum()):  # far out, a likelihood of 0 may overflow
                ratios[np.isnan(ratios)] = 0
                weighted[ratios == 0] = 0
            mass, *of_z = powers @ ratios
            means = np.vstack([of_z, powers[:2] @ weighted]) / mass
            found[:, rows] = centre + np.log(mass), *means
        return found

    def match(self, sites: Sites, sd: Floats, others: Predictors) -> Moments:
        """Tilt the normal laws with means `sites.eta` and standard deviations `sd`.

        `others` are the predictors after the first, which have no random effects.
        """
        loglikes, z, zz, score, z_score = self._tilt(sites, sd, others, lambda at: at.gradient)
        # Integration by parts turns 1/s₁ − 1/s₀ into the regression of the row's score on η. That
        # loses no digits for a tiny variance, and holds where s₀ is infinite.
        slopes = (z_score - z * score) / (zz - z * z)
        gradient, weights = score - slopes * z, -slopes / sd
        # At a link's edge, or a cliff that takes many nodes, the score jumps and moments do not.
        if (steep := (self.ranks >= _STEEP_FROM) | (self.response.edges is not None)).any():
            wide = steep & (sd**2 * np.abs(sites.weights).mean() > 1e-5)
            precision = 1 / (zz - z * z)
            gradient = np.where(wide, sites.gradient + precision * z / sd, gradient)
            weights = np.where(wide, sites.weights + (precision - 1) / sd**2, weights)
        # The same identities, where the rule breaks them, show its error.
        bends = sites.weights * sd
        error = np.abs(z - sd * (score - sites.gradient + bends * z))
        error += np.abs(zz - 1 - sd * (z_score - sites.gradient * z + bends * zz))
        mismatch = np.abs(z) + np.abs(zz - 1)
        return Moments(Sites(sites.eta, gradient, weights), loglikes, mismatch, error)

    def regress(
        self, sites: Sites, sd: Floats, others: Predictors, read: Callable[[RowDerivatives], Floats]
    ) -> tuple[Floats, Floats]:
        """Return the tilted mean of what `read` gives for each row, and its slope in η."""
        _, z, zz, mean, z_mean = self._tilt(sites, sd, others, read)
        return mean, (z_mean - z * mean) / ((zz - z * z) * sd)
