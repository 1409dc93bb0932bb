"""Nonlinear fits beside nls, nlme and nlmer; tests/reference/nonlinear.R made the figures."""

import json
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

import hlikmodels as hm

R = json.loads((Path(__file__).parents[1] / "reference" / "nonlinear.json").read_text())
GROWTH = "circumference ~ SSlogis(age, Asym, xmid, scal)"
ORAL = "conc ~ SSfol(Dose, Time, lKe, lKa, lCl)"
MIXED = {
    "orange": (GROWTH, {"Asym": "~ (1|Tree)"}, True),
    "loblolly": ("height ~ SSasymp(age, Asym, R0, lrc)", {"Asym": "~ (1|Seed)"}, True),
    "theoph": (ORAL, {"lKa + lCl": "~ (1|Subject)"}, False),
    "theoph_weight": (ORAL, {"lKa": "~ (1|Subject)", "lCl": "~ Wt + (1|Subject)"}, True),
}


def mixed(name):
    formula, parameters, correlated = MIXED[name]
    data = hm.datasets.load(name.split("_")[0])
    return hm.Nonlinear(formula, data, parameters=parameters, correlated=correlated)


@pytest.mark.parametrize("name", R["nls"])
def test_every_curve_starts_itself_and_agrees_with_nls(name):
    r = R["nls"][name]
    fit = hm.Nonlinear(r["formula"], r["data"], weights=r["data"].get("w")).fit()
    assert fit.converged and list(fit.params.index) == r["names"]
    assert ((fit.params - r["coef"]) / r["se"]).abs().max() < 1e-5
    assert fit.bse.to_numpy() == approx(r["se"], rel=1e-5)
    assert [fit.scale**0.5, fit.llf, fit.aic] == approx([r["sigma"], r["loglik"], r["aic"]])


def test_profile_intervals_agree_with_nls():
    limits = hm.Nonlinear(GROWTH, hm.datasets.load("orange")).fit().conf_int(method="profile")
    assert limits.to_numpy() == approx(np.array(R["limits"]), rel=2e-3)  # R interpolates


@pytest.mark.parametrize("name", R["nlme"])
def test_lindstrom_and_bates_agrees_with_nlme(name):
    r, fit = R["nlme"][name], mixed(name).fit("LB")
    # nlme stops once its steps are about a thousandth of a standard error.
    assert ((fit.params - r["coef"]) / r["se"]).abs().max() < 2e-3
    assert fit.bse.to_numpy() == approx(r["se"], rel=1e-3)
    assert fit.llf == approx(r["loglik"], abs=1e-3)
    assert fit.scale**0.5 == approx(r["sigma"], rel=1e-4)
    covariance = np.array(r["covariance"])
    entries = [*covariance.diagonal(), *filter(None, covariance[0, 1:])]
    assert fit.variance_components["estimate"].to_numpy() == approx(entries, rel=2e-3)
    assert fit.predict().to_numpy() == approx(r["fitted"], rel=1e-3)
    assert fit.predict(random=False).to_numpy() == approx(r["population"], rel=1e-3)


@pytest.mark.parametrize("name", R["nlmer"])
def test_laplace_agrees_with_nlmer(name):
    r, fit = R["nlmer"][name], mixed(name).fit()
    # With effects that act nonlinearly, nlmer stops short of its maximum.
    close = 0.02 if name == "theoph" else 1e-4
    assert ((fit.params - r["coef"]) / fit.bse).abs().max() < close
    assert -1e-7 < fit.llf - r["loglik"] < 1e-4
    variances = [*fit.variance_components["estimate"], fit.scale]
    assert variances == approx(r["variances"], rel=close / 5)
