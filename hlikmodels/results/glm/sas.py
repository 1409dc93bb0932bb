"""Generalised linear and linear mixed fits whose figures are those of SAS's procedures."""

import numpy as np

from hlikmodels._typing import Floats
from hlikmodels.reporting import formatting as fmt
from hlikmodels.reporting.styles.mixed import criteria
from hlikmodels.results.glm.hierarchical import HGLMResults
from hlikmodels.results.glm.model import GLMResults

_CONTAINMENT = "Degrees of freedom were found by containment."


class MLScaleResults(GLMResults):
    """A generalised linear model whose dispersion is estimated with the coefficients."""

    @property
    def scale(self) -> float:
        """The dispersion, by maximum likelihood."""
        return float(np.exp(self._response.log_dispersions(self._fit.ancillary)[0]))

    def _deletions(self) -> tuple[Floats, Floats]:
        changes, errors = super()._deletions()
        return changes, errors * np.exp(
            -self._fit.ancillary / 2
        )  # the covariance holds the dispersion

    def _outcome_facts(self) -> list[tuple[str, str]]:
        facts = dict(super()._outcome_facts())
        return list((facts | {"Dispersion": f"{fmt.number(self.scale)} (ML)"}).items())

    def _remarks(self) -> list[str]:
        return super(GLMResults, self)._remarks()  # without the t and F laws of Pearson's estimate


class ProcMixedResults(HGLMResults):
    """A linear mixed model with the information criteria of PROC MIXED."""

    @property
    def aic(self) -> float:
        """Akaike's criterion. It counts no variance of 0, and under REML no coefficient."""
        return criteria(self)["AIC"]

    @property
    def bic(self) -> float:
        """Schwarz's criterion, with the parameters of `aic` and the number of subjects."""
        return criteria(self)["BIC"]

    def _remarks(self) -> list[str]:
        if self._inference != "wald":
            return super()._remarks()
        return [*super(HGLMResults, self)._remarks(), _CONTAINMENT]

    def _report_details(self) -> list[str]:
        if self._inference != "wald":
            return super()._report_details()
        return [*super(HGLMResults, self)._report_details(), _CONTAINMENT]
