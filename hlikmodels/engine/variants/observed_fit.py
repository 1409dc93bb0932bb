# mypy: disable-error-code="override,assignment,misc"
"""Generalised linear fits whose errors come from the observed information, as in PROC GENMOD."""

from typing import Any

from hlikmodels._threads import numerics
from hlikmodels.engine.fixed_fit import FixedFit
from hlikmodels.engine.linalg import covariance_within
from hlikmodels.engine.problem import Regression
from hlikmodels.engine.variants.count_fit import CountFit


class ObservedFit(FixedFit):
    """Reports the inverse Hessian in the coefficients and any dispersion together.

    `model_covariance` stays the inverse of the expected information, which leverages need.
    """

    @numerics
    def __init__(self, regression: Regression, **options: Any) -> None:
        super().__init__(regression, **options)
        if not (self.robust or self.firth or self.edge_rows):
            self.report(self.x, covariance_within(self.point.information, self.fixed_maximum.free))


class ObservedCountFit(ObservedFit, CountFit):
    """The same for a negative binomial."""
