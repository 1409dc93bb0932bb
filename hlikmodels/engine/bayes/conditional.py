"""The fit of a mixed model whose variances are taken as known."""

from dataclasses import replace

import numpy as np

from hlikmodels._threads import numerics
from hlikmodels._typing import Floats
from hlikmodels.engine.fit import Fit, mixed_record
from hlikmodels.engine.mixed.laplace import Laplace
from hlikmodels.engine.mixed.methods import is_linear
from hlikmodels.engine.mixed.mode import find_mode
from hlikmodels.engine.mixed.solution import MixedSolution
from hlikmodels.engine.user.mixed_model import MarginalLaplace


@numerics
def conditional_fit(found: MixedSolution, x: Floats) -> Fit:
    """Return the model that was `found` at parameters `x`, of which only β has an error."""
    model = found.model
    locate, near = found.ml_method.locate, found.solution.point
    mode = locate(model, x, near.v, near.laplace.mode)
    if locate is find_mode and not is_linear(model):
        mode = mode.moved(mode.step)
    laplace = Laplace(mode)
    if model.regression.response.selection is not None:
        found.ml_method.evaluate(laplace)  # which takes the chance of entry into account
    if isinstance(found.laplace, MarginalLaplace):
        root = found.laplace.fixed_root[: model.mean_size]
        laplace = MarginalLaplace(laplace, root @ root.T)
    root = np.pad(laplace.fixed_root[: model.p], ((0, len(x) - model.p), (0, 0)))
    moved = replace(
        found,
        solution=replace(found.solution, x=x),
        laplace=laplace,
        known_covariance=root @ root.T,
        further_covariance=None,
        drift=None,
    )
    return mixed_record(moved)
