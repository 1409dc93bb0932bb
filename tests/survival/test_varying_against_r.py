"""Effects that change with time, and paths, beside R (see reference/varying.R)."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import hlikmodels as hm
from hlikmodels.responses import timed_sets

HERE = Path(__file__).parents[1]
DATA = pd.read_csv(HERE / "data/follow_up.csv").assign(shift=lambda d: (d["id"] % 7 - 3) / 10)
R = json.loads((HERE / "reference/varying.json").read_text())
FUNCTIONS = {
    "log": lambda x, t: x * np.log(t),
    "two": lambda x, t: (x * np.sqrt(t), (x + t / 20) ** 2),
    "step": lambda x, t: t > 4 + 2 * x,
    "level": lambda x, t: pd.DataFrame({k: (x == k) * np.log(t) for k in "bc"}),
    "rank": lambda x, t, riskset: pd.Series(x).groupby(riskset).rank(pct=True),
}


def close(got, want):
    assert_allclose(np.ravel(got), np.ravel(want), rtol=1e-6, atol=1e-8)


def same_curve(table, want):
    for name in ("survival", "se", "lower", "upper"):
        close(table[name], want[name])


@pytest.fixture(params=["blocks", "low rank"], autouse=True)
def sums(request, monkeypatch):
    monkeypatch.setattr(timed_sets, "SEPARATE_FROM", np.inf if request.param == "blocks" else 0)


@pytest.mark.parametrize("case", R["fits"], ids=lambda case: case["formula"])
def test_fits(case):
    options = {"ties": case["ties"], "weights": case["weights"]}
    tt = [FUNCTIONS[name] for name in case["tt"]]
    fit = hm.CoxPH(case["formula"], DATA, tt=tt, **options).fit(inference="wald")
    close(fit.params, case["params"])
    close(fit.bse, case["bse"])
    assert fit.llf == pytest.approx(case["llf"], rel=1e-10)
    names = ["wald", "score"] + ["lr"] * ("cluster" not in case["formula"])
    close(fit.tests(by="model")[names], [case[name] for name in names])


def test_residuals_and_curves_are_those_of_rows_split_at_every_event():
    formula = "Surv(start, stop, status) ~ arm + x + tt(x) + offset(shift) + strata(site)"
    fit, want = hm.CoxPH(formula, DATA, tt=FUNCTIONS["log"]).fit(), R["changing"]
    for kind in ("martingale", "score", "dfbeta"):
        close(fit.residuals(kind), want[kind])
    close((fit.residuals("schoenfeld") ** 2).sum(), want["schoenfeld"])
    new = {"arm": "b", "x": 0.7, "shift": 0.1, "site": 2}
    same_curve(fit.survival_function(new, want["curve"]["times"]), want["curve"])


def test_each_period_has_its_own_reference_level():
    fit = hm.CoxPH("Surv(stop, status) ~ tv(arm, at=c(3, 10)) + x", DATA).fit()
    close(fit.params, R["periods"]["params"])
    close(fit.bse, R["periods"]["bse"])
    assert list(fit.params.index[:3]) == ["arm[T.b]:t<=3", "arm[T.b]:3<t<=10", "arm[T.b]:t>10"]
    table = (
        hm.CoxPH("Surv(stop, status) ~ arm + x", DATA).fit().hazard_ratios_by_period("arm", [10, 3])
    )
    close(np.log(table["HR"]), R["periods"]["params"][:6])
    assert table.iloc[4, :3].tolist() == ["arm[T.c]", 3, 10]
    close(fit.hazard_ratios_over_time(times=[3, 3.5, 11])[["HR", "lower"]], table[["HR", "lower"]])


@pytest.mark.parametrize("case", R["paths"], ids=lambda case: case["ties"])
def test_curves_along_paths(case):
    formula = "Surv(start, stop, status) ~ x + arm + strata(site)"
    fit = hm.CoxPH(formula, DATA, ties=case["ties"], weights=case["weights"]).fit()
    routes = pd.DataFrame(R["routes"]).iloc[[2, 4, 0, 3, 1]]
    table = fit.survival_function(routes, case["curves"][0]["times"], id="who")
    for (_, own), want in zip(table.groupby("id"), case["curves"], strict=True):
        same_curve(own, want)


def test_fine_and_gray():
    data, want = DATA.assign(time=DATA["stop"] + DATA["id"] / 1000), R["gray"]
    formula = "Surv(time, cause) ~ x + I(arm == 'b') + tt(x)"
    fit = hm.CompetingRisks(formula, data, hazard="subdistribution", tt=FUNCTIONS["log"]).fit()
    close(fit.params, want["params"])
    close(fit.bse, want["bse"])
    close(fit.llf, want["llf"])
    curve = fit.cumulative_incidence({"x": 0.7, "arm": "b"}, want["times"])
    close(curve["incidence"], want["incidence"])
