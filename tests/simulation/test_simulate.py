import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats
from scipy.special import expit

import hlikmodels as hm
from hlikmodels.inference.resampling import FittedTerm
from hlikmodels.models.base import Model
from hlikmodels.responses.rows import RowResponse

pytestmark = pytest.mark.filterwarnings("ignore::hlikmodels.HlikWarning")
load = cache(hm.datasets.load)


@pytest.mark.parametrize(
    ("family", "variance"),
    [
        ("gaussian", lambda mean, fit: fit.scale + 0 * mean),
        ("poisson", lambda mean, fit: mean),
        ("gamma", lambda mean, fit: fit.scale * mean**2),
        ("inversegaussian", lambda mean, fit: fit.scale * mean**3),
        ("negativebinomial", lambda mean, fit: mean + mean**2 / fit.theta),
    ],
)
def test_each_family_has_its_mean_and_variance(family, variance):
    data = load("epil").assign(y=lambda d: d["y"] + 1, w=lambda d: 1 + d.index % 3)
    data["w"] = 1 if family == "negativebinomial" else data["w"]
    fit = hm.GLM("y ~ lbase", data, family=family, link="log", weights="w").fit()
    mean = fit.fittedvalues
    z = fit.simulate(400, rng=1).sub(mean, axis=0).div((variance(mean, fit) / data["w"]) ** 0.5, 0)
    assert z.to_numpy().mean() == approx(0, abs=0.015)
    assert z.to_numpy().var() == approx(1, abs=0.04)


def test_binomial_counts_keep_their_trials():
    data = load("cbpp")
    fit = hm.GLM("cbind(incidence, size - incidence) ~ period", data, family="binomial").fit()
    counts = fit.simulate(500, rng=1)
    assert (counts % 1 == 0).all(axis=None) and counts.le(data["size"], axis=0).all(axis=None)
    assert counts.sum().mean() == approx(data["incidence"].sum(), rel=0.02)


def test_rows_that_were_not_fitted_are_nan_and_seeds_repeat():
    data = load("airquality").set_axis(range(500, 653))
    fit = hm.GLM("Ozone ~ Wind", data).fit()
    drawn = fit.simulate(3, rng=1)
    assert drawn[2].isna().equals(data["Ozone"].isna())
    assert drawn.equals(fit.simulate(3, rng=1)) and not drawn.equals(fit.simulate(3, rng=2))


def test_new_effects_have_the_marginal_covariance_and_held_ones_the_conditional():
    data = load("sleepstudy")
    fit = hm.HGLM("Reaction ~ Days + (Days|Subject)", data).fit()
    a, b, c = fit.variance_components["estimate"]
    Z = np.column_stack([np.ones(10), np.arange(10)])
    errors = fit.simulate(600, rng=1).sub(fit.predict(random=False), axis=0).to_numpy()
    found = np.cov(errors.T.reshape(-1, 10).T)
    assert found == approx(Z @ [[a, c], [c, b]] @ Z.T + fit.scale * np.eye(10), rel=0.1)
    held = fit.simulate(200, conditional=True, rng=1).sub(fit.fittedvalues, axis=0)
    assert (held**2).mean(axis=None) == approx(fit.scale, rel=0.03)


@pytest.mark.parametrize(
    ("random", "scale", "law"),
    [
        ("gamma", np.exp, lambda v: stats.gamma(1 / v, scale=v)),
        ("inverse-gamma", np.exp, lambda v: stats.invgamma(1 + 1 / v, scale=1 / v)),
        ("beta", expit, lambda v: stats.beta(0.5 / v, 0.5 / v)),
    ],
)
def test_conjugate_effects_follow_their_laws(random, scale, law):
    fit = hm.HGLM("y ~ 1 + (1|subject)", load("epil"), family="poisson", random=random).fit()
    [term], rng = FittedTerm.each(fit._labelled.fit), np.random.default_rng(1)
    drawn = np.concatenate([np.unique(term.shifts(rng)) for _ in range(200)])
    variance = fit.variance_components["estimate"].iloc[0]
    assert stats.kstest(scale(drawn), law(variance).cdf).pvalue > 0.001


@pytest.mark.parametrize(
    "term", ["ar1(t)", "rw1(t)", "rw2(t)", "season(t, 4)", "car(t, W)", "icar(t, W)", "known(t, K)"]
)
def test_structured_effects_have_the_inverse_of_their_precision_as_covariance(term):
    rng, t = np.random.default_rng(1), np.arange(12)
    W = 1.0 * np.isin(np.abs(t[:, None] - t), (1, 5))
    root = rng.normal(size=(12, 8))
    context = {"W": pd.DataFrame(W), "K": pd.DataFrame(root @ root.T)}
    y = np.tile(rng.normal(size=12).cumsum(), 3) + rng.normal(0, 0.3, 36)
    fit = hm.HGLM(f"y ~ 1 + {term}", pd.DataFrame({"t": np.tile(t, 3), "y": y}), context=context)
    fit = fit.fit()
    [fitted] = FittedTerm.each(fit._labelled.fit)
    law, theta = fitted.term.law, fitted.theta
    drawn = np.array([fitted.shifts(rng)[:12] for _ in range(2500)])
    inverse = np.linalg.pinv(law.matrix(law.precision(theta)), 1e-10)
    expected = theta[0] * (root @ root.T if "known" in term else inverse)
    assert np.cov(drawn.T) == approx(expected, abs=0.11 * expected.max())
    assert drawn @ law.null == approx(np.tile(fitted.shifts()[:12] @ law.null, (2500, 1)), abs=1e-7)
    assert pickle.loads(pickle.dumps(fitted)).shifts(rng).shape == (36,)
    assert fit.bootstrap(n_boot=3, rng=1).counts["ok"] == 3


def test_a_model_of_the_dispersion_sets_each_rows_variance():
    formula, data = "Reaction ~ Days + (1|Subject)", load("sleepstudy")
    for dispersion in ("~ Days", "~ (1|Subject)"):
        fit = hm.HGLM(formula, data, dispersion=dispersion).fit()
        ratio = fit.simulate(300, conditional=True, rng=1).var(axis=1) / fit.fitted_dispersion
        assert ratio.mean() == approx(1, abs=0.02) and ratio.std() < 0.1


def stacked(data, drawn):
    return pd.concat([data.assign(**drawn[k]) for k in drawn.columns.unique(0)], ignore_index=True)


@pytest.mark.parametrize(
    ("model", "formula", "name", "options"),
    [
        (hm.CoxPH, "Surv(time, status) ~ karno + age + strata(celltype)", "veteran", {}),
        (hm.CoxPH, "Surv(start, time, status) ~ age + surgery", "heart", {}),
        (hm.SurvReg, "Surv(time, status) ~ karno + strata(celltype)", "veteran", {}),
        (hm.SurvReg, "Surv(time, status) ~ karno", "veteran", {"metric": "hazard"}),
        (hm.SurvReg, "Surv(time, status) ~ karno", "veteran", {"dist": "loglogistic"}),
        (hm.SurvReg, "Surv(start, time, status) ~ age + surgery", "heart", {"dist": "lognormal"}),
        (hm.SurvReg, "Surv(time, status, type='left') ~ age", "tobin", {"dist": "gaussian"}),
        (hm.CompetingRisks, "Surv(time, cause) ~ age + sex", "mgus2", {}),
    ],
)
def test_many_samples_of_times_give_back_the_estimates(model, formula, name, options):
    data = load(name).rename(columns={"stop": "time", "event": "status", "durable": "time"})
    data = data.assign(status=1 * (data["time"] > 0)) if name == "tobin" else data
    fit, count = model(formula, data, **options).fit(), 30_000 // len(data)
    many = stacked(data, fit.simulate(count, rng=1))
    again = model(formula, many, **options).fit()
    assert ((again.params - fit.params).abs() < 4 * again.bse).all()
    status = "cause" if name == "mgus2" else "status"
    shares = [(frame[status] != 0).mean() for frame in (data, many)]
    assert shares[1] == approx(shares[0], abs=0.04)
    if name == "tobin":
        assert (many["time"][many["status"] == 0] == 0).all()


def test_cox_times_keep_the_survival_and_censoring_curves_and_the_ties():
    data = load("lung")[["time", "status", "sex"]].assign(status=lambda d: d["status"] - 1)
    many = stacked(data, hm.CoxPH("Surv(time, status) ~ sex", data).fit().simulate(100, rng=1))
    for event in (0, 1):
        curves = [
            stats.ecdf(stats.CensoredData.right_censored(d["time"], d["status"] != event)).sf
            for d in (data, many)
        ]
        times = [100, 250, 400, 600]
        assert curves[1].evaluate(times) == approx(curves[0].evaluate(times), abs=0.02)
    coarse = data.assign(time=np.minimum(data["time"] // 150 + 1, 5))
    drawn = hm.CoxPH("Surv(time, status) ~ sex", coarse).fit().simulate(20, rng=1)
    assert set(drawn.xs("time", axis=1, level=1).stack()) == {1, 2, 3, 4, 5}


def test_new_frailties_give_back_their_variance():
    data, formula = load("diabetic"), "Surv(time, status) ~ trt + (1|id)"
    fit = hm.CoxPH(formula, data, frailty="gamma").fit()
    many = stacked(data, fit.simulate(30, rng=1))
    many["id"] += 10_000 * (many.index // len(data))
    again = hm.CoxPH(formula, many, frailty="gamma").fit()
    variance, error = again.variance_components.iloc[0]
    assert variance == approx(fit.variance_components.iloc[0, 0], abs=3 * error)


def test_a_hypothesis_sets_the_true_coefficient():
    data, formula = load("veteran"), "Surv(time, status) ~ karno + age"
    drawn = hm.CoxPH(formula, data).fit().simulate(200, hypothesis="age = 0.03", rng=1)
    assert hm.CoxPH(formula, stacked(data, drawn)).fit().params["age"] == approx(0.03, abs=0.002)


@pytest.mark.parametrize("options", [{}, {"dist": "t", "df": 8}])
def test_multivariate_samples_keep_the_gaps(options):
    data = load("airquality")[["Ozone", "Wind"]]
    fit = hm.MultivariateNormal("~ Ozone + Wind", data, **options).fit()
    drawn = fit.simulate(300, rng=1)
    assert drawn[0].isna().equals(data.isna())
    many = stacked(data, drawn)
    assert many.mean().to_numpy() == approx(fit.mean.to_numpy(), rel=0.02)
    assert many.cov().to_numpy() == approx(fit.covariance.to_numpy(), rel=0.05)


COX = "Surv(time, status) ~ sex"


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (lambda: hm.GLM("y ~ lbase", load("epil"), family="quasipoisson"), "no distribution"),
        (lambda: hm.CoxPH(f"{COX} + cluster(inst)", load("lung")), "dependent, but not how"),
        (lambda: hm.CoxPH(COX, load("lung"), weights="age"), "weighted row"),
        (lambda: hm.CoxPH(COX, load("lung"), ties="exact"), "no baseline"),
        (lambda: hm.GLM("I(age > 20) ~ age", load("birthwt"), family="binomial"), "separation"),
        (lambda: hm.Likelihood(lambda a: -((np.arange(3) - a) ** 2), {"a": 0}), "how to draw"),
        (lambda: hm.CompetingRisks("Surv(time, cause) ~ age", load("mgus2"), cause=1), "one cause"),
        (
            lambda: hm.CompetingRisks(
                "Surv(time, cause) ~ age", load("mgus2"), hazard="subdistribution"
            ),
            "Fine and Gray",
        ),
        (
            lambda: hm.SurvReg("Surv(time, time + 9, type='interval2') ~ sex", load("lung")),
            "inspected",
        ),
    ],
)
def test_a_model_without_a_distribution_says_why(model, reason):
    with pytest.raises(ValueError, match=reason):
        model().fit().simulate()


@pytest.mark.parametrize(
    "options", [{"n_sim": 0}, {"n_sim": 2.5}, {"n_sim": 5_000_000}, {"conditional": True}]
)
def test_bad_arguments(options):
    with pytest.raises(ValueError, match=r"n_sim|limit|has none"):
        hm.CoxPH(COX, load("lung")).fit().simulate(**options)


class Exponential(RowResponse):
    def log_density(self, predictors):
        z = self.y * np.exp(-predictors[0])
        return {(): -predictors[0] - z, (0,): z - 1, (0, 0): -z, (0, 0, 0): z}


class ExponentialModel(Model):
    def make_response(self, design):
        return Exponential(design.values.values)


def test_a_response_that_cannot_draw_is_refused_before_any_replicate():
    data = pd.DataFrame({"y": np.random.default_rng(0).exponential(size=40), "x": [0, 1] * 20})
    fit = ExponentialModel("y ~ x", data).fit()
    for call, arguments in (
        (fit.simulate, [2]),
        (fit.bootstrap, ["parametric", 2]),
        (fit.bootstrap_test, ["x = 0", 2]),
    ):
        with pytest.raises(ValueError, match=r"^This model cannot be simulated: .* sample"):
            call(*arguments)
    assert fit.bootstrap(n_boot=2, rng=1).counts["ok"] == 2
