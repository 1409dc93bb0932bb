"""The fit of a mixed model whose variances are taken as known."""

from dataclasses import replace

import numpy as np

from hlikmodels._threads import numerics
from hlikmodels._typing import Floats
from hlikmodels.engine.conditioning import Coordinates
from hlikmodels.engine.mixed.fit import MixedFit
from hlikmodels.engine.mixed.laplace import Laplace
from hlikmodels.engine.mixed.methods import is_linear
from hlikmodels.engine.mixed.mode import find_mode
from hlikmodels.engine.regression_fit import RegressionFit


class ConditionalFit(MixedFit):
    """The model of `fit` at the parameters `x`, of which only β has an error."""

    @numerics
    def __init__(self, fit: MixedFit, x: Floats) -> None:
        coordinates = Coordinates(fit.to_user, fit.aliased)
        RegressionFit.__init__(self, fit.regression, coordinates, fit.ascent)
        self.model, self.effects, self.ranges = fit.model, fit.effects, fit.ranges
        self.method, self.ml_method = fit.method, fit.ml_method
        self.solution, self.convergence = replace(fit.solution, x=x), fit.convergence
        mode = find_mode(self.model, x, fit.solution.point.v)
        self.laplace = Laplace(mode if is_linear(self.model) else mode.moved(mode.step))
        p = self.model.p
        root = self.laplace.fixed_root[:p]
        self.report(x, root @ root.T)
        self.dispersion_covariance = np.zeros((len(x) - p,) * 2)
