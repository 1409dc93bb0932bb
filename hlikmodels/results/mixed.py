"""Results of a formula with random terms."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array

from hlikmodels._typing import Floats
from hlikmodels.engine.mixed.fit import MixedFit
from hlikmodels.formula import Rows
from hlikmodels.inference.mixtures import Mixture
from hlikmodels.inference.predictor_error import standardise
from hlikmodels.results.effects.views import LatentViews
from hlikmodels.results.limits import PredictionLimits
from hlikmodels.results.variances import VarianceResults


class MixedResults(VarianceResults, PredictionLimits, LatentViews):
    """A fit with random effects, which enter its predictions."""

    _fit: MixedFit

    def _beside_coefficients(self, rows: Rows) -> Floats | float:
        eta = super()._beside_coefficients(rows)
        for k, term in enumerate(rows.random):
            law, theta, _ = self._fit.laplace.mode.by_law[k]
            effects = self._fit.effect_estimates[k]
            eta = eta + self._layouts[k].contribution(term, effects, law, theta)
        return eta

    def _reach(self, rows: Rows) -> tuple[csr_array, Floats]:
        """Write the rows' effects as Z @ u plus a new part; return Z and that part's variance."""
        laplace = self._fit.laplace
        terms = zip(self.model.layouts, rows.random, laplace.mode.by_law, strict=True)
        parts = [layout.reach(term, law, theta) for layout, term, (law, theta, _) in terms]
        return standardise(laplace, [Z for Z, _ in parts]), np.sum([new for _, new in parts], 0)

    def _mixture(self, given: Callable[[Any], tuple[Floats, Floats]]) -> Mixture | None:
        if not (count := len(self._variance_nodes.nodes)):
            return None
        fits = ((weight, self._plugged_in(fit)) for weight, fit in self._conditional_fits())
        return Mixture.merging(((weight, *given(fit)) for weight, fit in fits), count)

    def _plugged_in(self, fit: MixedFit) -> Self:
        """Label a fit of this model, with intervals that take its variances as known."""
        return self.model.label(fit, "wald")

    def _both_ways(self, **options: Any) -> tuple[Any, Any]:
        return self._plugged_in(self._fit), self.model.fit("average", **options)
