"""Generalised linear and linear mixed fits whose figures are those of SAS's procedures."""

import numpy as np

from hlikmodels.results.glm.hierarchical import HGLMResults
from hlikmodels.results.glm.model import GLMResults
from hlikmodels.results.sas_figures import proc_mixed_criteria


class MLScaleResults(GLMResults):
    """A generalised linear model whose dispersion is estimated with the coefficients."""

    @property
    def scale(self) -> float:
        """The dispersion, by maximum likelihood."""
        return float(np.exp(self._response.log_dispersions(self._labelled.fit.ancillary)[0]))


class ProcMixedResults(HGLMResults):
    """A linear mixed model with the information criteria of PROC MIXED."""

    @property
    def aic(self) -> float:
        """Akaike's criterion. It counts no variance of 0, and under REML no coefficient."""
        return proc_mixed_criteria(self._labelled)["AIC"]

    @property
    def bic(self) -> float:
        """Schwarz's criterion, with the parameters of `aic` and the number of subjects."""
        return proc_mixed_criteria(self._labelled)["BIC"]
