"""Sandwich tests of several coefficients, and of several causes."""

import numpy as np
import pandas as pd
from pytest import approx

import hlikmodels as hm


def test_the_refits_tests_lose_the_same_degrees_of_freedom_as_walds():
    g = np.arange(48) // 4
    data = pd.DataFrame({"g": g, "arm": g % 3, "y": np.random.default_rng(0).normal(size=48)})
    fit, L = hm.GLM("y ~ factor(arm) + cluster(g)", data).fit(), np.eye(3)[1:]
    assert fit.wald_test(L).df_denom < 9
    assert fit._labelled.inference.small_sample.reference(L).denominator == approx(
        fit.wald_test(L).df_denom
    )


def test_each_cause_has_the_score_interval_of_its_own_cox_model():
    data, right = hm.datasets.load("multicentre"), "trt + age + cluster(centre)"
    joint = hm.CompetingRisks(f"Surv(time, cause) ~ {right}", data).fit()
    limits = joint.conf_int(method="profile")
    for cause in (1, 2):
        alone = hm.CoxPH(f"Surv(time, cause == {cause}) ~ {right}", data).fit()
        expected = alone.conf_int(method="profile").to_numpy()
        assert limits.loc[cause].to_numpy() == approx(expected, rel=1e-4)
