"""An MMRM's summaries, tables, resampling and files."""

import pickle
from contextlib import suppress
from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from public_calls import call, public_names
from pytest import approx
from repeated.trials import trial

import hlikmodels as hm
from hlikmodels.__main__ import main

DATA = trial(60, rng=3).assign(y=lambda data: data["y"] + np.sin(3 * data["site"]))
MODELS = {
    "us(visit|id)": {},
    "ar1h(visit|arm/id)": {"df": "kenward-roger", "weights": "w", "convention": "sas"},
    "sp_exp(day|id) + (1|site)": {},
    "cs(visit|id)": {"robust": True},
}


@cache
def fitted(term):
    return hm.MMRM.from_formula(f"y ~ base + arm * visit + {term}", DATA, **MODELS[term]).fit()


def titled(summary):
    return {block.title: block.cells for block in summary.blocks if block.cells is not None}


def test_the_type_3_tests_are_proc_mixeds():
    formula = "FEV1 ~ RACE + SEX + ARMCD * AVISIT + us(AVISIT|USUBJID)"
    fit = hm.MMRM(formula, hm.datasets.load("fev"), convention="sas").fit()
    listing = titled(fit.summary())
    sas, ours = listing["Type 3 Tests of Fixed Effects"], titled(fit.summary(style="standard"))
    # From PROC MIXED's listing in the repository of R's mmrm; SAS stops a little earlier.
    assert_allclose(sas["F Value"].astype(float), [36.92, 0.38, 31.67, 142.11, 0.26], rtol=1e-3)
    assert list(ours["Type 3 tests"]["Wald", "F"]) == list(sas["F Value"])
    denominators = ours["Type 3 tests"]["Wald", "den. df"].astype(float)
    assert_allclose(denominators, sas["Den DF"].astype(float), atol=0.5)
    assert fit.aic == approx(-2 * fit.llf + 20)
    assert fit.bic == approx(-2 * fit.llf + 10 * np.log(200))  # 197 have an outcome
    found = listing["Covariance Parameter Estimates"].loc["UN(4,2)", "Estimate"]
    assert float(found) == approx(fit.residual_covariance().loc["VIS4", "VIS2"], abs=1e-4)


@pytest.mark.parametrize("method", ["REML", "ML"])
def test_the_null_model_has_independent_errors(method):
    fit = hm.MMRM("y ~ base + offset(week) + us(visit|id)", DATA, weights="w").fit(method)
    root = np.sqrt(DATA["w"].to_numpy())
    X, y = root[:, None] * np.c_[root**0, DATA["base"]], root * (DATA["y"] - DATA["week"])
    df = len(y) - 2 * (method == "REML")
    deviance = df * (np.log(2 * np.pi * np.linalg.lstsq(X, y)[1].item() / df) + 1)
    deviance += (method == "REML") * np.linalg.slogdet(X.T @ X)[1] - 2 * np.log(root).sum()
    test = titled(fit.summary(style="sas"))["Null Model Likelihood Ratio Test"]
    assert float(test.loc["9", "Chi-Square"]) == approx(2 * fit.llf + deviance, abs=0.006)


def test_few_subjects_are_allowed_for_in_every_layout():
    fit = hm.MMRM("y ~ base + arm * visit + us(visit|id)", trial(14, rng=2)).fit()
    p = f"{fit.tests(by='term', type=3).loc['arm:visit', 'wald_p']:.4f}"
    assert titled(fit.summary())["Type 3 tests"].loc["arm:visit #", ("Wald", "p")] == p
    assert f"{p} for arm:visit" in " ".join(fit.summary(style="sas").as_text().split())
    assert "to report" in " ".join(fit.summary(style="r").as_text().split())
    assert "Kenward and Roger's" in fit.report()


def test_each_arm_has_its_own_matrix():
    fit = fitted("ar1h(visit|arm/id)")
    estimates, covariance = fit.variance_components["estimate"], fit.residual_covariance()
    for arm in ("control", "drug"):
        assert covariance.loc[(arm, "V03"), "V03"] == approx(estimates[f"{arm}: var(V03)"])
        apart = fit.residual_correlation(["V04", "V02"]).loc[arm]
        assert apart.loc["V04", "V02"] == approx(estimates[f"{arm}: rho"] ** 2)
    shown = titled(fit.summary(style="standard"))["Residuals by visit"]
    assert list(shown["", "n"].astype(int)) == list(
        DATA.groupby(["arm", "visit"], observed=True).size()
    )
    with pytest.raises(ValueError, match="visit has no visit 'V05'"):
        fit.residual_covariance("V05")


def test_a_correlation_in_continuous_time():
    fit = fitted("sp_exp(day|id) + (1|site)")
    reach = fit.variance_components.loc["range", "estimate"]
    assert fit.residual_correlation([0, 10]).loc[0, 10] == approx(np.exp(-10 / reach))
    with pytest.raises(ValueError, match="Choose some"):
        fit.residual_correlation()


def test_labels_stay_text():
    data = DATA.assign(visit=DATA["visit"].cat.rename_categories(lambda x: f"<b>{x}_5%"))
    fit = hm.MMRM("y ~ us(visit|id)", data).fit()
    for style in ("standard", "sas"):
        summary = fit.summary(style=style)
        assert "&lt;b&gt;V01_5%" in summary.as_html()
        assert "<b>V" not in summary.as_html()
        assert r"V01\_5\%" in summary.as_latex()


def test_a_baseline_row_without_change_is_named():
    data = DATA.assign(y=DATA["y"] * (DATA["week"] > 0))
    with pytest.warns(hm.ConvergenceWarning) as raised:
        fit = hm.MMRM("y ~ visit + us(visit|id)", data).fit()
    assert "rows at visit = V01 exactly" in str(raised[-1].message)
    for style in ("standard", "sas", "r"):
        assert "NOT CONVERGED" in fit.summary(style=style).as_text()


@pytest.mark.parametrize("term", MODELS)
def test_files_and_pickles_give_the_same_answers(term, tmp_path):
    fit, rows = fitted(term), DATA[:9]
    copies = [pickle.loads(pickle.dumps(fit))]
    for data in (True, False):
        fit.save(tmp_path / "fit", data=data)
        copies.append(hm.load(tmp_path / "fit"))
    times = [0, 7] if "day" in term else None
    for each in copies:
        assert each.summary(style="standard").as_text() == fit.summary(style="standard").as_text()
        assert (each.report(), each.n_subjects) == (fit.report(), fit.n_subjects)
        assert each.bic == approx(fit.bic)
        assert_allclose(each.residual_covariance(times), fit.residual_covariance(times))
        assert_allclose(each.predict(rows), fit.predict(rows))
        assert_allclose(each.conf_int(0.1), fit.conf_int(0.1))
    assert_allclose(copies[1].predict_conditional(), fit.predict_conditional())
    if "site" in term:
        with pytest.raises(ValueError, match="saved without its data"):
            copies[2].predict(rows, se=True)
    elif "arm" in term:
        assert_allclose(copies[2].predict_conditional(rows), fit.predict_conditional(rows))


@pytest.mark.filterwarnings("ignore::hlikmodels.HlikWarning")
def test_every_member_answers_or_refuses():
    fit, refused = fitted("sp_exp(day|id) + (1|site)"), set()
    options = {"subgroups": {"by": "base", "cuts": {"base": "median"}}}
    for name in public_names(fit):
        refused.add(name)
        with suppress(ValueError):
            call(fit, name, DATA[:3], [0, 7], "arm", **options.get(name, {}))
            refused.remove(name)
    plt.close("all")
    assert refused == {"concordance", "plot_smooths", "rstar", "smooth_curve"}


def test_the_bootstrap_draws_whole_subjects():
    fit = hm.MMRM("y ~ arm + cs(visit|id)", DATA).fit()
    drawn = fit.bootstrap(n_boot=100, rng=0)
    assert drawn.kind == "cluster"
    assert_allclose(drawn.bse[:2], fit.bse, rtol=0.2)
    whole = fit.bootstrap(n_boot=3, rng=0, statistic=lambda x: [x.params.iloc[1], x.n_subjects])
    expected = np.c_[drawn.replicates.iloc[:3, 1], [fit.n_subjects] * 3]
    assert_allclose(whole.replicates, expected, rtol=1e-5)
    with pytest.raises(ValueError, match=r"cs\(visit\|id\) links them"):
        fit.bootstrap("cases")
    with pytest.raises(ValueError, match="links rows of different levels of week"):
        fit.bootstrap(cluster=DATA["week"])


def test_simulation_under_a_hypothesis():
    fit = hm.MMRM("y ~ week + ar1(visit|id)", DATA).fit()
    drawn = fit.simulate(200, hypothesis="week = 1", rng=0)
    assert np.polyfit(DATA["week"], drawn.mean(axis=1), 1)[0] == approx(1, abs=0.03)


def test_pooled_differences_follow_rubins_rules():
    formula = "y ~ base + arm * visit + us(visit|id)"
    samples = fitted("us(visit|id)").simulate(3, rng=0)
    fits = [hm.MMRM(formula, DATA.assign(y=y)).fit(inference="wald") for _, y in samples.items()]
    each = pd.concat(x.marginal_means("arm", "visit").contrasts().table[-1:] for x in fits)
    pooled = hm.pool(fits).marginal_means("arm", "visit").contrasts()
    variance = (each["se"] ** 2).mean() + 4 / 3 * each["estimate"].var()
    assert list(pooled.table.iloc[-1, :2]) == approx([each["estimate"].mean(), variance**0.5])
    assert f"{each['estimate'].mean():.2f}" in hm.table(pooled).as_text()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["FEV1 ~ ARMCD + us(AVISIT|USUBJID)", "fev"], "repeated measures"),
        (["Reaction ~ Days + ar1(Days|Subject)", "sleepstudy", "--df", "kenward-roger"], "Roger"),
        (["Reaction ~ Days + sp_exp(Days|Subject)", "sleepstudy"], "repeated measures"),
        (["Reaction ~ Days + us(Days|Subject)", "sleepstudy"], "var(Days|Subject)"),
    ],
)
def test_the_shell_tells_residuals_from_random_effects(arguments, expected, capsys):
    main(arguments)
    assert expected in capsys.readouterr().out
