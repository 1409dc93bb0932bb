"""Averages and contrasts of predictions have the errors that dense algebra gives."""

import tracemalloc
from functools import reduce
from operator import add

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.linalg import expm

import hlikmodels as hm
from hlikmodels.inference.quantities.cox import Points
from hlikmodels.results.prediction.requests import CurveOptions, requests_of

WEIGHTS = np.random.default_rng(0).normal(size=(3, 60))


def linearised(fit, ask):
    requests = requests_of(fit._labelled)
    request = ask(requests)
    return request.quantity.evaluate(requests.model.at(request.cases, errors=True))


def slopes(function, x):
    return np.transpose([function(x + h) - function(x - h) for h in 1e-6 * np.eye(len(x))]) / 2e-6


def follow_up(n=40, seed=1):
    rng = np.random.default_rng(seed)
    x, time = rng.normal(size=n), rng.exponential(size=n)
    columns = {"x": x, "time": time * np.exp(-x / 2), "cause": rng.choice(3, n), "g": x > 0.3}
    return pd.DataFrame(columns | {"site": rng.integers(0, 2, n), "id": np.arange(n) % 8})


def dense_errors(data, fit, causes, curves):
    """Differentiate `curves(beta, jumps)`: Breslow's jumps follow β, and have Poisson errors."""
    x, time, site = (data[name].to_numpy() for name in ("x", "time", "site"))
    events = np.flatnonzero(causes)
    at_risk = (time >= time[events, None]) & (site == site[events, None])
    beta = fit.params.to_numpy()

    def jumps(b):
        return 1 / (at_risk * np.exp(np.outer(b[causes[events] - 1], x))).sum(axis=1)

    by_beta = slopes(lambda b: curves(b, jumps(b)), beta)
    by_jump = slopes(lambda each: curves(beta, each), jumps(beta)) * jumps(beta)
    return curves(beta, jumps(beta)), np.hstack(
        [by_beta @ np.linalg.cholesky(fit.cov_params()), by_jump]
    )


def check(found, value, root):
    weights = WEIGHTS[:, : len(value)]
    assert found.value == approx(value)
    assert found.se == approx(np.linalg.norm(root, axis=1), rel=1e-5)
    assert found.combine(weights).value == approx(weights @ value)
    assert found.combine(weights).se == approx(np.linalg.norm(weights @ root, axis=1), rel=1e-5)


def test_survival_curves_share_the_error_of_their_baseline():
    data, times = follow_up(), np.array([0.2, 0.9, 0.5])
    fit = hm.CoxPH("Surv(time, cause > 0) ~ x + strata(site)", data).fit()
    new, events = data[:5], data[data["cause"] > 0]

    def curves(beta, jumps):
        own = new["site"].to_numpy()[:, None] == events["site"].to_numpy()
        baseline = own * jumps @ (events["time"].to_numpy()[:, None] <= times)
        return np.exp(-np.exp(beta[0] * new[["x"]].to_numpy()) * baseline).ravel()

    found = linearised(
        fit, lambda requests: requests.survival(CurveOptions(new, times, extend=True))
    )
    check(found, *dense_errors(data, fit, 1 * (data["cause"].to_numpy() > 0), curves))


@pytest.mark.parametrize("states", [[0], [1, 2]])
def test_state_probabilities_share_the_errors_of_every_cause(states):
    data, times = follow_up(), np.array([0.3, 0.8])
    fit = hm.CompetingRisks("Surv(time, cause) ~ x + strata(site)", data).fit()
    new, events = data[:4], data[data["cause"] > 0].reset_index()

    def probabilities(beta, jumps, row, time):
        found = np.eye(1, 3)
        for k, event in events.sort_values("time").iterrows():
            if event["site"] == row["site"] and event["time"] <= time:
                rates, cause = np.zeros((3, 3)), event["cause"]
                rates[0, [0, cause]] = np.exp(beta[cause - 1] * row["x"]) * jumps[k] * np.r_[-1, 1]
                found = found @ expm(rates)
        return found[0, states]

    def curves(beta, jumps):
        rows = [row for _, row in new.iterrows()]
        each = [[probabilities(beta, jumps, row, time) for time in times] for row in rows]
        return np.swapaxes(each, 1, 2).ravel()

    def ask(requests):
        if states == [0]:
            return requests.survival(CurveOptions(new, times, extend=True))
        return requests.incidence(CurveOptions(new, times, extend=True), None)

    found, (value, root) = (
        linearised(fit, ask),
        dense_errors(data, fit, data["cause"].to_numpy(), curves),
    )
    if states == [0]:
        check(found, value, root)
        return
    assert found.value == approx(value)
    assert found.se == approx(np.linalg.norm(root, axis=1), rel=1e-5)
    with pytest.raises(ValueError, match="standardize"):
        _ = found.combine(WEIGHTS[:, : len(value)]).se
    averages = np.tile(np.eye(4), 4) / 4
    table = fit.standardize(times=times, kind="incidence", data=new, variance="conditional").table
    assert table["se"].to_numpy() == approx(np.linalg.norm(averages @ root, axis=1), rel=1e-5)


def test_parametric_curves_share_the_error_of_their_scale():
    data, times = follow_up(), np.array([0.3, 1.0])
    fit = hm.SurvReg("Surv(time, cause > 0) ~ x", data).fit()

    def curves(x):
        eta = x[0] + x[1] * data[["x"]].to_numpy()[:5]
        return np.exp(-np.exp((np.log(times) - eta) / np.exp(x[2]))).ravel()

    x = np.append(fit.params, np.log(fit.scale))
    root = slopes(curves, x) @ np.linalg.cholesky(fit.cov_params(full=True))
    found = linearised(fit, lambda requests: requests.survival(CurveOptions(data[:5], times)))
    check(found, curves(x), root)


def intercepts(rows, variance):
    return variance * np.equal.outer(*[rows["id"].to_numpy()] * 2)


def autoregression(rows, variance, rho):
    gaps = np.abs(np.subtract.outer(*[rows["t"].to_numpy()] * 2))
    return intercepts(rows, variance) * rho**gaps


def second_order_walk(rows, variance):
    steps = np.maximum(rows["t"].to_numpy()[:, None] - np.arange(-9, 30), 0)
    return variance * steps @ steps.T


@pytest.mark.parametrize(
    ("term", "covariance"),
    [("(1|id)", intercepts), ("ar1(t|id)", autoregression), ("rw2(t)", second_order_walk)],
)
def test_rows_share_their_effects_seen_or_not(term, covariance):
    rng = np.random.default_rng(3)
    data = pd.DataFrame({"id": np.arange(6).repeat(8), "t": np.tile([0, 1, 2, 3, 6, 7, 8, 9], 6)})
    data["x"], wave = rng.normal(size=48), np.sin(data["t"] / 2 + data["id"] / 3)
    data["y"] = data["x"] + 2 * wave + rng.normal(0, 0.5, 6)[data["id"]] + rng.normal(0, 0.5, 48)
    new = pd.DataFrame({"id": [0, 0, 0, 0, 0, 0, 9, 9, 9, 8, 1, 1]}).assign(x=rng.normal(size=12))
    new["t"] = [1, 4, 5, 11, 13, 13, 2, 5, 12, 5, -1, -3]
    fit = hm.HGLM(f"y ~ x + {term}", data).fit()

    rows = pd.concat([data, new])
    K, X = covariance(rows, *fit.variance_components["estimate"]), np.c_[np.ones(60), rows["x"]]
    if term == "rw2(t)":  # whose slope has no prior
        X = np.c_[X, rows["t"]]
    V = K[:48, :48] + fit.scale * np.eye(48)
    kriging = np.block([[V, X[:48]], [X[:48].T, np.zeros((X.shape[1],) * 2)]])
    links = np.hstack([K[48:, :48], X[48:]])
    weights = np.linalg.solve(kriging, links.T).T
    values, vectors = np.linalg.eigh(K[48:, 48:] - weights @ links.T)
    found = linearised(fit, lambda requests: requests.predict(new, "link", True, None))
    check(found, weights[:, :48] @ data["y"], vectors * np.sqrt(values.clip(0)))


def test_a_new_cluster_cancels_from_a_hazard_ratio_within_it():
    fit = hm.CoxPH("Surv(time, cause > 0) ~ x + (1|g)", follow_up(100).assign(g=np.arange(100) % 5))
    fit, new = fit.fit(), pd.DataFrame({"x": [1, 0], "g": 99})
    found = linearised(fit, lambda requests: requests.predict(new, "linear", True, None))
    assert found.combine([[1, -1]]).se == approx(fit.bse.to_numpy())


def test_a_standardised_curve_is_summed_in_blocks_of_rows():
    data, times = follow_up(20_000), np.linspace(0.05, 2, 50)
    fit = hm.CoxPH("Surv(time, cause > 0) ~ x", data).fit()
    requests = requests_of(fit._labelled)
    eta = requests.model.at(requests.cases(requests.design), errors=True)

    def total(rows):
        points = rows.repeat(len(times)), np.tile(times, len(rows))
        curves = Points(*points, True).survival().evaluate(eta)
        return curves.combine(np.tile(np.eye(len(times)) / len(data), len(rows)))

    tracemalloc.start()
    found = reduce(add, map(total, np.split(np.arange(len(data)), 100)))
    errors, peak = found.se, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * len(data) * len(times)  # rows × event times would take 2 GB
    mean = fit.survival_function(data, times[-1])["survival"].mean()
    assert found.value[-1] == approx(mean)
    assert errors[-1] == approx(np.sqrt(mean * (1 - mean) / len(data)), rel=0.5)


def test_separate_evaluations_are_not_compared():
    data = follow_up()
    fit = hm.GLM("time ~ x", data).fit()
    first, second = (
        linearised(fit, lambda r: r.predict(data, "link", True, None)) for _ in range(2)
    )
    assert (first - first).se == approx(0)
    with pytest.raises(ValueError, match="separate evaluations"):
        first - second
