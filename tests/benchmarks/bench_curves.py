"""Rank tests, bands and the further kinds of curve, beside R's survival."""

from functools import cache, partial

import numpy as np
import pandas as pd
from harness import R, Workload

import hlikmodels as hm

RIGHT, BOUNDED = "Surv(time, status)", "Surv(lower, upper, type='interval2')"


@cache
def data(rows):
    rng = np.random.default_rng(1)
    arm, dose, site = (rng.integers(0, k, rows) for k in (2, 4, 5))
    failure, censoring = rng.exponential(1000 * np.exp(0.1 * arm)), rng.uniform(0, 3000, rows)
    time = np.ceil(np.minimum(failure, censoring))
    columns = {"time": time, "status": 1 * (failure < censoring), "p": np.exp(-time / 1000)}
    return pd.DataFrame({"arm": arm, "dose": dose, "site": site} | columns)


@cache
def intervals(rows, decimals):
    """Visits at random times, which are nearly all distinct if they have many `decimals`."""
    rng = np.random.default_rng(1)
    time, visits = 10 * rng.weibull(1.5, (rows, 1)), rng.exponential(3, (rows, 8)).cumsum(axis=1)
    visits = visits.round(decimals)
    lower = np.where(visits < time, visits, 0).max(axis=1)
    upper = np.where(visits >= time, visits, np.inf).min(axis=1)
    return pd.DataFrame({"lower": lower, "upper": np.where(np.isinf(upper), np.nan, upper)})


def job(right, call, **options):
    return lambda d: call(hm.SurvFit(f"{RIGHT} ~ {right}", d, **options).fit())


def curves(fit):
    return fit.survival_function()


CURVE, TEST = f"survfit({RIGHT} ~ arm, d", f"survdiff({RIGHT} ~"
# survival has no Gehan's test, trend, MaxCombo or band, so it is timed for the nearest, lesser job.
JOBS = {
    "Curves from a later time": (job("arm", curves, start_time=200), f"{CURVE}, start.time = 200)"),
    "Fleming-Harrington curves": (
        job("arm", curves, estimator="fleming-harrington"),
        f"{CURVE}, stype = 2, ctype = 2)",
    ),
    "Equal-precision bands": (job("arm", lambda fit: fit.confidence_band()), f"{CURVE})"),
    "Hall-Wellner bands": (
        job("arm", lambda fit: fit.confidence_band("hall-wellner")),
        f"{CURVE})",
    ),
    "Pooled curves and a stratified test": (
        job("arm + strata(site)", lambda fit: (curves(fit), fit.logrank()), pool_strata=True),
        f"list({CURVE}), {TEST} arm + strata(site), d))",
    ),
    "Peto's test": (
        job("arm", lambda fit: fit.logrank(weights="peto")),
        f"{TEST} arm, d, rho = 1)",
    ),
    "MaxCombo": (
        job("arm", lambda fit: fit.maxcombo()),
        f"lapply(0:3, function(rho) {TEST} arm, d, rho = rho))",
    ),
    "Trend over 4 groups": (job("dose", lambda fit: fit.trend_test()), f"{TEST} dose, d)"),
    "Pairwise tests of 4 groups": (
        job("dose", lambda fit: fit.pairwise_logrank()),
        f"combn(0:3, 2, function(k) {TEST} dose, d[d$dose %in% k, ])$chisq)",
    ),
    "One-sample test": (job("offset(p)", lambda fit: fit.logrank()), f"{TEST} offset(p), d)"),
}
WORKLOADS = [
    Workload(
        f"{name}, {rows:,} rows", partial(data, rows), ours, {"survival": R("survival", theirs)}
    )
    for rows in (200, 1_000_000)
    for name, (ours, theirs) in JOBS.items()
] + [
    Workload(
        f"Turnbull's curve, {rows:,} rows, {kind}",
        partial(intervals, rows, decimals),
        lambda d: curves(hm.SurvFit(f"{BOUNDED} ~ 1", d).fit()),
        {"survival": R("survival", f"survfit({BOUNDED} ~ 1, d)")},
    )
    for rows, decimals, kind in [
        (200, 6, "all distinct"),
        (3_000, 6, "all distinct"),
        (1_000_000, 0, "whole times"),
    ]
]
