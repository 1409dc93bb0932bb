"""Residuals of a parametric survival model. They are those of one row, before its case weight."""

from dataclasses import replace

import numpy as np

from hlikmodels._typing import Floats
from hlikmodels.responses.censored import Censored
from hlikmodels.responses.censored_terms import log_between

KINDS = ("response", "standardized", "deviance", "working", "cox_snell", "martingale")


class Residuals:
    """Each of `KINDS`, as a property."""

    def __init__(self, response: Censored, eta: Floats, ancillary: Floats) -> None:
        self.data = data = replace(response, weights=None)
        self.eta, self.ancillary, self.law = eta, ancillary, response.law
        self.scale = np.exp(data.log_scales(ancillary))
        self.between = np.isfinite(data.lower) & np.isfinite(data.upper) & ~data.exact
        self.width = np.where(self.between, data.upper - data.lower, 0) / self.scale
        self.best = self.law.likeliest(self.width)
        # An interval stands for the location that makes it most likely.
        self.y = np.where(self.between, data.lower - self.scale * self.best, data.typical)

    def _z(self, y: Floats) -> Floats:
        return self.data.standardise(y, self.eta, self.scale)

    def _hazard_by(self, y: Floats) -> Floats:
        return np.where(y == -np.inf, 0, -self.law.log_sf(self._z(y))[0])

    @property
    def standardized(self) -> Floats:
        return self._z(self.y)

    @property
    def response(self) -> Floats:
        fitted = -self.scale * self.eta if self.data.hazard else self.eta
        return np.exp(self.y) - np.exp(fitted) if self.data.logged else self.y - fitted

    @property
    def working(self) -> Floats:
        derivatives = self.data.at(self.eta, self.ancillary)
        return derivatives.gradient / derivatives.weights

    @property
    def deviance(self) -> Floats:
        data, law = self.data, self.law
        if data.entry is not None:
            raise ValueError(
                "With delayed entry a row has no saturated fit to measure a deviance from. Use "
                "kind='martingale'."
            )
        derivatives = data.at(self.eta, self.ancillary)
        top = data.exact * (law.log_pdf(np.zeros(1))[0] - np.log(self.scale) + data.jacobians)
        top = np.where(self.between, log_between(law, self.best, self.best + self.width), top)
        values = np.sign(derivatives.gradient) * np.sqrt(
            2 * np.maximum(top - derivatives.row_loglikes, 0)
        )
        return np.where(np.isinf(self.eta), 0, values)

    @property
    def cox_snell(self) -> Floats:
        data = self.data
        entry = np.full(data.n, -np.inf) if data.entry is None else data.entry
        reached = self._hazard_by(np.maximum(data.lower, entry))
        # The cumulative hazard at failure is exponential, here confined to an interval.
        gap = self._hazard_by(data.upper) - reached
        inside = np.where(np.isinf(gap), 1, 1 - gap / np.expm1(gap))
        uncertain = np.isfinite(data.upper) & (gap > 0)
        return reached - self._hazard_by(entry) + np.where(uncertain, inside, 0)

    @property
    def martingale(self) -> Floats:
        return np.isfinite(self.data.upper) - self.cox_snell
