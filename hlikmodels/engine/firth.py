"""Firth's penalty: half the log-determinant of the information on β."""

from functools import cached_property, partial

import numpy as np

from hlikmodels._typing import Floats
from hlikmodels.engine.fixed_maximum import Maximum, newton_search
from hlikmodels.engine.linalg import inverse_root
from hlikmodels.engine.optimise import Search, Solution, maximise
from hlikmodels.engine.problem import Regression, RegressionPoint

_WIDENINGS = 12


class _FirthPoint(RegressionPoint):
    """A point whose penalty has this `weight`.

    Where a scale is the unit of η, the information is that on β in units of the rows' mean scale.
    Otherwise the penalty would reward a small scale, which is too small already.
    """

    def __init__(self, regression: Regression, weight: float, x: Floats, near: object = None):
        super().__init__(regression, x)
        self.weight, p = weight, regression.p
        try:
            self.root, logdet = inverse_root(self.expected_information[:p, :p])
        except np.linalg.LinAlgError:
            logdet = np.nan
        if regression.response.scale_is_unit:
            logdet += 2 * np.sum(self._units * regression.log_scale(x[p:]))
        self.value += weight * logdet / 2

    @cached_property
    def _units(self) -> Floats:
        """The power of each row's scale in the volume of a unit of β."""
        response = self.regression.response
        shares = response.weighted(np.ones(response.n))
        return response.scale_is_unit * self.regression.p * shares / shares.sum()

    @cached_property
    def gradient(self) -> Floats:
        regression, penalty = self.regression, self.log_determinant_gradient(self.root) / 2
        if regression.ancillary_size:
            penalty[regression.p :] += regression.by_ancillary(lambda _: self._units)
        return regression.gradient(self.derivatives) + self.prior_gradient + self.weight * penalty


def penalised_maximum(
    regression: Regression, weight: float, x: Floats, free: Floats | None
) -> Maximum:
    """Maximise with Firth's penalty, which has this `weight`."""
    evaluate = partial(_FirthPoint, regression, weight)
    point = evaluate(x)
    if regression.response.scale_is_unit and regression.ancillary_size:
        # Rows far out in a heavy tail have negative information, and a wider scale brings them in.
        wider = np.zeros(len(x))
        each, span = regression.parts[-1]
        wider[span] = each.at_level(0.5) - each.at_level(0.0)
        wider = wider if free is None else free @ np.linalg.lstsq(free, wider)[0]
        for _ in range(_WIDENINGS):
            point = point if np.isfinite(point.value) else evaluate(point.x + wider)
    search = Search(newton_search(regression).tolerance, secant=True)
    solution: Solution[RegressionPoint] = maximise(evaluate, point, search, free=free)
    return Maximum(solution, free, np.empty((regression.p, 0)))
