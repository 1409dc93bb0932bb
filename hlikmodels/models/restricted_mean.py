"""Regression of the mean time without an event, up to a horizon."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from hlikmodels._arguments import choice
from hlikmodels._typing import Floats
from hlikmodels.engine.gee.clusters import Clusters
from hlikmodels.engine.predictor import Predictor
from hlikmodels.formula import Design, Survival, Values
from hlikmodels.inference.nonparametric.sample import SurvivalSample
from hlikmodels.inference.survival.pseudo_values import known_until, pseudo_values
from hlikmodels.models.censoring_groups import censoring_formula, censoring_groups
from hlikmodels.models.descriptions.restricted_mean import RestrictedMeanDescriber
from hlikmodels.models.gee import GEE
from hlikmodels.responses.glm import GLMResponse
from hlikmodels.results.curve_frames import numbers
from hlikmodels.results.restricted_mean import RestrictedMeanResults


@dataclass(frozen=True, kw_only=True)
class _PseudoDesign(Design):
    """One whose outcome is the pseudo-values of these `times`."""

    times: Survival

    @property
    def survival(self) -> Survival:
        return self.times


class _PseudoValues(GLMResponse):
    @property
    def why_no_sample(self) -> str:
        return "it describes only a mean. Use bootstrap(kind='cases') or kind='cluster'"


class RestrictedMean(GEE):
    """Regression of the restricted mean survival time (RMST), on its pseudo-values.

    It needs no proportional hazards. Standard errors are robust.

    Parameters
    ----------
    formula : str
        Such as ``"Surv(time, status) ~ arm + age"``, with any ``cluster()`` or ``offset()``.
    data : DataFrame
        Rows with a missing value are dropped.
    horizon : float
        The time up to which the mean is taken. Choose it before seeing the data.
    link : {"identity", "log"}
        Coefficients are differences of restricted means, or the logarithms of their ratios.
    censoring_by : str, optional
        Variables such as ``"arm"`` on which censoring depends. Each combination gets its own
        curve; otherwise censoring must not depend on the covariates.
    weights : str or array_like, optional
        Sampling weights.
    timefix, context
        As for `CoxPH`.

    Examples
    --------
    >>> import hlikmodels as hm
    >>> lung = hm.datasets.load("lung")
    >>> fit = hm.RestrictedMean("Surv(time, status) ~ sex", lung, horizon=365).fit()
    >>> fit.params.round(1).to_dict()
    {'Intercept': 185.5, 'sex': 55.7}
    """

    def __init__(
        self,
        formula: str,
        data: Any,
        *,
        horizon: Any,
        link: str = "identity",
        censoring_by: str | None = None,
        weights: Any = None,
        timefix: bool = True,
        context: Mapping[str, Any] | None = None,
    ) -> None:
        ends = numbers(horizon, "horizon")
        if len(ends) > 1 or ends[0] <= 0:
            raise ValueError(f"horizon={horizon!r:.60} must be one positive time.")
        self.horizon, self.censoring_by = float(ends[0]), censoring_by
        self.correlation, self.time, self.dropout = "independence", None, None
        reading = {"convention": "r", "weights": weights, "context": context, "timefix": timefix}
        further = {"censoring_by": censoring_formula(censoring_by)}
        reading |= {"outcome": "survival", "predictors": further}
        link = choice("link", link, ("identity", "log"))
        self._bind(formula, data, "gaussian", link, {}, **reading)
        self.response = _PseudoValues(self.response.family, self.response.weights)
        self.result_classes = RestrictedMeanResults, RestrictedMeanResults
        self.describer = RestrictedMeanDescriber
        self.likelihood = f"model of the restricted mean to {self.horizon:g} with the {link} link"
        self.units = self._sandwich_units(True)
        self.further = {"dispersion": Predictor.known(0.0)}
        self._prepare()

    def _read(self, formula: str, data: Any, convention: str, **options: Any) -> Design:
        """Put the pseudo-values in the place of the outcome."""
        design = super()._read(formula, data, convention, **options)
        ends = design.survival
        if ends.start is not None:
            raise ValueError(
                "Pseudo-values need follow-up from time 0: write Surv(time, status). With delayed "
                "entry, use standardize(kind='rmst') on a CoxPH or SurvReg fit."
            )
        self.failed = (ends.status > 0) & (ends.stop < self.horizon)
        values = self._pseudo_values(design) if design.has_rows else np.empty(0)
        outcome = Values(f"RMST to {self.horizon:g}", values)
        parts = {each.name: getattr(design, each.name) for each in fields(design)}
        self.design = replace(_PseudoDesign(**parts, times=ends), outcome=outcome)
        return self.design

    def _pseudo_values(self, design: Design) -> Floats:
        ends, size = design.survival, len(design.kept)
        if ends.stop.min() < 0:
            raise ValueError("A restricted mean starts at time 0, but some times are negative.")
        if not self.failed.any():
            raise ValueError(f"There is no event before horizon={self.horizon:g}.")
        groups = censoring_groups(design)
        groups = np.zeros(size, np.intp) if groups is None else groups
        weights = np.ones(size) if design.weights is None else design.weights
        sample = SurvivalSample(ends.stop, ends.status, weights)
        if (last := known_until(sample, groups)) < self.horizon:
            whose = f" in a group of {self.censoring_by!r}" if self.censoring_by else ""
            raise ValueError(
                f"Follow-up ends at {last:g}{whose}, so the mean to horizon={self.horizon:g} is "
                "not known. Choose an earlier horizon."
            )
        return pseudo_values(sample, groups, self.horizon)

    def _use_rows(self) -> None:
        assert self.units is not None
        self.further = {"dispersion": self._rough_dispersion}
        rows = np.arange(len(self.units))
        self.subjects = Clusters(self.correlation, self.units, rows, len(rows))
