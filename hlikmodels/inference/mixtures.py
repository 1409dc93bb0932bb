"""Moments and quantiles of weighted mixtures."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from hlikmodels._typing import Floats, Ints


@dataclass(frozen=True)
class Mixture:
    """For each column, a mixture of normal laws with a row of `means` and `sds` for each weight."""

    weights: Floats
    means: Floats
    sds: Floats

    @classmethod
    def of(cls, parts: Iterable[tuple[float, Floats, Floats | float]]) -> "Mixture":
        """Gather each law's weight, means and standard deviations."""
        weights, means, sds = zip(*parts, strict=True)
        return cls(np.array(weights), np.array(means), np.array(sds))

    @property
    def mean(self) -> Floats:
        first = self.means[0]  # from which equal means give exactly that mean
        return first + self.weights @ (self.means - first)

    @property
    def sd(self) -> Floats:
        return np.sqrt(self.weights @ (self.sds**2 + (self.means - self.mean) ** 2))

    def quantile(self, level: float) -> Floats:
        """Solve by Newton's method, inside a bracket that closes."""
        ends, scale = self.means + ndtri(level) * self.sds, self.sd
        low, high, x = ends.min(axis=0), ends.max(axis=0), self.weights @ ends
        sds = np.maximum(self.sds, 1e-9 * scale + 1e-100)
        for _ in range(100):
            z = (x - self.means) / sds
            excess = self.weights @ ndtr(z) - level
            low, high = np.where(excess < 0, x, low), np.where(excess > 0, x, high)
            density = self.weights @ (np.exp(-z * z / 2) / sds) / np.sqrt(2 * np.pi)
            newton = x - excess / (density + 1e-100)
            x, before = np.where((low <= newton) & (newton <= high), newton, (low + high) / 2), x
            if not (np.abs(x - before) > 1e-6 * scale).any():
                break
        return x

    def limits(self, alpha: float) -> dict[str, Floats]:
        """Return the ``lower`` and ``upper`` ends of equal-tailed intervals."""
        return {"lower": self.quantile(alpha / 2), "upper": self.quantile(1 - alpha / 2)}


def probability_limits(mixture: Mixture, alpha: float, of_failure: bool) -> tuple[Floats, Floats]:
    """Return equal-tailed limits for probabilities of survival, or `of_failure`.

    Each law is taken to be normal in the logarithm of the cumulative hazard.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        hazards = -np.log1p(-mixture.means) if of_failure else -np.log(mixture.means)
    hazards = np.clip(hazards, 1e-300, 700)
    sds = np.minimum(mixture.sds / (hazards * np.exp(-hazards)), 100)
    ends = Mixture(mixture.weights, np.log(hazards), sds).limits(alpha)
    low, high = (np.exp(np.minimum(end, 700)) for end in ends.values())
    limits = -np.expm1([-low, -high]) if of_failure else np.exp([-high, -low])
    lower, upper = np.where(mixture.sd == 0, mixture.mean, limits)
    return lower, upper


def smoothed(values: Floats, weights: Floats) -> Mixture:
    """Blur the rows of `values`, points of a lattice, while keeping their mean and variance."""
    points = Mixture(weights, values, np.zeros(1))
    return Mixture(weights, 0.8 * values + 0.2 * points.mean, 0.6 * points.sd[None])


def thin(weights: Floats, most: int) -> tuple[Ints, Floats]:
    """Choose at most so many positions, and weights with which they stand for all.

    The heavy ones keep their weights, and the light ones are sampled systematically.
    """
    if len(weights) <= most:
        return np.arange(len(weights)), weights
    descending = np.sort(weights)[::-1]
    shares = np.cumsum(descending[::-1])[::-1][:most] / (most - np.arange(most))
    share = shares[np.argmax(descending[:most] <= shares)]
    marks = np.floor(np.cumsum(np.where(weights > share, 0, weights)) / share + 0.5)
    kept = np.flatnonzero((weights > share) | (np.diff(marks, prepend=0) > 0))
    new = np.maximum(weights[kept], share)
    return kept, new / new.sum()


def lattice_quantiles(values: Floats, weights: Floats, levels: Floats) -> Floats:
    """Return quantiles of a smooth density that is known on a grid of few distinct `values`."""
    from scipy.interpolate import CubicSpline, PchipInterpolator

    grid, places = np.unique(values, return_inverse=True)
    masses = np.bincount(places, weights)
    grid, masses = grid[masses > 1e-12], masses[masses > 1e-12]
    steps = np.arange(len(grid))
    fine = np.linspace(0, steps[-1], 50 * len(grid))
    density = np.exp(CubicSpline(steps, np.log(masses))(fine))
    found = np.interp(levels, (np.cumsum(density) - density / 2) / density.sum(), fine)
    return PchipInterpolator(steps, grid)(found)
