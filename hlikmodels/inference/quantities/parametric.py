"""Times, survival and hazards of a parametric model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hlikmodels._typing import Floats, Ints
from hlikmodels.inference.quantities.base import EXP, Predictor, Quantity, Transform
from hlikmodels.inference.quantities.linearised import Linearised
from hlikmodels.responses.censored_rows import CensoredRows, Expansion


def predictors_of(response: CensoredRows, eta: Predictor) -> list[Linearised]:
    """Return η and each further predictor, in each of the cases.

    Their `scale` has the designs of all the further predictors, side by side.
    """
    found, given, blocks = [eta.relative], eta.cases.scale, eta.model.fit.parameters.blocks
    for name in response.predictors[1:]:
        block = blocks.get(name, slice(0, 0))
        if given is None:
            found.append(eta.parameters.take(block.start + eta.cases.strata))
        else:
            first = given.block.start or 0
            own = given.X[:, block.start - first : block.stop - first]
            found.append(eta.further(replace(given, block=block, X=own)))
    return found


class Points:
    """The predictors at some `rows` of the cases, which may repeat."""

    def __init__(self, response: CensoredRows, rows: Ints, eta: Predictor) -> None:
        self._predictors = [each.take(rows) for each in predictors_of(response, eta)]
        self.values = [each.value for each in self._predictors]

    def function(self, value: Floats, slopes: Sequence[Floats | float]) -> Linearised:
        """Return a function of them, which has no error where separation makes η infinite."""
        known = np.where(np.isfinite(self.values[0]), 1, np.nan)
        return Linearised.function(value, self._predictors, [known * each for each in slopes])


def _on_scale(response: CensoredRows, at: Floats) -> tuple[Floats, Floats]:
    """Return a finite y for each time, and whether any failure can have come by then."""
    started = (at > 0) | (not response.logged)
    return np.log(np.where(started, at, 1)) if response.logged else at, started


def time(response: CensoredRows, rows: Ints, z: Floats) -> Quantity:
    """The time whose standardised error is `z`: a quantile, if `z` is one of the error's."""

    def linearise(eta: Predictor) -> Linearised:
        points = Points(response, rows, eta)
        y = response.outcome_at(z, points.values)
        finite = np.where(np.isfinite(y), y, np.nan)
        rate = response.rate_at(finite, points.values).value
        slopes = response.error_at(finite, points.values).slopes
        return points.function(y, [-each / rate for each in slopes])

    return Quantity(linearise, EXP if response.logged else None, rows)


def survival(response: CensoredRows, rows: Ints, at: Floats) -> Quantity:
    """The probability of surviving the time `at`, linearised in the standardised error."""

    def linearise(eta: Predictor) -> Linearised:
        points, (y, started) = Points(response, rows, eta), _on_scale(response, at)
        z, slopes = response.error_at(y, points.values)
        return points.function(np.where(started | np.isnan(z), z, -np.inf), slopes)

    def slope(z: Floats) -> Floats:
        log_survival, slopes, *_ = response.law.log_sf(z)
        return slopes * np.exp(log_survival)

    def hazards(eta: Predictor, z: Floats) -> dict[str, Floats]:
        log_survival, slopes, *_ = response.law.log_sf(z)
        values = Points(response, rows, eta.model.at(eta.cases)).values
        rate = response.rate_at(_on_scale(response, at)[0], values).value
        hazard = -slopes * rate / (at if response.logged else 1)
        return {"hazard": hazard, "cumulative_hazard": 0.0 - log_survival}

    transform = Transform(lambda z: np.exp(response.law.log_sf(z)[0]), slope)
    return Quantity(linearise, transform, rows, hazards)


def _log_hazard(response: CensoredRows, at: Floats, values: list[Floats]) -> Expansion:
    """It is NaN where the hazard would be negative, and before time begins."""
    y, started = _on_scale(response, at)
    (z, moves), (rate, stretches) = response.error_at(y, values), response.rate_at(y, values)
    _, first, second, _ = response.law.log_sf(z)
    rate = np.where(started & (rate > 0), rate, np.nan)
    slopes = [second / first * a + b / rate for a, b in zip(moves, stretches, strict=True)]
    return Expansion(np.log(-first * rate) - y * response.logged, [*slopes])


def hazard(response: CensoredRows, rows: Ints, at: Floats) -> Quantity:
    """The hazard at each time, linearised in its logarithm."""

    def linearise(eta: Predictor) -> Linearised:
        points = Points(response, rows, eta)
        return points.function(*_log_hazard(response, at, points.values))

    return Quantity(linearise, EXP, rows)


def hazard_ratio(response: CensoredRows, rows: Ints, references: Ints, at: Floats) -> Quantity:
    """The hazard of some `rows` over that of their `references`."""

    def linearise(eta: Predictor) -> Linearised:
        own, other = (hazard(response, x, at).linearise(eta) for x in (rows, references))
        return own - other

    return Quantity(linearise, EXP, np.array([rows, references]))
