"""Times, survival and hazards of a location-scale model."""

from dataclasses import dataclass

import numpy as np

from hlikmodels._typing import Floats
from hlikmodels.inference.quantities.base import AnyPredictor, OverPoints
from hlikmodels.inference.quantities.linearised import Linearised
from hlikmodels.inference.quantities.predictor import PredictionModel
from hlikmodels.responses.censored import Censored


@dataclass(frozen=True)
class _LocationScale(OverPoints[PredictionModel]):
    response: Censored

    def _predictors(self, eta: AnyPredictor) -> tuple[Linearised, Linearised]:
        """Return η and log σ at each point."""
        location = eta.relative.take(self.rows)
        if self.response.scale:
            return location, Linearised(np.full(len(self.rows), np.log(self.response.scale)))
        return location, eta.parameters.take(eta.cases.X.shape[1] + eta.cases.strata[self.rows])


def _of_both(
    value: Floats, predictors: tuple[Linearised, Linearised], *slopes: Floats | float
) -> Linearised:
    """Return a function of η and log σ, which has no error where separation makes η infinite."""
    known = np.where(np.isfinite(predictors[0].value), 1, np.nan)
    return Linearised.function(value, predictors, [known * each for each in slopes])


class Time(_LocationScale):
    """The time whose standardised error is `at`: a quantile, if `at` is one of the error's."""

    def linearise(self, eta: AnyPredictor) -> Linearised:
        location, log_scale = predictors = self._predictors(eta)
        scale = np.exp(log_scale.value)
        if self.response.hazard:
            y = scale * (self.at - location.value)
            return _of_both(y, predictors, -scale, y)
        return _of_both(location.value + scale * self.at, predictors, 1.0, scale * self.at)

    def transform(self, values: Floats) -> Floats:
        return np.exp(values) if self.response.logged else values

    def slopes(self, values: Floats) -> Floats | None:
        return np.exp(values) if self.response.logged else None


class ParametricSurvival(_LocationScale):
    """The probability of surviving the time `at`, linearised in the standardised error."""

    def linearise(self, eta: AnyPredictor) -> Linearised:
        response = self.response
        location, log_scale = predictors = self._predictors(eta)
        started = (self.at > 0) | (not response.logged)
        y = np.log(np.where(started, self.at, 1)) if response.logged else self.at
        scale = np.exp(log_scale.value)
        z = response.standardise(y, location.value, scale)
        slopes = (1.0, -y / scale) if response.hazard else (-1 / scale, -z)
        return _of_both(np.where(started | np.isnan(z), z, -np.inf), predictors, *slopes)

    def transform(self, values: Floats) -> Floats:
        return np.exp(self.response.law.log_sf(values)[0])

    def slopes(self, values: Floats) -> Floats:
        log_survival, slopes, *_ = self.response.law.log_sf(values)
        return slopes * np.exp(log_survival)

    def beside(self, eta: AnyPredictor, values: Floats) -> dict[str, Floats]:
        log_survival, slopes, *_ = self.response.law.log_sf(values)
        scale = np.exp(self._predictors(eta)[1].value)
        hazard = -slopes / scale / (self.at if self.response.logged else 1)
        return {"hazard": hazard, "cumulative_hazard": 0.0 - log_survival}
