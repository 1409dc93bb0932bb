# mypy: ignore-errors
"""Refitting a model to data like its own, from where the first fit ended."""

from dataclasses import replace

import numpy as np

from hlikmodels._threads import numerics
from hlikmodels._typing import Floats, Ints
from hlikmodels.engine.conditioning import is_comfortable
from hlikmodels.engine.fixed_maximum import is_firm
from hlikmodels.engine.mixed.effects import Effects
from hlikmodels.engine.mixed.fit import MixedFit
from hlikmodels.engine.mixed.mode import MixedModel
from hlikmodels.engine.mixed.solving import solve
from hlikmodels.engine.optimise import Search, maximise
from hlikmodels.engine.problem import Regression
from hlikmodels.engine.regression_fit import RegressionFit
from hlikmodels.engine.solvers.choice import choose_solver
from hlikmodels.latent.base import Components

_SEARCH = Search(1e-6, patience=6)  # the step that follows leaves an error of about 1e-4 SE or less


class WarmStart:
    """Finds estimates without standard errors, and leaves any hard case to a full fit."""

    def __init__(self, fit: RegressionFit) -> None:
        self.X, self.to_user, self.x = fit.regression.X, fit.to_user, fit.x
        self.plain = fit.fixed_maximum.solution.x
        if isinstance(fit, MixedFit):
            self.method, self.ranges, self.metric = fit.method, fit.ranges, fit.solution.metric

    @staticmethod
    def suits(fit: RegressionFit) -> bool:
        """Whether `fit` is an interior solution that Newton's method reached in one stage."""
        odd = fit.parts or fit.spread or fit.method_name == "EQL" or np.isfinite(fit.residual_df)
        if odd or fit.regression.response.root_scale or (fit.is_mixed and fit.drift is not None):
            return False
        if fit.is_mixed:
            simple = not any(law.is_structured for law in fit.effects.laws)
            plain = simple and not fit.method.name.endswith("2)") and bool(fit.interior.all())
        else:
            plain = not fit.firth and not fit.ancillary.size
        return plain and not fit.directions

    @numerics
    def __call__(
        self, regression: Regression, effects: Effects | None, rows: Ints | None
    ) -> tuple[Floats, Floats, list[Components]] | None:
        """Return coefficients, own parameters and components for data with these `rows` of X."""
        regression = replace(regression, X=self.X if rows is None else self.X[rows])
        if effects is not None and rows is None and regression.response.quadratic:
            plain = self._least_squares(regression)  # the same X is as sound as it was
        elif (found := self._firm_maximum(regression)) is not None:
            plain = found
        else:
            return None
        p = regression.p
        if effects is None:
            return self.to_user @ plain[:p], plain[p:], []
        solver = choose_solver(regression.response, effects)
        model = MixedModel(regression, effects, solver, self.ranges, len(self.plain) - p, None)
        x = self.x.copy()
        x[:p] += plain[:p] - self.plain[:p]  # β moves much as it does without random effects
        start = self.method.at(model, x, None)
        solution = solve(model, self.method, start, None, self.metric, _SEARCH.tolerance)
        if not solution.convergence.converged:
            return None
        x = solution.x
        parts = zip(effects.laws, model.thetas(x), self.ranges, strict=True)
        components = [law.components(theta, limits) for law, theta, limits in parts]
        return self.to_user @ x[:p], x[p : model.theta_start], components

    def _firm_maximum(self, regression: Regression) -> Floats | None:
        """Maximise without random effects; None at any sign of aliasing or separation."""
        point = regression.at(self.plain)
        if not (np.isfinite(point.value) and is_comfortable(point)):
            return None
        maximum = maximise(regression.at, point, _SEARCH)
        return (
            maximum.x
            if maximum.convergence.converged and is_firm(maximum.point, None, 100)
            else None
        )

    def _least_squares(self, regression: Regression) -> Floats:
        """Return β without random effects, which is one step away in a linear model."""
        point, p = regression.at(self.plain), regression.p
        return self.plain[:p] + np.linalg.solve(point.information[:p, :p], point.gradient[:p])
