"""Users' own likelihoods, beside the general tools for them in statsmodels and R.

Every side differentiates numerically and gives standard errors. With these tolerances, our
estimates and statsmodels' are within 1e-5 standard errors of the exact ones, and both sets of
standard errors have five correct digits.
"""

from functools import partial

import numpy as np
import pandas as pd
from harness import R, Timed, Workload
from scipy.special import expit

import hlikmodels as hm

OPTIM = """optim(numeric(ncol(x)), loss, method = "BFGS", hessian = TRUE,
    control = list(reltol = 1e-12, maxit = 1000))"""
LOSS = """x <- as.matrix(d[grep("^x", names(d))])
    loss <- function(b) { eta <- drop(x %*% b); sum(log1p(exp(eta)) - d$y * eta) }"""
NLMER = """nlmer(y ~ SSlogis(age, top, middle, width) ~ top | g, d,
    start = c(top = 150, middle = 600, width = 300))"""


def binary(n, p):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p))
    return pd.DataFrame(X).add_prefix("x").assign(y=1 * (rng.logistic(size=n) < X.mean(axis=1)))


def logistic_rows(data):
    X, y = data.filter(like="x").to_numpy(), data["y"].to_numpy()

    def rows(b):
        eta = X @ b
        return y * eta - np.log1p(np.exp(eta))

    return rows, np.zeros(X.shape[1])


def logistic(data):
    rows, start = logistic_rows(data)
    return hm.Likelihood(rows, {"b": start}).fit().bse


def generic(data):
    from statsmodels.base.model import GenericLikelihoodModel

    rows, start = logistic_rows(data)
    model = GenericLikelihoodModel(data["y"], data.filter(like="x"))
    model.loglikeobs = rows
    return model.fit(start, method="bfgs", disp=False, gtol=1e-8).bse


def trees(count):
    rng, g, age = np.random.default_rng(0), np.arange(count).repeat(7), np.linspace(100, 1600, 7)
    means = np.outer(rng.normal(190, 30, count), expit((age - 730) / 350)).ravel()
    return pd.DataFrame({"g": g, "age": np.tile(age, count), "y": rng.normal(means, 8)})


def growth(data):
    y, age = data["y"].to_numpy(), data["age"].to_numpy()

    def rows(top, middle, width, sigma, b):
        return -np.log(sigma) - ((y - (top + b) * expit((age - middle) / width)) / sigma) ** 2 / 2

    start = {"top": 150, "middle": 600, "width": 300, "sigma": 20}
    model = hm.HLikelihood(rows, start, bounds={"sigma": (0, None)}, groups=data["g"], effects="b")
    return model.fit("ML")


WORKLOADS = [
    Workload(
        f"Likelihood, logistic, {n:,} × {p}",
        partial(binary, n, p),
        logistic,
        {"statsmodels": generic, "optim": R("stats", OPTIM, LOSS)},
    )
    for n, p in ((1_000, 5), (100_000, 10))
] + [
    Workload(
        "HLikelihood, growth curves, 1,000 groups of 7",
        partial(trees, 1_000),
        growth,
        {"nlmer": R("lme4", NLMER)},
        goal=None,
    ),
    Workload(
        "r* interval, logistic GLM, 1,000 × 5",
        partial(binary, 1_000, 5),
        Timed(
            lambda fit: fit.rstar("x0").conf_int(),
            lambda data: hm.GLM("y ~ .", data, family="binomial").fit(),
        ),
        goal=None,
    ),
]
