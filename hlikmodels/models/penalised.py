"""Penalised fits, for every formula model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from hlikmodels._arguments import choice
from hlikmodels.engine.fit import Fit
from hlikmodels.engine.penalised.penalty import PenalisedSample, Penalty
from hlikmodels.engine.spec import Spec
from hlikmodels.formula import Design, Term, Values
from hlikmodels.models.penalised_arguments import (
    Alphas,
    Folds,
    PenaltyWeights,
    checked_folds,
    checked_number,
    checked_weights,
)
from hlikmodels.models.penalised_search import PenaltySearch
from hlikmodels.results.base import Results
from hlikmodels.results.labelled import intercepts_of
from hlikmodels.results.regularized.model import RegularizedResults

PENALTIES = ("lasso", "adaptive lasso", "scad")


class Penalised(ABC):
    """Adds penalised fits and variable selection to a model."""

    design: Design

    @property
    @abstractmethod
    def coefficient_labels(self) -> tuple[pd.Index, Sequence[Term]]: ...

    @abstractmethod
    def label(self, fit: Fit) -> Results: ...

    @abstractmethod
    def _penalised_spec(self, method: str | None) -> Spec:
        """Specify the likelihood that `method` works with, or say why the model cannot use it."""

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
        if alpha is None and not self.design.random:
            return search.cross_validate(
                alphas, checked_folds(folds, self.design, rng), rule, n_jobs
            )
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
        spec, (names, terms) = self._penalised_spec(method), self.coefficient_labels
        intercepts, design = intercepts_of(terms, len(names)), self.design
        counts = np.ones(len(design.kept)) if design.weights is None else design.weights
        if isinstance(design.outcome, Values) and design.outcome.trials is not None:
            counts = counts * design.outcome.trials
        sample = PenalisedSample(spec.regression, counts, intercepts)
        penalty = Penalty(checked_weights(given, names, terms, intercepts), l1, scad)
        if not penalty.weights.any():
            raise ValueError("No coefficient has a penalty, so there is none to shrink; use fit().")
        return PenaltySearch(spec, self.label, names, sample, penalty, bool(standardize))
