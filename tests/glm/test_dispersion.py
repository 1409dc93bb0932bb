"""dispersion= without a random term, beside gls and glmmTMB (reference/dispersion.R)."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

import hlikmodels as hm

R = json.loads((Path(__file__).parents[1] / "reference" / "dispersion.json").read_text())
SHOWN = [0, 1, 69, 99]
SLEEP = hm.datasets.load("sleepstudy")
both = pytest.mark.parametrize("kind", [hm.GLM, hm.HGLM])


def build(kind, case, **options):
    data = hm.datasets.load(case["data"])
    return kind(case["formula"], data, dispersion=case["dispersion"], **options)


def two_groups(sizes=(6, 14), sds=(3, 1)):
    noise = np.random.default_rng(0).normal(size=sum(sizes))
    g = np.repeat([0, 1], sizes)
    return pd.DataFrame({"g": g, "y": g + np.take(sds, g) * noise})


@pytest.mark.parametrize("case", R["gls"], ids=lambda case: f"{case['data']}-{case['method']}")
def test_agrees_with_gls(case):
    fits = [build(hm.HGLM, case).fit(case["method"])]
    fits.append(build(hm.GLM if case["method"] == "ML" else hm.HGLM, case).fit())
    for fit in fits:
        assert fit.params.tolist() == approx(case["params"], rel=1e-5)
        # Under ML our errors are glmmTMB's, which allow for the estimation of the dispersion.
        if case["method"] == "REML":
            assert fit.bse.tolist() == approx(case["bse"], rel=1e-5)
        assert (fit.llf, fit.aic) == approx((case["llf"], case["aic"]), abs=1e-5)
        assert fit.fitted_dispersion.iloc[SHOWN].tolist() == approx(case["variances"], rel=1e-4)


@pytest.mark.parametrize("case", R["glmmTMB"], ids=lambda case: case["family"])
def test_agrees_with_glmmtmb(case):
    options = {name: case[name] for name in ("family", "link")}
    fit = build(hm.GLM, case, **options).fit()
    assert fit.params.tolist() == approx(case["params"], rel=1e-5)
    assert (fit.llf, fit.aic) == approx((case["llf"], case["aic"]), abs=1e-5)
    assert fit.dispersion_params["estimate"].tolist() == approx(case["gamma"], abs=1e-4)
    assert fit.bse.tolist() == approx(case["bse"], rel=1e-4)
    assert fit.dispersion_params["se"].tolist() == approx(case["gamma_se"], rel=1e-4)
    assert fit.tests()["lr"].iloc[-1] == approx(case["lr_last"], abs=1e-4)
    common = build(hm.GLM, case | {"dispersion": "~ 1"}, **options).fit()
    assert hm.anova(common, fit)["lr"].iloc[-1] == approx(case["lr_dispersion"], abs=1e-4)
    if len(case["gamma"]) == 2:
        found = fit.tests(predictor="dispersion")["lr"].iloc[-1]
        assert found == approx(case["lr_dispersion"], abs=1e-4)


def test_two_groups_give_welchs_test():
    data = two_groups()
    fit = hm.HGLM("y ~ g", data, dispersion="~ g").fit()
    welch = stats.ttest_ind(data.y[data.g == 1], data.y[data.g == 0], equal_var=False)
    assert fit.tvalues["g"] == approx(welch.statistic, rel=1e-5)
    assert fit.denominator_df["g"] == approx(welch.df, rel=1e-3)
    assert fit.pvalues["g"] == approx(welch.pvalue, rel=1e-3)
    logs = np.log(data.groupby("g").y.var())
    assert fit.dispersion_params["estimate"].cumsum().tolist() == approx(logs, abs=1e-5)


def test_one_variance_by_reml_is_least_squares():
    fit = hm.HGLM("Reaction ~ Days", SLEEP, dispersion="~ 1").fit()
    plain = hm.GLM("Reaction ~ Days", SLEEP).fit()
    assert fit.scale == approx(plain.scale)
    assert fit.conf_int().to_numpy() == approx(plain.conf_int().to_numpy(), rel=1e-5)


@both
def test_known_variances_give_weighted_least_squares(kind):
    data = pd.DataFrame({"effect": [0.1, 1.2, -0.7, 2.0, 0.4], "v": [0.2, 0.3, 0.1, 0.5, 0.2]})
    fit = kind("effect ~ 1", data, dispersion="~ 0 + offset(log(v))").fit()
    mean, se = np.average(data.effect, weights=1 / data.v), (1 / data.v).sum() ** -0.5
    assert fit.conf_int().iloc[0].tolist() == approx(stats.norm.interval(0.95, mean, se))


def test_quasi_poisson_dispersions_are_mean_deviances():
    data = hm.datasets.load("epil")
    fit = hm.HGLM("y ~ trt", data, family="poisson", dispersion="~ trt").fit()
    deviances = (fit.residuals("deviance") ** 2).groupby(data.trt)
    expected = deviances.transform("sum") / (deviances.transform("size") - 1)
    assert fit.fitted_dispersion.to_numpy() == approx(expected.to_numpy(), rel=1e-5)
    assert np.isnan(fit.llf)


@both
def test_prediction_intervals_follow_the_dispersion(kind):
    fit = kind("Reaction ~ Days", SLEEP, dispersion="~ Days").fit()
    new = pd.DataFrame({"Days": [0, 9]})
    mean, wide = fit.predict(new, se=True), fit.predict(new, interval="prediction")
    phi = fit.fitted_dispersion.iloc[[0, 9]].to_numpy()
    assert wide.se.to_numpy() ** 2 == approx(mean.se.to_numpy() ** 2 + phi)
    assert ((wide.upper - wide.estimate) / wide.se).between(1.9599, 2.03).all()


@both
def test_simulation_follows_the_dispersion(kind):
    fit = kind("Reaction ~ Days", SLEEP, dispersion="~ Days").fit()
    spread = fit.simulate(400, rng=0).var(axis=1).groupby(SLEEP.Days).mean()
    assert spread.to_numpy() == approx(fit.fitted_dispersion.iloc[:10].to_numpy(), rel=0.06)
    errors = fit.bootstrap("parametric", 60, rng=0).bse
    assert errors["Days"] == approx(fit.bse["Days"], rel=0.3)


@both
def test_summary_shows_the_dispersion(kind):
    fit = kind("Reaction ~ Days", SLEEP, dispersion="~ Days").fit()
    text = str(fit.summary())
    assert "Log dispersion" in text and "Pearson" not in text and "Variance comp" not in text
    assert f"{fit.dispersion_params.loc['Days', 'estimate']:.4f}"[:-1] in text
    assert ("REML" in text) == (kind is hm.HGLM)


@pytest.mark.parametrize(
    ("words", "call"),
    [
        ("by EQL", lambda d: hm.GLM("g ~ 1", d, family="poisson", dispersion="~ y")),
        ("use hm.HGLM", lambda d: hm.GLM("y ~ 1", d, dispersion="~ (1|g)")),
        ("must be a formula", lambda d: hm.GLM("y ~ 1", d, dispersion=1.0)),
        ("combination", lambda d: hm.GLM("y ~ 1", d, dispersion="~ g + I(2 * g)")),
        ("is for random effects", lambda d: hm.GLM("y ~ 1", d, dispersion="~ g").fit("REML")),
        ("needs a random term", lambda d: hm.HGLM("y ~ 1", d, dispersion="~ g", random="gamma")),
        ("methods are", lambda d: hm.HGLM("y ~ 1", d, dispersion="~ g").fit("EP")),
        ("methods are", lambda d: hm.HGLM("y ~ 1", d, dispersion="~ g").fit(quadrature=5)),
        ("for random effects", lambda d: hm.HGLM("y ~ 1", d, dispersion="~ g").fit("average")),
        ("4 coefficients for 3", lambda d: hm.GLM("y ~ g", d[4:7], dispersion="~ g")),
        ("penalised fit", lambda d: hm.GLM("y ~ g", d, dispersion="~ g").fit_regularized(0.1)),
    ],
)
def test_refusals(words, call):
    with pytest.raises(ValueError, match=words):
        call(two_groups())


def test_random_terms_in_the_dispersion_alone():
    rng = np.random.default_rng(0)
    g, logs = np.repeat(np.arange(40), 30), rng.normal(0, 1, 40)
    x = rng.normal(size=len(g))
    data = pd.DataFrame({"g": g, "x": x, "y": x + np.exp(logs[g] / 2) * rng.normal(size=len(g))})
    fit = hm.HGLM("y ~ x", data, dispersion="~ (1|g)").fit()
    assert fit.dispersion_components["estimate"].item() == approx(logs.var(ddof=1), rel=0.15)
    assert np.corrcoef(fit.dispersion_effects()["estimate"], logs)[0, 1] > 0.93
    weighted = hm.GLM("y ~ x", data, weights=1 / fit.fitted_dispersion).fit()
    assert fit.params.tolist() == approx(weighted.params.tolist(), abs=1e-5)
    assert "Variance components of the log dispersion" in str(fit.summary())
    for call in (fit.random_effects, fit.test_variances, fit.variance_intervals):
        with pytest.raises(ValueError, match="dispersion_components"):
            call()
    other = hm.HGLM("y ~ x", data[1:], dispersion="~ (1|g)").fit()
    assert "Missing information" in str(hm.pool([fit, other]).summary())


def test_a_dispersion_that_vanishes_is_a_warning():
    data = pd.DataFrame({"g": np.repeat([0, 1], 6), "y": [0, 9, 1, 14, 3, 0, 4, 5, 4, 5, 4, 5]})
    with pytest.warns(hm.DataWarning, match="dispersion of 6 rows tends to 0"):
        hm.GLM("y ~ g", data, family="negativebinomial", dispersion="~ g").fit()


@both
@pytest.mark.parametrize("data", [True, False])
def test_saving(kind, data, tmp_path):
    fit = kind("Reaction ~ Days", SLEEP, dispersion="~ Days").fit()
    fit.save(tmp_path / "fit", data=data)
    loaded = hm.load(tmp_path / "fit")
    assert str(loaded.summary()) == str(fit.summary())
    found, expected = (each.predict(SLEEP[:10], interval="prediction") for each in (loaded, fit))
    assert found.to_numpy() == approx(expected.to_numpy())
