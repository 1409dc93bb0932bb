"""A hazard h₀(t) exp η(t) as independent rows, whatever its baseline.

Each interval at risk becomes a few rows at times within it, and a last one at its end. The second
predictor of the former is their share of the cumulative baseline hazard, and that of the last is
log h₀. So a baseline is only a predictor that is not linear in its parameters.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.polynomial import chebyshev, legendre
from scipy.special import softmax

from hlikmodels._arrays import blocks
from hlikmodels._typing import Bools, Floats, Ints
from hlikmodels.engine.joint.parts import Partials

TIME_NODES = 13  # for each interval, if η changes with time
MOST_JUMPS = 200  # parameters of a Cox baseline
_LARGEST = 200.0  # of η, far in the tails of the effects, so that squares of hazards stay finite


@dataclass(frozen=True)
class HazardRows:
    """The log-likelihood is ``events · (η + w) − exposed · w · exp(η)``."""

    events: Floats
    exposed: Floats

    @classmethod
    def of(cls, failed: Bools, nodes: int) -> Self:
        last = np.arange(nodes + 1) == nodes
        return cls(np.outer(1.0 * failed, last).ravel(), np.tile(1.0 * ~last, len(failed)))

    def at(self, rows: slice, eta: Floats, further: Sequence[Floats]) -> Partials:
        events, second = self.events[rows, None], further[0][rows, None]
        risks = np.exp(np.minimum(eta, _LARGEST))
        risks *= -self.exposed[rows, None]
        losses = risks * second
        found = {
            (): lambda: events * (eta + second) + losses,
            (0,): lambda: events + losses,
            (1,): lambda: events + risks,
            (0, 0): lambda: losses,
            (0, 1): lambda: risks,
            (1, 1): lambda: None,
        }
        return lambda *order: found[order]()


def _intervals(rows: slice, width: int) -> slice:
    return slice(rows.start // width, rows.stop // width)


@dataclass(frozen=True, eq=False)
class SmoothBaseline:
    """log H₀ = F(log t) @ (γ, 1): a Weibull's or a spline's.

    The shares are Gauss and Legendre's, in √t, which tames a hazard that is infinite at 0. They are
    scaled to their known sum, so they are exact where η is constant.
    """

    places: Ints
    times: Floats  # for each interval, those of its rows
    heights: Floats  # F at those times, shape (intervals, rows of each, parameters + 1)
    rises: Floats  # its derivative in log t
    first: Floats  # F at the start of each interval
    delayed: Bools  # whether that is later than 0
    log_weights: Floats  # of the nodes, for an integral in log t
    failed: Bools

    @classmethod
    def over(
        cls,
        places: Ints,
        functions: Callable[[Floats], tuple[Floats, Floats]],
        ends: tuple[Floats, Floats],
        failed: Bools,
        nodes: int,
    ) -> Self:
        """Lay out the intervals with these `ends`; `functions` gives F and its derivative."""
        (start, stop), (points, weights) = ends, legendre.leggauss(nodes)
        roots = start[:, None] ** 0.5 + np.outer(stop**0.5 - start**0.5, (points + 1) / 2)
        times, delayed = np.column_stack([roots**2, stop]), start > 0
        first = functions(np.log(np.where(delayed, start, stop))[:, None])[0][:, 0]
        heights, rises = functions(np.log(times))
        return cls(places, times, heights, rises, first, delayed, np.log(weights / roots), failed)

    def _expanded(self, own: Floats, some: slice) -> tuple[Floats, ...]:
        """Return the values, the shares, the derivatives in log t, and H₀(start) / H₀(stop)."""
        own = np.append(own, 1.0)
        heights, rates = self.heights[some] @ own, self.rises[some] @ own
        # A spline's fit may fall where nobody fails; such a stretch gets no share.
        rates[:, -1] = np.where(self.failed[some], rates[:, -1], 1.0)
        rates[:, :-1] = np.where(rates[:, :-1] > 0, rates[:, :-1], 1e-100)
        logs = heights + np.log(rates)
        shares = softmax(logs[:, :-1] + self.log_weights[some], axis=1)
        before = self.delayed[some] * np.exp(self.first[some] @ own - heights[:, -1])
        totals = np.exp(heights[:, -1]) * np.where(before < 1, 1 - before, np.nan)
        at_end = logs[:, -1] - np.log(self.times[some, -1])
        return np.column_stack([shares * totals[:, None], at_end]), shares, rates, before

    def values(self, own: Floats) -> Floats:
        return self._expanded(own, slice(None))[0].ravel()

    def _logged(self, some: slice, shares: Floats, rates: Floats, before: Floats) -> list[Floats]:
        """Differentiate the logarithms of the rates, the shares, the totals and the last hazard."""
        heights, stretches = self.heights[some, :, :-1], self.rises[some, :, :-1] / rates[..., None]
        stretches[rates <= 1e-100] = 0
        logs = heights + stretches
        of_shares = logs[:, :-1] - shares[:, None] @ logs[:, :-1]
        lost = before[:, None]
        of_totals = (heights[:, -1] - lost * self.first[some, :-1]) / (1 - lost)
        return [stretches, of_shares, of_totals[:, None], logs[:, -1:]]

    def slopes(self, own: Floats, rows: slice) -> Floats:
        some = _intervals(rows, self.times.shape[1])
        values, *rest = self._expanded(own, some)
        _, of_shares, of_totals, at_end = self._logged(some, *rest)
        found = np.hstack([values[:, :-1, None] * (of_shares + of_totals), at_end])
        return found.reshape(values.size, len(own))

    def bend(self, own: Floats, weights: Floats) -> Floats:
        def gram(X: Floats, factors: Floats) -> Floats:
            flat = X.reshape(factors.size, len(own))
            return flat.T @ (factors.reshape(-1, 1) * flat)

        values, shares, rates, before = self._expanded(own, slice(None))
        stretches, of_shares, of_totals, _ = self._logged(slice(None), shares, rates, before)
        weights = weights.reshape(values.shape)
        pulls = (weights * values)[:, :-1]
        total = pulls.sum(axis=1)
        spread, gained = total[:, None] * shares, (self.heights[:, -1] - self.first)[:, :-1]
        return (
            gram(of_shares + of_totals, pulls)
            - gram(of_shares, spread)
            - gram(stretches, np.column_stack([pulls - spread, weights[:, -1]]))
            - gram(gained, total * before / (1 - before) ** 2)
        )


@dataclass(frozen=True, eq=False)
class Jumps:
    """Where a Cox baseline jumps, by stratum and then time, and Breslow's estimates of how far.

    Each of the `groups` has a parameter, the logarithm of a factor on those `sizes`. With many
    times, neighbours share one.
    """

    strata: Ints
    times: Floats
    sizes: Floats
    deaths: Ints
    groups: Ints

    @classmethod
    def of(cls, ends: tuple[Floats, Floats], failed: Bools, strata: Ints, risks: Floats) -> Self:
        pairs = np.column_stack([strata, ends[1]])[failed]
        found, deaths = np.unique(pairs, axis=0, return_counts=True)
        own, times, totals = found[:, 0].astype(int), found[:, 1], np.zeros(len(found))
        for stratum in np.unique(own):
            rows, at = strata == stratum, own == stratum
            for sign, end in zip((-1, 1), ends, strict=True):
                order = np.argsort(end[rows])
                later = np.append(risks[rows][order][::-1].cumsum()[::-1], 0)
                totals[at] += sign * later[end[rows][order].searchsorted(times[at])]
        steps = np.arange(len(times))
        if len(times) > MOST_JUMPS:
            steps = steps * MOST_JUMPS // len(times)
        groups = np.append(0, (np.diff(steps) + np.diff(own) > 0).cumsum())
        return cls(own, times, deaths / totals, deaths, groups)

    @property
    def count(self) -> int:
        return int(self.groups[-1]) + 1

    @property
    def constant(self) -> float:
        """What takes the full likelihood to the scale of Breslow's partial one."""
        return float(self.deaths @ (1 - np.log(self.deaths)))

    def after(self, strata: Ints, times: Floats) -> Ints:
        """Return the position of the first jump of each stratum that is later than each time."""
        found = np.zeros(len(times), int)
        for stratum in np.unique(strata):
            low, high = self.strata.searchsorted([stratum, stratum + 1])
            rows = strata == stratum
            found[rows] = low + self.times[low:high].searchsorted(times[rows], "right")
        return found


@dataclass(frozen=True, eq=False)
class StepBaseline:
    """A baseline of `Jumps`.

    exp η(t) is interpolated between an interval's first jump and its last by a polynomial through
    Chebyshev's points. So the rows do not grow in number with the event times.
    """

    places: Ints
    times: Floats
    shares: Floats  # each row's, of each group's jumps; 0 for the last row of an interval
    events: Ints  # the rows that are events,
    event_groups: Ints  # the groups of their jumps,
    event_logs: Floats  # and the logarithms of Breslow's estimates of those

    @classmethod
    def over(
        cls,
        places: Ints,
        jumps: Jumps,
        ends: tuple[Floats, Floats],
        failed: Bools,
        strata: Ints,
        nodes: int,
    ) -> Self:
        low, high = (jumps.after(strata, each) for each in ends)
        first, last = (
            np.where(high > low, jumps.times.take(each, mode="clip"), ends[1])
            for each in (low, high - 1)
        )
        points = chebyshev.chebpts2(nodes) if nodes > 1 else np.ones(1)
        times = np.column_stack([first[:, None] + np.outer(last - first, points + 1) / 2, ends[1]])
        to_nodes = np.linalg.inv(chebyshev.chebvander(points, nodes - 1)).T
        shares, every = np.zeros((len(low), nodes + 1, jumps.count)), np.arange(len(jumps.times))
        firsts, widths = jumps.groups.searchsorted(np.arange(jumps.count)), last - first
        for some in blocks(len(low), len(every) * nodes, 1 << 20):
            sizes = jumps.sizes * ((every >= low[some, None]) & (every < high[some, None]))
            along = (jumps.times - first[some, None]) / np.where(widths, widths, 1)[some, None]
            powers = chebyshev.chebvander(2 * along.clip(0, 1) - 1, nodes - 1).transpose(2, 0, 1)
            moments = np.add.reduceat(powers * sizes, firsts, axis=2)
            shares[some, :-1] = to_nodes @ moments.swapaxes(0, 1)
        own, events = high[failed] - 1, (np.flatnonzero(failed) + 1) * (nodes + 1) - 1
        flat = shares.reshape(-1, jumps.count)
        return cls(places, times, flat, events, jumps.groups[own], np.log(jumps.sizes[own]))

    def values(self, own: Floats) -> Floats:
        found = self.shares @ np.exp(own)
        found[self.events] = self.event_logs + own[self.event_groups]
        return found

    def slopes(self, own: Floats, rows: slice) -> Floats:
        found = self.shares[rows] * np.exp(own)
        some = slice(*self.events.searchsorted([rows.start, rows.stop]))
        found[self.events[some] - rows.start, self.event_groups[some]] = 1
        return found

    def bend(self, own: Floats, weights: Floats) -> Floats:
        return np.diag(weights @ self.shares * np.exp(own))
