"""The joint likelihood against its definition, and its derivatives against differences."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from differences import jacobian
from joint_designs import KINDS, cohort, exposures, marker, recurrences, weibull, with_marker
from pytest import approx
from scipy import stats
from scipy.special import logsumexp

import hlikmodels as hm
from hlikmodels.engine.joint import hazards
from hlikmodels.engine.joint.point import JointPoint

pytestmark = pytest.mark.filterwarnings(
    "ignore::hlikmodels.HauckDonnerWarning", "ignore:.*Few events"
)
VISITS, PATIENTS = cohort(3, 40, rival=-0.5)
STEP = 0.25
U = np.stack(np.meshgrid(*[np.arange(-6, 6.01, STEP)] * 2)).reshape(2, -1)


def lines_and_weights(fit, visits):
    """Put a subject's intercept and slope on a plain grid; return them, and the log weights."""
    a, b, c = fit.variance_components["estimate"]
    lines = fit.params["y"].to_numpy()[:, None] + np.linalg.cholesky([[a, c], [c, b]]) @ U
    means = lines[0] + visits[["t"]].to_numpy() * lines[1]
    sd = np.exp(fit.further_params["estimate"]["log(dispersion)@y"] / 2)
    seen = stats.norm.logpdf(visits[["y"]].to_numpy(), means, sd).sum(axis=0)
    return lines, seen + stats.norm.logpdf(U).sum(axis=0) + 2 * np.log(STEP)


def weibull_hazard(fit, name, x, lines, times):
    """Return the hazard at some times, and its integral by the midpoint rule."""
    own, shape = fit.params[name], fit.further_params["estimate"][f"shape@{name}"]

    def risk(t):
        marker = own["value(y)"] * (lines[0] + t[:, None] * lines[1])
        return np.exp(own["Intercept"] + own["x"] * x + marker + own.get("slope(y)", 0) * lines[1])

    middles = (times[1:] + times[:-1]) / 2
    steps = np.diff(times**shape)[:, None] * risk(middles)
    return shape * times[-1] ** (shape - 1) * risk(times[-1:])[0], steps


def test_weibull_likelihood_with_value_and_slope():
    visits, patients = cohort(1, 40)
    fit, total = with_marker(association=["value", "slope"])(visits, patients).fit(quadrature=21), 0
    for row in patients.itertuples():
        lines, logs = lines_and_weights(fit, visits[visits["id"] == row.id])
        hazard, steps = weibull_hazard(fit, "death", row.x, lines, np.linspace(0, row.time, 300))
        total += logsumexp(logs + row.dead * np.log(hazard) - steps.sum(axis=0))
    assert fit.llf == approx(total, abs=1e-3)


def test_cox_likelihood_sums_over_every_jump_with_ties_and_late_entry():
    patients = PATIENTS.assign(time=np.ceil(PATIENTS["time"] * 4) / 4)
    patients["entry"] = patients["time"] / 2 * (patients["id"] % 3 == 0)
    model = with_marker(lambda data: hm.CoxPH("Surv(entry, time, dead) ~ x", data))(
        VISITS, patients
    )
    fit = model.fit(quadrature=11)
    [jumps], (beta, alpha) = model.members["death"].jumps, fit.params["death"]
    sizes = jumps.sizes * np.exp(fit._labelled.fit.parameters.estimates[model.assembly.jumps])
    deaths = patients.query("dead")["time"].value_counts().sort_index()
    times, total = deaths.index.to_numpy(), deaths @ (1 - np.log(deaths))
    for row in patients.itertuples():
        lines, logs = lines_and_weights(fit, VISITS[VISITS["id"] == row.id])
        eta = beta * (row.x - patients["x"].mean()) + alpha * (lines[0] + times[:, None] * lines[1])
        steps = sizes[:, None] * np.exp(eta)
        logs -= steps[(times > row.entry) & (times <= row.time)].sum(axis=0)
        total += logsumexp(logs + np.log(steps[row.dead & (times == row.time)]).sum(axis=0))
    assert fit.llf == approx(total, abs=1e-4)


@cache
def competing():
    models = {"a": weibull(PATIENTS), "b": weibull(PATIENTS, "cause == 2")}
    return hm.Joint({"y": marker(VISITS), **models}, id="id", time="t").fit(quadrature=5)


def test_predictions_are_posterior_means():
    fit, new = competing(), pd.DataFrame({"id": "new", "t": [0, 1.5], "y": [0.2, 1.1], "x": 1})
    lines, logs = lines_and_weights(fit, new)
    a, b = (weibull_hazard(fit, name, 1, lines, np.linspace(0, 5, 501))[1] for name in "ab")
    alive = np.exp(logs - np.cumsum(a + b, axis=0))
    at_start = alive[199].sum()  # at 2
    found = fit.survival_function(new, [1, 5], start=2)
    assert found["survival"].tolist() == approx([1, alive[-1].sum() / at_start], abs=1e-4)
    falls = -np.diff(alive[199:], axis=0) / (a + b)[200:] / at_start
    found = fit.cumulative_incidence(new, 5, start=2).set_index("cause")["incidence"]
    assert found.to_dict() == approx(
        {"a": np.sum(falls * a[200:]), "b": np.sum(falls * b[200:])}, abs=2e-4
    )
    assert fit.survival_function(new, 5)["start"].item() == 1.5


@pytest.mark.parametrize("call", ["survival_function", "cumulative_incidence"])
def test_errors_of_predictions_are_the_delta_method(call, monkeypatch):
    fit, new = competing(), VISITS.merge(PATIENTS).query("id == 2 and t < 2")
    likelihood, reported = fit._labelled.fit.likelihood, getattr(fit, call)(new, 4)
    best, estimates = likelihood.peak.x, reported.iloc[:, -4].to_numpy()

    def predicted(z):
        monkeypatch.setattr(likelihood.peak, "x", best + likelihood.basis @ z)
        return getattr(fit, call)(new, 4).iloc[:, -4].to_numpy()

    slopes = (np.array([predicted(z) for z in 1e-4 * np.eye(len(best))]) - estimates).T / 1e-4
    assert reported["se"].to_numpy() == approx(np.linalg.norm(slopes, axis=1), rel=2e-3)
    assert (reported["lower"] < reported.iloc[:, -4]).all()
    assert (reported["upper"] > reported.iloc[:, -4]).all()


def further_models():
    rows, patients = recurrences(1, 25)
    visits = VISITS.assign(level=pd.Categorical(np.digitize(VISITS["y"], [0, 1]), ordered=True))
    late = PATIENTS.assign(entry=PATIENTS["time"] / 3)
    spline = hm.SurvReg("Surv(entry, time, dead) ~ tv(x, df=1)", late, dist="spline", df=2)
    ordinal = hm.HGLM("level ~ t + (1|id)", visits, family="ordinal")
    again = hm.CoxPH(
        "Surv(start, stop, event) ~ x + (1|id)", rows.query("stop < 1.5 or start == 0")
    )
    yield hm.Joint({"m": ordinal, "death": spline}, id="id", time="t")
    yield hm.Joint({"again": again, "death": weibull(patients)}, id="id")
    for name in "Value and slope", "Dropout, t errors", "Missing covariate":
        yield KINDS[name].build(*KINDS[name].draw(1, 25))


@pytest.mark.parametrize("model", list(further_models()), ids=lambda model: repr(model)[:40])
def test_derivatives(model):
    spec = model.assembly.spec(len(model.subjects))
    x = spec.start + np.random.default_rng(0).uniform(0.02, 0.1, len(spec.start))
    point = JointPoint(spec.tied, x, 5)

    def held(y):
        found = JointPoint(spec.tied, y, 5, point.placement, order=1, adapt=False)
        return np.append(found.value, found.gradient)

    slopes = jacobian(held, x)
    assert point.gradient == approx(slopes[0], rel=1e-5, abs=1e-5)
    assert point.information == approx(-slopes[1:], rel=1e-5, abs=1e-5)
    assert spec.reported(x)[1] == approx(jacobian(lambda y: spec.reported(y)[0], x), abs=1e-6)


@pytest.mark.parametrize(
    "hazard",
    [
        hm.CoxPH("Surv(ceiling(time), dead) ~ x + strata(id > 20)", PATIENTS, ties="breslow"),
        hm.CompetingRisks("Surv(time, cause) ~ x", PATIENTS),
        hm.SurvReg("Surv(time, dead) ~ x + strata(id > 20)", PATIENTS, dist="spline", df=1),
        hm.SurvReg("Surv(time, dead) ~ x", PATIENTS, metric="hazard", dist="exponential"),
        hm.SurvReg("Surv(time, dead) ~ x + offset(id / 40)", PATIENTS, metric="hazard", scale=0.7),
        hm.SurvReg("Surv(pmin(time / 2, id %% 2), time, dead) ~ x", PATIENTS, dist="spline", df=2),
    ],
    ids=repr,
)
def test_without_association_it_is_the_separate_fits(hazard):
    alone = hm.HGLM("y ~ t + (1|id)", VISITS)
    fit = hm.Joint({"y": alone, "death": hazard}, id="id", time="t").fit()
    lr = fit.test_association()["lr"].iloc[-1]
    assert fit.llf - lr / 2 == approx(alone.fit("ML").llf + hazard.fit().llf, abs=1e-4)


def test_a_missing_covariate_is_the_multivariate_normal():
    _, subjects = exposures(2, 80)
    models = {"exact": hm.GLM("exact ~ 1", subjects), "y": hm.GLM("y ~ 1", subjects)}
    fit, both = (
        hm.Joint(models, id="id").fit(),
        hm.MultivariateNormal("~ exact + y", subjects).fit(),
    )
    covariance = both.covariance.to_numpy()
    assert fit.llf == approx(both.llf)
    assert fit.params["y", "value(exact)"] == approx(covariance[0, 1] / covariance[0, 0], rel=1e-5)
    assert fit.bse["exact", "Intercept"] == approx(both.bse["exact"], rel=1e-4)
    assert fit.variance_components["se"].item() == approx(both.covariance_se.iloc[0, 0], rel=1e-4)


def test_correlated_markers_are_one_mixed_model():
    rng = np.random.default_rng(1)
    visits = VISITS.assign(w=rng.normal(size=40)[VISITS["id"]] + rng.normal(size=len(VISITS)))
    models = {name: hm.HGLM(f"{name} ~ 1 + (1|id)", visits) for name in "yw"}
    fit, long = hm.Joint(models, id="id").fit(), visits.melt("id", ["y", "w"])
    formula = "value ~ 0 + variable + (0 + variable|id)"
    stacked = hm.HGLM(formula, long, dispersion="~ variable").fit("ML")
    assert fit.llf == approx(stacked.llf)
    assert fit.association.empty
    expected = stacked.random_effects()["estimate"].to_numpy().reshape(2, -1)[::-1].ravel()
    assert fit.random_effects()["estimate"].to_numpy() == approx(expected, abs=1e-3)


def test_neighbouring_jumps_may_share_a_parameter(monkeypatch):
    kind = KINDS["Current value, Cox"]
    data = kind.draw(1, 120)
    exact = kind.build(*data).fit()
    monkeypatch.setattr(hazards, "MOST_JUMPS", 20)
    grouped = kind.build(*data).fit()
    assert len(grouped.model.assembly.jumps) == 20 < len(exact.model.assembly.jumps)
    assert ((grouped.params - exact.params).abs() < 0.05 * exact.bse).all()
    assert grouped.bse.to_numpy() == approx(exact.bse.to_numpy(), rel=0.01)
