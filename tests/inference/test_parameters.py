"""Scales, dispersions and variances as parameters, against R and against exact distributions."""

import json
import pickle
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.stats import chi2, nbinom, norm, poisson

import hlikmodels as hm

R = json.loads((Path(__file__).parents[1] / "reference" / "parameters.json").read_text())
CRITICAL = chi2.isf(0.05, 1)
lung = hm.datasets.load("lung")
teeth = hm.datasets.load("orthodont").assign(
    a=lambda d: 1 * (d.Sex == "Male"), b=lambda d: d.age - 11
)
epil = hm.datasets.load("epil").assign(a=lambda d: 1 * (d.trt == "placebo"), b=lambda d: d.lbase)
GROWTH, MIXED = "distance ~ age + Sex", "distance ~ age + Sex + (1|Subject)"
DISPERSED = {
    "normal": lambda: hm.GLM(GROWTH, teeth, dispersion="~ a + b").fit(),
    "normal_reml": lambda: hm.HGLM(GROWTH, teeth, dispersion="~ a + b").fit(),
    "mixed": lambda: hm.HGLM(MIXED, teeth, dispersion="~ a + b").fit("ML"),
    "mixed_reml": lambda: hm.HGLM(MIXED, teeth, dispersion="~ a + b").fit(),
    "counts": lambda: hm.GLM(
        "y ~ trt + lbase", epil, family="negativebinomial", dispersion="~ a + b"
    ).fit(),
}


@cache
def weibull(more="", inference="auto"):
    return hm.SurvReg("Surv(time, status) ~ age + sex" + more, lung).fit(inference=inference)


@cache
def sleep(method=None):
    return hm.HGLM("Reaction ~ Days + (Days|Subject)", hm.datasets.load("sleepstudy")).fit(method)


@pytest.mark.parametrize(
    ("more", "expected", "scales"),
    [
        ("", R["weibull"]["vcov"], ["log(scale)"]),
        (" + strata(sex)", R["strata"], ["log(scale, sex=1)", "log(scale, sex=2)"]),
        (" + cluster(inst)", R["cluster"], ["log(scale)"]),
    ],
)
def test_the_full_covariance_is_that_of_survreg(more, expected, scales):
    full = weibull(more).cov_params(full=True)
    assert list(full.index) == list(full.columns) == ["Intercept", "age", "sex", *scales]
    assert full.to_numpy() == approx(np.array(expected), rel=1e-5)
    assert full.iloc[:3, :3].to_numpy() == approx(weibull(more).cov_params().to_numpy())


def test_a_weibull_is_tested_against_the_exponential():
    fit, expected = weibull(), R["weibull"]
    found = fit.tests("log(scale) = 0").iloc[0]
    wald = np.log(fit.scale) ** 2 / expected["vcov"][3][3]
    assert found[["wald", "lr", "score"]].tolist() == approx(
        [wald, expected["lr"], expected["score"]], rel=1e-5
    )
    assert found["lr_p"] == approx(chi2.sf(expected["lr"], 1), rel=1e-4)
    assert fit.tests("log(shape) = 0").iloc[0].tolist() == approx(found.tolist())
    assert fit.tests(predictor="scale").iloc[0].tolist() == approx(found.tolist())


def test_a_hypothesis_mixes_a_scale_with_coefficients():
    fit, text = weibull(), "sex = 0, log(scale) = 0"
    assert fit.tests(text)["lr"].item() == approx(R["weibull"]["joint"], rel=1e-6)
    gaps = np.array([fit.params["sex"], np.log(fit.scale)])
    wald = gaps @ np.linalg.solve(np.array(R["weibull"]["vcov"])[2:, 2:], gaps)
    for written in (text, np.eye(4)[2:], [{"sex": 1}, {"log(shape)": 1}]):
        assert fit.wald_test(written).statistic == approx(wald, rel=1e-5)
    assert fit.t_test("log(shape) = 0").effect.item() == approx(-np.log(fit.scale))
    assert fit.t_test([0, 0, 1]).effect.item() == fit.params["sex"]


def test_a_scale_and_a_shape_are_profiled_on_their_own_scales():
    fit, limits = weibull(), np.array(R["weibull"]["limits"])
    scale, shape = fit.profile("scale"), pickle.loads(pickle.dumps(fit.profile("shape")))
    assert (scale.estimate, shape.estimate) == approx((fit.scale, 1 / fit.scale))
    assert scale.conf_int().to_numpy() == approx(limits, rel=1e-5)
    assert shape.conf_int().to_numpy() == approx(1 / limits[::-1], rel=1e-5)
    assert fit.profile("log(scale)").conf_int().to_numpy() == approx(np.log(limits), rel=1e-4)
    assert scale.curve(limits).to_numpy() == approx(-CRITICAL / 2, rel=1e-5)
    line = fit.plot_profile("scale").lines[0].get_xdata()
    assert 0 < line.min() < limits[0] < limits[1] < line.max() < 1
    by_choice = weibull(inference="likelihood").conf_int(predictor="scale")
    assert np.exp(by_choice.to_numpy()[0]) == approx(limits, rel=1e-5)
    assert weibull(" + strata(sex)").profile("scale, sex=2").estimate == approx(
        weibull(" + strata(sex)").scale.iloc[1]
    )


def test_theta_is_profiled():
    fit = hm.GLM("y ~ trt + lbase", epil, family="negativebinomial").fit()
    profile = fit.profile("theta")
    assert profile.estimate == approx(R["theta"]["estimate"], rel=1e-6) == fit.theta
    assert profile.conf_int().tolist() == approx(R["theta"]["limits"], rel=1e-5)
    assert fit.tests(f"log(theta) = {np.log(R['theta']['limits'][0])}")["lr_p"].item() == approx(
        0.05, rel=1e-4
    )


def test_an_infinite_theta_has_a_lower_limit():
    y = np.tile([2, 3, 3, 4, 5, 1], 5)
    fit = hm.GLM("y ~ 1", pd.DataFrame({"y": y}), family="negativebinomial").fit()
    lower, upper = fit.profile("theta").conf_int()
    assert fit.profile("theta").estimate == upper == np.inf
    fall = poisson.logpmf(y, 3).sum() - nbinom.logpmf(y, lower, lower / (lower + 3)).sum()
    assert 2 * fall == approx(CRITICAL, rel=1e-4)
    assert fit.conf_int(predictor="dispersion").iloc[0].tolist() == approx(
        [-np.inf, -np.log(lower)]
    )


@pytest.mark.parametrize("name", DISPERSED)
def test_dispersion_effects_are_those_of_glmmtmb(name):
    fit, expected = DISPERSED[name](), R[name]
    table = fit.dispersion_params
    assert table["estimate"].tolist() == approx(expected["estimate"], abs=1e-4)
    assert table["se"].tolist() == approx(expected["se"], rel=5e-3)
    assert table["lr"].iloc[1:].tolist() == approx(expected["lr"], abs=1e-4)
    by_term = fit.tests(by="term", predictor="dispersion")
    assert by_term["lr"].to_dict() == approx(dict(zip("ab", expected["lr"], strict=True)), abs=1e-4)
    assert fit.tests(by="model", predictor="dispersion")["lr"].item() == approx(
        expected["both"], abs=1e-4
    )
    # At 108 rows, the default interval allows for their number.
    plain = fit.model.fit(inference="wald") if "normal" in name else fit
    limits = plain.profile("log(dispersion, a)").conf_int()
    assert limits.tolist() == approx(expected["limits"], abs=2e-4)
    # Near the estimate the LR and score tests agree.
    near = fit.tests(f"log(dispersion, a) = {table.estimate['a'] + table.se['a'] / 10}")
    ratio = 1.0
    if name == "normal":  # but for the ratio of the observed information to the expected
        Z = np.column_stack([np.ones(len(teeth)), teeth.a, teeth.b])
        ratio = 2 * np.linalg.inv(Z.T @ Z)[1, 1] / table.se["a"] ** 2
    assert near["score"].item() == approx(ratio * near["lr"].item(), rel=0.05)
    assert near["wald"].item() == approx(0.01)


def test_terms_of_a_dispersion_formula_respect_their_interaction():
    def fit(dispersion):
        return hm.GLM(GROWTH, teeth, dispersion=dispersion).fit()

    full = fit("~ Sex * b")
    second, third = (full.tests(by="term", type=k, predictor="dispersion")["lr"] for k in (2, 3))
    assert second["b"] == approx(hm.anova(fit("~ Sex"), fit("~ Sex + b"))["lr"].iloc[1], abs=1e-6)
    assert third["b"] == approx(2 * (full.llf - fit("~ Sex + I((a - 0.5) * b)").llf), abs=1e-6)


def test_the_profiles_of_a_mixed_model_are_those_of_lme4():
    fit = sleep("ML")
    names = ["var(1|Subject)", "var(Days|Subject)", "corr(1, Days|Subject)", "scale"]
    for name, expected in zip(names, R["sleep"], strict=True):
        limits = fit.profile(name).conf_int().to_numpy()
        assert (limits if "corr" in name else np.sqrt(limits)) == approx(expected, rel=5e-4)


def test_under_reml_a_profile_peaks_at_the_estimate():
    fit = sleep()
    assert fit.profile("scale").estimate == approx(fit.scale)
    assert fit.profile("scale").curve([fit.scale]).item() == approx(0, abs=1e-6)
    errors = np.sqrt(np.diag(fit.cov_params(full=True)))
    # The residual variance of a balanced design has 18 · 8 degrees of freedom.
    assert errors == approx([*fit.bse, np.sqrt(2 / 144), *fit.variance_components["se"]], rel=1e-3)
    assert fit.t_test("Days = 0, log(scale) = 6").df == approx([17, np.inf], rel=1e-3)


def test_a_variance_has_a_limit_far_below_its_starting_value():
    rng, g = np.random.default_rng(31), np.repeat(np.arange(5), 4)
    data = pd.DataFrame({"g": g, "x": 100 * rng.normal(size=20), "y": rng.normal(size=20)})
    data["y"] += 4 * rng.normal(size=5)[g]
    profile = hm.HGLM("y ~ x + (x|g)", data).fit().profile("var(x|g)")
    upper = profile.conf_int()["upper"]
    assert upper < 1e-2 and profile.curve(upper).item() == approx(-CRITICAL / 2, rel=1e-3)


def test_the_variance_of_a_linear_model_has_the_restricted_profile():
    fit = hm.GLM(GROWTH, teeth).fit()
    profile = fit.profile("scale")
    ratios = fit.scale / profile.conf_int().to_numpy()
    assert profile.estimate == approx(fit.scale)
    assert fit.df_resid * (ratios - 1 - np.log(ratios)) == approx(CRITICAL, rel=1e-4)


def test_r_star_of_a_normal_scale_is_nearly_exact():
    data = pd.DataFrame({"y": np.random.default_rng(1).normal(size=9), "x": range(9), "d": 1})
    fit = hm.SurvReg("Surv(y, d) ~ x", data, dist="gaussian").fit()
    exact = np.sqrt(9 * fit.scale**2 / chi2.isf([0.025, 0.975], 7))
    assert fit.rstar("scale").conf_int().to_numpy() == approx(exact, rel=0.1)
    assert fit.profile("scale", adjust="cox-reid").estimate == approx(
        fit.scale * np.sqrt(9 / 7), rel=1e-4
    )


def test_under_a_sandwich_a_scale_allows_for_few_clusters():
    fit, plain = weibull(" + cluster(inst)"), weibull(" + cluster(inst)", "wald")
    corrected, usual = (each.t_test("log(scale) = 0, sex = 0") for each in (fit, plain))
    assert 2 < corrected.df[0] < 10 and corrected.sd.iloc[0] > usual.sd.iloc[0]
    assert usual.sd.iloc[0] ** 2 == approx(R["cluster"][3][3], rel=1e-5)
    assert corrected.pvalue.iloc[1] == approx(fit.pvalues["sex"])
    for limit in fit.profile("log(scale)").conf_int():
        assert fit.tests(f"log(scale) = {limit}")["score_p"].item() == approx(0.05, rel=1e-3)


def test_scales_are_pooled_by_rubins_rules():
    rng = np.random.default_rng(2)
    each = [lung.assign(time=lung.time * np.exp(rng.normal(0, 0.2, len(lung)))) for _ in range(4)]
    fits = [hm.SurvReg("Surv(time, status) ~ sex", data).fit() for data in each]
    pooled, logs = hm.pool(fits), np.log([fit.scale for fit in fits])
    within = np.mean([fit.cov_params(full=True).iloc[-1, -1] for fit in fits])
    total = within + 1.25 * logs.var(ddof=1)
    assert pooled.cov_params(full=True).iloc[-1, -1] == approx(total)
    assert pooled.tests("log(scale) = 0")["wald"].item() == approx(logs.mean() ** 2 / total)
    profile = pooled.profile("scale")
    assert profile.estimate == approx(pooled.scale)
    upper = profile.conf_int()["upper"]
    roots = [np.sqrt(-2 * fit.profile("scale").curve(upper).item()) for fit in fits]
    assert norm.sf(roots).mean() == approx(0.025, rel=1e-3)


def test_identical_fits_pool_to_their_own_dispersion_effects():
    fit = DISPERSED["normal"]()
    with pytest.warns(hm.DataWarning, match="same estimates"):
        pooled = hm.pool([fit, fit])
    columns = ["estimate", "se", "wald", "lr", "score"]
    pd.testing.assert_frame_equal(pooled.dispersion_params[columns], fit.dispersion_params[columns])


def test_a_term_called_log_scale_keeps_its_name():
    fit = hm.SurvReg("Surv(time, status) ~ log(scale)", lung.assign(scale=lung.age)).fit()
    assert list(fit.cov_params(full=True)) == ["Intercept", "log(scale)", "log(scale)_"]
    assert fit.profile("log(scale)").estimate == approx(fit.params.iloc[1])
    assert fit.profile("scale").estimate == approx(fit.scale)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: weibull().profile("theta"), "There is also log.scale., scale"),
        (lambda: weibull().tests("scale = 1"), "There is also log.scale."),
        (lambda: weibull().wald_test(np.eye(5)), "cannot be read"),
        (lambda: weibull().profile("scale").curve([0]), "must be positive"),
        (lambda: weibull().rstar("scale", -1), "not inside the range"),
        (lambda: weibull().tests(predictor="dispersion"), "has 'scale'"),
        (lambda: weibull().tests(by="term", predictor="scale"), "no formula"),
        (lambda: weibull().tests("sex = 0", predictor="scale"), "not both"),
        (lambda: sleep().wald_test("var(1|Subject) = 0"), "test_variances"),
        (lambda: sleep().tests("var(1|Subject) = 9"), "profile.name."),
        (lambda: sleep().rstar("var(1|Subject)"), "only the plain profile"),
        (lambda: hm.GLM(GROWTH, teeth, family="gamma").fit().profile("scale"), "Pearson"),
    ],
)
def test_what_has_no_meaning_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
