"""Results of Cox models."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from hlikmodels._typing import Bools, Floats
from hlikmodels.engine.fixed_fit import FixedFit
from hlikmodels.exceptions import HlikWarning, warn
from hlikmodels.formula import Rows
from hlikmodels.inference.survival.frailty_error import FrailtyError
from hlikmodels.reporting import formatting as fmt
from hlikmodels.reporting.document import Summary
from hlikmodels.reporting.styles.phreg import phreg
from hlikmodels.reporting.styles.r_cox import coxme, coxph
from hlikmodels.results.cox.curves import CoxCurves
from hlikmodels.results.cox.diagnostics import CoxDiagnostics
from hlikmodels.results.labelled import LabelledFit
from hlikmodels.results.mixed import MixedResults
from hlikmodels.results.ratios import HazardRatios
from hlikmodels.results.simulation.replicas import Replica
from hlikmodels.results.simulation.survival import CoxReplica

_QUICK_WITH_EXACT_TIES = 1_000_000  # rows × frailties
TIE_NAMES = {
    "efron": "Efron",
    "breslow": "Breslow",
    "exact": "exact (discrete)",
    "marginal": "exact (marginal)",
}


class CoxResults(CoxCurves, CoxDiagnostics, HazardRatios):
    """A fitted Cox model."""

    _title = "Cox proportional hazards model"
    _ratio = "HR"
    _remedy = "use fit(firth=True), "

    def tie_sensitivity(self, ties: Sequence[str] | None = None) -> pd.DataFrame:
        """Refit under other tie methods, and show how far the hazard ratios move.

        Parameters
        ----------
        ties : sequence of str, optional
            By default all four; but Efron's and Breslow's with weights, or where rows × frailties
            exceed a million, as the others need dense matrices of that size. A method that is out
            of reach for these data, or does not converge, gives NaN and a warning.

        Returns
        -------
        DataFrame
            The hazard ratios under each method, then their largest departure from this fit's:
            ``change_percent``, and ``change_in_se`` on the log scale.
        """
        if ties is None:
            frailties = 0 if self.model.effects is None else self.model.effects.size
            quick = self.nobs * frailties <= _QUICK_WITH_EXACT_TIES
            ties = (
                list(TIE_NAMES) if quick and self._design.weights is None else ["efron", "breslow"]
            )
        params = {}
        for name in map(self.model.tie_method, [ties] if isinstance(ties, str) else ties):
            try:
                params[name] = self._params_with(name)
            except ValueError as error:
                warn(HlikWarning(f"No hazard ratios for ties={name!r}. {error}"))
                params[name] = self.params * np.nan
        table = pd.DataFrame(params, self._names.copy())
        gaps = table.sub(self.params, axis=0)
        return np.exp(table).assign(
            change_percent=100 * np.expm1(gaps).abs().max(axis=1),
            change_in_se=gaps.abs().max(axis=1) / self.bse,
        )

    def _params_with(self, ties: str) -> pd.Series:
        if ties == self.model.ties:
            return self.params
        method = self.method if self._design.random else None
        model = self.model._with_ties(ties)
        other = model.label(model._estimate(method, self._fit.firth, None))
        if not other.converged:
            raise ValueError("The refit did not converge.")
        return other.params

    def _replica(self) -> Replica:
        return CoxReplica(self)

    def _styles(self) -> dict[str, Callable[[Any, float], Summary]]:
        return super()._styles() | {"r": coxme if self._design.random else coxph, "sas": phreg}

    @cached_property
    def _model_based(self) -> "CoxResults":
        """The same estimates without the sandwich, which R and SAS print beside it."""
        if not (isinstance(self._fit, FixedFit) and self._fit.robust):
            return self
        plain = copy(self._fit)
        plain.cluster, plain.robust = None, False
        plain.report(plain.x, plain.model_covariance)
        return CoxResults(LabelledFit.of(self.model, plain))

    @property
    def _null_loglike(self) -> float:
        """The partial log-likelihood without covariates or frailties."""
        regression = self._fit.regression
        return regression.at(np.zeros(regression.p)).value

    def _report_model(self) -> str:
        law = {"lognormal": "log-normal", "gamma": "gamma"}[self.model.frailty]
        frailties = f" with {law} frailties" if self._design.random else ""
        return f"a Cox proportional hazards model{frailties}"

    def _report_data(self) -> str:
        rows = "observation" if self._outcome.start is None else "interval"
        return f"{fmt.count(self.nobs, rows)} with {fmt.count(self.n_events, 'event')}"

    def _report_details(self) -> list[str]:
        sentences, strata, p = [], self._design.strata, self._fit.regression.p
        if p:
            sentences.append(f"There were {self.n_events / p:,.1f} events per coefficient.")
        if strata is not None:
            count = fmt.count(len(strata.levels), "stratum", "strata")
            sentences.append(f"The baseline hazard was stratified by {strata.name} ({count}).")
        ties = TIE_NAMES[self.model.ties]
        return [*sentences, f"Tied event times were handled by the {ties} method."]

    @property
    def _sample_size(self) -> float:
        return self.n_events

    def _tally(self, rows: Bools) -> str:
        return fmt.count(int(np.count_nonzero(self._outcome.status[rows])), "event")

    def _warnings(self) -> list[HlikWarning]:
        return super()._warnings() + self._few_events(self.n_events, self._fit.regression.p)

    def _outcome_facts(self) -> list[tuple[str, str]]:
        events = ("Events", f"{self.n_events:,} ({self._outcome.coding})")
        return [events, *self._grouping_facts(), ("Ties", TIE_NAMES[self.model.ties])]


class FrailtyResults(MixedResults, CoxResults):
    """A fitted Cox model with random effects."""

    _title = "Cox frailty model"
    _remedy = ""

    @cached_property
    def _frailty_error(self) -> FrailtyError:
        return FrailtyError(self._fit, self._hazard, self._working_root)

    @property
    def _root(self) -> Floats:
        root, extra = super()._root, self._frailty_error.columns.shape[1]
        return np.vstack([np.pad(root, [(0, 0), (0, extra - root.shape[1])]), np.eye(extra)])

    def _columns(self, rows: Rows) -> Floats:
        if not rows.random:
            return self._padded(rows.X)
        return np.hstack([rows.X, self._reach(rows)[0] @ self._frailty_error.columns])

    def _own_variance(self, rows: Rows) -> Floats | float:
        if not rows.random:
            return 0.0
        Z, new = self._reach(rows)
        return self._frailty_error.own_variance(Z) + new
