"""The description of a nonlinear model."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hlikmodels.models.descriptions.regression import RegressionDescriber
from hlikmodels.reporting import formatting as fmt
from hlikmodels.reporting.description import Fact, Methods
from hlikmodels.results.nonlinear import NonlinearResults


class CurveDescriber(RegressionDescriber[NonlinearResults]):
    """Adds the parameters' formulas and the residual variance."""

    def set_up(self) -> None:
        self.title = "Nonlinear mixed model" if self.design.random else "Nonlinear regression"
        self.has_global_test = bool(self.inference.testable.any())

    def data_facts(self) -> Iterator[Fact]:
        formula, rows = super().data_facts()
        yield formula
        yield from ((x, y) for x, y in self.model.parameters.items() if y != "~ 1")
        yield rows
        if np.isnan(scale := self.results.scale) and self.model.formulas:
            yield "Log dispersion", self.model.formulas["dispersion"]
        else:
            df = f", on {self.fit.residual_df:,.0f} df" if np.isfinite(self.fit.residual_df) else ""
            yield "Residual variance", f"{fmt.number(scale)} (SD {fmt.number(scale**0.5)}){df}"

    def _estimation(self, spelt_out: bool) -> str:
        if np.isfinite(self.fit.residual_df):
            return "least squares"
        if self.fit.method_name == "LB":
            return "Lindstrom and Bates's method"
        return super()._estimation(spelt_out)

    def remarks(self) -> Iterator[str]:
        names = self.labelled.names[self.inference.exempt]
        if len(names):
            yield (
                f"There is no test of 0 for {fmt.listing(names)}, which describe the curve itself. "
                f"Test any value with tests('{names[0]} = ...')."
            )
        if self.design.random and not self.fit.convergence.converged:
            yield (
                "Where a subject has few rows its effects may have two modes, between which "
                "Laplace's likelihood jumps. Try fewer random effects, or another of fit('LB') and "
                "fit('ML', quadrature=5)."
            )
        yield from super().remarks()

    def evidence(self, j: int) -> str:
        return ""

    @property
    def methods(self) -> Methods:
        found = super().methods
        return replace(
            found, details=(f"The mean was {self.model.mean.node.text}.", *found.details)
        )
