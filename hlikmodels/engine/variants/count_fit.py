# mypy: disable-error-code="override,assignment,misc"
"""Negative binomial fits, whose refits can leave the Poisson boundary.

There the likelihood has no slope in the root of α, so a search that starts on it would stay.
"""

import numpy as np

from hlikmodels._typing import Bools, Floats, lazy
from hlikmodels.engine.fit import Refit
from hlikmodels.engine.fixed_fit import FixedFit
from hlikmodels.engine.mixed.fit import MixedFit
from hlikmodels.engine.problem import Regression
from hlikmodels.responses.negative_binomial import NegativeBinomialResponse


def _released(regression: Regression, x: Floats) -> Floats:
    response, ancillary = regression.response, slice(regression.p, regression.p + 1)
    assert isinstance(response, NegativeBinomialResponse)
    if not response.is_poisson(x[ancillary]):
        return x
    return np.concatenate([x[: ancillary.start], [response.starting_level()], x[ancillary.stop :]])


def _starting_at(state: object) -> Refit:
    return Refit(np.nan, np.empty(0), lambda shared: np.nan, state)


class CountFit(FixedFit):
    """Without random effects."""

    def refit(self, L: Floats, values: Floats, near: Refit | None = None) -> Refit:
        x = self.x if near is None or near.state is None else near.state
        return super().refit(L, values, _starting_at(_released(self.regression, x)))

    @property
    def _suits_batches(self) -> bool:
        return super()._suits_batches and _released(self.regression, self.x) is self.x


class MixedCountFit(MixedFit):
    """With random effects."""

    @lazy
    def interior(self) -> Bools:
        interior = super().interior.copy()
        interior[0] &= _released(self.regression, self.solution.x) is self.solution.x
        return interior

    def refit(self, L: Floats, values: Floats, near: Refit | None = None) -> Refit:
        maximum = self.maximum
        x, v = (maximum.x, maximum.point.v) if near is None or near.state is None else near.state
        return super().refit(L, values, _starting_at((_released(self.regression, x), v)))

    @property
    def _suits_batches(self) -> bool:
        return super()._suits_batches and _released(self.regression, self.x) is self.x
