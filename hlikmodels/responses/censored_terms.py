"""The log-probability of what is known about an error z, as its bounds shift and stretch.

A *shift* moves all bounds of a row equally. A *stretch* moves each by its own *lever*.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from hlikmodels._typing import Floats, Ints
from hlikmodels.responses.tails import ErrorLaw, Jet


@dataclass(frozen=True)
class OneBound:
    """A log density or a log tail probability, with three derivatives in `shifts`."""

    shifts: Jet
    lever: Floats | float = 1.0

    def derivative(self, shifts: int, stretches: int) -> Floats:
        """Differentiate so many times in a shift, and so many along the levers, which stay."""
        return reduce(np.multiply, [self.lever] * stretches, self.shifts[shifts + stretches])

    def along(self, moves: Sequence[Floats | float]) -> Floats:
        """Differentiate once along each of `moves`, which say how far the bound goes."""
        return reduce(np.multiply, moves, self.shifts[len(moves)])


class TwoBounds:
    """The same for log P, where P = F(z[1]) − F(z[0])."""

    def __init__(self, law: ErrorLaw, z: Floats, levers: Floats | float = 1.0) -> None:
        self._value = value = log_between(law, z[0], z[1])
        density, slope, bend, _ = law.log_pdf(z)
        ratios = np.exp(density - value) * [[-1], [1]]
        slope, bend = np.where(ratios != 0, [slope, bend], 0)  # far out, 0 × overflow is 0
        # The first three derivatives of P in each bound, over P.
        self._slopes = ratios, ratios * slope, ratios * (slope**2 + bend)
        self._levers = levers

    def derivative(self, shifts: int, stretches: int) -> Floats:
        return self.along([1.0] * shifts + [self._levers] * stretches)

    def along(self, moves: Sequence[Floats | float]) -> Floats:
        """Differentiate once along each of `moves`, which say how far the two bounds go."""

        def of_p(*steps: Floats | float) -> Floats:
            return reduce(np.multiply, steps, self._slopes[len(steps) - 1]).sum(axis=0)

        match moves:
            case [a]:
                return of_p(a)
            case [a, b]:
                return of_p(a, b) - of_p(a) * of_p(b)
            case [a, b, c]:
                x, y, z = of_p(a), of_p(b), of_p(c)
                pairs = x * of_p(b, c) + y * of_p(a, c) + z * of_p(a, b)
                return of_p(a, b, c) - pairs + 2 * x * y * z
        return self._value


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
