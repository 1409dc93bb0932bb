"""Expectation propagation against its definition with dense matrices, and as a default."""

import warnings

import numpy as np
import pandas as pd
import pytest
from differences import jacobian
from numpy.testing import assert_allclose
from pytest import approx
from scipy import stats
from scipy.special import expit, log_expit

import hlikmodels as hm
from hlikmodels.engine.mixed import methods

pytestmark = pytest.mark.filterwarnings("ignore::hlikmodels.HlikWarning")


def pairs(seed, n=200, base=-1.0, sd=1.0, other=0.7):
    rng = np.random.default_rng(seed)
    g, h, x = np.arange(n) // 2, rng.integers(6, size=n), rng.normal(size=n)
    eta = base + 0.5 * x + sd * rng.normal(size=n)[g] + other * rng.normal(size=6)[h]
    log_time = eta + rng.normal(size=n)
    end = np.quantile(log_time, 0.25)
    outcomes = {
        "y": rng.binomial(1, expit(eta)),
        "k": rng.poisson(np.exp(eta - 1)),
        "t": np.exp(np.minimum(log_time, end)),
        "seen": log_time < end,
    }
    return pd.DataFrame({"g": g, "h": h, "x": x} | outcomes)


DATA = pairs(7)
CROSSED = "~ x + (1|g) + (1|h)"


def dense_propagation(loglike, fixed, covariance):
    """Return EP's log-likelihood, and the mean and variance of a ~ N(0, covariance)."""
    z = np.linspace(-9, 9, 301)[:, None]
    weights = stats.norm.pdf(z) * (z[1] - z[0])
    tau, nu = np.zeros((2, len(fixed)))
    for _ in range(200):
        spread = np.eye(len(fixed)) + covariance * tau
        posterior = np.linalg.solve(spread, covariance)
        m, s = posterior @ nu, posterior.diagonal()
        s0 = 1 / (1 / s - tau)
        m0 = s0 * (m / s - nu)
        a = m0 + np.sqrt(s0) * z
        mass = weights * np.exp(loglike(fixed + a))
        total = mass.sum(axis=0)
        m1 = (mass * a).sum(axis=0) / total
        s1 = (mass * (a - m1) ** 2).sum(axis=0) / total
        if np.abs([m1 - m, s1 - s]).max() < 1e-9:
            break
        tau += 0.8 * (1 / s1 - 1 / s0 - tau)
        nu += 0.8 * (m1 / s1 - m0 / s0 - nu)
    rows = np.log(total) + (np.log(s0 / s) + m0**2 / s0 - m**2 / s) / 2
    return rows.sum() + (nu @ m - np.linalg.slogdet(spread)[1]) / 2, m, s


def censored(eta, scale):
    z = (np.log(DATA.t.to_numpy()) - eta) / scale
    density = stats.norm.logpdf(z) - np.log(scale * DATA.t.to_numpy())
    return np.where(DATA.seen, density, stats.norm.logsf(z))


MODELS = {
    "binary": (
        lambda terms: hm.HGLM(f"y {terms}", DATA, family="binomial"),
        lambda eta: log_expit((2 * DATA.y.to_numpy() - 1) * eta),
    ),
    "counts": (
        lambda terms: hm.HGLM(f"k {terms}", DATA, family="poisson"),
        lambda eta: stats.poisson.logpmf(DATA.k.to_numpy(), np.exp(eta)),
    ),
    "censored": (
        lambda terms: hm.SurvReg(f"Surv(t, seen) {terms}", DATA, dist="lognormal"),
        censored,
    ),
}


def same(column):
    return 1.0 * np.equal.outer(*[DATA[column].to_numpy()] * 2)


@pytest.mark.parametrize("kind", MODELS)
def test_the_default_maximises_the_dense_definition(kind):
    build, loglike = MODELS[kind]
    fit = build(CROSSED).fit()
    assert fit.method == "EP" and fit.converged

    def dense(x):
        fixed, scale = x[0] + x[1] * DATA.x.to_numpy(), np.exp(x[4:])
        covariance = x[2] * same("g") + x[3] * same("h")
        return dense_propagation(lambda eta: loglike(eta, *scale), fixed, covariance)

    scale = [np.log(fit.scale)] if kind == "censored" else []
    x = np.r_[fit.params, fit.variance_components["estimate"], scale]
    value, means, _ = dense(x)
    assert fit.llf == approx(value, abs=1e-3)
    assert_allclose(jacobian(lambda x: dense(x)[0], x, 1e-4), 0, atol=5e-3)
    effects = fit.random_effects().set_index(["group", "level"])["estimate"]
    assert_allclose(effects["g"][DATA.g].to_numpy() + effects["h"][DATA.h], means, atol=1e-3)


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("terms", [CROSSED, "~ x + (x|h) + (1|g)", "~ x + ar1(g)", "~ x + rw2(g)"])
def test_gradient_and_errors_by_differences(kind, terms):
    fit = MODELS[kind][0](terms).fit("EP")._labelled.fit.mixed

    def at(x):
        point = None
        for _ in range(3):  # each start from the last sites gains more digits
            point = methods.EP.at(fit.model, x, point)
        return point

    scales = np.sqrt(np.abs(fit.solution.metric.diagonal()))
    away = fit.solution.x + 0.05 / scales
    away[fit.model.theta_start :] = (away + fit.solution.x)[fit.model.theta_start :] / 2
    away[fit.model.theta_start :] = 0.9 * away[fit.model.theta_start :] + 0.1 * np.concatenate(
        [limits.start for limits in fit.ranges]
    )
    slopes = jacobian(lambda z: at(away + z / scales).value, 0 * away, 1e-2)
    assert_allclose(at(away).gradient / scales, slopes, rtol=0.01, atol=5e-3)
    if fit.interior.all():
        bends = jacobian(lambda z: at(fit.x + z / scales).gradient / scales, 0 * away, 1e-3)
        expected = np.sqrt(np.linalg.inv(-bends).diagonal()) / scales
        # The fit takes the information on β from the sites, without differences.
        assert_allclose(np.sqrt(fit.working_covariance.diagonal()), expected, rtol=0.04)


def test_one_row_for_each_level_is_exact():
    model = hm.HGLM("k ~ x + (1|row)", DATA.assign(row=DATA.index), family="poisson")
    exact, fit = model.fit("ML", quadrature=61), model.fit("EP")
    assert fit.llf == approx(exact.llf, abs=1e-3)
    assert_allclose(fit.params, exact.params, rtol=1e-3)
    assert_allclose(fit.bse, exact.bse, rtol=2e-3)
    assert_allclose(fit.variance_components, exact.variance_components, rtol=5e-3)


def test_a_linear_model_is_fitted_by_maximum_likelihood():
    model = hm.HGLM("Reaction ~ Days + (Days|Subject)", hm.datasets.load("sleepstudy"))
    assert model.fit("EP").llf == approx(-875.96967, abs=1e-4)  # lmer with REML = FALSE


def test_row_order_and_units_change_nothing():
    fit = MODELS["censored"][0](CROSSED).fit()
    other = DATA.sample(frac=1, random_state=0).assign(t=lambda d: 1e4 * d.t, x=lambda d: d.x / 1e3)
    again = hm.SurvReg(f"Surv(t, seen) {CROSSED}", other, dist="lognormal").fit()
    assert again.params["x"] / 1e3 == approx(fit.params["x"], rel=1e-4)
    assert_allclose(again.variance_components, fit.variance_components, rtol=2e-3)
    assert_allclose(again.tests().loc["x"], fit.tests().loc["x"], rtol=5e-3)


def test_rare_outcomes_do_not_run_away():
    models = [
        hm.HGLM(f"y {CROSSED}", pairs(seed, 240, -3, other=0.3), family="binomial")
        for seed in range(7)
    ]
    default, laplace = (
        [model.fit(method).variance_components["estimate"].iloc[0] for model in models]
        for method in (None, "ML")
    )
    assert np.median(default) < 2 and np.median(laplace) > 8


@pytest.mark.parametrize(
    ("formula", "options", "method"),
    [
        ("y ~ x + (1|g)", {"family": "binomial"}, "adaptive quadrature"),
        ("y ~ x + (x + I(x^2)|h)", {"family": "binomial"}, "expectation propagation"),
        ("k ~ x + ar1(g)", {"family": "poisson"}, "expectation propagation"),
        ("k ~ x + ar1(g %% 4|I(g %/% 4))", {"family": "poisson"}, "expectation propagation"),
        (f"k {CROSSED}", {"family": "poisson", "random": "gamma"}, "corrected"),
        (f"I(k + 1) {CROSSED}", {"family": "poisson"}, "HL(1,1)"),
    ],
)
def test_defaults(formula, options, method):
    assert method in hm.HGLM(formula, DATA, **options).fit().report()


def test_a_large_effect_is_flagged():
    data = hm.datasets.load("hauck_donner").assign(
        g=lambda d: d.index // 2, h=lambda d: d.index % 7
    )
    assert hm.HGLM(f"y {CROSSED}", data, family="binomial").fit("EP").hauck_donner["x"]


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (lambda: hm.CoxPH("Surv(t, seen) ~ x + (1|g)", DATA), "risk sets"),
        (lambda: hm.HGLM("k ~ x + (1|g)", DATA, family="poisson", random="gamma"), "normal"),
        (lambda: hm.HGLM("t ~ x + (1|g)", DATA, dispersion="~ (1|h)"), "dispersion="),
        (lambda: hm.HGLM("k ~ x + (1|g)", DATA, family="quasipoisson"), "EQL"),
    ],
)
def test_refusals(model, words):
    with pytest.raises(ValueError, match=words):
        model().fit("EP")


def test_a_penalised_path_ends_at_the_fit():
    model = MODELS["binary"][0](CROSSED)
    assert_allclose(model.fit_regularized(alpha=1e-9).params, model.fit().params, rtol=1e-3)


class TestComparisons:
    @staticmethod
    def fits(data, outcome="y", **options):
        options = {"family": "binomial"} | options
        return [
            hm.HGLM(f"{outcome} {terms}", data, **options).fit()
            for terms in ("~ x + (1|g)", CROSSED)
        ]

    def test_a_term_without_variance_gains_nothing(self):
        one, two = self.fits(pairs(3, 3000, -1, 2, other=0))
        assert two.variance_components["estimate"].iloc[1] == 0
        assert one.llf - two.llf > 2  # quadrature beside EP
        assert hm.anova(one, two)["lr"].iloc[1] == approx(0, abs=1e-3)
        assert two.aic - one.aic == approx(2, abs=0.1)
        assert two.information_criteria["mAIC"] == approx(two.aic)

    def test_anova_refits_both_alike(self):
        one, two = self.fits(DATA)
        expected = 2 * (two.llf - one.model.fit("EP").llf)
        assert hm.anova(one, two)["lr"].iloc[1] == approx(expected, abs=1e-3)
        assert hm.anova(one, two.model.fit("ML"))["lr"].iloc[1] == approx(expected, abs=1e-3)
        laplace = [fit.model.fit("ML") for fit in (one, two)]
        assert hm.anova(*laplace)["lr"].iloc[1] == approx(2 * (laplace[1].llf - laplace[0].llf))

    def test_gamma_effects_keep_their_variance_beside_a_second_term(self):
        one, two = self.fits(pairs(3, 600, other=0), "k", family="poisson", random="gamma")
        assert_allclose(
            two.variance_components["estimate"],
            [*one.variance_components["estimate"], 0],
            rtol=1e-3,
        )
        assert two.llf == approx(one.llf, abs=1e-4)
        assert hm.anova(one, two)["lr"].iloc[1] == approx(0, abs=1e-3)

    def test_the_criteria_of_an_h_likelihood_fit_use_the_exact_likelihood(self):
        model = hm.HGLM("k ~ x + (1|g)", pairs(0, 3000, 1), family="poisson")
        fit, exact = model.fit(), model.fit("ML", quadrature=25)
        assert fit.method == "HL(1,1)" and abs(fit.llf - exact.llf) > 1
        assert fit.aic == approx(exact.aic, abs=0.3)

    def test_a_map_at_its_limit_is_compared_with_its_correlation_free(self):
        path = np.eye(5, k=1) + np.eye(5, k=-1)
        context = {"W": np.kron(path, np.eye(5)) + np.kron(np.eye(5), path)}
        rng, data = np.random.default_rng(2), pd.DataFrame({"r": range(25), "x": np.arange(25) % 5})
        data["c"] = rng.poisson(5 * np.exp(0.15 * data.x + 0.2 * rng.normal(size=25)))
        models = [
            hm.HGLM(f"c ~ car(r, W) {more}", data, family="poisson", context=context)
            for more in ("", "+ x")
        ]
        small, large = (model.fit("ML").llf for model in models)
        table = hm.anova(*(model.fit() for model in models))
        assert table["lr"].iloc[1] == approx(2 * (large - small), rel=1e-4)

    def test_a_fit_short_of_its_maximum_has_no_test(self):
        small, large = (hm.GLM(f"y ~ {rhs}", DATA, family="binomial").fit() for rhs in ("1", "x"))
        likelihood = large._labelled.fit.likelihood
        likelihood.maximum = likelihood.maximum[0], small.llf - 1
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            row = hm.anova(small, large).iloc[1]
        assert row["lr"] == approx(-2) and np.isnan(row["lr_p"])
        assert caught[0].category is hm.ConvergenceWarning

    def test_anova_allows_for_few_clusters_as_the_tests_do(self):
        data = DATA.assign(arm=DATA.h % 2)
        small, large = (
            hm.HGLM(f"y ~ x {more} + (1|h)", data, family="binomial").fit()
            for more in ("", "+ arm")
        )
        row, expected = hm.anova(small, large).iloc[1], large.tests().loc["arm"]
        assert row["lr_p"] == approx(expected["lr_p"], rel=0.01)
        assert row["lr_p"] > stats.chi2.sf(row["lr"], 1) + 0.01


def test_a_bounded_link_agrees_with_quadrature():
    model = hm.HGLM("y ~ x + (1|g)", pairs(7, 600, -2, 0.7, 0), family="binomial", link="log")
    fit, exact = model.fit("EP"), model.fit(quadrature=121)
    assert fit.converged
    assert_allclose(fit.params, exact.params, atol=0.2 * exact.bse.min())
    variance, error = exact.variance_components.iloc[0]
    assert fit.variance_components["estimate"].iloc[0] == approx(variance, abs=0.3 * error)


def test_a_bootstrap_refits_by_the_corrected_method():
    model = hm.HGLM(f"I(k + 1) {CROSSED}", DATA, family="poisson", random="gamma")
    fit = model.fit(quadrature="auto")
    assert "corrected" in fit.report()
    assert fit.bootstrap(n_boot=3, rng=0).failures.empty
