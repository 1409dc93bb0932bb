"""Survival models' errors for clusters and times that the fit has not seen."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import hlikmodels as hm


def simulate(n=400):
    rng = np.random.default_rng(5)
    x, centre, year = rng.normal(size=n), rng.integers(0, 20, n), rng.integers(0, 12, n)
    eta = 0.5 * x + rng.normal(0, 0.6, 20)[centre] + 0.7 * np.sin(year / 2)
    time, cause = rng.exponential(np.exp(-eta)), rng.choice(3, n, p=[0.2, 0.45, 0.35])
    return pd.DataFrame({"x": x, "centre": centre, "year": year, "time": time, "cause": cause})


DATA = simulate()
MODELS = pytest.mark.parametrize("model", [hm.CoxPH, hm.SurvReg])


@MODELS
def test_a_random_walk_gains_its_variance_with_each_step_past_the_data(model):
    fit = model("Surv(time, cause > 0) ~ x + rw1(year)", DATA).fit()
    se = fit.predict(pd.DataFrame({"x": 0.3, "year": [11, 12, 21]}), "linear", se=True)["se"]
    [step] = fit.variance_components["estimate"]
    assert np.diff(se**2) == approx([step, 9 * step], rel=1e-4)


@MODELS
def test_a_new_cluster_has_the_whole_variance(model):
    fit = model("Surv(time, cause > 0) ~ x + (1|centre)", DATA).fit()
    new = pd.DataFrame({"x": [0.3], "centre": 99})
    [[mean, se, *_]], [[fixed, fixed_se, *_]] = (
        fit.predict(new, "linear", se=True, random=random).to_numpy() for random in (True, False)
    )
    assert mean == approx(fixed)
    assert [se**2 - fixed_se**2] == approx(list(fit.variance_components["estimate"]), rel=1e-4)


@pytest.mark.parametrize("term", ["rw2(year)", "ar1(year|centre)", "(1|centre)"])
def test_causes_that_share_an_effect_have_the_error_of_their_total_hazard(term):
    formula = f"Surv(time, cause) ~ {term}"
    causes = hm.CompetingRisks(formula, DATA, frailty_cov="shared").fit()
    pooled = hm.CoxPH(formula.replace("cause", "cause > 0"), DATA).fit()
    new = pd.DataFrame({"year": [5, 14], "centre": [3, 99]})
    found, expected = (
        fit.survival_function(new, 0.5)[["survival", "se"]].to_numpy() for fit in (causes, pooled)
    )
    assert found == approx(expected, rel=0.01)
