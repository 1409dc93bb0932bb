import numpy as np
import pytest
from pytest import approx

import hlikmodels as hm

TRIAL = {"hazard_ratio": 0.7, "event_rate": 0.3, "accrual": 2, "follow_up": 1, "dropout_rate": 0.1}


def test_schoenfelds_formula_by_hand():
    # 4 (1.95996 + 0.84162)² / log(0.7)² = 246.8, and 4 (1.95996 + 1.28155)² / log(2)² = 87.5.
    plan = hm.plan_cox(hazard_ratio=0.7, event_probability=0.5, covariates=10)
    assert (plan.required_events, plan.n, plan.events_per_variable) == (247, 494, 24.7)
    assert plan.power == approx(0.8, abs=1e-3)
    assert hm.plan_cox(hazard_ratio=2, event_probability=1, power=0.9).required_events == 88


def test_continuous_covariate_that_others_partly_explain():
    # 7.8489 / (log(1.2)² × 2² × 0.75) = 78.7
    plan = hm.plan_cox(hazard_ratio=1.2, sd=2, r_squared=0.25, median_survival=3, follow_up=3)
    assert (plan.required_events, plan.event_probability) == (79, approx(0.5))


def test_the_detectable_ratio_has_the_target_power():
    options = {"n": 300, "event_probability": 0.4, "allocation": 2 / 3, "power": 0.9}
    ratio = hm.plan_cox(hazard_ratio=0.7, **options).detectable_hazard_ratio
    assert ratio < 1
    assert hm.plan_cox(hazard_ratio=ratio, **options).power == approx(0.9)


def test_events_and_power_match_simulated_trials():
    rng, trials, n = np.random.default_rng(3), 600, 500
    arm = np.arange(n) % 2
    events, rejected = [], []
    for _ in range(trials):
        failure = rng.exponential(1 / (0.3 * 0.7**arm))
        end = np.minimum(rng.uniform(1, 3, n), rng.exponential(10, n))
        data = {"time": np.minimum(failure, end), "status": failure < end, "arm": arm}
        fit = hm.SurvFit("Surv(time, status) ~ arm", data).fit()
        events.append(fit.n_events)
        rejected.append(fit.logrank().p < 0.05)
    plan = hm.plan_cox(n, **TRIAL)
    # Each tolerance is three Monte Carlo standard errors.
    assert np.mean(events) == approx(plan.expected_events, abs=3 * np.std(events) / trials**0.5)
    assert np.mean(rejected) == approx(plan.power, abs=3 * np.std(rejected) / trials**0.5)


@pytest.mark.parametrize(("covariates", "words"), [(6, "Below 10"), (11, "Below 5")])
def test_summary_warns_of_few_events(covariates, words):
    options = {"n": 100, "hazard_ratio": 2, "event_probability": 0.5}
    assert words in str(hm.plan_cox(covariates=covariates, **options).summary())
    assert "Warning" not in str(hm.plan_cox(covariates=5, **options).summary())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"hazard_ratio": 1}, "differ from 1"),
        ({"hazard_ratio": None}, "give a margin"),
        ({"hazard_ratio": 1.3, "margin": 1.3}, "at or beyond margin=1.3"),
        ({"margin": 0.8}, "at or beyond margin=0.8"),
        ({"margin": 0}, "margin must be a number above 0"),
        ({"power": 80}, "power must be"),
        ({"n": 10.5}, "whole"),
        ({"accrual": -1}, "accrual must be a number at least 0"),
        ({"event_rate": np.nan}, "event_rate"),
        ({"median_survival": 2}, "exactly one"),
        ({"follow_up": None}, "Give follow_up"),
        ({"event_rate": None, "event_probability": 0.5}, "already allows"),
        ({"sd": 1, "allocation": 0.5}, "not both"),
    ],
)
def test_refusals(changes, message):
    with pytest.raises(ValueError, match=message):
        hm.plan_cox(**TRIAL | changes)


def test_a_margin_by_hand():
    # 4 (1.95996 + 1.28155)² / log(1.3)² = 610.6, and with log(1.3 / 0.9) it is 310.8.
    options = {"event_probability": 0.5, "power": 0.9}
    plan = hm.plan_cox(margin=1.3, **options)
    assert plan.required_events == hm.plan_cox(margin=1 / 1.3, **options).required_events == 611
    assert hm.plan_cox(margin=1.3, hazard_ratio=0.9, **options).required_events == 311
    assert "1.3 (one-sided 0.025)" in str(plan.summary())
    ratio = hm.plan_cox(600, margin=1.3, **options).detectable_hazard_ratio
    assert hm.plan_cox(600, margin=1.3, hazard_ratio=ratio, **options).power == approx(0.9)
