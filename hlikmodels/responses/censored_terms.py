"""The log-probability of what is known about an error z, as its bounds shift and stretch.

A *shift* moves all bounds of a row equally. A *stretch* moves each by its own *lever*.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hlikmodels._typing import Floats, Ints
from hlikmodels.responses.tails import ErrorLaw, Jet


@dataclass(frozen=True)
class OneBound:
    """A log density or a log tail probability, with three derivatives in `shifts`."""

    shifts: Jet
    lever: Floats

    def stretch(self, order: int) -> Floats:
        """Differentiate ``shifts[order]`` along the levers."""
        return self.lever * self.shifts[order + 1]

    def second_stretch(self) -> Floats:
        """Differentiate the value twice along the levers."""
        return self.lever**2 * self.shifts[2]


class TwoBounds:
    """The same for log P, where P = F(z[1]) − F(z[0])."""

    def __init__(self, law: ErrorLaw, z: Floats, levers: Floats) -> None:
        value = log_between(law, z[0], z[1])
        density, slope, bend, _ = law.log_pdf(z)
        ratios = np.exp(density - value) * [[-1], [1]]
        slope, bend = np.where(ratios != 0, [slope, bend], 0)  # far out, 0 × overflow is 0
        # The first three derivatives of P in each bound, over P.
        self._slopes = ratios, ratios * slope, ratios * (slope**2 + bend)
        self._levers = levers
        a, b, c = (each.sum(axis=0) for each in self._slopes)
        self.shifts = value, a, b - a * a, c - 3 * a * b + 2 * a**3

    def stretch(self, order: int) -> Floats:
        _, first, second, _ = self.shifts
        a, b, c = ((self._levers * each).sum(axis=0) for each in self._slopes)
        return (a, b - first * a, c - 2 * first * b + (first**2 - second) * a)[order]

    def second_stretch(self) -> Floats:
        return (self._levers**2 * self._slopes[1]).sum(axis=0) - self.stretch(0) ** 2


Terms = OneBound | TwoBounds


def log_between(law: ErrorLaw, low: Floats, high: Floats) -> Floats:
    """Return log(F(high) − F(low)), from the tail in which the difference keeps its precision."""
    right = low > 0
    outer = np.where(right, law.log_sf(low)[0], law.log_cdf(high)[0])
    inner = np.where(right, law.log_sf(high)[0], law.log_cdf(low)[0])
    return outer + np.log(-np.expm1(inner - outer))


@dataclass(frozen=True)
class LikelihoodPart:
    """Rows whose likelihood has the same kind of factor, above the line or (`sign` −1) below it.

    `tail` expands the factor of rows with one of `ends`; those with two lie between them.
    """

    rows: Ints
    ends: list[Floats]
    tail: Callable[[Floats], Jet] | None
    sign: int

    def terms(self, law: ErrorLaw, z: list[Floats], levers: list[Floats]) -> Terms:
        if self.tail is None:
            return TwoBounds(law, np.array(z), np.array(levers))
        return OneBound(self.tail(z[0]), levers[0])
