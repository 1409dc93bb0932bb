"""Each law, under each kind of response, against its definition."""

import pickle

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.linalg import block_diag
from structured import dense

import hlikmodels as hm
from hlikmodels.models import structured_terms

SIZE = 24
W = block_diag(dense.lattice(3, 5), dense.lattice(2, 4), 0)  # two pieces and an island
_genes = np.random.default_rng(1).normal(size=(SIZE, 60))
K, SINGULAR = _genes @ _genes.T / 60, _genes[:, :9] @ _genes[:, :9].T / 9
CONTEXT = {name: pd.DataFrame(m) for name, m in {"W": W, "K": K, "S": SINGULAR}.items()}
ONES, NONE = [np.ones(SIZE)], np.empty((SIZE, 0))
LAGS = np.abs(np.arange(SIZE)[:, None] - np.arange(SIZE))

# For λ = 1: the covariance of the effects, and their directions with a flat prior.
LAWS = {
    "rw1(t)": lambda: dense.intrinsic(dense.differences(SIZE, [1, -1]), ONES),
    "rw2(t)": lambda: dense.intrinsic(dense.differences(SIZE, [1, -2, 1]), ONES),
    "season(t, 4)": lambda: dense.intrinsic(dense.differences(SIZE, [1] * 4), []),
    "icar(t, W)": lambda: dense.intrinsic(np.diag(W.sum(1)) - W, ONES),
    "car(t, W)": lambda rho: (np.linalg.inv(np.diag(np.maximum(W.sum(1), 1)) - rho * W), NONE),
    "ar1(t)": lambda rho: (rho**LAGS, NONE),
    "known(t, K)": lambda: (K, NONE),
    "known(t, S)": lambda: (SINGULAR, NONE),
}


def simulate(term, seed=0, rows=170):
    """Levels 5 and 6 have no rows."""
    rng = np.random.default_rng(seed)
    t = np.resize(np.delete(np.arange(SIZE), [5, 6]), rows)
    covariance = LAWS[term](*[0.6] * term.startswith(("ar1", "car")))[0]
    effects = rng.multivariate_normal(np.zeros(SIZE), covariance / covariance.diagonal().mean())
    data = pd.DataFrame({"t": t, "x": rng.normal(size=rows), "g": rng.integers(8, size=rows)})
    eta = 0.4 * data.x + 0.8 * effects[t] + 0.6 * rng.normal(size=8)[data.g]
    return data.assign(
        y=eta + 0.5 * rng.normal(size=rows),
        count=rng.poisson(np.exp(1 + eta)),
        time=rng.exponential(np.exp(-2 * eta)),
        status=1 * (rng.random(rows) < 0.85),
    )


def joint(term, data, theta):
    """Add the term (1|g), whose variance is last."""
    covariance, flat = LAWS[term](*theta[1:-1])
    Z = np.hstack([np.eye(SIZE)[data.t], np.eye(8)[data.g]])
    flat = np.vstack([flat, np.zeros((8, flat.shape[1]))])
    return Z, block_diag(theta[0] * covariance, theta[-1] * np.eye(8)), flat


@pytest.mark.parametrize("term", LAWS)
def test_gaussian_fit_is_the_top_of_the_restricted_likelihood(term):
    data = simulate(term)
    fit = hm.HGLM(f"y ~ x + {term} + (1|g)", data, context=CONTEXT).fit()
    found = np.append(fit.variance_components["estimate"], fit.scale)

    def parts(theta):
        Z, G, flat = joint(term, data, theta[:-1])
        X = np.column_stack([np.ones(len(data)), data.x, Z @ flat])
        return data.y.to_numpy(), X, Z @ G @ Z.T + theta[-1] * np.eye(len(data))

    value, beta, covariance = dense.restricted(*parts(found))
    assert fit.converged
    assert fit.llf == approx(value, abs=1e-6)
    assert fit.params.to_numpy() == approx(beta[:2], abs=1e-6)
    assert fit.bse.to_numpy() == approx(np.sqrt(covariance.diagonal()[:2]), rel=1e-5)
    rises = dense.slopes(lambda z: dense.restricted(*parts(found * np.exp(z)))[0], 0 * found)
    assert rises == approx(0, abs=1e-4)

    Z, G, flat = joint(term, data, found[:-1])
    effects = np.array(
        dense.kriging(*parts(found), np.pad(flat, [(0, 0), (2, 0)]), G @ Z.T, G.diagonal())
    )
    if term == "ar1(t)":  # it lists only the times that have rows
        effects = np.delete(effects, [5, 6], axis=1)
    assert approx(effects, abs=1e-5) == fit.random_effects()[["estimate", "se"]].to_numpy().T
    assert pickle.loads(pickle.dumps(fit)).summary().as_text() == fit.summary().as_text()


@pytest.mark.parametrize("cox", [False, True], ids=["poisson", "cox"])
@pytest.mark.parametrize("term", LAWS)
def test_other_responses_solve_the_equations_of_the_h_likelihood(term, cox):
    data, right = simulate(term), f"x + {term} + (1|g)"
    if cox:
        fit = hm.CoxPH(f"Surv(time, status) ~ {right}", data, context=CONTEXT).fit()
        X, expand = data[["x"]].to_numpy(), dense.breslow(data.time.values, data.status.values)
    else:
        fit = hm.HGLM(f"count ~ {right}", data, family="poisson", context=CONTEXT).fit("HL(1,1)")
        X, expand = (
            np.column_stack([np.ones(len(data)), data.x]),
            dense.poisson(data["count"].values),
        )
    beta, theta = fit.params.to_numpy(), fit.variance_components["estimate"].to_numpy()

    def both(beta, theta):
        return dense.laplace(expand, X, beta, *joint(term, data, theta))

    assert fit.converged
    assert fit.likelihoods[["marginal", "restricted"]].to_numpy() == approx(
        both(beta, theta), abs=1e-5
    )
    assert dense.slopes(lambda b: both(b, theta)[0], beta) == approx(0, abs=1e-3)
    assert dense.slopes(lambda z: both(beta, theta * np.exp(z))[1], 0 * theta) == approx(
        0, abs=1e-3
    )


@pytest.mark.parametrize("term", ["icar(t, W)", "car(t, W)"])
def test_a_map_beside_an_intercept_for_each_region(term):
    data = simulate(term)
    data["count"] *= (1 + 2 * (data.t % 2)) * (1 + (data.t < 10))
    fit = hm.HGLM(f"count ~ x + (1|t) + {term}", data, family="poisson", context=CONTEXT).fit("ML")
    X = np.column_stack([np.ones(len(data)), data.x])

    def marginal(x):
        covariance, flat = LAWS[term](*x[4:])
        G, expand = x[2] * np.eye(SIZE) + x[3] * covariance, dense.poisson(data["count"].values)
        return dense.laplace(expand, X, x[:2], np.eye(SIZE)[data.t], G, flat)[0]

    found = np.append(fit.params, fit.variance_components["estimate"])
    assert (found[2:4] > 0).all()
    assert fit.llf == approx(marginal(found), abs=1e-5)
    assert dense.slopes(marginal, found) == approx(0, abs=2e-3)


def test_drivers():
    fit = hm.HGLM(
        "sqrt(drivers) ~ law + rw2(t) + season(t, 12)", hm.datasets.load("seatbelts")
    ).fit()
    assert (fit.params["law"], fit.bse["law"]) == approx((-4.92347, 0.918096), rel=1e-5)
    assert fit.variance_components["estimate"].to_numpy() == approx([7.7688e-4, 0], rel=1e-3)
    # With no variance left, the season is a fixed pattern.
    season = fit.random_effects().query("term == 'season(t, 12)'")["estimate"].to_numpy()
    assert season[12:] == approx(season[:-12], abs=1e-5)
    assert np.ptp(season) > 5
    assert fit.tests()["lr"].notna().all()


@pytest.mark.parametrize("term", ["rw2(t)", "season(t, 4)", "icar(t, W)", "ar1(t)", "(x|t)"])
def test_em_reaches_the_reml_estimate(term):
    data = simulate(term if term in LAWS else "rw1(t)")
    model = hm.HGLM(f"y ~ x + {term} + (1|g)", data, context=CONTEXT)
    em, reml = model.fit("EM"), model.fit()
    assert em.method == "EM"
    assert em.params.to_numpy() == approx(reml.params.to_numpy(), abs=1e-5)
    assert em.variance_components.to_numpy()[:, 0] == approx(
        reml.variance_components.to_numpy()[:, 0], rel=1e-3, abs=1e-7
    )


def test_an_em_step_is_the_posterior_mean_square():
    from hlikmodels.engine.mixed.solving import em_update

    data = simulate("rw1(t)")
    fit = hm.HGLM("y ~ x + rw1(t)", data).fit()._labelled.fit.mixed
    A, R = (
        np.column_stack([data.x, np.eye(SIZE)[data.t]]),
        block_diag(0, dense.differences(SIZE, [1, -1])),
    )
    V = np.linalg.inv(A.T @ A / 2 + R / 3)
    mean = V @ A.T @ data.y / 2
    beta = fit.to_user @ np.linalg.solve(fit.to_user, [mean[1:].mean(), mean[0]])
    x = np.r_[np.linalg.solve(fit.to_user, beta), np.log(2), 3]
    updated = em_update(fit.model, fit.method.at(fit.model, x, None), None)
    residual = (np.sum((data.y - A @ mean) ** 2) + np.trace(A @ V @ A.T)) / len(data)
    assert np.exp(updated[2]) == approx(residual)
    assert updated[3] == approx((mean @ R @ mean + np.trace(V @ R)) / (SIZE - 1))


def test_both_forms_of_ar1_agree(monkeypatch):
    data = hm.datasets.load("recurrent").drop(index=range(1, 180, 7))
    fits = []
    for limit in (0, 1000):
        monkeypatch.setattr(structured_terms, "_DENSE_IS_QUICKER", limit)
        fits.append(hm.CoxPH("Surv(gap, status) ~ trt + ar1(visit|id)", data).fit())
    assert [fit.model.effects.laws[0].independent_levels for fit in fits] == [True, False]
    for read in (
        lambda fit: fit.variance_components,
        lambda fit: fit.random_effects()[["estimate", "se"]],
        lambda fit: fit.predict(hm.datasets.load("recurrent")),
    ):
        assert read(fits[0]).to_numpy() == approx(read(fits[1]).to_numpy(), rel=5e-3, abs=2e-3)


@pytest.mark.parametrize("rho", [-0.6, 0.9])
def test_an_autoregression_needs_no_residual(rho):
    from scipy.signal import lfilter

    # A second lag of this sign is the opposite of what noise would add.
    y = lfilter([1], [1, -rho, 0.25], np.random.default_rng(0).normal(size=150))
    fit = hm.HGLM("y ~ ar1(t)", pd.DataFrame({"y": y, "t": range(150)})).fit()
    lags = np.abs(np.arange(150)[:, None] - np.arange(150))
    top = dense.best(
        lambda x: dense.restricted(y, np.ones((150, 1)), x[0] * x[1] ** lags)[0], [2, rho * 0.8]
    )
    assert fit.converged
    assert fit.scale < 1e-5
    assert fit.llf == approx(top, abs=1e-4)
    assert fit.variance_components["se"].notna().all()


def test_directions_that_x_or_another_term_has_are_held_at_zero():
    data = simulate("rw2(t)")
    plain = hm.HGLM("y ~ x + rw2(t) + season(t, 4)", data).fit()
    for formula in (
        "y ~ x + t + rw2(t) + season(t, 4)",
        "y ~ 0 + x + rw2(t) + season(t, 4)",
        "y ~ x + factor(t %% 2) + rw2(t) + season(t, 4)",
    ):
        other = hm.HGLM(formula, data).fit()
        assert other.params.notna().all()
        assert other.bse["x"] == approx(plain.bse["x"], rel=1e-5)
        assert other.fittedvalues.to_numpy() == approx(plain.fittedvalues.to_numpy(), abs=1e-5)
        assert other.information_criteria["cAIC"] == approx(
            plain.information_criteria["cAIC"], abs=1e-3
        )
    assert hm.HGLM("y ~ rw1(t) + rw2(t) + season(t, 2) + season(t, 4) - 1", data).fit().converged


def test_a_long_smooth_trend_keeps_its_digits():
    """Here λ is too small for a Cholesky factor; the fit must read the same backwards."""
    rng, t = np.random.default_rng(0), np.arange(12_000)
    data = pd.DataFrame({"t": t, "y": 0.2 * np.sin(t / 2500) + rng.normal(size=len(t))})
    fits = [hm.HGLM("y ~ rw2(t)", each).fit() for each in (data, data.assign(t=-t))]
    assert all(fit.converged for fit in fits)
    assert 0 < fits[0].variance_components.iloc[0, 0] < 1e-10
    assert fits[0].variance_components.to_numpy() == approx(
        fits[1].variance_components.to_numpy(), rel=1e-2, abs=0
    )
    assert fits[0].llf == approx(fits[1].llf, abs=1e-5)
    assert fits[0].fittedvalues.to_numpy() == approx(fits[1].fittedvalues.to_numpy(), abs=1e-5)


@pytest.mark.parametrize("groups", [4, 150])
def test_every_solver_gives_the_same_fit(groups, monkeypatch):
    from hlikmodels.engine.solvers import banded, choice

    rng = np.random.default_rng(0)
    data = pd.DataFrame({"t": rng.integers(100, size=900), "g": rng.integers(groups, size=900)})
    data["y"] = np.sin(data.t / 15) + rng.normal(size=groups)[data.g] + rng.normal(size=900)
    model = hm.HGLM("y ~ rw2(t) + (1|g)", data)
    found = [model.fit()]
    monkeypatch.setattr(choice, "_NARROW", 1000)
    monkeypatch.setattr(banded, "STIFF", 1e-3)
    found.append(model.fit())
    monkeypatch.setattr(choice, "_banded", lambda *_: None)
    found.append(model.fit())
    for fit in found[1:]:
        assert fit.llf == approx(found[0].llf, abs=1e-6)
        assert fit.random_effects()["se"].to_numpy() == approx(
            found[0].random_effects()["se"].to_numpy(), rel=1e-4
        )


@pytest.mark.parametrize("seed", [6, 12])
def test_a_faint_autoregression_reaches_its_highest_peak(seed):
    y, t = np.random.default_rng(seed).normal(size=25), np.arange(25)
    fit = hm.HGLM("y ~ ar1(t)", pd.DataFrame({"y": y, "t": t})).fit("ML")
    heights = []
    for rho in np.tanh(np.linspace(-3, 3, 21)):
        for share in np.linspace(0, 1, 21):
            V = share * rho ** np.abs(t[:, None] - t) + (1 - share) * np.eye(25)
            weights = np.linalg.solve(V, np.ones(25))
            e = y - weights @ y / weights.sum()
            variance = e @ np.linalg.solve(V, e) / 25
            heights.append(
                -(25 * np.log(2 * np.pi * np.e * variance) + np.linalg.slogdet(V)[1]) / 2
            )
    assert fit.converged
    assert fit.llf >= max(heights) - 1e-6
