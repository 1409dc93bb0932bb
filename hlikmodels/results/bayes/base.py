"""The nodes of a posterior, and what they say of the coefficients and the effects."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from hlikmodels._arguments import check_level
from hlikmodels._progress import progress
from hlikmodels._typing import Floats
from hlikmodels.engine.bayes.averaging import Average
from hlikmodels.engine.bayes.conditional import ConditionalFit
from hlikmodels.engine.bayes.posterior import Posterior
from hlikmodels.inference.mixtures import Mixture, thin
from hlikmodels.reporting.formatting import listing
from hlikmodels.results.effects.averaged import listed_effects
from hlikmodels.results.effects.views import LatentViews
from hlikmodels.results.mixed import MixedResults

_MOST_CONDITIONALS = 150  # fits at given variances, over which effects and predictions are mixed
LEAST_CONDITIONALS = 25


class PosteriorBase(LatentViews):
    """The first layer of `PosteriorResults`."""

    method = "average"
    plug_in: MixedResults

    def __init__(self, plug_in: MixedResults, posterior: Posterior, average: Average) -> None:
        super().__init__(plug_in.model, plug_in.nobs, plug_in=plug_in)
        self._posterior, self._average = posterior, average
        self._title = f"{plug_in._title}: posterior"

    @classmethod
    def of(cls, *arguments: Any) -> Any:
        """Gather what the engine found."""
        return cls(*arguments)

    @property
    def params(self) -> pd.Series:
        """The posterior means of the coefficients; NaN if aliased."""
        return self.plug_in._series(self._coefficients.mean)

    @property
    def bse(self) -> pd.Series:
        """Their posterior standard deviations."""
        return self.plug_in._series(self._coefficients.sd)

    def cov_params(self) -> pd.DataFrame:
        """Return the posterior covariance matrix of the coefficients."""
        weights, centred = self._average.weights, self._coefficients.means - self.params.to_numpy()
        within = np.einsum("k,kia,kja->ij", weights, self._roots, self._roots)
        return pd.DataFrame(within + centred.T * weights @ centred, *[self.params.index] * 2)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return equal-tailed credible intervals, with columns ``lower`` and ``upper``."""
        check_level(alpha)
        limits = self._coefficients.limits(alpha)
        return pd.DataFrame({name: self.plug_in._series(ends) for name, ends in limits.items()})

    def random_effects(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the effects' posterior means, standard deviations and credible intervals.

        The columns are ``group, term, level, estimate, se, lower, upper``.
        """
        check_level(alpha)
        mixture = self._effects
        table = self._wald.random_effects()
        return table.assign(estimate=mixture.mean, se=mixture.sd, **mixture.limits(alpha))

    def _both_ways(self, **options: Any) -> tuple[MixedResults, "PosteriorBase"]:
        if options:
            raise ValueError(f"This fit has its posterior; {listing(options)} belongs in fit().")
        return self._wald, self

    @cached_property
    def _wald(self) -> MixedResults:
        """`plug_in`, without its own allowance for the error of the variances."""
        return self.plug_in._plugged_in(self.plug_in._fit)

    @cached_property
    def _roots(self) -> Floats:
        return self.plug_in._fit.to_user @ np.array([node.root for node in self._average.nodes])

    @cached_property
    def _coefficients(self) -> Mixture:
        means = np.array([node.x[: self._posterior.model.p] for node in self._average.nodes])
        sds = np.linalg.norm(self._roots, axis=2)
        return Mixture(self._average.weights, means @ self.plug_in._fit.to_user.T, sds)

    def _conditionals(self, outputs: int = 0) -> Iterator[tuple[float, Any]]:
        """Yield weights, and results of the kind of `plug_in` that take the variances as known.

        They are fewer where the model is large, or where each is to give many `outputs`.
        """
        fit, nodes = self._posterior.fit, self._average.nodes
        size = max(fit.effects.size, self.nobs, outputs)
        most = int(np.clip(2e6 // size, LEAST_CONDITIONALS, _MOST_CONDITIONALS))
        order = np.lexsort(self._zs.T)
        kept, weights = thin(self._average.weights[order], most)
        for k, weight in progress(list(zip(order[kept], weights, strict=True)), "Averaging"):
            yield weight, self.plug_in._plugged_in(ConditionalFit(fit, nodes[k].x))

    @cached_property
    def _zs(self) -> Floats:
        return np.array([node.z for node in self._average.nodes])

    @cached_property
    def _effects(self) -> Mixture:
        layouts, fits = self.model.layouts, self._conditionals()
        return Mixture.of(
            (weight, *listed_effects(layouts, fit._fit.effect_moments)) for weight, fit in fits
        )
