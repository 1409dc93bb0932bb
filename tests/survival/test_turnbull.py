"""Turnbull's curve, its limits and its tests."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from pytest import approx
from scipy import stats
from scipy.optimize import isotonic_regression

import hlikmodels as hm
from hlikmodels.inference.nonparametric import turnbull
from hlikmodels.inference.nonparametric.turnbull import Turnbull

HERE = Path(__file__).parents[1]
R = json.loads((HERE / "reference/curves.json").read_text())
BOUNDED = "Surv(lower, upper, type='interval2')"


def visited():
    """The intervals of reference/curves.R."""
    data = pd.read_csv(HERE / "data/follow_up.csv")
    gap, cause = 2 + data["id"] % 4, data["cause"]
    lower = (gap * ((data["stop"] - 1) // gap)).mask(cause == 2, data["stop"])
    upper = (lower + gap * (cause == 1)).mask(cause == 0)
    return data.assign(lower=lower.mask((lower == 0) & (cause == 1)), upper=upper)


DATA = visited()


def fit(right="arm", data=DATA, **options):
    return hm.SurvFit(f"{BOUNDED} ~ {right}", data, **options).fit()


def intervals(seed, size, exact=0.2, decimals=6):
    rng = np.random.default_rng(seed)
    time = rng.weibull(1.5, size) + 1
    lower, upper = (time + [[-1], [1]] * rng.exponential(0.3, (2, size))).round(decimals)
    upper[rng.random(size) < 0.2], lower[rng.random(size) < 0.1] = np.inf, -np.inf
    known = (rng.random(size) < exact) | (np.isinf(lower) & np.isinf(upper))
    lower[known] = upper[known] = time[known].round(decimals)
    return lower, upper


def holds(lower, upper, points):
    """Whether each row allows an event at each point."""
    lower, upper = lower[:, None], upper[:, None]
    return 1.0 * (((lower < points) | (lower == upper) & (lower == points)) & (points <= upper))


def test_by_hand():
    # Mass p on (0, 1] and the rest on (2, 3] give p² × 1 × (1 − p), so p = 2/3, and the
    # information 2/p² + 1/(1 − p)² = 13.5 is that of 3 subjects. The row (0, 3] says nothing.
    curve = fit("1", {"lower": [0, 0, 0, 2], "upper": [1, 1, 3, 3]})
    table = curve.survival_function([0, 0.4, 0.6, 1.5, 3])
    assert_allclose(table["survival"], [1, 1, 1 / 3, 1 / 3, 0], atol=1e-9)
    assert table["se"][3] == approx(13.5**-0.5)
    # Inside an interval, the lower limit is that of its end and the upper that of its start.
    assert table["lower"][1] == table["lower"][3]
    assert table["upper"][2] == 1
    assert curve.median().iloc[0, 1:].tolist() == approx([0.5, 0, np.nan], nan_ok=True)
    assert curve.restricted_mean(3)["mean"].item() == approx(0.5 * 2 / 3 + 2.5 / 3)


def test_agrees_with_r_as_far_as_its_iterations_go():
    assert_allclose(fit().survival_function([2, 6, 12, 20])["survival"], R["turnbull"], atol=1e-3)


@pytest.mark.parametrize("seed", range(24))
def test_no_other_distribution_is_likelier(seed):
    size, rng = [3, 8, 40, 300][seed % 4], np.random.default_rng(seed)
    lower, upper = intervals(seed, size, [0, 0.3][seed % 8 // 4], [0, 1, 6][seed % 3])
    weights = rng.integers(1, [2, 1000][seed % 5 == 0], size) * 1.0
    found = Turnbull.of(lower, upper, weights)
    chances = holds(lower, upper, np.minimum(found.right, 99)) @ found.masses
    ends = np.r_[lower, upper].clip(-99, 99)
    slopes = weights / chances @ holds(lower, upper, np.r_[ends, ends + 1e-9])
    assert found.converged
    assert found.masses.min() > 0
    assert slopes.max() == approx(weights.sum(), rel=1e-8)


def test_one_visit_each_gives_the_isotonic_regression():
    rng = np.random.default_rng(1)
    visit = np.sort(rng.uniform(0, 2, 3000))
    failed = rng.exponential(size=3000) < visit
    data = {"lower": np.where(failed, np.nan, visit), "upper": np.where(failed, visit, np.nan)}
    found = fit("1", data, timefix=False).cumulative_incidence(visit, extend=True)["incidence"]
    assert_allclose(found, isotonic_regression(failed).x, atol=1e-8)


def test_exact_and_right_censored_times_give_kaplan_meier_and_the_log_rank_scores():
    data = DATA.assign(lower=DATA["stop"], upper=DATA["stop"].where(DATA["status"] == 1))
    ours = fit("arm + strata(site)", data)
    usual = hm.SurvFit("Surv(stop, status) ~ arm + strata(site)", data).fit()
    columns = ["time", "at_risk", "events", "censored", "survival", "se"]
    tables = (x.survival_function()[columns].fillna(0) for x in (ours, usual))
    assert_allclose(*tables, atol=1e-6)
    assert_allclose(*(x.restricted_mean(15)[["mean", "se"]] for x in (ours, usual)), 1e-6)
    assert_allclose(*(x.logrank(weights=(1, 1)).table for x in (ours, usual)), 1e-6)
    assert_allclose(*(x.compare(horizon=15, inference="wald").table for x in (ours, usual)), 1e-6)


def test_fixed_visits_give_clopper_and_pearsons_limits():
    data = {"lower": [1, 2, 3], "upper": [2, 3, 4], "n": [5, 12, 3]}
    table = fit("1", data, weights="n").survival_function([1, 2, 3, 4])
    wanted = [stats.binomtest(k, 20).proportion_ci() for k in (20, 15, 3, 0)]
    assert_allclose(table[["lower", "upper"]], wanted, 1e-7)


@pytest.mark.parametrize(("size", "tolerance"), [(300, 1e-7), (1500, 0.02)])
def test_errors_invert_the_information_and_many_steps_lose_little(size, tolerance):
    lower, upper = intervals(1, size, exact=0.5)
    found = Turnbull.of(lower, upper, np.ones(size))
    inside = holds(lower, upper, np.minimum(found.right, 99))
    slopes = -np.diff(inside) / (inside @ found.masses)[:, None]
    inner = found.cdf[1:-1]
    sizes = inner * (1 - inner) / np.diag(np.linalg.inv(slopes.T @ slopes))
    assert (len(sizes) > turnbull._KNOTS) == (size > 300)
    assert_allclose(found.sizes, sizes, tolerance)


def test_the_test_has_the_variance_of_its_scores_over_permutations():
    # With the masses 2/3 and 1/3, exact times have the scores 1 − 2/3 and 1 − 5/3, and the row
    # that holds both has 0. Two of the four scores add up with variance 2 × 2/4 × (2/3)/3.
    data = {"lower": [0, 0, 0, 2], "upper": [1, 1, 3, 3], "arm": list("aabb")}
    test = fit(data=data).logrank(inference="wald")
    assert test.z == approx(-2 / 3 / (2 / 9) ** 0.5)
    assert test.name == "Generalised log-rank test"


def test_a_small_group_that_is_seen_more_closely_gets_a_larger_p_value():
    rng = np.random.default_rng(2)
    time, visit, close = rng.exponential(size=220), rng.uniform(0, 2, 220), np.arange(220) < 20
    ends = np.where(time < visit, [0 * visit, visit], [visit, np.inf + visit])
    lower, upper = np.where(close, time, ends)
    curves = fit("close", {"lower": lower, "upper": upper, "close": close})
    assert curves.logrank().p > curves.logrank(inference="wald").p
    assert "equally informative" in curves.maxcombo().note


def test_row_order_units_and_whole_weights():
    base = fit(weights="copies")
    copied = DATA.loc[DATA.index.repeat(DATA["copies"])].sample(frac=1, random_state=1)
    other = fit(data=copied.assign(lower=copied["lower"] / 7, upper=copied["upper"] / 7))
    columns = ["at_risk", "survival", "se", "lower", "upper"]
    assert_allclose(*(x.survival_function()[columns] for x in (base, other)), atol=1e-6)
    assert_allclose(*(x.pairwise_logrank()[["z", "p"]] for x in (base, other)), 1e-6)


@pytest.mark.parametrize(
    ("lower", "upper"),
    [
        ([1], [2]),
        ([2, 2], [2, 2]),
        ([np.nan, 3], [1, np.nan]),
        ([np.nan, 1], [3, np.nan]),
        ([np.nan, -2, -1], [-3, 0, np.nan]),
        ([np.nan, 0, 0], [0, 0, 2]),
    ],
)
def test_tiny_samples_print_and_plot(lower, upper):
    # The second group is censored throughout.
    data = {"lower": [*lower, 1, 4], "upper": [*upper, None, None]}
    curves = fit(data=pd.DataFrame(data, dtype=float).assign(arm=["a"] * len(lower) + ["b"] * 2))
    table = curves.survival_function(np.arange(-4, 5, 0.5)).dropna()
    assert table["survival"].between(table["lower"], table["upper"]).all()
    assert table.query("group == 'arm=b' and time == 4")["lower"].item() == approx(0.025)
    assert "Turnbull" in str(curves.summary())
    assert len(curves.plot(ax=Figure().subplots()).collections) == 2


def test_comparisons_are_of_the_curves_and_can_be_pooled():
    curves = fit()
    means = curves.restricted_mean(15)
    compared = curves.compare(horizon=15, inference="wald")
    assert_allclose(compared.table["estimate"], means["mean"][1:] - means["mean"][0])
    assert_allclose(compared.table["se"], np.hypot(means["se"][1:], means["se"][0]))
    assert_allclose(hm.pool([compared, compared]).table["se"], compared.table["se"])


def test_an_unfinished_search_says_so(monkeypatch):
    monkeypatch.setattr(turnbull, "MOST_ITERATIONS", 1)
    with pytest.warns(hm.ConvergenceWarning):
        curves = fit()
    assert not curves.converged
    assert "NOT CONVERGED" in str(curves.summary())
    with pytest.raises(ValueError, match="did not converge"):
        curves.logrank()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: fit("arm + cluster(family)"), "no cluster"),
        (lambda: fit(weights="w"), "no fractional weights"),
        (lambda: fit(start_time=3), "no start_time"),
        (lambda: fit(conf_type="log"), "no conf_type"),
        (lambda: fit(estimator="kaplan-meier"), "no estimator"),
        (lambda: hm.SurvFit("Surv(stop) ~ 1", DATA, estimator="turnbull"), "interval2"),
        (lambda: fit().cumulative_hazard(), "numbers at risk"),
        (lambda: fit().logrank(weights="gehan"), "numbers at risk"),
        (lambda: fit().gray_test(), "exact times"),
        (lambda: fit().confidence_band(), "interval-censored"),
        (lambda: fit().summary(style="sas"), "interval-censored"),
    ],
)
def test_refusals(call, words):
    with pytest.raises(ValueError, match=words):
        call()
