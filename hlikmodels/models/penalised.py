"""Penalised fits, for every formula model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from hlikmodels._arguments import choice
from hlikmodels.engine.mixed.effects import Effects
from hlikmodels.engine.penalised.penalty import PenalisedSample, Penalty
from hlikmodels.engine.problem import Regression
from hlikmodels.engine.regression_fit import RegressionFit
from hlikmodels.engine.variants.extended_fit import as_extended
from hlikmodels.formula import Design, Term, Values
from hlikmodels.models.penalised_arguments import (
    Alphas,
    Folds,
    PenaltyWeights,
    checked_number,
    checked_weights,
)
from hlikmodels.models.penalised_search import PenaltySearch
from hlikmodels.responses.censored import Censored
from hlikmodels.responses.glm import GLMResponse
from hlikmodels.results.regression import RegressionResults
from hlikmodels.results.regularized.model import RegularizedResults

PENALTIES = ("lasso", "adaptive lasso", "scad")


class Penalised(ABC):
    """Adds penalised fits and variable selection to a model."""

    design: Design
    effects: Effects | None

    @property
    @abstractmethod
    def regression(self) -> Regression:
        """The likelihood without random effects."""

    def fit_regularized(
        self,
        alpha: float | None = None,
        L1_wt: float = 1.0,
        standardize: bool = True,
        *,
        penalty_weights: PenaltyWeights = None,
        alphas: Alphas = None,
        folds: Folds = None,
        rule: str = "min",
        method: str | None = None,
        rng: Any = 0,
        n_jobs: int | None = None,
    ) -> RegularizedResults:
        """Fit with a ridge, lasso or elastic-net penalty; there may be more columns than rows.

        Minimises ``−loglik/n + alpha·(L1_wt·‖β‖₁ + (1 − L1_wt)·‖β‖²/2)``, where n counts rows by
        their weights and a GLM's dispersion is 1. Intercepts and variances have no penalty.

        Parameters
        ----------
        alpha : float, optional
            The strength of the penalty: glmnet's ``lambda``. By default it is chosen by
            cross-validation, or with random effects by BIC.
        L1_wt : float
            From 0 for ridge to 1 for the lasso: glmnet's ``alpha``.
        standardize : bool
            Whether the penalty applies to columns scaled to variance 1. Either way, the
            coefficients are reported in the units of the data.
        penalty_weights : dict or array_like, optional
            Multiplies the penalty of the coefficients or terms named, or of each coefficient in
            order. 0 leaves one unpenalised, and ``inf`` excludes it.
        alphas : int or sequence of float, optional
            The values from which to choose `alpha`, or how many; by default 100.
        folds : int or array_like, optional
            The number of folds, by default 10, or a label for each row of the data. Random folds
            share out the events evenly, and keep the units of ``cluster()`` whole.
        rule : {"min", "1se"}
            Choose the least cross-validated deviance, or the strongest penalty within one
            standard error of it.
        method : {"HL(1,1)", "HL(0,1)", "ML", "EQL"}, optional
            For random effects; by default that of `fit`.
        rng : int or numpy.random.Generator
            Seeds the folds.
        n_jobs : int, optional
            Workers for the folds; -1 for all cores.

        Returns
        -------
        RegularizedResults

        Examples
        --------
        >>> import hlikmodels as hm
        >>> model = hm.CoxPH("Surv(time, status) ~ karno + age + trt", hm.datasets.load("veteran"))
        >>> model.fit_regularized(alpha=0.1).selected
        ['karno']
        """
        rule = choice("rule", rule, ("min", "1se"))
        search = self._search(L1_wt, standardize, penalty_weights, method)
        if alpha is None and self.effects is None:
            return search.cross_validate(alphas, folds, rule, rng, n_jobs)
        if folds is not None or rule != "min":
            raise ValueError(
                "folds= and rule= belong to cross-validation, which chooses alpha if it is not "
                "given and there are no random effects; with those, BIC chooses it."
            )
        return search.by_bic_unless(alpha, alphas)

    def regularization_path(
        self,
        L1_wt: float = 1.0,
        standardize: bool = True,
        *,
        penalty_weights: PenaltyWeights = None,
        alphas: Alphas = None,
        method: str | None = None,
    ) -> pd.DataFrame:
        """Return the coefficients of `fit_regularized` along falling values of alpha.

        Parameters
        ----------
        L1_wt, standardize, penalty_weights, alphas, method
            As for `fit_regularized`.

        Returns
        -------
        DataFrame
            A row for each alpha, and a column for each coefficient.
        """
        return self._search(L1_wt, standardize, penalty_weights, method).coefficient_path(alphas)

    def select_variables(
        self,
        penalty: str = "scad",
        alpha: float | None = None,
        *,
        standardize: bool = True,
        penalty_weights: PenaltyWeights = None,
        alphas: Alphas = None,
        method: str | None = None,
    ) -> RegularizedResults:
        """Select covariates by penalised likelihood, or with random effects h-likelihood.

        Coefficients that are not selected are exactly 0. Variance components are estimated anew at
        each strength of the penalty.

        Parameters
        ----------
        penalty : {"scad", "lasso", "adaptive lasso"}
            The lasso shrinks every coefficient. SCAD and the adaptive lasso spare large ones, and
            so select fewer false ones.
        alpha : float, optional
            The strength of the penalty; by default, that with the least BIC.
        standardize, penalty_weights, alphas, method
            As for `fit_regularized`.

        Returns
        -------
        RegularizedResults

        Examples
        --------
        >>> import hlikmodels as hm
        >>> formula = "Surv(time, status) ~ age + sex + (1|id)"
        >>> hm.CoxPH(formula, hm.datasets.load("kidney")).select_variables().selected
        ['sex']
        """
        name = str(penalty).lower().replace("_", " ").replace("-", " ")
        name = "adaptive lasso" if name in ("adaptive", "alasso") else name
        name = choice("penalty", name, PENALTIES)
        search = self._search(1.0, standardize, penalty_weights, method, name == "scad")
        if name == "adaptive lasso":
            search = search.adapted()
        return search.by_bic_unless(alpha, alphas)

    def _search(
        self,
        l1: float,
        standardize: bool,
        given: PenaltyWeights,
        method: str | None,
        scad: bool = False,
    ) -> PenaltySearch:
        if not isinstance(standardize, bool | np.bool_):
            raise ValueError(f"standardize={standardize!r} must be True or False.")
        l1 = checked_number("L1_wt", l1, 1)
        design = self.design
        names, terms = self.coefficient_labels
        intercepts = np.zeros(len(names), bool)
        intercepts[[j for term in terms if not term.factors for j in term.columns]] = True
        counts = np.ones(len(design.kept)) if design.weights is None else design.weights
        if isinstance(design.outcome, Values) and design.outcome.trials is not None:
            counts = counts * design.outcome.trials
        sample = PenalisedSample(self._regression_for(method), counts, intercepts)
        penalty = Penalty(checked_weights(given, names, terms, intercepts), l1, scad)
        if not penalty.weights.any():
            raise ValueError("No coefficient has a penalty, so there is none to shrink; use fit().")
        return PenaltySearch(self, names, sample, penalty, bool(standardize), method)

    def _regression_for(self, method: str | None) -> Regression:
        """Return the likelihood that `method` works with, or say why the model cannot use it."""
        response = self.regression.response
        name = str(method or self._default_method()[0]).upper()
        if self.effects is None:
            if method is not None and name != "ML":
                raise ValueError(
                    f"method={method!r} is for random effects, such as (1|id); "
                    "the formula has none."
                )
        elif isinstance(response, GLMResponse):
            if name == "EQL":
                return as_extended(self.regression)
            if not response.has_likelihood:
                raise ValueError("A quasi family has no likelihood, so its only method is 'EQL'.")
        elif isinstance(response, Censored) and response.hazard and name != "ML":
            raise ValueError("With metric='hazard', a penalised fit needs method='ML'.")
        return self.regression

    @property
    def coefficient_labels(self) -> tuple[pd.Index, Sequence[Term]]:
        """The names of the coefficients, and the terms that they belong to."""
        return pd.Index(self.design.names), self.design.terms

    def label(self, fit: RegressionFit, inference: str = "auto") -> RegressionResults:
        """Wrap a fit in the model's results, without reading it or raising its warnings."""
        raise ValueError(f"{type(self).__name__} has no penalised fit.")

    def _default_method(self) -> tuple[str | None, int | str | None]:
        """The method and the quadrature for random effects, if they are not the engine's."""
        return None, None
