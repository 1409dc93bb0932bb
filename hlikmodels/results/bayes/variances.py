"""The posterior of the variances and the dispersion."""

import re
from functools import cached_property

import numpy as np
import pandas as pd

from hlikmodels._arguments import check_level
from hlikmodels._typing import Floats
from hlikmodels.inference.mixtures import Mixture, lattice_quantiles, spread_lattice
from hlikmodels.results.bayes.base import PosteriorBase


class PosteriorVariances(PosteriorBase):
    """The layer of `PosteriorResults` for the parameters after the coefficients."""

    @property
    def variance_components(self) -> pd.DataFrame:
        """The posterior mean, ``estimate``, and standard deviation, ``se``, of each component."""
        return self._moments().iloc[self._posterior.model.ancillary_size :]

    def variance_intervals(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return ``estimate, median, lower, upper`` for dispersion, variances and correlations."""
        check_level(alpha)
        moments = self._moments(correlations=True)
        quantiles = self._quantiles(np.array([0.5, alpha / 2, 1 - alpha / 2]))
        table = pd.DataFrame(quantiles.T, moments.index, ["median", "lower", "upper"])
        return pd.concat([moments["estimate"], table], axis=1)

    @property
    def scale(self) -> float:
        """The posterior mean of the dispersion; 1 for a response without one."""
        if self._posterior.prior.dispersed:
            return float(self._moments()["estimate"].iloc[0])
        if not self._posterior.model.ancillary_size:
            return 1.0
        return float(sum(weight * fit.scale for weight, fit in self._conditionals()))

    def _reported(self, zs: Floats, correlations: bool = False) -> Floats:
        """Put each of `zs` in the user's terms."""
        values = np.array([self._posterior.prior.reported(z, correlations) for z in zs])
        if self._dispersion_names:
            ancillary = slice(len(self._dispersion_names))
            values[:, ancillary] = values[:, ancillary] @ self.model.dispersion_basis.T
        return values

    @property
    def _dispersion_names(self) -> list[str]:
        """The coefficients of a ``dispersion=`` formula, unless it is one common variance."""
        also, prior = self.model.design.also, self._posterior.prior
        return list(also[0].names) if also and not (prior.dispersed or prior.squared) else []

    @property
    def _ancillary_names(self) -> list[str]:
        """The names of the response's own parameters."""
        prior, count = self._posterior.prior, self._posterior.model.ancillary_size
        if self._dispersion_names:
            return [f"log dispersion: {name}" for name in self._dispersion_names]
        if count != 1:
            return [f"log scale[{j}]" for j in range(count)]
        if prior.squared:
            return ["1/theta"]
        return ["dispersion" if prior.dispersed else "log scale"]

    def _moments(self, correlations: bool = False) -> pd.DataFrame:
        names = self.plug_in._component_names
        if correlations:
            names = [re.sub(r"^cov\(", "corr(", name) for name in names]
        mixture = Mixture(
            self._average.weights, self._reported(self._zs, correlations), np.zeros(1)
        )
        return pd.DataFrame(
            {"estimate": mixture.mean, "se": mixture.sd}, self._ancillary_names + names
        )

    def _quantiles(self, levels: Floats) -> Floats:
        """Return a row of the dispersion, variances and correlations for each of `levels`."""
        zs, weights = self._zs, self._average.weights
        if self.method != "average" or np.isfinite(self._average.effective):
            values = self._reported(zs, correlations=True)
            return np.quantile(values, levels, 0, weights=weights, method="inverted_cdf")
        if len(self._dispersion_names) > 1 or "cov" in self._posterior.prior.kinds:
            return np.quantile(self._spread_values, levels, 0, method="hazen")
        # Each rises with one axis of the lattice.
        along = np.transpose([lattice_quantiles(z, weights, levels) for z in zs.T])
        return self._reported(along, correlations=True)

    @cached_property
    def _spread_values(self) -> Floats:
        """A smooth sample of the parameters, for those that depend on several axes of a lattice."""
        return self._reported(spread_lattice(self._zs, self._average.weights), correlations=True)
