"""The error of Laplace's method under crossed factors, against integrals of one level at a time."""

import numpy as np
import pandas as pd
from pytest import approx
from scipy.special import expit, logsumexp
from scipy.stats import norm

import hlikmodels as hm
from hlikmodels.engine.mixed import methods
from hlikmodels.engine.mixed.correction import approximation_error


def error_of_one_level(y, offset, variance):
    """Return the exact log-likelihood of binary rows that share an effect, less Laplace's."""
    v, step = np.linspace(-15, 15, 30_001, retstep=True)
    eta = offset[:, None] + v
    h = (y[:, None] * eta - np.logaddexp(0, eta)).sum(axis=0) + norm.logpdf(v, 0, variance**0.5)
    p = expit(eta[:, h.argmax()])
    laplace = h.max() + np.log(2 * np.pi / (p @ (1 - p) + 1 / variance)) / 2
    return logsumexp(h) + np.log(step) - laplace


def test_each_factor_is_integrated_with_the_other_at_its_mode():
    rng, g, h = np.random.default_rng(1), np.arange(180) // 3, np.arange(180) % 10
    eta = rng.normal(0, 2, 60)[g] + rng.normal(0, 2, 10)[h]
    data = pd.DataFrame({"g": g, "h": h, "y": rng.binomial(1, expit(eta))})
    fit = hm.HGLM("y ~ 1 + (1|g) + (1|h)", data, family="binomial").fit("ML", inference="wald")
    eta, y, expected = fit.predict(kind="link").to_numpy(), data["y"].to_numpy(), 0
    for group, level, effect in fit.random_effects()[["group", "level", "estimate"]].to_numpy():
        rows, variance = (
            data[group] == level,
            fit.variance_components["estimate"][f"var(1|{group})"],
        )
        expected += error_of_one_level(y[rows], eta[rows] - effect, variance)
    assert expected > 0.5
    assert approximation_error(methods.LAPLACE, fit._labelled.fit.mixed.laplace.mode)[0] == approx(
        expected, abs=0.02
    )
