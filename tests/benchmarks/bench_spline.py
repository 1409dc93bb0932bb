"""Royston-Parmar models: the fit, and each call that follows it."""

from functools import partial

import numpy as np
import pandas as pd
from harness import R, Timed, Workload

import hlikmodels as hm

TERMS = "x0 + x1 + x2 + x3 + x4"
TIMES = "seq(0.05, 5, 0.05)"


def bathtub(n):
    rng = np.random.default_rng(23)
    data = pd.DataFrame(rng.normal(size=(n, 5)), columns=TERMS.split(" + "))
    data["x4"], data["g"] = 1.0 * (data["x4"] > 0), np.arange(n) // 20
    risk = np.exp(data["x0"] / 2 - data["x4"] / 3 + rng.normal(0, 0.3, n)[data["g"]])
    early, late = rng.exponential(size=(2, n)) / risk.to_numpy()
    time, end = np.minimum(20 * early**1.5, 4 * late**0.4), rng.uniform(1, 7, n)
    entry = np.minimum(time, end) * rng.uniform(-1, 1, n).clip(0)
    return data.assign(time=np.minimum(time, end), status=1 * (time < end), entry=entry)


def fit(data, terms=TERMS, left="time, status", **options):
    return hm.SurvReg(f"Surv({left}) ~ {terms}", data, dist="spline", **options).fit()


def flexsurv(terms=TERMS, left="time, status", scale="hazard"):
    return f"flexsurvspline(Surv({left}) ~ {terms}, d, k = 2, scale = '{scale}')"


def fitting(name, peer, goal=50, **options):
    def ours(data):
        return fit(data, **options).bse

    peers = {"flexsurv": R("flexsurv", peer)} if peer else {}
    name = f"Royston-Parmar, {name}100,000 × 5"
    return Workload(name, partial(bathtub, 100_000), ours, peers, goal if peer else None)


def after_fit(name, call, peer=None):
    timed = Timed(lambda pair: call(*pair), lambda data: (fit(data), data))
    peers = {"flexsurv": R("flexsurv", peer, f"fit <- {flexsurv()}")} if peer else {}
    name = f"Royston-Parmar on 10,000 rows: {name}"
    return Workload(name, partial(bathtub, 10_000), timed, peers, 2 if peer else None)


def summarised(rows, kind, options):
    return f"summary(fit, newdata = d[1:{rows}, ], type = '{kind}', {options})"


GRID = np.linspace(0.05, 5, 100)
WORKLOADS = [
    fitting("", flexsurv()),
    fitting("odds, ", flexsurv(scale="odds"), 10, metric="odds"),
    fitting(
        "delayed entry, ", flexsurv(left="entry, time, status"), 10, left="entry, time, status"
    ),
    fitting(
        "tv(), ",
        flexsurv(f"{TERMS} + gamma1(x4) + gamma2(x4) + gamma3(x4)"),
        10,
        terms=f"{TERMS} + tv(x4)",
    ),
    fitting("5,000 frailties, ", None, terms=f"{TERMS} + (1|g)"),
    after_fit("summary", lambda fit, data: str(fit.summary())),
    after_fit("profile limits", lambda fit, data: fit.conf_int(method="profile")),
    after_fit(
        "100 curves with limits",
        lambda fit, data: fit.survival_function(data[:100], GRID),
        summarised(100, "survival", f"t = {TIMES}"),
    ),
    after_fit(
        "100 hazards with limits",
        lambda fit, data: fit.hazard_function(data[:100], GRID),
        summarised(100, "hazard", f"t = {TIMES}"),
    ),
    after_fit(
        "10 medians with limits",
        lambda fit, data: fit.quantiles(data[:10], 0.5),
        summarised(10, "quantile", "quantiles = 0.5"),
    ),
    after_fit(
        "10 restricted means with limits",
        lambda fit, data: fit.mean_survival(data[:10], 5),
        summarised(10, "rmst", "t = 5"),
    ),
    after_fit("every row's mean", lambda fit, data: fit.mean_survival()),
    after_fit("standardised curves", lambda fit, data: fit.standardize("x4", times=GRID).table),
    after_fit("100 bootstrap refits", lambda fit, data: fit.bootstrap(n_boot=100, rng=1, n_jobs=1)),
]
