"""Each tie method's diagnostics come from its own likelihood."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from simulated import survival_data

import hlikmodels as hm

TIES = ["efron", "breslow", "exact", "marginal"]
FORMULA = "Surv(start, stop, status) ~ x + z + strata(site)"


def trial(n, seed=3):
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=n), rng.integers(0, 2, n)
    stop = np.ceil(3 * rng.exponential(np.exp(-0.5 * x + 0.3 * z))).clip(max=7)
    start = np.floor(stop * rng.random(n)) * (rng.random(n) < 0.3)
    columns = {"start": start, "stop": stop, "status": rng.random(n) < 0.8, "x": x, "z": z}
    return pd.DataFrame(columns | {"site": rng.integers(0, 2, n)})


def by_time(data):
    """A row for each unit of time at risk."""
    rows = data.loc[data.index.repeat((data.stop - data.start).astype(int))]
    time = rows.start + rows.groupby(level=0).cumcount() + 1
    return rows.assign(start=time - 1, stop=time, status=rows.status & (time == rows.stop))


@pytest.mark.parametrize("ties", TIES)
def test_ph_is_the_score_test_of_an_interaction_with_time(ties):
    data = trial(90)
    found = hm.CoxPH(FORMULA, data, ties=ties).fit().test_ph("identity")["statistic"]
    for name in ("x", "z"):
        wider = hm.CoxPH(f"{FORMULA} + {name}:start", by_time(data), ties=ties).fit()
        assert found[name] == approx(wider.tests()["score"].iloc[-1], rel=1e-5)


@pytest.mark.parametrize("ties", TIES)
def test_score_and_schoenfeld_residuals_add_up_to_zero(ties):
    fit = hm.CoxPH(FORMULA, trial(90), ties=ties).fit()
    for kind in ("score", "schoenfeld"):
        assert fit.residuals(kind).sum().to_numpy() == approx(0, abs=1e-6)


def test_exact_residuals_by_listing_every_subset():
    data = trial(28)
    fit = hm.CoxPH(FORMULA, data, ties="exact").fit()
    X, score, schoenfeld = data[["x", "z"]].to_numpy(), np.zeros((28, 2)), []

    def chances(rows, count):
        subsets = np.array([np.isin(rows, some) for some in combinations(rows, count)])
        odds = np.exp(subsets @ X[rows] @ fit.params.to_numpy())
        return odds @ subsets / odds.sum()

    for (site, time), events in data[data.status].groupby(["site", "stop"]):
        rows = np.flatnonzero((data.site == site) & (data.start < time) & (data.stop >= time))
        chance, fewer = (chances(rows, len(events) - k) for k in (0, 1))
        mean, last = chance @ X[rows] / len(events), (chance - fewer) @ X[rows]
        score[rows] += (np.isin(rows, events.index) - chance)[:, None] * (X[rows] - last)
        schoenfeld.append(X[events.index] - mean)
    assert fit.residuals("score").to_numpy() == approx(score)
    assert fit.residuals("schoenfeld").to_numpy() == approx(np.vstack(schoenfeld))


def test_exact_dfbeta_follows_the_jackknife():
    data = trial(60)
    fit = hm.CoxPH(FORMULA, data, ties="exact").fit()
    without = [hm.CoxPH(FORMULA, data.drop(i), ties="exact").fit().params["x"] for i in data.index]
    assert np.corrcoef(without, fit.residuals("dfbeta")["x"])[0, 1] < -0.98


def test_exact_sandwich_is_the_model_variance_when_the_model_holds():
    rng = np.random.default_rng(0)
    x = rng.normal(size=3000)
    time = rng.geometric(1 / (1 + np.exp(0.5 - 1.2 * x)))
    data = pd.DataFrame({"x": x, "time": time.clip(max=5), "status": time <= 5})
    plain, robust = (
        hm.CoxPH("Surv(time, status) ~ x", data, ties="exact", robust=robust).fit().bse["x"]
        for robust in (False, True)
    )
    assert robust == approx(plain, rel=0.03)


def test_a_large_frailty_model_compares_only_the_quick_tie_methods():
    data = survival_data(4000, clusters=300, variance=0.5, unit=30)
    table = hm.CoxPH("Surv(time, status) ~ x0 + (1|g)", data).fit().tie_sensitivity()
    assert list(table) == ["efron", "breslow", "change_percent", "change_in_se"]
