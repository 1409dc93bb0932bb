"""Results of a formula with random terms."""

from typing import Any, Self

from hlikmodels.engine.mixed.fit import MixedFit
from hlikmodels.results.effects.views import LatentViews
from hlikmodels.results.regression import RegressionResults
from hlikmodels.results.variances import VarianceResults


class MixedResults(VarianceResults, RegressionResults, LatentViews):
    """A fit with random effects, which enter its predictions."""

    _fit: MixedFit

    def _plugged_in(self, fit: MixedFit) -> Self:
        """Label a fit of this model, with intervals that take its variances as known."""
        return self.model.label(fit, "wald")

    def _both_ways(self, **options: Any) -> tuple[Any, Any]:
        return self._plugged_in(self._fit), self.model.fit("average", **options)
