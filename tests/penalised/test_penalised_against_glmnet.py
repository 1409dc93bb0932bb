"""Penalised paths and their cross-validation, beside those that reference/penalised.R recorded."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hlikmodels as hm

GLMNET = json.loads((Path(__file__).parents[1] / "reference" / "penalised.json").read_text())
veteran, heart, birthwt = (
    hm.datasets.load(name).pipe(lambda data: data.assign(w=np.arange(len(data)) % 3 + 1))
    for name in ("veteran", "heart", "birthwt")
)
COX = "Surv(time, status) ~ trt + karno + diagtime + age + prior"
RISKS = " ~ age + lwt + smoke + ht + ui"

PATHS = {
    "efron": (lambda: hm.CoxPH(COX, veteran), {}),
    "breslow_weights_offset": (
        lambda: hm.CoxPH(COX + " + offset(age / 100)", veteran, ties="breslow", weights="w"),
        {"L1_wt": 0.5},
    ),
    "strata": (
        lambda: hm.CoxPH(COX + " + strata(celltype)", veteran),
        {"penalty_weights": {"trt": 0, "karno": 2}},
    ),
    "start_stop": (
        lambda: hm.CoxPH("Surv(start, stop, event) ~ age + year + surgery", heart),
        {"standardize": False},
    ),
    "gaussian": (lambda: hm.GLM("bwt" + RISKS, birthwt, weights="w"), {}),
    "gaussian_net": (lambda: hm.GLM("I(bwt / 500)" + RISKS, birthwt), {"L1_wt": 0.3}),
    "binomial": (lambda: hm.GLM("low" + RISKS, birthwt, family="binomial"), {"L1_wt": 0.5}),
    "probit": (lambda: hm.GLM("low" + RISKS, birthwt, family="binomial", link="probit"), {}),
    "poisson": (lambda: hm.GLM(f"ftv{RISKS} + offset(age / 100)", birthwt, family="poisson"), {}),
    "gamma": (lambda: hm.GLM("bwt" + RISKS, birthwt, family="gamma", link="log"), {}),
}


@pytest.mark.parametrize("name", PATHS)
def test_path(name):
    (build, options), expected = PATHS[name], GLMNET[name]
    model = build()
    path = model.regularization_path(alphas=expected["alphas"], **options)
    assert_allclose(path, expected["path"], rtol=1e-4, atol=1e-6)
    top = model.regularization_path(alphas=2, **options).index[0]
    assert top == pytest.approx(expected["alphas"][0], rel=1e-5)


@pytest.mark.parametrize(("outcome", "family"), [("bwt", "gaussian"), ("ftv", "poisson")])
def test_cross_validation(outcome, family):
    expected = GLMNET[f"cv_{family}"]
    model = hm.GLM(outcome + RISKS, birthwt, family=family)
    fit = model.fit_regularized(alphas=expected["alphas"], folds=np.arange(len(birthwt)) % 5)
    assert_allclose(fit.tuning["criterion"], expected["mean"], rtol=1e-5)
    # glmnet weighs the folds' squared errors by their sizes, and a ratio's SE by the squares.
    assert_allclose(fit.tuning["se"], expected["se"], rtol=0.01)
    assert (fit.alpha_min, fit.alpha_1se) == (expected["min"], expected["one_se"])


def test_cross_validated_partial_likelihood():
    expected = GLMNET["cv_cox"]
    model = hm.CoxPH(COX, veteran, ties="breslow")
    fit = model.fit_regularized(alphas=expected["alphas"], folds=np.arange(len(veteran)) % 5)
    # glmnet counts per row, from a saturated model; neither changes the shape.
    per_row = fit.tuning["criterion"] * fit.n_events / fit.nobs
    assert_allclose(np.diff(per_row), np.diff(expected["mean"]), atol=1e-5)
    assert fit.alpha_min == expected["min"]


def test_elastic_net_by_its_definition():
    fit = hm.CoxPH(COX, veteran).fit_regularized(alpha=0.05, L1_wt=0.5, standardize=False)
    dense = [0.064172802, -0.033564714, 0.0013820365, -0.0025092176, -0.0050020378]
    assert_allclose(fit.params, dense, rtol=1e-5)
