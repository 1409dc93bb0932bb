"""Rubin's rules, against R's mice on the same completed data sets."""

import json
import pickle
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.stats import norm

import hlikmodels as hm

MICE = json.loads((Path(__file__).parents[1] / "reference" / "pooling.json").read_text())
MORE = " + meal.cal + wt.loss"
MODELS = {
    "cox": lambda data: hm.CoxPH("Surv(time, status) ~ age + sex" + MORE, data),
    "linear": lambda data: hm.GLM("ph.karno ~ age + sex" + MORE, data),
    "logistic": lambda data: hm.GLM("I(sex == 2) ~ age" + MORE, data, family="binomial"),
}


def completed():
    for fills in MICE["filled"].values():
        data = hm.datasets.load("lung")
        for name, values in zip(["ph.karno", "meal.cal", "wt.loss"], fills, strict=True):
            data.loc[data[name].isna(), name] = values
        yield data


def quiet_fits(formula, frames, **options):
    with warnings.catch_warnings(action="ignore", category=hm.HlikWarning):
        return [hm.GLM(formula, data, family="binomial").fit(**options) for data in frames]


@pytest.mark.parametrize("name", MODELS)
def test_agrees_with_mice(name):
    pooled, mice = hm.pool(MODELS[name](data).fit() for data in completed()), MICE[name]
    table = pooled.missing_information.rename(
        columns={"within": "ubar", "between": "b", "total": "t"}
    )
    table = table.assign(estimate=pooled.params, p=pooled.pvalues, **pooled.conf_int())
    for column in table.columns.drop("mc_error"):
        assert table[column].to_numpy() == approx(mice[column], rel=1e-5, abs=0), column
    joint = pooled.wald_test("meal.cal = 0, wt.loss = 0")
    assert [joint.statistic / 2, joint.df, joint.df_denom, joint.pvalue] == approx(mice["d1"][:4])
    tests = pooled.tests("meal.cal = 0, wt.loss = 0").iloc[0]
    assert tests["wald_p"] == approx(joint.pvalue)
    assert pooled.tests()["wald_p"].to_numpy() == approx(mice["p"], rel=1e-5)
    if name != "linear":  # whose LR statistic is an F here, but not in mice
        assert [tests["lr"] / 2, tests["lr_p"]] == approx([mice["d2"][0], mice["d2"][3]], rel=1e-5)
    assert "pooled over 6" in pickle.loads(pickle.dumps(pooled)).summary().as_text()


def test_copies_of_one_fit_give_its_own_tests():
    fit = hm.CoxPH("Surv(time, status) ~ age * factor(sex)", next(completed())).fit()
    with pytest.warns(hm.DataWarning, match="same estimates"):
        pooled = hm.pool([fit] * 3, complete_df=np.inf)
    pd.testing.assert_frame_equal(pooled.tests(by="term"), fit.tests(by="term"))
    pd.testing.assert_frame_equal(pooled.conf_int(), fit.conf_int())
    pd.testing.assert_frame_equal(pooled.conf_int(method="profile"), fit.conf_int(method="profile"))


def test_variance_components():
    sleep = hm.datasets.load("sleepstudy")
    noise = np.random.default_rng(0).normal(0, 10, (3, len(sleep)))
    formula = "Reaction ~ Days + (1|Subject)"
    fits = [hm.HGLM(formula, sleep.assign(Reaction=sleep["Reaction"] + e)).fit() for e in noise]
    each = pd.concat(fit.variance_components for fit in fits)
    total = (each["se"] ** 2).mean() + 4 / 3 * each["estimate"].var()
    pooled = hm.pool(fits)
    assert list(pooled.variance_components.iloc[0]) == approx([each["estimate"].mean(), total**0.5])
    assert "var(1|Subject)" in pooled.summary().as_text()


def tables(*events):
    """Two arms of 20, with 8 events in the first and `events` in the second."""
    order = np.arange(20)
    for count in events:
        yield pd.DataFrame({"x": np.repeat([0, 1], 20), "y": np.r_[order < 8, order < count] * 1})


def test_separation_in_some_fits_is_reported_and_profiles_are_combined():
    fits = quiet_fits("y ~ x", tables(1, 0, 2, 0))
    with pytest.warns(hm.HlikWarning) as raised:
        pooled = hm.pool(fits)
    assert any("2 of 4 fits (no. 2 and 4)" in str(warning.message) for warning in raised)
    assert pooled.params["x"] == -np.inf and np.isfinite(pooled.params["Intercept"])
    lower, upper = pooled.conf_int().loc["x"]
    roots = [fit.tests(f"x = {upper}")["lr"].item() ** 0.5 for fit in fits]
    assert lower == -np.inf and norm.cdf(roots).mean() == approx(0.975)
    assert pooled.pvalues["x"] == approx(pooled.tests().loc["x", "lr_p"], rel=1e-9, abs=0)
    assert pooled.pvalues["x"] < 0.05
    assert "Separation" in pooled.summary().as_text()


def test_a_coefficient_aliased_in_one_fit_has_no_estimate():
    frames = [data.assign(z=np.arange(40) % (k + 1)) for k, data in enumerate(tables(5, 6, 7))]
    with pytest.warns(hm.HlikWarning) as raised:
        pooled = hm.pool(quiet_fits("y ~ x + z", frames))
    assert hm.CollinearityWarning in [warning.category for warning in raised]
    assert list(pooled.params.isna()) == [False, False, True]
    assert "aliased" in pooled.summary().as_text()


def test_one_unconverged_fit_spoils_the_pool():
    models = [hm.MultivariateNormal("~ age + pat.karno + wt.loss", data) for data in completed()]
    with pytest.warns(hm.ConvergenceWarning) as raised:
        pooled = hm.pool([models[0].fit(), models[1].fit(maxiter=1)])
    assert not pooled.converged and "1 of 2 fits" in str(raised[-1].message)


def test_refusals():
    [fit], [firth] = quiet_fits("y ~ x", tables(5)), quiet_fits("y ~ x", tables(5), firth=True)
    [smaller] = quiet_fits("y ~ 1", tables(5))
    for fits, message in [
        (fit, "two or more"),
        ([], "two or more"),
        ([fit, fit.model], "item 2 is a GLM"),
        ([fit, smaller], "only one has x"),
        ([fit, firth], "Firth"),
    ]:
        with pytest.raises(ValueError, match=message):
            hm.pool(fits)


def test_coefficients_indexed_by_cause():
    data = hm.datasets.load("mgus2").iloc[:600]
    noise = np.random.default_rng(0).normal(0, 3, (3, len(data)))
    frames = [data.assign(age=data["age"] + e) for e in noise]
    fits = [hm.CompetingRisks("Surv(time, cause) ~ age", one).fit() for one in frames]
    pooled = hm.pool(fits)
    pd.testing.assert_series_equal(pooled.params, sum(fit.params for fit in fits) / 3)
    assert pooled.wald_test("age@2 = 0").pvalue == approx(pooled.pvalues[2, "age"], rel=1e-9, abs=0)


def test_random_effects_are_pooled():
    sleep, rng = hm.datasets.load("sleepstudy"), np.random.default_rng(0)
    sets = [sleep.assign(Days=sleep["Days"] + rng.normal(size=180)) for _ in range(3)]
    pooled = hm.pool(hm.HGLM("Reaction ~ Days + (1|Subject)", one).fit() for one in sets)
    first = pd.DataFrame([fit.random_effects().iloc[0] for fit in pooled.fits])
    found = pooled.random_effects().iloc[0]
    assert found["estimate"] == approx(first["estimate"].mean())
    assert found["se"] ** 2 == approx((first["se"] ** 2).mean() + 4 / 3 * first["estimate"].var())
    # The limits also allow for the error of the variance, which 18 subjects fix roughly.
    assert 1.02 < (found["upper"] - found["estimate"]) / (1.96 * found["se"]) < 1.1


def test_pooled_likelihoods_keep_their_bounds():
    def fit(y):
        def rows(mu, s2):
            return -(np.log(s2) + (y - mu) ** 2 / s2) / 2

        return hm.Likelihood(rows, {"mu": 0, "s2": 1}, bounds={"s2": (0, None)}).fit()

    samples = np.random.default_rng(0).normal([0.3, -1, 0.4, 1.2, -0.2], 0.2, (4, 5))
    pooled = hm.pool(map(fit, samples))
    assert pooled.params["s2"] == pytest.approx(samples.var(axis=1).mean())
    assert np.isnan(pooled.tvalues["s2"])
    assert pooled.tests()["wald"].isna().tolist() == [False, True]
    assert "did not converge" not in str(pooled.summary())
    assert pooled.plot_profile("s2").get_xlim()[0] >= 0
    with pytest.raises(ValueError, match="outside the parameters' bounds"):
        pooled.tests("s2 = -1")
    with pytest.raises(ValueError, match="no random effects"):
        _ = pooled.variance_components


def test_pooled_fits_have_the_ratios_of_their_model():
    pooled = hm.pool(MODELS["cox"](data).fit() for data in completed())
    table = pooled.hazard_ratios()
    assert table["HR"].to_numpy() == approx(np.exp(pooled.params.to_numpy()))
    assert table[["lower", "upper"]].to_numpy() == approx(np.exp(pooled.conf_int().to_numpy()))
    with pytest.raises(ValueError, match="link='logit'"):
        pooled.odds_ratios()
