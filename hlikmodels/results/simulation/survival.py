"""Replicas of survival models."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hlikmodels._typing import Floats, Ints
from hlikmodels.engine.fixed_fit import FixedFit
from hlikmodels.engine.mixed.fit import MixedFit
from hlikmodels.engine.problem import Regression
from hlikmodels.engine.regression_fit import RegressionFit
from hlikmodels.inference.draws.effects import Predictor
from hlikmodels.inference.draws.times import HazardDraws, ParametricDraws
from hlikmodels.results.cox.base import follow_up_of
from hlikmodels.results.regression import RegressionResults
from hlikmodels.results.simulation.regression import RegressionReplica, take
from hlikmodels.results.simulation.replicas import Draws, changed


class SurvRegReplica(RegressionReplica):
    def __init__(self, results: RegressionResults) -> None:
        super().__init__(results)
        self._refuse_weights()
        response, strata = self.model.response, self.model.design.strata
        scales = ["scale"] if strata is None else [f"scale, {level}" for level in strata.levels]
        self.other_names += scales[: response.ancillary_size]
        right, left = np.isinf(response.upper), np.isinf(response.lower)
        one_side = (response.exact | left).all() and response.entry is None
        if not (one_side or (response.exact | (right & ~left)).all()):
            self.obstacle = (
                "the data do not show when a row would have been inspected had its event come at "
                "another time. Use bootstrap(kind='cases') or kind='cluster'"
            )
        if response.selection is not None:
            self.obstacle = (
                "entry= selects the clusters, so new effects cannot be drawn from their law. Use "
                "bootstrap(kind='cluster')"
            )

    def with_outcome(self, outcome: tuple[Floats, Floats]) -> Self:
        response = replace(self.model.response, lower=outcome[0], upper=outcome[1])
        return self._but(model=changed(self.model, response=response))

    def _draws(self, fit: RegressionFit, predictor: Predictor, conditional: bool) -> Draws:
        return ParametricDraws(self.model.response, predictor.held(conditional), fit.ancillary)

    def columns(self, outcome: tuple[Floats, Floats]) -> dict[str, NDArray]:
        lower, upper = outcome
        y = np.where(np.isfinite(lower), lower, upper)
        time = np.exp(y) if self.model.response.logged else y
        return {"time": time, "status": (lower == upper).astype(int)}


class CoxReplica(RegressionReplica):
    causes = 1

    def __init__(self, results: RegressionResults) -> None:
        super().__init__(results)
        self._refuse_weights()
        if self.model.ties == "exact" and self.model.response.sets.deaths.max() > 1:
            self.obstacle = (
                "ties='exact' conditions on the number of events at each time, and estimates no "
                "baseline. Use ties='marginal', or bootstrap(kind='cases') or kind='cluster'"
            )

    def _cut(self, model: Any, rows: Ints) -> Any:
        old = model.design.outcome
        parts = {"stop": old.stop[rows], "status": old.status[rows], "start": take(old.start, rows)}
        return self._relink(self._follow(model, **parts))

    def with_outcome(self, outcome: tuple[Floats, Ints]) -> Self:
        return self._but(model=self._follow(self.model, stop=outcome[0], status=outcome[1]))

    def _follow(self, model: Any, **parts: NDArray | None) -> Any:
        """Return a copy of `model` whose outcome has these `parts`."""
        ends = replace(model.design.outcome, **parts)
        if not ends.status.any():
            raise ValueError("The sample has no events.")
        design = replace(model.design, outcome=ends)
        return changed(model, design=design, response=type(model.response)(follow_up_of(design)))

    def _fit_to(self, regression: Regression) -> RegressionFit:
        if self.model.effects is None:
            return FixedFit(regression, firth=self.firth)
        return MixedFit(regression, self.model.effects, self.method)

    def _draws(self, fit: RegressionFit, predictor: Predictor, conditional: bool) -> Draws:
        return HazardDraws(self.model.response.follow_up, predictor, conditional, self.causes)

    def columns(self, outcome: tuple[Floats, Ints]) -> dict[str, NDArray]:
        return {"time": outcome[0], "status": outcome[1]}


class CompetingReplica(CoxReplica):
    def __init__(self, results: RegressionResults) -> None:
        super().__init__(results)
        model, self.warm = self.model, None
        model._build()  # drops what still refers to the data frame
        self.causes = len(model.causes)
        censored = results.model.design.recipe.reader.states[0]
        self.states = pd.Index([censored, *model.outcome.causes])
        if model.hazard == "subdistribution":
            self._count_weights(model._counted)
            self.obstacle = (
                "Fine and Gray's model describes one cause and says nothing of the others. Use "
                "cause-specific hazards, or bootstrap(kind='cases') or kind='cluster'"
            )
        elif model.causes != model.outcome.causes:
            self.obstacle = "only one cause is modelled. Leave out cause= to model them all"

    def _follow(self, model: Any, **parts: NDArray | None) -> Any:
        ends = replace(model.design.outcome, **parts)
        for cause in model.causes:
            if ends.causes.index(cause) + 1 not in ends.status:
                raise ValueError(f"The sample has no events of cause {cause}.")
        model = changed(model, design=replace(model.design, outcome=ends))
        model._build()
        return model

    @staticmethod
    def _relink(model: Any) -> Any:
        return model

    def columns(self, outcome: tuple[Floats, Ints]) -> dict[str, NDArray]:
        return {"time": outcome[0], "cause": self.states.to_numpy()[outcome[1]]}
