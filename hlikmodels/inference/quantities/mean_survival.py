"""The area under a parametric survival curve, up to a horizon or without one."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import expit

from hlikmodels._arrays import blocks
from hlikmodels._typing import Floats
from hlikmodels.inference.quantities.base import EXP, Predictor, Quantity, Transform
from hlikmodels.inference.quantities.linearised import Linearised
from hlikmodels.inference.quantities.parametric import Points
from hlikmodels.responses.censored_rows import CensoredRows, Expansion

_LOG_SPAN = 20.0  # of the times below a horizon that matter to an integral
_MOST_PANELS, _PANEL_NODES = 400, 6
_STEP = 1e-5


def integration(response: CensoredRows, horizons: Floats, scale: float) -> tuple[Floats, Floats]:
    """Return times, and their weights in the integral up to each horizon, by Gauss's rule.

    Its panels are no wider than the `scale`, in the time or in its logarithm, and hold no knot.
    """
    logged, knots = response.logged, response.knots
    ends = np.log(horizons) if logged else horizons
    first = min([ends.min(), *knots[:1]]) - _LOG_SPAN if logged else 0.0
    widest = min(scale, 2.0 if logged else np.inf)
    count = int(np.clip((ends.max() - first) / widest, 1, _MOST_PANELS))
    edges = np.union1d(
        np.linspace(first, ends.max(), count + 2), [*ends, *knots[knots < ends.max()]]
    )
    nodes, shares = np.polynomial.legendre.leggauss(_PANEL_NODES)
    halves = np.diff(edges)[:, None] / 2
    at, weights = (edges[:-1, None] + halves * (1 + nodes)).ravel(), (halves * shares).ravel()
    inside = at[:, None] < ends
    if logged:
        at, weights = np.exp(at), weights * np.exp(at)
    return at, weights[:, None] * inside


def least_scale(response: CensoredRows, values: Sequence[Floats]) -> float:
    """Return the shortest stretch of y over which the error of some row grows by 1."""
    knots = response.knots
    places = np.append(knots, (knots[1:] + knots[:-1]) / 2) if len(knots) else np.zeros(1)
    rates = [np.nanmax(response.rate_at(y, values).value, initial=0) for y in places[:, None]]
    return 1 / max(*rates, 1e-300)


def _areas(
    response: CensoredRows, values: list[Floats], horizons: Floats, power: int = 1
) -> tuple[Floats, Floats, Floats]:
    """Return each row's mean time alive, and dead, by each horizon; and the slopes of the first.

    With a `power`, time is raised to it.
    """
    at, weights = integration(response, horizons, least_scale(response, values))
    weights = weights * power * at[:, None] ** (power - 1)
    y, count = np.log(at) if response.logged else at, len(values[0])
    alive, dead = np.empty((2, count, len(horizons)))
    slopes = np.empty((len(values), count, len(horizons)))
    for rows in blocks(count, len(y), 1 << 15):
        z, moves = response.error_at(y, [each[rows, None] for each in values])
        logs, falls, *_ = response.law.log_sf(z)
        survival = np.exp(logs)
        falls = np.where(survival > 0, falls * survival, 0)
        alive[rows], dead[rows] = survival @ weights, -np.expm1(logs) @ weights
        for own, move in zip(slopes, moves, strict=True):
            own[rows] = (falls * move) @ weights
    return alive, dead, slopes


def restricted(response: CensoredRows, count: int, horizons: Floats) -> Quantity:
    """That of `count` rows, up to each horizon in turn; linearised in the logit of its share."""
    rows, tops = np.arange(count).repeat(len(horizons)), np.tile(horizons, count)

    def linearise(eta: Predictor) -> Linearised:
        values = Points(response, np.arange(count), eta).values
        alive, dead, slopes = _areas(response, values, horizons)
        by_logit = (slopes * (1 / alive + 1 / dead)).reshape(len(slopes), -1)
        return Points(response, rows, eta).function(np.log(alive / dead).ravel(), list(by_logit))

    share = Transform(lambda x: tops * expit(x), lambda x: tops * expit(x) * expit(-x))
    return Quantity(linearise, share, rows)


def unrestricted(response: CensoredRows, count: int) -> Quantity:
    """The mean time, linearised in its logarithm if that is modelled; inf under a heavy tail."""
    rows = np.arange(count)

    def linearise(eta: Predictor) -> Linearised:
        points = Points(response, rows, eta)
        return points.function(*(_log_mean if response.logged else _mean)(response, points.values))

    return Quantity(linearise, EXP if response.logged else None, rows)


def _mean(response: CensoredRows, values: list[Floats]) -> Expansion:
    y = response.outcome_at(np.array([response.law.mean]), values)
    rate = response.rate_at(y, values).value
    return Expansion(y, [-each / rate for each in response.error_at(y, values).slopes])


@np.errstate(all="ignore")
def variance(response: CensoredRows, values: list[Floats]) -> Floats:
    """Return that of the time, under a model of its logarithm."""
    first, second = (np.exp(_log_mean(response, values, power).value) for power in (1, 2))
    return np.where(np.isinf(second), np.inf, second - first**2)


def _log_mean(response: CensoredRows, values: list[Floats], power: int = 1) -> Expansion:
    """Beyond the last knot the error is straight in y, and the area has a closed form."""
    law, knots = response.law, response.knots
    y = knots[-1:] if len(knots) else np.zeros(1)
    (z, moves), (rate, stretches) = response.error_at(y, values), response.rate_at(y, values)

    def log_moment(z: Floats, rate: Floats) -> Floats:
        return power * (y - z / rate) + np.log(law.exponential_moment(power / rate))

    def tail(z: Floats, rate: Floats) -> Floats:
        whole = np.exp(log_moment(z, rate) + np.log(law.tilted_sf(power / rate, z)))
        return np.where(rate <= 0, np.inf, whole - np.exp(power * y + law.log_sf(z)[0]))

    value, by_error, by_rate = _differenced(tail if len(knots) else log_moment, z, rate)
    slopes = [by_error * a + by_rate * b for a, b in zip(moves, stretches, strict=True)]
    if not len(knots):
        return Expansion(value, [*slopes])
    alive, _, inner = _areas(response, values, np.exp(y), power)
    mean, pairs = value + alive[:, 0], zip(slopes, inner[:, :, 0], strict=True)
    return Expansion(np.log(mean), [(beyond + within) / mean for beyond, within in pairs])


def _differenced(
    function: Callable[[Floats, Floats], Floats], z: Floats, rate: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return a function and its two slopes, which incomplete integrals have in no closed form."""
    step = _STEP * rate
    by_error = (function(z + _STEP, rate) - function(z - _STEP, rate)) / (2 * _STEP)
    by_rate = (function(z, rate + step) - function(z, rate - step)) / (2 * step)
    return function(z, rate), by_error, by_rate
