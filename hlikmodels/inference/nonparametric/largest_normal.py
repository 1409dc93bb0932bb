"""The law of the largest of a few correlated normal variables, as the MaxCombo test needs."""

from functools import cache

import numpy as np
from scipy.special import chdtrc, ndtr, ndtri

from hlikmodels._typing import Floats

MOST_VARIABLES = 10


class LargestNormal:
    """The largest of some standard normal variables or, for two `sides`, of their absolute values.

    The variables are a radius times fixed functions of a direction. The radius is integrated
    exactly and the direction on a lattice, so the `correlation` may be singular, and far tails keep
    digits.
    """

    def __init__(self, correlation: Floats, sides: int) -> None:
        values, vectors = np.linalg.eigh(correlation)
        self.rank = max(int(np.sum(values > 1e-7)), 3)
        root = (vectors * np.sqrt(np.maximum(values, 0)))[:, ::-1][:, : self.rank]
        along = root @ _directions(self.rank)[: root.shape[1]]
        # Each direction stands for its opposite too.
        high, low = along.max(axis=0), -along.min(axis=0)
        self.reach = np.maximum(high, low) if sides == 2 else np.r_[high, low]
        self.count, self.sides = len(correlation), sides

    def tail(self, z: float) -> float:
        """The chance that the largest exceeds `z`."""
        reach = self.reach[self.reach > 0 if z >= 0 else self.reach < 0]
        beyond = self._radius_tail(z / reach).sum() / len(self.reach)
        one = self.sides * ndtr(-z)
        return float(np.clip(beyond if z >= 0 else 1 - beyond, one, min(self.count * one, 1)))

    def _radius_tail(self, radius: Floats) -> Floats:
        if self.rank > 3:
            return chdtrc(self.rank, radius**2)
        return 2 * ndtr(-radius) + np.sqrt(2 / np.pi) * radius * np.exp(-(radius**2) / 2)


@cache
def _directions(rank: int) -> Floats:
    """Spread unit vectors evenly: a golden spiral in three dimensions, and else Sobol's points."""
    if rank == 3:
        steps = np.arange(6765) + 0.5
        height, turn = steps / len(steps), steps * np.pi * (1 + np.sqrt(5))
        return np.vstack([height, np.sqrt(1 - height**2) * [np.cos(turn), np.sin(turn)]])
    from scipy.stats import qmc  # slow to import, and the usual weights never need it

    points = ndtri(qmc.Sobol(rank, rng=0).random_base2(16).T)
    return points / np.linalg.norm(points, axis=0)
