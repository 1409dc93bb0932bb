"""Degrees of freedom, boundaries and dispersions of mixed models of a continuous outcome."""

from dataclasses import astuple
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.stats import norm

import hlikmodels as hm
from hlikmodels.engine.variants import recast

GROWTH = hm.datasets.load("orthodont").drop([1, 6, 7, 49, 98])
SLEEP = hm.datasets.load("sleepstudy")


@pytest.fixture(scope="module")
def growth():
    return hm.HGLM("distance ~ age + Sex + (1|Subject)", GROWTH).fit()


def test_a_joint_test_combines_unequal_degrees_of_freedom(growth):
    # lmerTest's contest(fit, diag(3)[2:3, ]), and lme4's df.residual(fit).
    test = growth.wald_test(np.eye(3)[1:])
    assert (test.statistic / 2, test.df_denom) == approx((58.67055451, 36.90396445), rel=1e-4)
    assert test.pvalue == approx(3.457542495e-12, rel=2e-3, abs=0)
    assert growth.df_resid == 98


def test_a_contrast_and_a_predicted_mean_have_satterthwaites_interval(growth):
    # lmerTest's contest(fit, c(1, 10, 1), joint = FALSE, level = 0.9), on 25.8 df.
    expected = approx([24.3395944, 0.5035569314, 23.48049893, 25.19868986], rel=1e-5)
    columns = ["estimate", "se", "lower", "upper"]
    assert growth.t_test([[1, 10, 1]]).summary_frame(0.1).iloc[0][columns].tolist() == expected
    boy = pd.DataFrame({"age": [10], "Sex": ["Male"]})
    mean = growth.predict(boy, se=True, alpha=0.1, random=False)
    assert mean.iloc[0][columns].tolist() == expected


def test_the_summary_gives_standard_deviations_and_the_correlation():
    # lme4's VarCorr has 24.7407, 5.92214 and 0.06555.
    summary = hm.HGLM("Reaction ~ Days + (Days|Subject)", SLEEP).fit().summary()
    lines = {line.split("  ")[0]: line.split() for line in summary.as_text().splitlines()}
    labels = ["var(1|Subject)", "var(Days|Subject)", "cov(1, Days|Subject)"]
    assert [lines[label][-1] for label in labels] == ["24.74", "5.922", "0.066"]


def test_the_scale_of_unequal_dispersions_is_their_geometric_mean():
    fit = hm.HGLM("Reaction ~ Days + (1|Subject)", SLEEP, dispersion="~ Days").fit()
    intercept, slope = fit.dispersion_params["estimate"]
    assert slope > 0.05
    assert fit.scale == approx(np.exp(intercept + slope * 4.5))


def test_a_new_row_has_the_dispersion_that_its_offset_gives():
    data = SLEEP.assign(v=1.0 + SLEEP["Days"])
    fit = hm.HGLM("Reaction ~ Days + (1|Subject)", data, dispersion="~ offset(log(v))").fit()
    new = data.head(3).assign(v=[1, 5, 20])
    mean, single = (fit.predict(new, interval=kind)["se"] for kind in ("confidence", "prediction"))
    unit = np.exp(fit.dispersion_params["estimate"].item())
    assert (single**2 - mean**2).tolist() == approx(unit * new["v"])


def test_a_variance_of_zero_gives_effects_of_exactly_zero():
    model = hm.HGLM("Yield ~ 1 + (1|Batch)", hm.datasets.load("dyestuff2"))
    effects = model.fit(inference="wald").random_effects()
    assert (effects[["estimate", "se"]] == 0).all(axis=None)


def test_a_constant_within_each_group_is_an_autoregression_at_its_bound():
    # The noise alternates in sign, which makes far visits more alike than neighbours.
    rng, g, visit = np.random.default_rng(0), np.arange(120) // 4, np.arange(120) % 4
    y = rng.normal(0, 2, 30)[g] + rng.normal(size=30)[g] * (-1) ** visit + rng.normal(size=120)
    y += rng.normal(size=30)[g] * np.isin(visit, [0, 3])
    data = pd.DataFrame({"g": g, "visit": visit, "y": y})
    series, constant = (hm.HGLM(f"y ~ {term}", data).fit() for term in ("ar1(visit|g)", "(1|g)"))
    variance, rho = series.variance_components.itertuples()
    assert rho.estimate == 1 and np.isnan(rho.se)
    assert variance.estimate == approx(constant.variance_components["estimate"].item(), rel=1e-3)


def test_a_double_hglms_h_likelihood_has_the_densities_of_both_sets_of_effects():
    fit = hm.HGLM("Reaction ~ Days + (1|Subject)", SLEEP, dispersion="~ (1|Subject)").fit()
    rows = norm.logpdf(SLEEP["Reaction"], fit.fittedvalues, np.sqrt(fit.fitted_dispersion)).sum()
    effects = sum(
        norm.logpdf(table["estimate"], 0, np.sqrt(components["estimate"].item())).sum()
        for table, components in [
            (fit.random_effects(), fit.variance_components),
            (fit.dispersion_effects(), fit.dispersion_components),
        ]
    )
    assert fit.likelihoods[["conditional", "h"]].tolist() == approx([rows, rows + effects])


def test_rows_without_weight_say_nothing_of_the_dispersion_under_eql():
    data = SLEEP.assign(w=1.0 * (SLEEP.index % 3 > 0))
    options = {"weights": "w", "family": "gamma", "link": "log"}
    padded, kept = (
        hm.HGLM("Reaction ~ Days + (1|Subject)", rows, **options).fit("EQL").dispersion_params
        for rows in (data, data[data["w"] > 0])
    )
    assert padded.to_numpy() == approx(kept.to_numpy(), rel=1e-5)


def test_eql_has_no_likelihoods_where_the_exact_model_has_no_mode(monkeypatch):
    fit = hm.HGLM("Reaction ~ Days + (1|Subject)", SLEEP).fit("EQL")
    monkeypatch.setattr(recast, "MixedPoint", lambda *_: SimpleNamespace(value=np.nan))
    found = recast.exact_likelihoods(fit._labelled.fit.mixed, fit.model.response)
    assert np.isnan(astuple(found)).all()
