"""Royston and Parmar's models: a transform of survival is a spline in the logarithm of time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Self

import numpy as np

from hlikmodels._typing import Floats, Ints
from hlikmodels.responses.base import Derivatives, Predictors
from hlikmodels.responses.censored import Censored
from hlikmodels.responses.censored_basis import TimeFunctions
from hlikmodels.responses.censored_rows import CensoredRows, Expansion
from hlikmodels.responses.censored_terms import OneBound, TwoBounds
from hlikmodels.responses.rows import ByPartials

# Where the hazard is negative a row gains from its time at risk, and could gain without limit.
_MOST_GAIN = 1.0
_LOG_DERIVATIVES = (0.0, 1.0, -1.0, 2.0)  # of log x, at x = 1


@dataclass(frozen=True)
class SplineCensored(CensoredRows):
    """The error is z = η + Σ γₖ fₖ(y), for a log time y and the `functions` f.

    Each γ is a predictor, so a covariate that enters one has an effect that changes with time.
    z is the log cumulative hazard if the law is the extreme-value one, and the log odds of failure
    if it is logistic.
    """

    functions: TimeFunctions = field(kw_only=True)
    names: tuple[str, ...] = field(kw_only=True)  # of the γ. The baseline's slopes come first
    lowered: tuple[float, ...] = field(default=(), kw_only=True)  # each function, by `recentred`

    hazard = logged = unitless = linear_scales = True

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self).update(predictors=("location", *self.names), knots=self.functions.knots)

    def error_at(self, y: Floats, predictors: Predictors) -> Expansion:
        values = self.functions(y)
        return Expansion(predictors[0] + _combined(predictors[1:], values), [1.0, *values])

    def rate_at(self, y: Floats, predictors: Predictors) -> Expansion:
        slopes = self.functions.slopes(y)
        return Expansion(_combined(predictors[1:], slopes), [0.0, *slopes])

    def outcome_at(self, z: Floats, predictors: Predictors) -> Floats:
        return self.functions.first_reach(predictors[1:], z - predictors[0])

    @cached_property
    def values(self) -> list[Floats]:
        """The functions at the ends of each of the `parts`, shape (functions, [ends,] rows)."""
        found = ([self.functions(y) for y in part.ends] for part in self.parts)
        return [ends[0] if len(ends) == 1 else np.stack(ends, axis=1) for ends in found]

    @cached_property
    def event_slopes(self) -> tuple[Ints, Floats]:
        """The rows of the exact times that count, and the functions' slopes at them."""
        rows = np.flatnonzero(self.exact & self._informative)
        return rows, self.functions.slopes(self.lower[rows])

    def derivatives(self, predictors: Predictors) -> "SplineDerivatives":
        return SplineDerivatives(self, predictors)

    def start(self, X: Floats, offset: Floats | float) -> tuple[Floats, Sequence[float]]:
        # A straight line is a location-scale model, whose time is measured from where it is 0.
        count = len(self.knots) - 1
        origin = self.knots[0] - self.functions.heights[:count, 0].sum()
        lower, upper, entry = (
            None if y is None else y - origin for y in (self.lower, self.upper, self.entry)
        )
        straight = Censored(self.law, lower, upper, entry, self.weights, hazard=True)  # type: ignore[arg-type]
        beta, [log_scale] = straight.start(X, offset)
        return beta, [np.exp(-log_scale)] * count + [0.0] * (len(self.names) - count)

    def recentred(self, at: Derivatives, scales: Predictors) -> Self:
        sums = [at.rows.partial(0, k).sum() for k in range(len(self.predictors))]
        means = np.divide(sums[1:], sums[0])
        return replace(self, functions=self.functions.lowered(means), lowered=tuple(means))

    def drift(self, scales: Predictors) -> tuple[Floats, Predictors]:
        slopes = np.array(self.lowered)[:, None]
        return _combined(scales, slopes), list(slopes)


def _combined(coefficients: Predictors, functions: Floats) -> Floats:
    """Sum some `functions`, whose last axis is the rows', each times its coefficient."""
    if all(each.shape == (1,) for each in coefficients):
        return np.tensordot(np.ravel(coefficients), functions, 1)
    return reduce(np.add, map(np.multiply, coefficients, functions))


def _at(predictors: Predictors, rows: Ints) -> list[Floats]:
    return [each if len(each) == 1 else each[rows] for each in predictors]


class SplineDerivatives(ByPartials):
    """z is linear in the predictors, and so is its slope in y, whose logarithm an event adds."""

    def __init__(self, response: SplineCensored, predictors: Predictors) -> None:
        self.response, (eta, *scales) = response, predictors
        self._terms: list[OneBound | TwoBounds] = []
        for part, values in zip(response.parts, response.values, strict=True):
            z = eta.take(part.rows) + _combined(_at(scales, part.rows), values)
            tail = part.tail
            self._terms.append(TwoBounds(response.law, z) if tail is None else OneBound(tail(z)))
        self._events, slopes = response.event_slopes
        self._rates = _combined(_at(scales, self._events), slopes)
        super().__init__()

    @cached_property
    def _stretches(self) -> Floats:
        """How the log of each event's rate moves with each γ."""
        return self.response.event_slopes[1] / self._rates

    def _summed(self, by_part: Iterator[Floats], of_rates: Floats | None) -> Floats:
        total = np.zeros(self.response.n)
        for part, values in zip(self.response.parts, by_part, strict=True):
            if part.sign > 0:  # these parts share no row, and come first
                total[part.rows] = values
            else:
                total[part.rows] -= values
        if of_rates is not None:
            total[self._events] += of_rates
        return total

    def _loglikes(self) -> Floats:
        response = self.response
        total = self._summed((terms.along([]) for terms in self._terms), None)
        if response.entry is not None:
            total[(total > _MOST_GAIN) & response.survived] = np.nan
        total[self._events] += np.log(np.where(self._rates > 0, self._rates, np.nan))
        return response.weighted(total + response.jacobians)

    def partial(self, *order: int) -> Floats:
        if not order:
            return self._loglikes()
        pairs = zip(self._terms, self.response.values, strict=True)
        by_part = (terms.along([f[k - 1] if k else 1.0 for k in order]) for terms, f in pairs)
        of_rates = None
        if all(order):
            stretches = [self._stretches[k - 1] for k in order]
            of_rates = _LOG_DERIVATIVES[len(order)] * reduce(np.multiply, stretches)
        return self.response.weighted(self._summed(by_part, of_rates))

    def thirds(self, depth: int) -> Callable[[Predictors, slice], Floats]:
        if depth == 1:
            return super().thirds(depth)

        def along(moves: Predictors, rows: slice) -> Floats:
            assert rows == slice(None)  # only mean predictors are taken a block at a time
            eta, *scales = moves
            parts = zip(self._terms, self.response.parts, self.response.values, strict=True)
            by_part = (
                terms.along([eta[part.rows] + _combined(_at(scales, part.rows), values)] * 3)
                for terms, part, values in parts
            )
            stretch = _combined(_at(scales, self._events), self._stretches)
            total = self._summed(by_part, 2 * stretch * stretch * stretch)
            return -self.response.weighted(total).sum()

        return along
