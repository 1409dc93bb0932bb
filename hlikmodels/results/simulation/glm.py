"""Replicas of generalised linear models."""

from dataclasses import replace
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from hlikmodels._typing import Floats
from hlikmodels.engine.regression_fit import RegressionFit
from hlikmodels.engine.variants.dispersed_fit import DispersedFit
from hlikmodels.engine.variants.double_fit import DoubleFit
from hlikmodels.inference.draws.effects import FittedTerm, Predictor
from hlikmodels.inference.draws.outcomes import FamilyDraws
from hlikmodels.results.simulation.regression import RegressionReplica
from hlikmodels.results.simulation.replicas import Draws, changed

if TYPE_CHECKING:
    from hlikmodels.results.glm.base import GeneralisedResults


class GLMReplica(RegressionReplica):
    one_column = True

    def __init__(self, results: "GeneralisedResults") -> None:
        super().__init__(results)
        self.other_names += _dispersion_names(results)
        response, family = self.model.response, self.model.family
        if response.is_dispersed or (self.model.design.outcome.values % 1).any():
            self.frequencies = None  # the weights are precisions, or the exposures of rates
        if not response.has_likelihood:
            self.obstacle = (
                f"family={family!r} gives a mean and a variance, but no distribution. Use "
                "bootstrap(kind='cases') or kind='cluster'"
            )
        elif family == "negativebinomial":
            self._refuse_weights()
        elif family == "binomial" and response.weights is not None and (response.weights % 1).any():
            self.obstacle = "the numbers of trials, times the weights, are not whole numbers"

    def with_outcome(self, outcome: Floats) -> Self:
        response = self.model.response
        response = replace(response, family=replace(response.family, y=outcome))
        return self._but(model=changed(self.model, response=response))

    def _draws(self, fit: RegressionFit, predictor: Predictor, conditional: bool) -> Draws:
        response = self.model.response
        logs = response.log_dispersions(fit.ancillary)
        if isinstance(fit, DispersedFit):
            if not np.isfinite(fit.dispersion) or fit.is_exact:
                raise ValueError("The model fits exactly, so there is no error to draw.")
            logs = np.log([fit.dispersion])
        elif self.model.family == "negativebinomial":
            logs = np.log(response.alphas(fit.ancillary))
        spread = Predictor(logs, FittedTerm.each(fit.spread) if isinstance(fit, DoubleFit) else [])
        parts = (part.held(conditional) for part in (predictor, spread))
        return FamilyDraws(response.family, response.weights, *parts)

    def columns(self, outcome: Floats) -> dict[str, NDArray]:
        given = self.model.design.outcome
        if given.trials is not None:
            outcome = np.round(outcome * given.trials, 9)
        return {given.name: outcome}

    def others(self, fit: RegressionFit) -> Floats:
        if isinstance(fit, DispersedFit):
            return np.array([fit.dispersion])
        spread = fit.spread.components if isinstance(fit, DoubleFit) else []
        return np.concatenate([super().others(fit), *(part.estimates for part in spread)])

    def _ancillary_values(self, ancillary: Floats) -> Floats:
        G = self.model.response.G
        if G is None or len(G) == 1:
            return np.exp(self.model.response.log_dispersions(ancillary))[: len(ancillary)]
        return self.model.dispersion_basis @ ancillary


def _dispersion_names(results: "GeneralisedResults") -> list[str]:
    G, fit, also = results.model.response.G, results._fit, results.model.design.also
    names = []
    if isinstance(fit, DispersedFit) or (G is not None and len(G) == 1):
        names = ["dispersion"]
    elif G is not None:
        names = [f"log dispersion: {name}" for name in (also[0].names if also else ["Intercept"])]
    if isinstance(fit, DoubleFit):
        terms = zip(results.model.dispersion_layouts, fit.spread.components, strict=True)
        spread = (layout.label(*label) for layout, part in terms for label in part.labels)
        names += [f"log dispersion: {name}" for name in spread]
    return names
