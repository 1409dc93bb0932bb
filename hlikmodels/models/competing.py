"""Regression for competing risks: cause-specific hazards, and Fine and Gray's subdistribution."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from hlikmodels._arguments import choice, whole_number
from hlikmodels._parallel import try_tasks
from hlikmodels._stack import Stack
from hlikmodels._typing import Ints
from hlikmodels.engine.estimate import estimate
from hlikmodels.engine.fit import Fit
from hlikmodels.engine.problem import Regression
from hlikmodels.engine.spec import Options, Spec
from hlikmodels.exceptions import with_warnings
from hlikmodels.formula import Term
from hlikmodels.formula.blocks import CauseFormulas
from hlikmodels.formula.term_options import TermOptions
from hlikmodels.formula.values import first_few
from hlikmodels.inference.survival.fine_gray import FineGraySandwich
from hlikmodels.models.bayes import is_bayesian
from hlikmodels.models.causes import (
    choose_causes,
    doubt_censoring,
    draw_causes,
    mark_unknown,
    refuse_multi_state,
)
from hlikmodels.models.censoring_groups import censoring_formula, censoring_groups
from hlikmodels.models.cox import follow_up_of
from hlikmodels.models.descriptions.causes import CauseSpecificDescriber, FineGrayDescriber
from hlikmodels.models.stacked import StackedCox
from hlikmodels.responses.follow_up import Censoring, FollowUp
from hlikmodels.results.competing import (
    CompetingFrailtyResults,
    CompetingResults,
    ImputedCauseResults,
)
from hlikmodels.results.cox import CoxResults
from hlikmodels.results.labelled import LabelledFit
from hlikmodels.results.prediction.causes import CauseRequests, FineGrayRequests, cause_positions

IMPUTATIONS, MOST_IMPUTATIONS = 20, 10_000


class CompetingRisks(StackedCox):
    """Proportional hazards for several causes of failure, with frailties if there are random terms.

    Parameters
    ----------
    formula : str
        Such as ``"Surv(time, cause) ~ trt + (1|centre)"``, where causes are numbers or labels.
        ``strata()``, ``offset()`` and ``cluster()`` work as in `CoxPH`, and so does
        ``Surv(start, stop, cause)``. An event ends a subject's rows in a stratum.
    data : DataFrame
        Rows with a missing time or predictor are dropped. For a missing cause, see `unknown`.
    hazard : {"cause-specific", "subdistribution"}
        A Cox model for each cause, or Fine and Gray's model of one cause's cumulative incidence.
    cause : optional
        The cause to model. By default all, or for the subdistribution the cause 1.
    formulas : dict, optional
        For some causes, the covariates that replace the formula's own, as in ``{2: "~ age"}``.
        A dot stands for those, as in ``"~ . + sex"``.
    shared : str, list or dict, optional
        Terms that have the same coefficients for all causes; or a dict from each to a list of the
        causes that share it.
    censored : optional
        The value that means censored. By default 0, or a label such as "censored".
    unknown : optional
        The value that means a failure of unknown cause, or ``numpy.nan`` if a missing cause does.
        `fit` then imputes those causes and pools the fits.
    auxiliary : str, optional
        Further predictors of an unknown cause, such as ``"~ autopsy"``.
    censoring_by : str, optional
        For the subdistribution, variables such as ``"arm"`` on which censoring or entry depends.
        Each combination gets its own weights, as with cmprsk's ``cengroup``.
    frailty_cov : {"unstructured", "independent", "shared"}, optional
        Whether the causes' frailties are correlated (the default), independent, or the same.
    ties : {"efron", "breslow", "exact", "marginal"}, optional
        Efron's by default; Breslow's for SAS, and for the subdistribution, as in cmprsk.
    frailty, variance : optional
        As for `CoxPH`. Frailties are shared by the causes unless they are log-normal, without a
        formula for their variance. Correlated ones are held by their covariance matrix.
    robust : bool, optional
        Whether to use a sandwich covariance. The subdistribution has one by default, unless it has
        frailties.
    convention : {"r", "sas"}
        With "sas", the subdistribution's weights use the censoring curve at each time, not just
        before it. The other differences are those of `CoxPH`.
    weights, timefix, tt, context
        As for `CoxPH`.

    Attributes
    ----------
    causes : tuple
        The causes whose hazards are modelled.

    Examples
    --------
    >>> import hlikmodels as hm
    >>> data = hm.datasets.load("mgus2")
    >>> hm.CompetingRisks("Surv(time, cause) ~ age", data).fit().params.round(3).to_dict()
    {(1, 'age'): 0.013, (2, 'age'): 0.062}
    """

    outcome_kind = "competing"
    result_classes = CompetingResults, CompetingFrailtyResults

    def __init__(
        self,
        formula: str,
        data: Any,
        *,
        hazard: str = "cause-specific",
        cause: Any = None,
        formulas: Mapping[Any, str] | None = None,
        shared: Any = None,
        censored: Any = None,
        unknown: Any = None,
        auxiliary: str | None = None,
        censoring_by: str | None = None,
        frailty_cov: str | None = None,
        ties: str | None = None,
        weights: Any = None,
        frailty: str | Mapping[str, str] | None = None,
        variance: Any = None,
        robust: bool | None = None,
        convention: str = "r",
        timefix: bool = True,
        tt: Any = None,
        context: Mapping[str, Any] | None = None,
    ) -> None:
        self.hazard = choice("hazard", hazard, ("cause-specific", "subdistribution"))
        self._is_fine_gray = self.hazard == "subdistribution"
        self.describer = FineGrayDescriber if self._is_fine_gray else CauseSpecificDescriber
        self.requests = FineGrayRequests if self._is_fine_gray else CauseRequests
        for name, value in (("cause", cause), ("unknown", unknown)):
            if np.ndim(value):
                raise ValueError(f"{name}= is one value of the cause, not {value!r:.60}.")
        if auxiliary is not None and unknown is None:
            raise ValueError("auxiliary= helps to impute unknown causes, so it needs unknown=.")
        if self._is_fine_gray and not (formulas is None and shared is None):
            raise ValueError(
                "formulas= and shared= are for several causes, and the subdistribution has one."
            )
        if censoring_by is not None and not self._is_fine_gray:
            raise ValueError("censoring_by= is for the weights of hazard='subdistribution'.")
        each = CauseFormulas(formula, formulas, self.noun)
        further = {"auxiliary": auxiliary, "censoring_by": censoring_formula(censoring_by)}
        options = {"weights": weights, "context": context, "predictors": further}
        coding = {"censored": censored, "unknown": unknown, "missing_cause": True}
        options["terms"] = TermOptions("frailty", frailty, variance)
        options |= {"intercept": False, "timefix": timefix, "tt": tt}
        self._read(each.union, data, convention, **options, **coding)
        self.design = mark_unknown(self.design, unknown)
        outcome = self.design.survival  # whose status is −1 for a failure of unknown cause
        self.n_unknown = int(np.count_nonzero(outcome.status < 0))
        self.causes = choose_causes(self.design, cause, unknown, self._is_fine_gray)
        self.frailty_cov = self._frailty_cov(frailty_cov)
        self._blocks = self._read_blocks(each, shared, self._select)
        if self._is_fine_gray and outcome.start is not None and self.convention == "sas":
            raise ValueError(
                "SAS's weights for the subdistribution know no delayed entry: write "
                "Surv(time, cause), or leave out convention='sas'."
            )
        if self.design.has_rows:
            refuse_multi_state(self.design)
            self.design = doubt_censoring(self.design) if censored is None else self.design
        breslow = self.convention == "sas" or self._is_fine_gray
        self.ties = self.tie_method(ties or ("breslow" if breslow else "efron"))
        self.cause, self.censoring_by, self.robust = cause, censoring_by, robust
        self._build()

    def fit(  # type: ignore[override]  # risk sets have no Gibbs sampler
        self,
        method: str | None = None,
        *,
        inference: str = "auto",
        firth: bool = False,
        quadrature: int | str | None = None,
        precision_prior: tuple[float, float] | None = None,
        imputations: int | None = None,
        rng: Any = 0,
        n_jobs: int | None = None,
    ) -> Any:
        """Estimate the model.

        Parameters
        ----------
        method, inference, firth, quadrature, precision_prior
            As for `CoxPH.fit`.
        imputations : int, optional
            How many times to impute the unknown causes. By default 20, or the percentage of
            failures that they make up, if that is more.
        rng : int or numpy.random.Generator
            Seeds the imputations.
        n_jobs : int, optional
            Workers for the fits of the imputed data; -1 for all cores.

        Returns
        -------
        CompetingResults
            `CompetingFrailtyResults` with frailties; `ImputedCauseResults` with unknown causes.
        """
        if imputations is not None:
            whole_number("imputations", imputations, 2, MOST_IMPUTATIONS)
        if not self.n_unknown:
            if imputations is not None:
                raise ValueError("No failure has an unknown cause, so there is none to impute.")
            options: dict[str, Any] = {"quadrature": quadrature, "precision_prior": precision_prior}
            return super().fit(method, inference=inference, firth=firth, **options)
        if precision_prior is not None or is_bayesian(method):
            raise ValueError("Imputed causes cannot go with precision_prior= or method='average'.")
        share = 100 * self.n_unknown // int(np.count_nonzero(self.design.survival.status))

        def refit(status: Ints, _: object) -> CoxResults:
            model = self.completed(status)
            return model.label(estimate(model.spec(method, quadrature, firth)), inference)

        # A frailty that the causes share says nothing of which one struck.
        shared = self.frailty_cov == "shared" and len(self.causes) > 1
        drawn = draw_causes(self.design, imputations or max(IMPUTATIONS, share), rng, not shared)
        fits = try_tasks(refit, drawn, n_jobs=n_jobs, rng=0, label="Imputations").all()
        return with_warnings(ImputedCauseResults(tuple(fits), None))

    def _select(self, key: Any) -> list[int]:
        keys = key if isinstance(key, list | tuple) else [key]
        return sorted({int(k) for each in keys for k in cause_positions(self.causes, each)})

    def completed(self, status: Ints) -> Self:
        """Return the model of data whose unknown causes have been drawn, giving this `status`."""
        other = copy(self)
        other.imputed = status
        other.design = replace(self.design, outcome=replace(self.design.survival, status=status))
        other._build()
        return other

    @property
    def regression(self) -> Regression:
        if (self.design.survival.status < 0).any():
            raise ValueError("Some causes are unknown, and only fit() can impute them.")
        return super().regression

    def tie_method(self, ties: str) -> str:
        ties = super().tie_method(ties)
        if self._is_fine_gray and ties not in ("efron", "breslow"):
            raise ValueError(
                f"The subdistribution weighs its risk sets, so ties={ties!r} has no meaning. Use "
                "ties='breslow' or ties='efron'."
            )
        return ties

    def _build(self) -> None:
        """Make the response, the effects and the sandwich's units from the design."""
        design, outcome, robust = self.design, self.design.survival, self.robust
        count = len(self.causes)
        self._stack(design, Stack.full(len(design.kept), count), self._blocks, range(count))
        self.units = self._cox_units(robust)
        if self._is_fine_gray:
            self.stacked = replace(design, outcome=self.stacking.outcome(outcome))
            self._counted = self.units is None and robust is None and not design.random
            self.units = np.arange(len(design.kept)) if self._counted else self.units
        else:
            self.stacked, self.units = self.stacking.stacked(), self.stacking.spread(self.units)
        follow_up = follow_up_of(self.stacked, count)
        if self._is_fine_gray and design.has_rows:
            competing = (outcome.status != 0) & ~follow_up.event
            self.censoring = Censoring(follow_up, competing, censoring_groups(design))
            follow_up = self.censoring.weighted(right_continuous=self.convention == "sas")
        self._set_response(self.ties, follow_up)
        self._prepare()

    def _use_rows(self) -> None:
        if self.design.survival.status.min() >= 0:
            super()._use_rows()

    def _set_response(self, ties: str, follow_up: FollowUp) -> None:
        super()._set_response(ties, follow_up)
        causes = first_few(self.causes, len(self.causes))
        self.likelihood = f"{self.hazard} hazard model of cause {causes} with ties={ties!r}"

    @property
    def _is_separate(self) -> bool:
        return not self._is_fine_gray and super()._is_separate

    def _assemble(self, options: Options) -> Spec:
        spec = super()._assemble(options)
        if not self._is_fine_gray or self.units is None:
            return spec
        counts = self.censoring.weights if self._counted else None
        return spec.but(sandwich=FineGraySandwich(self.units, counts, censoring=self.censoring))

    @property
    def coefficient_labels(self) -> tuple[pd.Index, Sequence[Term]]:
        if self._is_fine_gray:
            return pd.Index(self.design.names), self.design.terms
        return super().coefficient_labels

    def _labelled(self, fit: Fit, inference: str) -> LabelledFit:
        labelled = super()._labelled(fit, inference)
        return replace(labelled, causes=None) if self._is_fine_gray else labelled
