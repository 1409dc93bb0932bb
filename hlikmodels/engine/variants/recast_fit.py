# mypy: disable-error-code="override,assignment,misc"
"""Mixed fits whose estimates come from another form of the model than their tests do."""

from collections.abc import Iterator
from functools import cached_property

from hlikmodels._typing import Floats
from hlikmodels.engine.fit import Refit, failed_refit
from hlikmodels.engine.mixed.fit import MixedFit
from hlikmodels.engine.problem import Regression


class RecastFit(MixedFit):
    """Tests and profiles are those of maximum likelihood for the regression as it was `_given`."""

    _given: Regression

    @cached_property
    def ml_fit(self) -> MixedFit:
        return MixedFit(self._given, self.effects, "ML")

    @property
    def at_maximum(self) -> tuple[Floats, float]:
        return self.ml_fit.at_maximum

    def refit(self, L: Floats, values: Floats, near: Refit | None = None) -> Refit:
        return failed_refit(len(L)) if self._is_hopeless else self.ml_fit.refit(L, values, near)

    def refit_each(self, L: Floats, values: Floats) -> Iterator[Refit | None]:
        return self.ml_fit.refit_each(L, values)
