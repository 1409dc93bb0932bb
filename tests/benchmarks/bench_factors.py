"""Factor models, and `HLikelihood` on two textbook cases, from a data frame to standard errors."""

import sys
from functools import partial
from pathlib import Path

import numpy as np
from harness import R, Workload

import hlikmodels as hm

sys.path.insert(0, str(Path(__file__).parents[1]))
from factor_designs import answers, formula, lsat


def by_formula(factors, family):
    def errors(data):
        fit = hm.HGLM(formula(factors), data, family=family).fit()
        assert fit.converged
        return fit.loadings["se"]

    return errors


def peer(factors, family):
    """glmmTMB has only Laplace's method, which is the cheaper and the less exact."""
    return {"glmmTMB": R("glmmTMB", f"glmmTMB({formula(factors)}, d, {family})")}


def lsat_by_hand(data):
    y, item = data.y.to_numpy(), data.item.factorize()[0]

    def loglike(ease, loading, trait):
        eta = ease[item] + loading[item] * trait
        return y * eta - np.logaddexp(0, eta)

    start = {"ease": np.zeros(5), "loading": np.ones(5)}
    return hm.HLikelihood(loglike, start, groups=data.person, effects="trait", variance=1).fit().bse


def theophylline_by_hand(data):
    dose, time, y = (data[name].to_numpy() for name in ("Dose", "Time", "conc"))

    def loglike(log_ke, log_ka, log_cl, sigma, a, c):
        ke, ka, clearance = np.exp(log_ke), np.exp(log_ka + a), np.exp(log_cl + c)
        mean = dose * ke * ka * (np.exp(-ke * time) - np.exp(-ka * time)) / clearance / (ka - ke)
        return -np.log(sigma * np.sqrt(2 * np.pi)) - ((y - mean) / sigma) ** 2 / 2

    start, bounds = {"log_ke": -2.5, "log_ka": 0.5, "log_cl": -3, "sigma": 1}, {"sigma": (0, None)}
    model = hm.HLikelihood(loglike, start, bounds=bounds, groups=data.Subject, effects=["a", "c"])
    return model.fit().summary()


WORKLOADS = [
    Workload("One factor, LSAT, 1,000 × 5", lsat, by_formula(1, "binomial"), peer(1, "binomial")),
    Workload(
        "One factor, binary, 5,000 × 20",
        partial(answers, "binomial", 5000, 20),
        by_formula(1, "binomial"),
        peer(1, "binomial"),
    ),
    Workload(
        "Two factors, counts, 500 × 12",
        partial(answers, "poisson", 500, 12, 2),
        by_formula(2, "poisson"),
        peer(2, "poisson"),
    ),
    Workload(
        "Three factors, binary, 1,000 × 15",
        partial(answers, "binomial", 1000, 15, 3),
        by_formula(3, "binomial"),
        peer(3, "binomial"),
    ),
    Workload("LSAT by HLikelihood", lsat, lsat_by_hand, goal=None),
    Workload(
        "Theophylline by HLikelihood, with its summary",
        partial(hm.datasets.load, "theoph"),
        theophylline_by_hand,
        goal=None,
    ),
]
