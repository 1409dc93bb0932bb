"""SurvReg against R's survreg (tests/reference/survreg.R), scipy's laws and finite differences."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats
from simulated import survival_data

import hlikmodels as hm

R = json.loads((Path(__file__).parents[1] / "reference/survreg.json").read_text())
RIGHT = "Surv(time, status) ~ age + sex"
INTERVAL = "Surv(lo, hi, type='interval2') ~ age + sex"
MIXED = "Surv(time, status) ~ sex + age + (1|id)"


@pytest.fixture(scope="module")
def lung():
    d = hm.datasets.load("lung").dropna(subset="inst").reset_index(drop=True)
    i, dead = d.index.to_numpy() + 1, d["status"] == 2
    lo = d["time"].where(~dead | (i % 4 == 0), d["time"] // 60 * 60)
    hi = d["time"].where(i % 4 == 0, lo + 60).where(dead)
    return d.assign(w=1 + i % 3, off=i % 5 / 10, lo=lo.where(lo > 0), hi=hi)


@pytest.fixture(scope="module")
def kidney():
    return hm.datasets.load("kidney")


@pytest.mark.parametrize("name", R)
def test_agrees_with_survreg(lung, name):
    case = R[name]
    fit = hm.SurvReg(data=lung, **case["options"]).fit()
    scales = fit.scale_table().query("index.str.startswith('scale')")
    assert fit.params.to_numpy() == approx(case["params"], rel=1e-6)
    assert [*fit.bse, *(scales["se"] / scales["estimate"])] == approx(case["se"], rel=1e-5)
    assert np.ravel(fit.scale) == approx(np.ravel(case["scale"]), rel=1e-6)
    assert fit.llf == approx(case["llf"], rel=1e-9)
    assert fit.tests(by="model")["lr"].item() == approx(2 * (case["llf"] - case["null"]), abs=1e-4)
    assert fit.predict(lung[:16]).to_numpy() == approx(case["fitted"], rel=1e-6)
    quantiles = fit.quantiles(lung[:16], [0.1, 0.5])
    assert quantiles["time"].to_numpy() == approx(np.ravel(case["quantiles"]), rel=1e-5)
    assert quantiles["se"].to_numpy() == approx(np.ravel(case["quantile_se"]), rel=1e-5)
    # For a row with two bounds, R's dfbeta does not add up to 0, and its saturated Weibull fit is
    # not the maximum. Those rows are checked against the definitions below.
    rows = np.flatnonzero(
        ~(lung["lo"] < lung["hi"])[:16] | ("lo, hi" not in fit.model.design.formula)
    )
    for kind, values in {**case["residuals"], "dfbeta": case["dfbeta"]}.items():
        found = fit.residuals(kind).to_numpy()[rows]
        assert found == approx(np.array(values)[rows], rel=1e-5, abs=1e-6), kind


def test_residuals_of_intervals_follow_their_definitions(lung):
    fit = hm.SurvReg(INTERVAL, lung).fit()
    assert fit.residuals("dfbeta").sum().to_numpy() == approx(0, abs=1e-6)
    fitted, (low, high) = fit.predict()[0], lung.loc[0, ["lo", "hi"]]
    y = stats.weibull_min(1 / fit.scale, scale=np.append(np.linspace(low, high, 6001), fitted))
    chances = np.log(y.cdf(high) - y.cdf(low))
    assert fit.residuals("deviance")[0] ** 2 == approx(2 * (chances.max() - chances[-1]))
    assert fit.residuals()[0] + fitted == approx(low + chances.argmax() / 100, abs=0.01)


@pytest.mark.parametrize("formula", [RIGHT, INTERVAL])
def test_the_two_metrics_are_one_model(lung, formula):
    time, hazard = (hm.SurvReg(formula, lung, metric=m).fit() for m in ("time", "hazard"))
    assert hazard.params.to_numpy() == approx(-time.params / time.scale)
    assert hazard.tests()["lr"].to_numpy() == approx(time.tests()["lr"])
    for call in (
        lambda fit: fit.quantiles(lung[:3]),
        lambda fit: fit.survival_function(lung[:3], [10, 400]),
        lambda fit: fit.predict(kind="median", se=True),
        lambda fit: fit.residuals("martingale"),
    ):
        assert call(hazard).to_numpy() == approx(call(time).to_numpy(), rel=1e-5)


@pytest.mark.parametrize("dist", ["weibull", "lognormal", "loglogistic", "gaussian"])
def test_splitting_follow_up_changes_nothing(lung, dist):
    origin = -1e5 if dist == "gaussian" else 0
    early = lung.assign(start=origin, time=lung["time"] / 3, status=1)
    pieces = pd.concat([early, lung.assign(start=lung["time"] / 3)])
    whole = hm.SurvReg(RIGHT, lung, dist=dist).fit()
    for split in (
        hm.SurvReg("Surv(start, time, status) ~ age + sex", pieces, dist=dist).fit(),
        hm.SurvReg(RIGHT, pieces, dist=dist, entry="start").fit(),
    ):
        assert [*split.params, *split.bse, split.llf] == approx(
            [*whole.params, *whole.bse, whole.llf]
        )


def test_curves_invert_quantiles_and_residuals_balance(lung):
    fit = hm.SurvReg(INTERVAL, lung).fit()
    median = fit.quantiles(lung[:1], 0.3).iloc[0]
    curve = fit.survival_function(lung[:1], [0, median["time"]])
    assert curve["survival"].tolist() == approx([1, 0.7])
    # At a quantile, the density converts the one standard error into the other.
    assert curve["se"].tolist() == approx([0, 0.7 * curve["hazard"][1] * median["se"]])
    assert fit.residuals("martingale").sum() == approx(0, abs=1e-6)
    gappy = lung[:3].assign(age=[60, np.nan, 70])
    assert fit.survival_function(gappy, 50)["survival"].isna().tolist() == [False, True, False]


def test_gamma_frailty_is_the_closed_form(kidney):
    from scipy.special import gammaln

    fit = hm.SurvReg(MIXED, kidney, frailty="gamma").fit()
    a, k = 1 / fit.variance_components["estimate"].item(), 1 / fit.scale
    eta = fit.predict(kind="linear", random=False)
    rows = kidney.assign(H=np.exp(eta) * kidney["time"] ** k)
    events, H = rows.groupby("id")[["status", "H"]].sum().to_numpy().T
    hazards = kidney["status"] @ (eta + np.log(k * kidney["time"] ** (k - 1)))
    clusters = gammaln(a + events) - gammaln(a) + a * np.log(a) - (a + events) * np.log(a + H)
    assert fit.llf == approx(hazards + clusters.sum()) == approx(-332.18782)


def test_quadrature_is_the_integral(kidney):
    fit = hm.SurvReg(MIXED, kidney, dist="lognormal").fit(quadrature=25)
    v = np.linspace(-4, 4, 801)
    y = stats.norm(fit.predict(kind="linear", random=False).to_numpy()[:, None] + v, fit.scale)
    logs, dead = np.log(kidney[["time"]].to_numpy()), kidney[["status"]].to_numpy()
    rows = pd.DataFrame(np.where(dead, y.logpdf(logs) - logs, y.logsf(logs)))
    prior = stats.norm.pdf(v, 0, fit.variance_components["estimate"].item() ** 0.5)
    assert fit.llf == approx(np.log(np.exp(rows.groupby(kidney["id"]).sum()) @ prior / 100).sum())
    assert fit.llf == approx(-331.86976)


def test_uncensored_gaussian_is_lmer():
    data = hm.datasets.load("sleepstudy")
    fit = hm.SurvReg("Surv(Reaction) ~ Days + (Days|Subject)", data, dist="gaussian").fit()
    assert fit.variance_components["estimate"].tolist() == approx([612.1, 35.07, 9.604], rel=1e-3)
    assert [*fit.bse, fit.scale, fit.llf] == approx([6.825, 1.546, 25.592, -871.814], rel=1e-3)


@pytest.mark.parametrize("method", ["HL(1,1)", "HL(0,1)", "HL(1,2)", "ML", "PPL", "EQL"])
@pytest.mark.parametrize("metric", ["time", "hazard"])
def test_mixed_fits_ignore_the_unit_of_time(kidney, method, metric):
    years = kidney.assign(time=kidney["time"] / 365)
    a, b = (hm.SurvReg(MIXED, data, metric=metric).fit(method) for data in (kidney, years))
    assert a.converged and b.converged
    assert [*a.params[1:], *a.bse[1:]] == approx([*b.params[1:], *b.bse[1:]], rel=1e-3)
    assert a.variance_components.to_numpy() == approx(b.variance_components.to_numpy(), rel=1e-3)
    assert a.scale_table().to_numpy() == approx(b.scale_table().to_numpy(), rel=1e-3)
    days, years = (fit.predict(se=True)[["estimate", "se"]].to_numpy() for fit in (a, b))
    assert days == approx(365 * years, rel=1e-3)


def test_levels_of_random_effects_are_recovered():
    rng = np.random.default_rng(2)
    patient = np.arange(6000) // 5
    data = pd.DataFrame({"patient": patient, "site": patient // 10, "x": rng.normal(size=6000)})
    own, site = rng.normal(0, 0.7, 1200), rng.normal(size=120)
    y = data["x"] + own[patient] + site[patient // 10] + rng.normal(0, 0.5, 6000)
    data = data.assign(y=np.maximum(y, -0.5), seen=y > -0.5)
    formula = "Surv(y, seen, type='left') ~ x + (1|site/patient)"
    fit = hm.SurvReg(formula, data, dist="gaussian").fit()
    assert [fit.params["x"], fit.scale] == approx([1, 0.5], rel=0.04)
    assert sorted(fit.variance_components["estimate"]) == approx([own.var(), site.var()], rel=0.15)


@pytest.mark.parametrize(("metric", "sign"), [("time", 1), ("hazard", -1)])
def test_a_group_without_events_is_separated(lung, metric, sign):
    data = lung.assign(safe=1 * ((lung["status"] == 1) & (lung.index % 3 == 0)))
    with pytest.warns(hm.SeparationWarning, match="0 events among"):
        fit = hm.SurvReg(RIGHT + " + safe", data, metric=metric).fit()
    rest = hm.SurvReg(RIGHT, data[data["safe"] == 0], metric=metric).fit()
    assert fit.params.tolist() == approx([*rest.params, sign * np.inf])
    assert np.isfinite(fit.conf_int().loc["safe"]).sum() == 1
    assert fit.survival_function(data[data["safe"] == 1][:1], 100)["survival"].item() == 1
    assert "Separation" in fit.summary().as_text()


@pytest.mark.parametrize("metric", ["time", "hazard"])
def test_error_slope_follows_the_profile(lung, metric):
    fit = hm.SurvReg(RIGHT, lung[:40], metric=metric).fit()._labelled.fit
    fit, likelihood = fit.fixed, fit.likelihood
    direction = fit.model_covariance[2] / fit.model_covariance[2, 2]

    def error(step):
        return np.linalg.inv(fit.regression.at(fit.x + step * direction).information)[2, 2] ** 0.5

    assert likelihood.se_derivative(2) == approx((error(1e-4) - error(-1e-4)) / 2e-4, rel=1e-3)
    assert abs(likelihood.se_derivative(2)) < likelihood.se_derivative_bounds()[2]


def test_a_strong_effect_has_all_three_tests():
    rng = np.random.default_rng(3)
    x = rng.normal(size=200)
    data = pd.DataFrame({"x": x, "y": 5 * x + rng.normal(size=200)})
    tests = hm.SurvReg("Surv(y) ~ x", data, dist="gaussian").fit().tests().loc["x"]
    explained = data.corr().iloc[0, 1] ** 2
    assert [tests["lr"], tests["score"]] == approx([-200 * np.log1p(-explained), 200 * explained])


def test_a_scale_that_runs_to_zero_is_not_converged():
    x = np.arange(20.0)
    data = pd.DataFrame({"x": x, "lo": x - 1 - x % 3, "hi": x + 1 + x % 2})
    with pytest.warns(hm.ConvergenceWarning, match="scale"):
        fit = hm.SurvReg("Surv(lo, hi, type='interval2') ~ x", data, dist="gaussian").fit()
    assert not fit.converged


def test_the_exponential_is_nested_in_the_weibull(lung):
    fits = [hm.SurvReg(RIGHT, lung, dist=dist).fit() for dist in ("exponential", "weibull")]
    gain = R["weibull right"]["llf"] - R["exponential right"]["llf"]
    assert hm.anova(*fits).iloc[1][["df", "lr"]].tolist() == approx([1, 2 * gain])


def test_results_pickle_and_plot(kidney):
    import matplotlib

    matplotlib.use("Agg")
    fit = pickle.loads(pickle.dumps(hm.SurvReg(MIXED, kidney, metric="hazard").fit()))
    ax = fit.plot_survival(kidney.iloc[[0, 2]], labels=["a", "b"])
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["a", "b"]
    assert "Weibull proportional hazards model with random effects" in fit.report()


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("Surv(time - 5, status) ~ age", {}, "time - 5 is 0 or negative in row 56"),
        ("Surv(lo - 100, hi, type='interval2') ~ age", {}, "lo - 100 is negative"),
        (RIGHT, {"dist": "lognormal", "metric": "hazard"}, "proportional hazards"),
        (RIGHT + " + (1|inst)", {"frailty": "gamma", "metric": "time"}, "metric='hazard'"),
        (RIGHT, {"frailty": "gamma"}, "random term"),
        (RIGHT, {"entry": "time"}, "entry time is not before"),
        (RIGHT, {"scale": 0}, "positive"),
        (RIGHT, {"dist": "gompertz"}, "unknown"),
        (RIGHT + " + strata(status)", {}, "status=1 has no events"),
        (RIGHT + " + strata(sex)", {"metric": "hazard"}, "own scale"),
    ],
)
def test_bad_input_is_named(lung, formula, options, words):
    with pytest.raises(ValueError, match=words):
        hm.SurvReg(formula, lung, **options)


def test_concordance_is_that_of_r_in_either_metric():
    lung = hm.datasets.load("lung")
    for metric in ("time", "hazard"):
        found = hm.SurvReg(RIGHT, lung, metric=metric).fit().concordance()
        # concordance(survreg(Surv(time, status) ~ age + sex, lung)), in survival 3.8
        assert found.tolist() == approx([0.6029029679, 0.02548943004, 11911, 7792, 311, 28, 0])


def test_each_metric_has_its_own_ratios():
    lung = hm.datasets.load("lung")
    time, hazard = (hm.SurvReg(RIGHT, lung, metric=name).fit() for name in ("time", "hazard"))
    stretch = time.time_ratios().loc["sex", "TR"]
    assert stretch == approx(np.exp(time.params["sex"]))
    assert hazard.hazard_ratios().loc["sex", "HR"] == approx(stretch ** (-1 / time.scale))
    with pytest.raises(ValueError, match="metric='hazard'"):
        time.hazard_ratios()
    with pytest.raises(ValueError, match="metric='time'"):
        hazard.time_ratios()


@pytest.mark.parametrize(("metric", "method"), [("time", "ML"), ("time", None), ("hazard", None)])
def test_dfbeta_with_random_effects_foretells_leaving_a_row_out(metric, method):
    data = survival_data(600, clusters=12, variance=0.5, unit=0)

    def fit(rows):
        return hm.SurvReg("Surv(time, status) ~ x0 + x1 + (1|g)", rows, metric=metric).fit(method)

    whole = fit(data)
    changes = np.array([whole.params - fit(data.drop(i)).params for i in range(8)])
    foretold = whole.residuals("dfbeta").iloc[:8, :3].to_numpy()
    assert (np.abs(foretold - changes).max(axis=0) < 0.15 * np.abs(changes).max(axis=0)).all()
