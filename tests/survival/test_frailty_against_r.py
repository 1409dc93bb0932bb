"""Nested, crossed and sloped frailties against coxme and coxph (reference/frailty.R)."""

import json
from pathlib import Path

import pytest
from pytest import approx

import hlikmodels as hm

CASES = json.loads((Path(__file__).parents[1] / "reference" / "frailty.json").read_text())


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["formula"])
def test_frailty_fit(case):
    frailty = "gamma" if case["method"] == "ML" else "lognormal"
    data = hm.datasets.load(case["data"])
    fit = hm.CoxPH(case["formula"], data, ties=case["ties"], frailty=frailty).fit(case["method"])
    assert fit.llf == approx(case["llf"], abs=1e-4)
    assert list(fit.params) == approx(case["params"], rel=1e-3)
    if frailty == "lognormal":  # coxph ignores the uncertainty of a gamma variance
        assert list(fit.bse) == approx(case["bse"], rel=1e-3)
