# mypy: disable-error-code="override,assignment,misc"
"""The fit of a mixed model whose variances are taken as known."""

from dataclasses import replace

import numpy as np
from scipy.special import digamma, polygamma

from hlikmodels._threads import numerics
from hlikmodels._typing import Floats
from hlikmodels.engine.mixed.fit import MixedFit
from hlikmodels.engine.mixed.laplace import Laplace
from hlikmodels.engine.mixed.methods import is_linear
from hlikmodels.engine.mixed.mode import find_mode
from hlikmodels.engine.user.mixed_model import MarginalLaplace


class ConditionalFit(MixedFit):
    """The model of `fit` at the parameters `x`, of which only β has an error."""

    @numerics
    def __init__(self, fit: MixedFit, x: Floats) -> None:
        self.regression, self.fixed_maximum, self.free = fit.regression, fit.fixed_maximum, fit.free
        self.to_user, self.aliased = fit.to_user, fit.aliased
        self.separation, self.flat, self.directions = fit.separation, fit.flat, fit.directions
        self.model, self.effects, self.ranges = fit.model, fit.effects, fit.ranges
        self.method, self.ml_method = fit.method, fit.ml_method
        self.solution, self.convergence = replace(fit.solution, x=x), fit.convergence
        locate, near = fit.ml_method.locate, fit.solution.point
        mode = locate(self.model, x, near.v, near.laplace.mode)
        if locate is find_mode and not is_linear(self.model):
            mode = mode.moved(mode.step)
        self.laplace = Laplace(mode)
        p = self.model.p
        if self.model.regression.response.selection is not None:
            fit.ml_method.evaluate(self.laplace)  # which takes the chance of entry into account
        if isinstance(fit.laplace, MarginalLaplace):
            root = fit.laplace.fixed_root[: self.model.mean_size]
            self.laplace = MarginalLaplace(self.laplace, root @ root.T)
        root = self.laplace.fixed_root[:p]
        self.report(x, root @ root.T)
        self.dispersion_covariance = np.zeros((len(x) - p,) * 2)

    @property
    def effect_moments(self) -> list[tuple[Floats, Floats]]:
        """Each term's means and standard deviations, where `predicted_effects` has the modes.

        An effect with a skewed law is taken to be a multiple of the logarithm of a gamma variable,
        with the mode and curvature of its posterior and the skewness of its law. That is exact for
        gamma effects on counts, given β.
        """
        found = []
        for (modes, sds), law in zip(
            self.predicted_effects, self.laplace.mode.densities, strict=True
        ):
            if law.precision_slopes is not None:
                skews = sds * law.precision_slopes / law.precision
                shapes = np.maximum(skews**2, 1e-8) ** -1
                shifts = skews * shapes * (digamma(shapes) - np.log(shapes))
                modes, sds = modes + sds * shifts, sds * np.sqrt(shapes * polygamma(1, shapes))
            found.append((modes, sds))
        return found
