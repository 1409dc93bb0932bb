"""Default intervals of effects and predictions, where the data fix a variance poorly."""

import pickle

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.optimize import brentq
from scipy.special import expit, softmax
from scipy.stats import loggamma, norm

import hlikmodels as hm
from hlikmodels.engine.bayes.posterior import conditional_fit
from hlikmodels.inference import mixtures
from hlikmodels.inference.quantities import variance_error

Z = norm.ppf(0.975)


def clustered(count=6, size=10, sd=0.5, seed=1):
    rng = np.random.default_rng(seed)
    g, x = np.arange(count).repeat(size), rng.normal(size=count * size)
    eta = x / 2 + rng.normal(0, sd, count)[g]
    time, end = rng.exponential(np.exp(-eta)), rng.exponential(3, len(g))
    outcomes = {
        "y": rng.normal(eta),
        "count": rng.poisson(np.exp(eta + 1)),
        "hit": rng.binomial(1, expit(eta)),
        "time": np.minimum(time, end),
        "status": 1 * (time < end),
        "cause": (time < end) * rng.integers(1, 3, len(g)),
    }
    return pd.DataFrame({"g": g, "x": x} | outcomes)


def widths(table):
    return (table["upper"] - table["lower"]).to_numpy()


def limits(table):
    return table[["lower", "upper"]].to_numpy()


@pytest.mark.parametrize(("sd", "seed"), [(0, 3), (3, 1)])
def test_limits_are_those_of_a_dense_posterior(sd, seed):
    """A balanced one-way layout, integrated on a fine grid of both standard deviations."""
    data = clustered(sd=sd, seed=seed)
    fit = hm.HGLM("y ~ (1|g)", data).fit()
    estimate, means = fit.variance_components.iloc[0, 0], data.groupby("g")["y"].mean().to_numpy()
    assert (estimate == 0) == (sd == 0)
    within, gaps = np.sum((data["y"] - means[data["g"]]) ** 2), means - means.mean()
    tau, sigma = np.meshgrid(np.linspace(0.005, 10 * sd + 5, 1500), np.linspace(0.6, 2, 60))
    total, noise = tau**2 + sigma**2 / 10, data["y"].var()
    logs = (
        -54 * np.log(sigma) - within / sigma**2 / 2 - 2.5 * np.log(total) - gaps @ gaps / total / 2
    )
    logs -= 2 * np.log1p(tau**2 / (3 * (noise + estimate))) + 2 * np.log1p(sigma**2 / (3 * noise))
    weights, kept = np.exp(logs - logs.max()), tau**2 / total
    errors = np.sqrt(tau**2 * (1 - kept) + kept**2 * total / 6)

    def quantile(level):
        below = lambda v: np.sum(weights * norm.cdf(v, kept * gaps[0], errors))  # noqa: E731
        return brentq(lambda v: below(v) / weights.sum() - level, -30, 30)

    expected = quantile(0.025), quantile(0.975)
    assert limits(fit.random_effects())[0] == approx(expected, abs=0.02 * np.ptp(expected))


MODELS = {
    "slopes": lambda d: hm.HGLM("y ~ x + (x|g)", d),
    "logistic": lambda d: hm.HGLM("hit ~ x + (1|g)", d, family="binomial"),
    "gamma": lambda d: hm.HGLM("count ~ x + (1|g)", d, family="poisson", random="gamma"),
    "cox": lambda d: hm.CoxPH("Surv(time, status) ~ x + (1|g)", d),
    "weibull": lambda d: hm.SurvReg("Surv(time, status) ~ x + (1|g)", d),
    "causes": lambda d: hm.CompetingRisks("Surv(time, cause) ~ x + (1|g)", d, frailty_cov="shared"),
    "fine-gray": lambda d: hm.CompetingRisks(
        "Surv(time, cause) ~ x + (1|g)", d, hazard="subdistribution", cause=1
    ),
}


def predictions(fit, data):
    rows = pd.concat([data[::20], data[:1].assign(g=99)])  # the last is of a new cluster
    if isinstance(fit.model, hm.HGLM):
        return fit.predict(rows, se=True)
    if isinstance(fit.model, hm.CompetingRisks):
        return fit.cumulative_incidence(rows, [0.3, 1])
    return fit.survival_function(rows, [0.3, 1])


@pytest.mark.parametrize("name", MODELS)
def test_limits_follow_the_average_and_the_rest_stays(name):
    data = clustered()
    model = MODELS[name](data)
    fit, wald, posterior = model.fit(), model.fit(inference="wald"), model.fit("average")
    for view in (lambda each: each.random_effects(), lambda each: predictions(each, data)):
        table, plain, averaged = map(view, (fit, wald, posterior))
        others = table.columns.drop(["lower", "upper"])
        pd.testing.assert_frame_equal(table[others], plain[others])
        gaps = np.abs(limits(table) - limits(averaged)).max(axis=1)
        assert (gaps < 0.08 * widths(averaged)).all()
        assert (
            np.abs(limits(plain) - limits(averaged)).max(axis=1) > 0.08 * widths(averaged)
        ).any()
    effects = wald.random_effects()
    assert widths(effects) == approx(2 * Z * effects["se"].to_numpy())
    assert "poorly" in str(fit.summary())
    assert "poorly" not in str(wald.summary())


def poisson_loglike(data):
    x, y = data["x"].to_numpy(), data["count"].to_numpy()
    loglike = lambda a, b, v: y * (a + b * x + v) - np.exp(a + b * x + v)  # noqa: E731
    return hm.HLikelihood(loglike, {"a": 0, "b": 0}, groups=data["g"], effects=["v"])


def test_a_custom_likelihood_has_the_limits_of_the_same_hglm():
    data = clustered()
    built_in = hm.HGLM("count ~ x + (1|g)", data, family="poisson").fit().random_effects()
    custom = poisson_loglike(data).fit().random_effects()
    assert limits(custom) == approx(limits(built_in), abs=0.08 * widths(built_in).mean())
    assert (widths(custom) > 1.1 * 2 * Z * custom["se"]).all()


OTHER_FITS = {
    "quasi": lambda d: hm.HGLM("count ~ x + (1|g)", d, family="quasipoisson").fit(),
    "negative binomial": lambda d: hm.HGLM("count ~ x + (1|g)", d, family="negativebinomial").fit(),
    "double": lambda d: hm.HGLM("y ~ x + (1|g)", d, dispersion="~ (1|g)").fit(),
    "separated": lambda d: hm.HGLM(
        "hit ~ x + z + (1|g)", d.assign(z=d["hit"] * (d["x"] > 1)), family="binomial"
    ).fit(),
    "hazard": lambda d: hm.SurvReg("Surv(time, status) ~ x + (1|g)", d, metric="hazard").fit(),
    "entry": lambda d: hm.SurvReg(
        "Surv(time, status) ~ x + (1|g)", d.assign(late=d["time"].min() / 2), entry="late"
    ).fit(),
}


@pytest.mark.filterwarnings("ignore::hlikmodels.SeparationWarning")
@pytest.mark.parametrize("name", OTHER_FITS)
def test_every_kind_of_fit_widens_its_limits(name):
    data = clustered(sd=1, seed=2)
    fit = pickle.loads(pickle.dumps(OTHER_FITS[name](data)))
    effects = fit.random_effects()
    assert widths(effects).mean() > 1.05 * 2 * Z * effects["se"].mean()
    assert widths(effects).max() < 10
    assert (effects["lower"] < effects["estimate"]).all()
    table = predictions(fit, data.assign(z=0))
    centre = table["survival" if "survival" in table else "estimate"]
    assert ((table["lower"] < centre) & (centre < table["upper"])).all()


def test_the_posterior_of_rare_pairs_is_right_without_quadrature():
    """Laplace's method is far off on such data. A matrix of kinship rules out quadrature."""
    rng, pair = np.random.default_rng(5), np.arange(240) // 2
    data = pd.DataFrame({"g": pair, "hit": rng.binomial(1, expit(rng.normal(-2.5, 1, 120)[pair]))})
    model = hm.HGLM("hit ~ known(g, K)", data, family="binomial", context={"K": np.eye(120)})
    # The exact posterior, on a grid of the intercept, the standard deviation and the effect.
    beta, sd, z = np.ix_(np.linspace(-9, 0, 91), np.linspace(0.02, 6, 150), np.linspace(-6, 6, 61))
    risk, counts = expit(beta + sd * z), np.bincount(data.groupby("g")["hit"].sum())
    chances = [risk**k * (1 - risk) ** (2 - k) * norm.pdf(z) for k in range(3)]
    logs = sum(
        n * np.log(each.sum(2, keepdims=True)) for n, each in zip(counts, chances, strict=True)
    )
    weights = softmax(logs - 2 * np.log1p(sd**2 / 3))
    mean = np.sum(weights * beta)
    spread = np.sum(weights * (beta - mean) ** 2) ** 0.5
    posterior = model.fit("average")
    assert posterior.converged
    assert posterior.params.item() == approx(mean, abs=0.2 * spread)
    assert posterior.bse.item() == approx(spread, rel=0.15)
    expected = np.interp([0.5, 0.975], weights.sum(0).cumsum(), sd.ravel() ** 2)
    assert posterior.variance_intervals().iloc[0][["median", "upper"]].tolist() == approx(
        expected, rel=0.2
    )
    # The effect of a pair without events.
    given = weights * chances[0] / chances[0].sum(2, keepdims=True)
    effects = np.broadcast_to(sd * z, given.shape)
    expected = np.quantile(effects, [0.025, 0.975], weights=given, method="inverted_cdf")
    row = data.groupby("g")["hit"].sum().argmin()
    for fit in (posterior, model.fit()):
        assert limits(fit.random_effects())[row] == approx(expected, abs=0.3)


def test_gamma_effects_have_the_moments_of_their_exact_law():
    """Given the variance λ and no coefficients, exp(v) is gamma with shape 1/λ + events."""
    data = clustered(size=2, sd=1)
    fit = hm.HGLM("count ~ 0 + (1|g)", data, family="poisson", random="gamma").fit()
    [(means, sds)] = conditional_fit(fit._labelled.fit.mixed, np.array([2.0])).mixed.effect_moments
    exact = loggamma(0.5 + data.groupby("g")["count"].sum().to_numpy(), loc=-np.log(2.5))
    assert means[0] == approx(exact.mean(), rel=1e-3)
    assert sds[0] == approx(exact.std(), rel=1e-3)


def test_a_gamma_frailty_has_its_baseline_integrated_out():
    """So the posterior follows the restricted likelihood, and not the lower marginal one."""
    kidney = hm.datasets.load("kidney")
    model = hm.CoxPH("Surv(time, status) ~ sex + age + (1|id)", kidney, frailty="gamma")
    mean, restricted = (
        model.fit(each).variance_components.iloc[0, 0] for each in ("average", "HL(1,2)")
    )
    assert mean == approx(restricted, rel=0.03)


def test_a_well_fixed_variance_is_plugged_in(monkeypatch):
    monkeypatch.setattr(variance_error, "variance_nodes", None)  # never called
    fit = hm.HGLM("y ~ x + (1|g)", clustered(100, sd=1)).fit()
    for table in (fit.random_effects(), fit.predict(se=True)):
        assert widths(table) == approx(2 * Z * table["se"].to_numpy())


def test_the_origin_of_a_slope_changes_no_prediction():
    data = clustered()
    near, far = (
        hm.HGLM("y ~ x + (x|g)", data.assign(x=data["x"] + shift)).fit().predict(se=True)
        for shift in (0, 2000)
    )
    assert limits(far) == approx(limits(near), abs=0.01)


def test_the_origin_of_a_slope_changes_no_posterior():
    data = clustered()
    near, far = (
        hm.HGLM("y ~ x + (x|g)", data.assign(x=data["x"] + shift)).fit("average")
        for shift in (0, 2000)
    )
    assert far.bse["x"] == approx(near.bse["x"], rel=1e-3)
    slope, table = near.variance_intervals().loc["var(x|g)"], far.variance_intervals()
    assert table.loc["var(x|g)"].to_numpy() == approx(slope.to_numpy(), rel=0.01)
    # So far away, the intercept's variance is all but that of the slope times the distance squared.
    assert table.loc["var(1|g)", "upper"] == approx(2000**2 * slope["upper"], rel=0.02)


def test_many_predictions_share_fewer_laws(monkeypatch):
    fit = MODELS["slopes"](clustered()).fit()
    full = fit.predict(se=True)
    monkeypatch.setattr(mixtures, "_MOST_ENTRIES", 1)
    merged = fit.predict(se=True)
    assert 0 < np.abs(limits(merged) - limits(full)).max() < 0.05 * widths(full).max()


@pytest.mark.parametrize("conf_type", ["plain", "log", "log-log"])
def test_curves_keep_their_scale_and_their_ends(conf_type):
    data = clustered(40, sd=1)  # whose variance is only just poorly fixed
    model, rows = MODELS["cox"](data), data[:2].assign(x=[0, np.nan])
    table, plain = (
        model.fit(inference=each).survival_function(rows, [0, 0.5], conf_type=conf_type)
        for each in ("auto", "wald")
    )
    assert limits(table)[0].tolist() == [1, 1]
    assert limits(table)[1] == approx(limits(plain)[1], abs=0.01)
    assert np.isnan(limits(table)[2:]).all()


def test_predictions_follow_the_t_law_of_few_clusters():
    data = clustered(8).assign(arm=lambda d: d["g"] % 2)
    one = pd.DataFrame({"arm": [1]})
    for term, build, options in (("cluster(g)", hm.GLM, {}), ("(1|g)", hm.HGLM, {"random": False})):
        fit = build(f"count ~ 0 + factor(arm) + {term}", data, family="poisson").fit()
        table = fit.predict(one, "link", se=True, **options)
        assert limits(table)[0] == approx(fit.conf_int().iloc[1].to_numpy())
        assert widths(table) > 1.2 * 2 * Z * table["se"].to_numpy()
    fit = hm.SurvReg(
        "Surv(time, status) ~ 0 + factor(arm) + cluster(g)", data, dist="exponential"
    ).fit()
    table = fit.quantiles(one, 1 - np.exp(-1))  # the time exp(η)
    assert np.log(limits(table)[0]) == approx(fit.conf_int().iloc[1].to_numpy())
    model = hm.CoxPH("Surv(time, status) ~ arm + cluster(g)", data)
    fit, wald = model.fit(), model.fit(inference="wald")
    table, plain = (each.survival_function(one, 0.5, conf_type="plain") for each in (fit, wald))
    assert widths(table) / widths(plain) == approx(widths(fit.conf_int()) / widths(wald.conf_int()))
