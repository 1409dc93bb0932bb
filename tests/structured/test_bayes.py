"""Averaging and sampling, against exact posteriors and dense quadrature."""

import pickle

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats
from scipy.special import softmax
from structured import dense

import hlikmodels as hm
from hlikmodels.engine.bayes import averaging
from hlikmodels.engine.bayes.hyperprior import Hyperprior
from hlikmodels.engine.bayes.posterior import Posterior
from hlikmodels.inference import chains
from hlikmodels.inference.mixtures import thin

DRIVERS = "sqrt(drivers) ~ law + rw2(t) + season(t, 12)"


def groups(scale=1.0, spread=1.0):
    rng, g = np.random.default_rng(2), np.repeat(range(8), 3)
    x = rng.normal(size=24) + g / 4
    y = x + spread * rng.normal(size=8)[g] + rng.normal(size=24)
    return pd.DataFrame({"g": g, "x": x, "y": scale * y, "count": rng.poisson(np.exp(y / 2))})


def by_grid(data, log_prior):
    """Weight a fine grid of both log variances."""
    y, X, Z = data.y.to_numpy(), np.column_stack([np.ones(24), data.x]), np.eye(8)[data.g]
    centre = np.log(y.var())
    logs = (
        np.stack(np.meshgrid(np.arange(-5, 3, 0.2), np.arange(-22, 6, 0.25)), -1).reshape(-1, 2)
        + centre
    )
    Vs = [a * np.eye(24) + b * Z @ Z.T for a, b in np.exp(logs)]
    values, betas, covariances = map(
        np.array, zip(*(dense.restricted(y, X, V) for V in Vs), strict=True)
    )
    weights = softmax(values + log_prior(logs).sum(axis=1))
    return weights, np.exp(logs), betas[:, 1], np.sqrt(covariances[:, 1, 1])


def gamma(logs):
    return stats.gamma.logpdf(np.exp(-logs), 1, scale=100) - logs


@pytest.mark.parametrize("method", ["average", "Gibbs"])
@pytest.mark.parametrize("case", ["default", "gamma", "two modes"])
def test_posterior_is_the_dense_one(method, case):
    data = groups(30, 3.5) if case == "two modes" else groups()
    scale = np.std(data.y - np.polyval(np.polyfit(data.x, data.y, 1), data.x))
    prior = (
        gamma if case != "default" else lambda z: stats.t.logpdf(np.exp(z / 2) / scale, 3) + z / 2
    )
    weights, variances, means, sds = by_grid(data, prior)
    options = {} if case == "default" else {"precision_prior": (1, 0.01)}
    fit = hm.HGLM("y ~ x + (1|g)", data).fit(method, rng=0, **options)
    mean, error = weights @ means, 0.005 if method == "average" else 0.06
    sd = np.sqrt(weights @ (sds**2 + (means - mean) ** 2))
    assert fit.converged
    assert (fit.params["x"], fit.bse["x"]) == approx((mean, sd), abs=error * sd)
    assert fit.cov_params().loc["x", "x"] == approx(fit.bse["x"] ** 2)
    tails = [weights @ stats.norm.cdf(end, means, sds) for end in fit.conf_int().loc["x"]]
    assert tails == approx([0.025, 0.975], abs=error / 10)
    assert (fit.scale, *fit.variance_components["estimate"]) == approx(
        weights @ variances, rel=3 * error
    )
    for column, ends in zip(
        variances.T, fit.variance_intervals(0.2).to_numpy()[:, 1:], strict=True
    ):
        below = [weights @ np.clip(0.5 + np.log(end / column) / 0.22, 0, 1) for end in ends]
        assert below == approx([0.5, 0.1, 0.9], abs=0.01 + error / 2)
    assert ("half-t" if case == "default" else "shape 1 and rate 0.01") in fit.summary().as_text()
    if method == "Gibbs":
        assert fit.draws["x"].shape == (4, 750)
        assert (fit.draws["x"].mean(), fit.draws["x"].std()) == approx((mean, sd), abs=0.1 * sd)


def test_effects_and_predictions_are_averaged_too():
    data = groups()
    weights, variances, *_ = by_grid(data, gamma)
    X, Z, kept = np.column_stack([np.ones(24), data.x]), np.eye(8)[data.g], weights > 1e-7
    # The effect of group 0, then a new observation at x = 1 in a new group.
    means, sds = np.array(
        [
            dense.kriging(
                data.y.values,
                X,
                a * np.eye(24) + b * Z @ Z.T,
                np.array([[0, 0], [1, 1]]),
                b * np.array([Z[:, 0], 0 * Z[:, 0]]),
                np.array([b, a + b]),
            )
            for a, b in variances[kept]
        ]
    ).swapaxes(0, 1)
    fit = hm.HGLM("y ~ x + (1|g)", data).fit("average", precision_prior=(1, 0.01))
    new = fit.predict(pd.DataFrame({"x": [1], "g": [99]}), interval="prediction")
    for k, row in enumerate([fit.random_effects().iloc[0], new.iloc[0]]):
        assert row["estimate"] == approx(weights[kept] @ means[:, k], abs=0.005)
        assert weights[kept] @ stats.norm.cdf(row["upper"], means[:, k], sds[:, k]) == approx(
            0.975, abs=0.001
        )


def test_drivers_interval_widens():
    plug_in = hm.HGLM(DRIVERS, hm.datasets.load("seatbelts")).fit()
    law = plug_in.compare_intervals(precision_prior=(1, 0.01)).loc["law"]
    assert (law["averaged"], law["averaged_se"]) == approx((-4.8420849, 1.0656449), rel=1e-4)
    assert law["plug_in_se"] == approx(plug_in.bse["law"], rel=1e-9)
    assert law["width_ratio"] == approx(1.163, abs=0.002)


@pytest.mark.parametrize("terms", ["(1|g)", "rw2(g)", "ar1(g)"])
def test_default_prior_follows_the_units(terms):
    one, other = (hm.HGLM(f"y ~ x + {terms}", groups(scale)).fit("average") for scale in (1, 1e4))
    assert other.conf_int().to_numpy() == approx(1e4 * one.conf_int().to_numpy(), rel=2e-3)


@pytest.mark.parametrize("cox", [False, True], ids=["poisson", "cox"])
def test_other_responses_average_laplace_approximations(cox):
    from scipy.optimize import minimize

    data = groups().assign(time=lambda d: np.exp(-d.y), status=1)
    if cox:
        model = hm.CoxPH("Surv(time, status) ~ x + (1|g)", data)
        X, expand = data[["x"]].to_numpy(), dense.breslow(data.time.values, data.status.values)
    else:
        model = hm.HGLM("count ~ x + (1|g)", data, family="poisson")
        X, expand = np.column_stack([np.ones(24), data.x]), dense.poisson(data["count"].values)
    logs, values, slopes = np.arange(-8, 4, 0.5), [], []
    for z in logs:
        effects = np.eye(8)[data.g], np.exp(z) * np.eye(8), np.empty((8, 0))
        beta = minimize(
            lambda b, e: -dense.laplace(expand, X, b, *e)[0], np.zeros(X.shape[1]), (effects,)
        ).x
        values.append(dense.laplace(expand, X, beta, *effects)[1])
        slopes.append(beta[-1])
    weights, fit = softmax(values + gamma(logs)), model.fit("average", precision_prior=(1, 0.01))
    assert fit.params["x"] == approx(weights @ slopes, abs=2e-3)
    assert fit.variance_components.iloc[0, 0] == approx(weights @ np.exp(logs), rel=0.02)
    assert fit.predict().notna().all()
    assert pickle.loads(pickle.dumps(fit)).summary().as_html() == fit.summary().as_html()


def test_lattice_and_sobol_points_agree_for_correlated_effects(monkeypatch):
    model = hm.HGLM("Reaction ~ Days + (Days|Subject)", hm.datasets.load("sleepstudy"))
    lattice = model.fit("average")
    monkeypatch.setattr(averaging, "_SPACINGS", {})
    sobol = model.fit("average")
    assert lattice.converged and sobol.converged
    assert sobol.bse.to_numpy() == approx(lattice.bse.to_numpy(), rel=0.01)
    gaps = (sobol.variance_components - lattice.variance_components)["estimate"]
    assert (gaps.abs() < 0.05 * lattice.variance_components["se"]).all()


def test_a_failure_beside_the_mode_is_not_hidden(monkeypatch):
    model = hm.HGLM("y ~ x + (1|g)", groups())
    most, exact = 2 * model.fit().variance_components.iloc[0, 0], Posterior._exact
    monkeypatch.setattr(
        Posterior, "_exact", lambda self, x: exact(self, x) if x[-1] < most else (np.nan, x, x)
    )
    with pytest.warns(hm.ConvergenceWarning, match="leaves them out"):
        assert not model.fit("average").converged


def test_negative_binomial_dispersion_is_a_variance_too():
    model = hm.HGLM("y ~ trt + (1|subject)", hm.datasets.load("epil"), family="negativebinomial")
    fit = model.fit("average")
    _, median, lower, upper = fit.variance_intervals().loc["1/theta"]
    assert 0 < lower < median < upper
    assert median == approx(1 / fit.plug_in.theta, rel=0.1)


def test_short_chains_warn_and_repeat():
    model = hm.HGLM("y ~ x + (1|g)", groups())
    with pytest.warns(hm.ConvergenceWarning, match="R-hat"):
        first, second = (model.fit("Gibbs", rng=5, chains=2, draws=20) for _ in range(2))
    assert not first.converged
    assert "NOT CONVERGED" in first.summary().as_text()
    assert np.array_equal(first.draws["var(1|g)"], second.draws["var(1|g)"])


def test_diagnostics_of_known_chains():
    from scipy.signal import lfilter

    noise = np.random.default_rng(0).normal(size=(4, 20_000))
    assert chains.effective_size(lfilter([1], [1, -0.8], noise)) == approx(80_000 / 9, rel=0.1)
    assert chains.r_hat(noise) == approx(1, abs=1e-3)
    assert chains.r_hat(noise + [[0], [0], [0], [1]]) > 1.05  # noqa: RUF005
    assert chains.r_hat(noise * [[1], [1], [1], [3]]) > 1.05


def test_thinning_keeps_a_distribution():
    x = np.linspace(-5, 5, 2001)
    kept, weights = thin(softmax(-(x**2) / 2), 100)
    assert len(kept) <= 100
    assert (weights @ x[kept], weights @ x[kept] ** 2) == approx((0, 1), abs=0.02)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"method": "Gibbs"}, "Gaussian"),
        ({"precision_prior": (1, 1)}, "goes with method='average'"),
        ({"method": "average", "precision_prior": (1, 0)}, "both positive"),
        ({"method": "average", "precision_prior": 3}, "shape, rate"),
        ({"method": "average", "draws": 10}, "draws nothing"),
    ],
)
def test_options_that_do_not_fit_are_refused(options, words):
    with pytest.raises(ValueError, match=words):
        hm.HGLM("count ~ x + (1|g)", groups(), family="poisson").fit(**options)


def test_quadrature_and_sampling_agree_on_correlated_slopes():
    model = hm.HGLM("Reaction ~ Days + (Days|Subject)", hm.datasets.load("sleepstudy"))
    averaged, sampled = model.fit("average"), model.fit("Gibbs", rng=1, chains=2, draws=800)
    found, expected = averaged.variance_intervals(0.2), sampled.variance_intervals(0.2)
    assert found.index[-1] == "corr(1, Days|Subject)"
    assert (found - expected).abs().max(axis=1).lt(0.08 * (found.upper - found.lower)).all()
    assert "80% equal-tailed" in averaged.report(0.2)
    assert "half-t" in sampled.report()


def test_a_dispersion_formula_is_reported_in_its_own_coefficients():
    sleep = hm.datasets.load("sleepstudy")
    model = hm.HGLM("Reaction ~ Days + (1|Subject)", sleep, dispersion="~ Days")
    plug_in, found = model.fit().dispersion_params, model.fit("average").variance_intervals()[:2]
    assert list(found.index) == ["log dispersion: Intercept", "log dispersion: Days"]
    assert found["estimate"].to_numpy() == approx(plug_in["estimate"].to_numpy(), rel=0.02)
    assert (found.upper - found.lower).to_numpy() == approx(3.92 * plug_in.se.to_numpy(), rel=0.05)


def test_the_lattice_has_the_scale_of_a_binary_posterior():
    rng, g = np.random.default_rng(1), np.repeat(range(16), 10)
    x = rng.normal(size=160)
    eta = x * (0.5 + 0.5 * rng.normal(size=16)[g]) + 0.7 * rng.normal(size=16)[g]
    data = pd.DataFrame({"g": g, "x": x, "y": rng.binomial(1, 1 / (1 + np.exp(-eta)))})
    fit = hm.HGLM("y ~ x + (x|g)", data, family="binomial").fit()._labelled.fit.mixed
    posterior = Posterior(fit, Hyperprior(fit, None))
    [maximum] = posterior.peaks
    for step in np.diag(maximum.information.diagonal() ** -0.5):
        falls = [maximum.value - posterior.at(maximum.x + side * step).value for side in (-1, 1)]
        assert np.mean(falls) == approx(0.5, abs=0.2)
