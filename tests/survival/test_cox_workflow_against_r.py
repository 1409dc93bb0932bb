"""Cox fits and everything after them, beside R's survival (see reference/cox_workflow.R)."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import hlikmodels as hm

HERE = Path(__file__).parents[1]
DATA = pd.read_csv(HERE / "data/follow_up.csv").assign(shift=lambda d: (d["id"] % 7 - 3) / 10)
NEW = DATA.iloc[[2, 9, 56]]
CASES = json.loads((HERE / "reference/cox_workflow.json").read_text())


def close(got, want):
    assert_allclose(np.ravel(got), np.ravel(want), rtol=1e-6, atol=1e-9)


@pytest.fixture(
    scope="module", params=CASES, ids=lambda c: f"{c['ties']}-{c['weights']}-{c['formula']}"
)
def pair(request):
    case = request.param
    model = hm.CoxPH(case["formula"], DATA, ties=case["ties"], weights=case["weights"])
    return model.fit(inference="wald"), case


def test_fit_and_global_tests(pair):
    fit, r = pair
    close(fit.params, r["params"])
    close(fit.bse, r["bse"])
    close(fit.llf, r["llf"])
    close(fit.tests(by="model")[["wald", "score"]], np.r_[r["wald"], np.ravel(r["score"])])


def test_residuals_and_proportionality(pair):
    fit, r = pair
    for kind, values in r["residuals"].items():
        close(fit.residuals(kind).iloc[::12], values)
    for transform, values in r.get("ph", {}).items():
        close(fit.test_ph(transform)["statistic"], values)


def test_concordance(pair):
    fit, r = pair
    close(fit.concordance()[["estimate", "se"]], r["concordance"])


def test_curves_and_predictions(pair):
    fit, r = pair
    curves = fit.survival_function(NEW, [1, 2.5, 6, 12, 20], extend=True)
    close(curves[["survival", "se", "lower", "upper"]].T, list(r["curves"].values()))
    if "baseline" not in r:
        return
    close(fit.baseline_hazard()["cumulative_hazard"][::12], r["baseline"])
    close(fit.baseline_hazard(centred=False)["cumulative_hazard"][::12], r["uncentred"])
    close(fit.predict(NEW, se=True)[["estimate", "se"]].T, list(r["linear"].values()))
    close(fit.predict(NEW, reference="strata"), r["within"])
    expected = fit.predict(NEW, "expected", se=True)
    close(expected["estimate"], r["expected"]["fit"])
    # After late entry R subtracts two variances, which is not the variance of the difference.
    from_zero = (NEW["start"] == 0).to_numpy() | ("start" not in r["formula"])
    close(expected["se"][from_zero], np.array(r["expected"]["se.fit"])[from_zero])
