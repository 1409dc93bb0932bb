"""Tests, intervals and standard errors of variance components."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from scipy.stats import chi2
from simulated import grouped_data, survival_data

import hlikmodels as hm
from hlikmodels.engine.mixed import errors

SLEEP = hm.datasets.load("sleepstudy")


def sleep(random, method=None):
    return hm.HGLM(f"Reaction ~ Days + {random}", SLEEP).fit(method)


def test_profile_intervals_match_lme4():
    # confint(lmer(Reaction ~ Days + (Days|Subject), sleepstudy, REML = FALSE)), lme4 2.0.6
    found = sleep("(Days|Subject)", "ML").variance_intervals()[["lower", "upper"]].to_numpy()
    assert_allclose(np.sqrt(found[:2]), [[14.3815, 37.7160], [3.8012, 8.7534]], rtol=1e-4)
    assert_allclose(found[2], [-0.4815, 0.6850], atol=2e-4)


@pytest.mark.parametrize("method", ["ML", "REML"])
def test_tests_compare_with_the_reduced_models(method):
    full = sleep("(Days|Subject)", method)
    reduced = ["(0 + Days|Subject)", "(1|Subject)", "(Days||Subject)"]
    lr = [2 * (full.llf - sleep(random, method).llf) for random in reduced]
    table = full.test_variances()
    assert_allclose(table["lr"], lr, atol=1e-4)
    assert table["lr_p"].iloc[1] == approx(chi2.sf(lr[1], [1, 2]).mean(), rel=1e-3)
    assert table["lr_p"].iloc[2] == approx(chi2.sf(lr[2], 1), rel=1e-3)


def test_gamma_frailty_against_the_plain_cox_model():
    kidney, formula = hm.datasets.load("kidney"), "Surv(time, status) ~ sex + age"
    frail = hm.CoxPH(formula + " + (1|id)", kidney, frailty="gamma").fit()
    lr = 2 * (frail.llf - hm.CoxPH(formula, kidney).fit().llf)
    assert_allclose(frail.test_variances().iloc[0], [1, lr, chi2.sf(lr, 1) / 2], rtol=1e-5)
    estimate, lower, upper = frail.variance_intervals(alpha=chi2.sf(lr, 1) * 1.01).iloc[0]
    assert 0 < lower < 0.005 < estimate < upper


def test_a_variance_of_zero_is_a_boundary_not_a_failure():
    result = hm.HGLM("Yield ~ 1 + (1|Batch)", hm.datasets.load("dyestuff2")).fit("ML")
    assert result.converged and not result.warnings
    assert result.variance_components["estimate"].item() == 0
    assert result.test_variances()["lr_p"].item() == 1
    # confint() of the same lmer fit gives a standard deviation from 0 to 2.084043.
    assert_allclose(result.variance_intervals().iloc[0], [0, 0, 2.084043**2], rtol=1e-4)
    assert "Boundary fit" in result.summary().as_text()


def test_a_test_far_from_the_estimate_does_not_take_wild_steps():
    data = grouped_data(160, levels=8, crossed=5, seed=12)
    full, null = (
        hm.HGLM(f"k ~ x0 + x1 + {random}", data, family="negativebinomial").fit()
        for random in ("(x0|g)", "(0 + x0|g)")
    )
    lr = 2 * (full.likelihoods["restricted"] - null.likelihoods["restricted"])
    assert full.test_variances()["lr"].iloc[0] == approx(lr, abs=1e-2)


def test_probed_eql_error_is_close_to_the_exact_one(monkeypatch):
    data = survival_data(1500, clusters=300, variance=0.5)
    model = hm.CoxPH("Surv(time, status) ~ x0 + (1|g)", data)
    exact = model.fit("EQL").variance_components
    monkeypatch.setattr(errors, "_EXACT_PROBES", 10)
    assert_allclose(model.fit("EQL").variance_components, exact, rtol=1e-3)
