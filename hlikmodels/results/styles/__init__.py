"""Summaries in the layouts of R and SAS, for comparing line by line."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from hlikmodels.results.reporting.document import Summary
from hlikmodels.results.styles.logistic import logistic
from hlikmodels.results.styles.r_glm import glm, lme4

if TYPE_CHECKING:
    from hlikmodels.results.regression import RegressionResults


def glm_styles(results: "RegressionResults") -> dict[str, Callable[[Any, float], Summary]]:
    """Name the layouts of a generalised linear model, with or without random effects."""
    if results._design.random:
        return {"r": lme4}
    return {"r": glm} | ({"sas": logistic} if results.model.family == "binomial" else {})
