"""Smooth terms, from a data frame to standard errors."""

from functools import partial

import numpy as np
import pandas as pd
from harness import R, Timed, Workload
from scipy.special import expit

import hlikmodels as hm

TERMS = "s(x0) + s(x1) + s(x2) + s(x3)"
SURV = "Surv(time, status)"


def simulate(n, levels=0):
    """Draw from Gu and Wahba's four curves, of which the last is flat."""
    rng = np.random.default_rng(20)
    x = rng.random((4, n))
    bumps = 0.2 * x[2] ** 11 * (10 * (1 - x[2])) ** 6 + 10 * (10 * x[2]) ** 3 * (1 - x[2]) ** 10
    eta = (2 * np.sin(np.pi * x[0]) + np.exp(2 * x[1]) + bumps - 7.9) / 4
    data = pd.DataFrame({f"x{j}": column for j, column in enumerate(x)})
    if levels:
        data["g"] = rng.integers(levels, size=n)
        eta += 0.5 * rng.normal(size=levels)[data.g]
    times, censoring = rng.exponential(np.exp(-eta)), rng.exponential(2, n)
    return data.assign(
        y=eta + rng.normal(size=n),
        binary=rng.binomial(1, expit(eta)),
        time=np.minimum(times, censoring),
        status=1 * (times < censoring),
    )


def fitted(model, formula, **options):
    def fit(data):
        result = model(formula, data, **options).fit()
        assert result.converged
        return result

    return fit


def ours(*arguments, **options):
    return lambda data: fitted(*arguments, **options)(data).bse


def gam(formula, family="gaussian", more=""):
    return R("mgcv", f"gam({formula}, {family}, d, method = 'REML'{more})")


def bam(formula, family="gaussian"):
    return R("mgcv", f"bam({formula}, {family}, d, discrete = TRUE)")


LOGISTIC = hm.GLM, f"binary ~ {TERMS}"
PSPLINES = f"{SURV} ~ x0 + pspline(x1) + pspline(x2)"

WORKLOADS = [
    Workload(
        "Logistic with four smooths, 500,000 rows",
        partial(simulate, 500_000),
        ours(*LOGISTIC, family="binomial"),
        {"bam": bam(LOGISTIC[1], "binomial")},
    ),
    Workload(
        "Cox with four smooths, 50,000 rows",
        partial(simulate, 50_000),
        ours(hm.CoxPH, f"{SURV} ~ {TERMS}"),
        {"mgcv": gam(f"time ~ {TERMS}", "cox.ph", ", weights = status")},
        10,
    ),
    Workload(
        "Logistic with four smooths, 1,000 rows",
        partial(simulate, 1000),
        ours(*LOGISTIC, family="binomial"),
        {"gam": gam(LOGISTIC[1], "binomial"), "bam": bam(LOGISTIC[1], "binomial")},
    ),
    Workload(
        "The same with its summary",
        partial(simulate, 1000),
        lambda data: fitted(*LOGISTIC, family="binomial")(data).summary(),
        {"gam": R("mgcv", f"summary(gam({LOGISTIC[1]}, binomial, d, method = 'REML'))")},
        None,
    ),
    Workload(
        "Gaussian surface, 100,000 rows",
        partial(simulate, 100_000),
        ours(hm.GLM, "y ~ s(x1, x2)"),
        {"bam": bam("y ~ s(x1, x2)")},
    ),
    Workload(
        "Linear mixed with four smooths, 50,000 rows, 1,000 levels",
        partial(simulate, 50_000, 1000),
        ours(hm.HGLM, f"y ~ {TERMS} + (1|g)"),
        {"bam": R("mgcv", bam(f"y ~ {TERMS} + s(g, bs = 're')").call, "d$g <- factor(d$g)")},
    ),
    Workload(
        "Cox with two P-splines, 50,000 rows",
        partial(simulate, 50_000),
        ours(hm.CoxPH, PSPLINES),
        {"survival": R("survival", f"coxph({PSPLINES}, d)")},
    ),
    *(
        Workload(
            f"Cox with four smooths, {10 * levels:,} rows, {levels:,} frailties",
            partial(simulate, 10 * levels, levels),
            ours(hm.CoxPH, f"{SURV} ~ {TERMS} + (1|g)"),
            goal=None,
        )
        for levels in (2000, 8000)
    ),
    Workload(
        "Predictions with errors from four smooths, 50,000 rows",
        partial(simulate, 50_000),
        Timed(
            lambda both: both[0].predict(both[1], se=True),
            lambda data: (fitted(*LOGISTIC, family="binomial")(data), data),
        ),
        {
            "bam": R(
                "mgcv", "predict(m, d, se.fit = TRUE)", f"m <- {bam(LOGISTIC[1], 'binomial').call}"
            )
        },
    ),
]
