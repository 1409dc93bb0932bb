"""Replicas of the models that have a linear predictor."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from hlikmodels._arrays import dense_rank
from hlikmodels._typing import Floats, Ints
from hlikmodels.engine.linalg import split_space
from hlikmodels.engine.mixed.correction import CORRECTED
from hlikmodels.engine.mixed.fit import MixedFit
from hlikmodels.engine.problem import Regression
from hlikmodels.engine.regression_fit import RegressionFit
from hlikmodels.engine.warm_start import WarmStart
from hlikmodels.formula import Grouping, Values
from hlikmodels.inference.draws.effects import FittedTerm, Predictor
from hlikmodels.inference.hypotheses import Hypothesis
from hlikmodels.latent.base import Components
from hlikmodels.results.regression import RegressionResults
from hlikmodels.results.simulation.replicas import Draws, Replica, changed, converged


def take(values: Floats | None, rows: Ints) -> Floats | None:
    """Take some `rows` of a column that may be absent."""
    return None if values is None else values[rows]


def _regroup(group: Grouping, rows: Ints, copies: Ints | None) -> Grouping:
    """Take the `rows` of a group; with `copies`, each copy of a level is a level of its own."""
    codes = group.codes[rows]
    keys, codes = dense_rank(codes if copies is None else copies * len(group.levels) + codes)
    return Grouping(group.name, codes, pd.RangeIndex(len(keys)))


class RegressionReplica(Replica[RegressionFit]):
    """Keeps a copy of the model, whose own hooks make the fits."""

    def __init__(self, results: RegressionResults) -> None:
        model, fit, design = results.model, results._fit, results.model.design
        self.n, self.firth, self.aliased = len(design.kept), fit.firth, fit.aliased
        self.other_names: list[str] = list(results._component_names)
        self.method = fit.method.name if isinstance(fit, MixedFit) else None
        self.quadrature: int | str | None = None
        if isinstance(fit, MixedFit) and fit.method.nodes:
            self.quadrature = model._default_method()[1] or fit.method.nodes
        elif isinstance(fit, MixedFit) and fit.method is CORRECTED:
            self.quadrature = "auto"
        self.warm = WarmStart(fit) if WarmStart.suits(fit) and self.quadrature != "auto" else None
        bare = replace(design, index=None, recipe=None, also=(), cluster=None, warnings=())
        self.model: Any = changed(model, design=bare, layouts=[], dispersion_layouts=[], units=None)
        self._count_weights(not fit.robust)
        if design.cluster is not None:
            self.obstacle = (
                f"cluster({design.cluster.name}) says that rows are dependent, but not how. Use "
                "bootstrap(kind='cluster'), or a random term in its place"
            )

    def _count_weights(self, counted: bool) -> None:
        """Take whole weights for `frequencies`, if the fit `counted` them as subjects."""
        weights = self.model.design.weights
        whole = weights is not None and weights.max() > 1 and not (weights % 1).any()
        self.frequencies = weights if counted and whole else None

    def with_rows(self, rows: Ints, copies: Ints | None) -> Self:
        design = self.model.design
        random = tuple(
            replace(
                term,
                group=_regroup(term.group, rows, copies),
                values=term.values[rows],
                within=term.within and replace(term.within, codes=term.within.codes[rows]),
            )
            for term in design.random
        )
        apart = copies if self.nested_strata else None
        strata = design.strata and _regroup(design.strata, rows, apart)
        design = replace(
            design,
            kept=rows,
            X=design.X[rows],
            strata=strata,
            random=random,
            offset=take(design.offset, rows),
            weights=take(design.weights, rows),
        )
        return self._but(model=self._cut(changed(self.model, design=design), rows), rows=rows)

    def with_frequencies(self, counts: Floats) -> Self:
        design, response = replace(self.model.design, weights=counts), self.model.response
        if response.independent_rows:
            trials = design.outcome.trials if isinstance(design.outcome, Values) else None
            response = replace(response, weights=counts if trials is None else counts * trials)
        model = changed(self.model, design=design, response=response)
        return self._but(model=model).with_rows(np.flatnonzero(counts), None)

    def _cut(self, model: Any, rows: Ints) -> Any:
        """Bring the rest of `model` into line with its design, which has these `rows`."""
        model.response = model.response.subset(rows)
        return self._relink(model)

    @staticmethod
    def _relink(model: Any) -> Any:
        if model.effects is not None:
            laws = (law.name for law in model.effects.laws if not law.is_normal)
            model._set_effects(next(laws, "normal"))
        return model

    def fit(self) -> RegressionFit:
        return self.model._estimate(self.method, self.firth, self.quadrature)

    def for_likelihood_ratios(self) -> Self:
        return self._but(method=self.method and "ML")

    def estimates(self) -> Floats:
        model = self.model
        found = self.warm and self.warm(model.regression, model.effects, self.rows)
        if found:
            coefficients, ancillary, components = found
            coefficients[self.aliased] = np.nan
            return np.concatenate([coefficients, self._others(ancillary, components)])
        fit, X = converged(self.fit()), model.design.X
        # A column of zeros only loses its own estimate; other aliasing changes what the rest mean.
        if (fit.aliased & ~self.aliased & np.resize(X.any(axis=0), len(fit.aliased))).any():
            raise ValueError("The sample's columns are collinear, as without a reference level.")
        return self.values(fit)

    def others(self, fit: RegressionFit) -> Floats:
        ancillary = fit.ancillary if self.model.response.independent_rows else np.empty(0)
        return self._others(ancillary, fit.components if isinstance(fit, MixedFit) else [])

    def _others(self, ancillary: Floats, components: list[Components]) -> Floats:
        return np.concatenate(
            [*(part.estimates for part in components), self._ancillary_values(ancillary)]
        )

    def _ancillary_values(self, ancillary: Floats) -> Floats:
        return np.exp(ancillary)

    def draws(self, fit: RegressionFit, hypothesis: Hypothesis | None, conditional: bool) -> Draws:
        regression = self.model.regression
        if hypothesis is not None:
            # Under Lβ = c the model is an ordinary one, with fewer columns and an offset.
            base = np.linalg.lstsq(hypothesis.L, hypothesis.values)[0]
            X = regression.X @ split_space(hypothesis.L)[1]
            regression = Regression(regression.response, X, regression.predictor(base))
            fit = self._fit_to(regression)
        which = "fit" if hypothesis is None else "fit under the hypothesis"
        if not fit.convergence.converged:
            raise ValueError(f"The {which} did not converge, so there is nothing to draw from.")
        if fit.directions:
            raise ValueError(
                f"The {which} has an infinite estimate (separation), which every simulated sample "
                "would repeat. Use firth=True, or simplify the model."
            )
        predictor = Predictor(regression.predictor(fit.coefficients), FittedTerm.each(fit))
        return self._draws(fit, predictor, conditional)

    def _fit_to(self, regression: Regression) -> RegressionFit:
        design = replace(self.model.design, X=regression.X, offset=regression.offset)
        return self._but(model=changed(self.model, design=design)).fit()

    @abstractmethod
    def _draws(self, fit: RegressionFit, predictor: Predictor, conditional: bool) -> Draws: ...

    def _refuse_weights(self) -> None:
        weights = self.model.design.weights
        if weights is not None and (weights != 1).any():
            self.obstacle = (
                "a weighted row stands for several subjects, and one draw cannot. Repeat the rows "
                "in place of the weights, or use bootstrap(kind='cases')"
            )
