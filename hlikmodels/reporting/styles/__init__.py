"""Summaries in the layouts of R and SAS, for comparing line by line."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from hlikmodels.reporting.document import Summary
from hlikmodels.reporting.styles.genmod import genmod
from hlikmodels.reporting.styles.logistic import logistic
from hlikmodels.reporting.styles.mixed import mixed
from hlikmodels.reporting.styles.r_glm import glm, lme4

if TYPE_CHECKING:
    from hlikmodels.results.regression import RegressionResults


def glm_styles(results: "RegressionResults") -> dict[str, Callable[[Any, float], Summary]]:
    """Name the layouts of a generalised linear model, with or without random effects."""
    procedure = sas_procedure(results.model)
    layouts: dict[str, Any] = {"LOGISTIC": logistic, "GENMOD": genmod, "MIXED": mixed}
    styles: dict[str, Any] = {"r": lme4 if results._design.random else glm}
    return styles | ({"sas": layouts[procedure]} if procedure in layouts else {})


def sas_procedure(model: Any) -> str:
    """Name the procedure that SAS's users fit a generalised linear `model` with."""
    linear = (model.family, model.link) == ("gaussian", "identity")
    if model.design.random:
        plain = not model.design.also and all(term.law == "iid" for term in model.design.random)
        return "MIXED" if linear and plain and model.random == "normal" else "GLIMMIX"
    if model.family == "binomial" and model.link not in ("log", "identity"):
        return "LOGISTIC"
    return "GLM" if linear else "GENMOD"
