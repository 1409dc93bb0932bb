"""Regression of the restricted mean: against survival's pseudo-values, and its definition."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from differences import jacobian
from numpy.testing import assert_allclose
from pytest import approx

import hlikmodels as hm

R = json.loads((Path(__file__).parents[1] / "reference" / "restricted_mean.json").read_text())
LUNG = hm.datasets.load("lung").dropna(subset="inst")
FORMULA = "Surv(time, status) ~ age + sex"


def fitted(formula=FORMULA, data=LUNG, **options):
    return hm.RestrictedMean(formula, data, **{"horizon": 500} | options).fit()


@pytest.mark.parametrize("case", R, ids=lambda x: f"{x['by']}-{x['link']}-{x['clustered']}")
def test_against_survival(case):
    formula = FORMULA + " + cluster(inst)" * case["clustered"]
    fit = fitted(formula, link=case["link"], censoring_by=f"~ {case['by']}")
    assert_allclose(fit.pseudo_values[:12], case["pseudo"], rtol=1e-9)
    assert_allclose(fit.params, case["params"], rtol=1e-6)
    assert_allclose(fit.cov_params(), case["cov"], rtol=1e-6)


def test_without_censoring_the_outcome_is_the_restricted_time():
    assert_allclose(fitted("Surv(time) ~ age").pseudo_values, LUNG.time.clip(upper=500))


def test_groups_with_their_own_curves_give_the_comparison_of_survfit():
    formula = "Surv(time, status) ~ sex"
    fit = fitted(formula, censoring_by="~ sex")
    curves = hm.SurvFit(formula, LUNG, variance="robust").fit()
    plain = curves.compare("rmst", horizon=500, inference="wald").table.iloc[0]
    assert [fit.params["sex"], fit.bse["sex"]] == approx([plain["estimate"], plain["se"]])


@pytest.mark.filterwarnings("ignore::hlikmodels.FewEventsWarning")
def test_weighted_pseudo_values_are_slopes_in_the_weights_of_any_scale():
    data = LUNG.iloc[::12]
    weights = np.random.default_rng(0).uniform(0.5, 2, len(data))

    def mean(w):
        curve = hm.SurvFit("Surv(time, status) ~ 1", data, weights=w).fit()
        return curve.restricted_mean(400)["mean"].item()

    fit, scaled = (
        fitted("Surv(time, status) ~ age", data, horizon=400, weights=k * weights) for k in (1, 50)
    )
    wanted = mean(weights) + weights.sum() * np.ravel(jacobian(mean, weights))
    assert_allclose(fit.pseudo_values, wanted, rtol=1e-6)
    assert_allclose(fit.conf_int(), scaled.conf_int())


def test_order_and_units_of_time():
    fit = fitted()
    other = fitted(data=LUNG.sample(frac=1, random_state=0).eval("time = time / 100"), horizon=5)
    assert_allclose(fit.conf_int(), 100 * other.conf_int())


def test_the_usual_calls(tmp_path):
    fit = fitted(censoring_by="~ sex", link="log")
    assert "to 500" in str(fit.summary()) and "pseudo-values" in fit.report()
    assert fit.rate_ratios().loc["sex", "RR"] == approx(np.exp(fit.params["sex"]))
    means = [fit.predict(LUNG.assign(sex=sex)).mean() for sex in (1, 2)]
    assert_allclose(fit.standardize("sex", values=[1, 2]).params, means)
    assert fit.influence().index.equals(LUNG.index)
    assert len(fit.subgroups("sex", "age", cuts={"age": "median"}).table) >= 2
    assert pickle.loads(pickle.dumps(fit)).params.equals(fit.params)
    for data in True, False:
        fit.save(tmp_path / "fit.hlik", data)
        loaded = hm.load(tmp_path / "fit.hlik")
        assert str(loaded.summary()) == str(fit.summary())
        assert_allclose(loaded.predict(LUNG.head()), fit.predict(LUNG.head()))
    with pytest.raises(ValueError, match="restricted mean to 400"):
        hm.anova(fitted("Surv(time, status) ~ sex", horizon=400, link="log"), fit)
    with pytest.raises(ValueError, match="only a mean"):
        fit.simulate()
    with pytest.raises(ValueError, match="censored row"):
        fit.validate(LUNG)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizon": 1100}, "Follow-up ends at 1022, so"),
        ({"horizon": 1000, "censoring_by": "~ sex"}, "ends at 965 in a group of '~ sex'"),
        ({"horizon": 2}, "no event before"),
        ({"horizon": [1, 2]}, "one positive time"),
        ({"formula": "Surv(age - 99, time, status) ~ sex"}, "from time 0"),
        ({"link": "logit"}, "link"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        fitted(**options)
