"""The size of the tests of scales and dispersions, and the coverage of their intervals.

Run ``python tests/benchmarks/scales.py [REPLICATES [CASE ...]]``. It prints percentages.
"""

import sys
import warnings
import zlib
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import log_ndtr

import hlikmodels as hm


def weibull(rng, rows, clusters=0):
    """Exponential times, a fifth censored, whose normal scores correlate by 1/3 in a cluster."""
    g, x = np.arange(rows) % (clusters or rows), rng.normal(size=rows)
    score = np.sqrt(2 / 3) * rng.normal(size=rows) + np.sqrt(1 / 3) * rng.normal(size=rows)[g]
    time, end = -log_ndtr(score) * np.exp(x / 2), rng.exponential(4, rows)
    data = pd.DataFrame({"t": np.minimum(time, end), "d": time < end, "x": x, "g": g})
    return hm.SurvReg("Surv(t, d) ~ x" + " + cluster(g)" * bool(clusters), data), "log(scale)", 0


def counts(rng, rows, theta):
    x = rng.normal(size=rows)
    y = rng.negative_binomial(theta, theta / (theta + np.exp(1 + x / 2)))
    model = hm.GLM("y ~ x", pd.DataFrame({"y": y, "x": x}), family="negativebinomial")
    return model, "log(dispersion)", -np.log(theta)


def normal(rng, rows, clusters=0):
    g, x, z = np.arange(rows) % (clusters or rows), rng.normal(size=rows), np.arange(rows) % 2
    y = x + rng.normal(size=rows) + bool(clusters) * rng.normal(size=rows)[g]
    data = pd.DataFrame({"y": y, "x": x, "z": z, "g": g})
    if clusters:
        return hm.HGLM("y ~ x + z + (1|g)", data, dispersion="~ z"), "log(dispersion, z)", 0
    return hm.GLM("y ~ x + z", data, dispersion="~ z"), "log(dispersion, z)", 0


CASES = {
    "weibull": partial(weibull, rows=50),
    "weibull-8-clusters": partial(weibull, rows=160, clusters=8),
    "weibull-30-clusters": partial(weibull, rows=300, clusters=30),
    "theta-2": partial(counts, rows=100, theta=2),
    "theta-20": partial(counts, rows=100, theta=20),
    "normal": partial(normal, rows=60),
    "mixed-6-clusters": partial(normal, rows=60, clusters=6),
}


def replicate(case, rng):
    model, name, truth = case(rng)
    fit, plain = model.fit(), model.fit(inference="wald")
    tests = fit.tests(f"{name} = {truth}").iloc[0]
    reported = fit.conf_int(predictor=name[4:-1].split(",")[0]).iloc[-1]
    lower, upper = fit.profile(name).conf_int()
    return {
        "plain Wald": plain.wald_test(f"{name} = {truth}").pvalue < 0.05,
        **{test: tests[f"{test}_p"] < 0.05 for test in ("wald", "lr", "score")},
        "reported covers": reported["lower"] <= truth <= reported["upper"],
        "profile covers": lower <= truth <= upper,
        "NaN": np.isnan([*tests, *reported, lower, upper]).any(),
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore", hm.HlikWarning)
    count, rates = int(sys.argv[1]) if sys.argv[1:] else 1000, {}
    for name in sys.argv[2:] or CASES:
        rng = np.random.default_rng(zlib.crc32(name.encode()))
        rates[name] = pd.DataFrame(replicate(CASES[name], rng) for _ in range(count)).mean()
    print((100 * pd.DataFrame(rates).T).round(1).to_string())
