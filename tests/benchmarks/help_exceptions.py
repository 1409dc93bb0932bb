"""The fits in R's help pages that hlikmodels does not reproduce, and why.

A fit is named by its package, its page, and its place among the fits of that page.
"""

from typing import NamedTuple

from numpy import inf


def fits(listing):
    """Read "MASS/oats 1 2, lme4/cake 1" as three names."""
    pages = (entry.split() for entry in listing.split(","))
    return {f"{page} {number}" for page, *numbers in pages for number in numbers}


class Difference(NamedTuple):
    """`most` bounds the gap in each figure that may differ; the others must agree."""

    reason: str
    most: dict
    examples: set


class Limit(NamedTuple):
    """`message` is a regular expression that the refusal must match."""

    reason: str
    message: str
    examples: set


NO_SUCH_MODEL = {
    **dict.fromkeys(["nls", "nlme", "nlmer"], "not translated here; see nonlinear.R"),
    **dict.fromkeys(["polr", "multinom"], "not translated here; see categorical.R"),
    **dict.fromkeys(["rlm", "lqs"], "robust and resistant regression"),
    **dict.fromkeys(["lme", "gls", "lm.gls"], "nlme's syntax, and correlated residuals"),
    "glmmPQL": "nlme's syntax; write the random term in the formula of an HGLM",
    "loglm": "fits to a table; write a Poisson GLM of its counts",
    "lm.ridge": "ridge traces; fit_regularized() has glmnet's ridge",
    "lmList": "a fit for each group",
    "aareg": "Aalen's additive hazards",
    "cch": "case-cohort estimators",
}

_CODING = {"params": inf, "bse": inf}
DIFFERENCES = [
    Difference(
        "an ordered factor gets treatment contrasts; C(x, Poly) gives R's",
        _CODING,
        fits(
            "MASS/Insurance 1, MASS/addterm 3 4, MASS/dropterm 6 7, MASS/housing 1 2,"
            "lme4/cake 1 2, lme4/Covariance-class 6"
        ),
    ),
    Difference(
        "the page sets contrasts outside the formula; write them with C()",
        _CODING,
        fits("MASS/bacteria 1 2 3, MASS/epil 2, MASS/npk 1"),
    ),
    Difference(
        "glmer's standard errors come from a Hessian by finite differences; ours are glmmTMB's",
        {"bse": 0.025},
        fits(
            "lme4/cbpp 1 2 4 5, lme4/glmer 1, lme4/isREML 2, lme4/modular 2, lme4/utilities 4,"
            "lme4/predict.merMod 1, lme4/simulate.merMod 1, lme4/vcov.merMod 2"
        ),
    ),
    Difference(
        "under nAGQ > 1, glmer subtracts the saturated model's log-likelihood",
        {"llf": 43},
        fits("lme4/glmer 3, lme4/utilities 5"),
    ),
    Difference(
        "glmer stops short of the mode of the effects; our figures are glmmTMB's",
        {"params": 0.02, "bse": 0.04, "llf": 0.01},
        fits("lme4/toenail 1"),
    ),
    Difference(
        "glmer does not maximise the likelihood over a gamma's shape; our figures are glmmTMB's",
        {"params": 0.5, "bse": 0.25, "llf": 140},
        fits("lme4/schizophrenia 1"),
    ),
    Difference(
        "with frailty(), coxph's log-likelihood is at the fitted effects; ours integrates them out",
        {"llf": 16},
        fits("survival/cluster 2, survival/kidney 3"),
    ),
    Difference(
        "coxph approximates a Gaussian frailty; our figures are those of sparse=FALSE, converged",
        {"params": 0.015, "bse": 0.015},
        fits("survival/kidney 3"),
    ),
    Difference(
        "pspline()'s basis is not in params, and its df is met exactly, where R stops within 0.1",
        _CODING | {"llf": 0.06},
        fits("survival/pspline 1 3 4, survival/rotterdam 1 2"),
    ),
    Difference(
        "when events recur, survival is free of the first; the mean number of events agrees",
        {"survival": inf, "survival_se": inf},
        fits("survival/reliability 3"),
    ),
    Difference(
        "with id=, survfit 3.8.12 counts none of these 50 events; with cluster= it counts them all",
        dict.fromkeys(
            ["survival", "survival_se", "cumulative_hazard", "cumulative_hazard_se"], inf
        ),
        fits("survival/reliability 2"),
    ),
]

LIMITS = [
    Limit("a tt function that returns a pspline()", "needs a function", fits("survival/coxph 5")),
    Limit("a frailty of given degrees of freedom", "take df=", fits("survival/frailty 1 2 3")),
    Limit("multi-state data are for MultiState", "multi-state", fits("survival/survfit.formula 6")),
    Limit(
        "the cumulative hazard of interval-censored times",
        "needs the numbers at risk",
        fits("survival/survfit.formula 3"),
    ),
    Limit(
        "a status of 0, 1 and 2 is refused, where R drops every 0 as missing",
        "must be coded 0/1, 1/2",
        fits("survival/pbcseq 1"),
    ),
    Limit(
        "$ and [ in a formula",
        "Name the column alone",
        fits("survival/plot.cox.zph 2, survival/pseudo 2, survival/survdiff 5"),
    ),
    Limit(
        "distributions, families and links of one's own, and a negative binomial of given θ",
        "(dist|family|link)=.* is unknown",
        fits(
            "survival/survreg.distributions 2 4, survival/blogit 2, MASS/gamma.shape.glm 2,"
            "MASS/negative.binomial 1"
        ),
    ),
    Limit(
        "cs(), and diag() with one variance",
        r"cs\(\) is not|one variance",
        fits("lme4/Covariance-class 3 4 5"),
    ),
    Limit("nAGQ=0", "quadrature=0", fits("lme4/glmer 2")),
    Limit("aov's Error() strata; write random terms", r"Error\(\)", fits("MASS/oats 1 2")),
    Limit("several Gaussian outcomes at once", "counts successes", fits("MASS/immer 1")),
    Limit(
        "R returns no fit: the page shows a failure, or asks for the deviance function",
        "In R:",
        fits("MASS/glm.nb 5, lme4/glmer 5"),
    ),
]
