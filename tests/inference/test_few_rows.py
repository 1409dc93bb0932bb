"""Tests of a regression whose dispersion has a model, and few rows behind it."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

import hlikmodels as hm


def groups(sizes=(8, 24)):
    g = np.repeat([0, 1], sizes)
    x, z, noise = np.random.default_rng(1).normal(size=(3, len(g)))
    return pd.DataFrame({"g": g, "x": x, "z": z, "y": np.where(g, 1, 3) * noise})


def test_maximum_likelihood_gives_students_test_and_welchs():
    data = groups()
    common, exact = (hm.GLM("y ~ g + x", data, dispersion=d).fit() for d in ("~ 1", None))
    assert common.conf_int().to_numpy() == approx(exact.conf_int().to_numpy(), rel=1e-6)
    assert common.tests()["lr_p"].to_numpy() == approx(exact.pvalues, rel=1e-6)
    ours, theirs = (each.predict(data[:3], interval="confidence") for each in (common, exact))
    assert ours["upper"].to_numpy() == approx(theirs["upper"], rel=1e-6)
    small = hm.GLM("y ~ g", data, dispersion="~ 1").fit()
    assert hm.anova(small, common)["lr_p"].iloc[1] == approx(exact.pvalues["x"], rel=1e-6)

    model = hm.GLM("y ~ g", data, dispersion="~ g")
    fit, plain = model.fit(), model.fit(inference="wald")
    welch = stats.ttest_ind(data.y[data.g == 1], data.y[data.g == 0], equal_var=False)
    assert fit.t_test("g").tvalue.item() == approx(welch.statistic, rel=1e-6)
    assert fit.denominator_df["g"] == approx(welch.df, rel=0.01)  # at the ML variances
    assert fit.bse.equals(plain.bse) and "Few rows (#)" in fit.summary().as_text()
    assert plain.pvalues["g"] == approx(2 * stats.norm.sf(abs(fit.tvalues["g"])))


@pytest.mark.parametrize("method", ["REML", "ML"])
def test_the_corrected_errors_agree_with_dense_matrices(method):
    data = groups()
    fit = hm.HGLM("y ~ g + x", data, dispersion="~ g + z").fit(method)
    X, Z = (np.column_stack([np.ones(32), data.g, data[name]]) for name in "xz")
    X *= np.exp(-Z @ fit.dispersion_params["estimate"].to_numpy() / 2)[:, None]
    A = np.linalg.pinv(X)
    H, M = X @ A, np.eye(32) - X @ A
    noise = np.linalg.inv(Z.T @ M**2 @ Z / 2)
    of_mean, of_dispersion = A @ (np.eye(32) + 2 * M * (Z @ noise @ Z.T)) @ A.T, noise
    if method == "ML":
        bias = noise @ Z.T @ H.diagonal() / 2
        of_mean += A * np.maximum(Z @ bias, 0) @ A.T
        of_dispersion = noise + np.outer(bias, bias) + noise @ Z.T @ (H * M) @ Z @ noise
    found = fit.t_test("x, log(dispersion, z)").sd.to_numpy()
    assert found**2 == approx([of_mean[2, 2], of_dispersion[2, 2]], rel=1e-6)


@pytest.mark.parametrize("columns", [1, 40])  # many are refitted in batches
def test_the_score_tests_use_the_expected_information(columns):
    data = groups((100, 200))
    extra = pd.DataFrame(np.random.default_rng(2).normal(size=(300, columns))).add_prefix("e")
    data, others = data.join(extra).assign(y=data.y + data.x), " + ".join(extra)
    fit = hm.GLM(f"y ~ x + {others}", data, dispersion="~ 1").fit()
    rss, null = (hm.GLM(f"y ~ {x}{others}", data).fit().deviance for x in ("x + ", ""))
    assert fit.tests()["score"]["x"] == approx(300 * (1 - rss / null), rel=1e-4)
    # Breusch and Pagan's statistic is half the sum of squares that g explains.
    squares = (data.y - data.y.mean()) ** 2 / data.y.var(ddof=0)
    explained = np.sum((squares.groupby(data.g).transform("mean") - 1) ** 2)
    found = hm.GLM("y ~ 1", data, dispersion="~ g").fit().tests(predictor="dispersion")
    assert found["score"]["g"] == approx(explained / 2, rel=1e-4)


def test_large_samples_keep_the_plain_tests():
    model = hm.GLM("y ~ g + x", groups((200, 600)), dispersion="~ g + z")
    fit, plain = model.fit(), model.fit(inference="wald")
    assert fit.tests().equals(plain.tests())
    assert fit.dispersion_params.equals(plain.dispersion_params)


def test_rstar_of_a_restricted_fit_is_that_of_maximum_likelihood():
    fits = (kind("y ~ g", groups(), dispersion="~ g").fit() for kind in (hm.HGLM, hm.GLM))
    assert next(fits).rstar("g").pvalue == approx(next(fits).rstar("g").pvalue, rel=1e-5)
