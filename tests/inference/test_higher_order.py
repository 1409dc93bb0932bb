"""Adjusted profiles, r* and p* against exact results and their definitions."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import integrate, optimize, special, stats

import hlikmodels as hm

pytestmark = pytest.mark.filterwarnings("ignore::hlikmodels.HlikWarning")

Y = np.array([58.0, 61.5, 57.2, 66.9, 63.1, 59.4, 70.3, 62.2])
FIVE = np.array([0.61, 1.94, 0.83, 3.75, 1.37])
ADJUSTMENTS = ["cox-reid", "modified"]


def fit_positive(loglike, **start):
    bounds = {name: (0, None) for name in start if name != "mu"}
    return hm.Likelihood(loglike, start, bounds=bounds).fit()


def fit_normal(y, group=0, mu=0.0):
    def loglike(mu, s2):
        return -0.5 * (np.log(s2) + (y - np.take(mu, group)) ** 2 / s2)

    return fit_positive(loglike, mu=mu, s2=1)


def hessian(function, x, step):
    moves = np.diag(step)
    corners = [(1, 1), (1, -1), (-1, 1), (-1, -1)]
    sums = [
        [sum(s * t * function(x + s * a + t * b) for s, t in corners) for a in moves] for b in moves
    ]
    return np.array(sums) / (4 * np.outer(step, step))


@pytest.mark.parametrize("adjust", ADJUSTMENTS)
def test_the_adjusted_profile_of_a_variance_is_the_restricted_likelihood(adjust):
    profile, v = fit_normal(Y).profile("s2", adjust=adjust), Y.var(ddof=1)
    assert profile.estimate == approx(v, rel=1e-5)
    ratios = np.r_[profile.conf_int(), 30.0] / v
    falls = -3.5 * (np.log(ratios) + 1 / ratios - 1)
    assert falls[:2] == approx([-3.841459 / 2] * 2, abs=1e-5)
    assert profile.curve([30]).item() == approx(falls[2], abs=1e-6)
    assert ("Severini" in str(profile)) == (adjust == "modified")


def test_neyman_scott():
    rng, group = np.random.default_rng(1), np.repeat(np.arange(200), 2)
    y = rng.normal(rng.normal(0, 5, 200)[group], 2)
    fit = fit_normal(y, group, np.zeros(200))
    unbiased = y.reshape(-1, 2).var(axis=1, ddof=1).mean()
    plain = fit.profile("s2")
    assert plain.estimate == approx(unbiased / 2)
    assert plain.conf_int()["upper"] < 3
    for adjust in ADJUSTMENTS:
        adjusted = fit.profile("s2", adjust=adjust)
        assert adjusted.estimate == approx(unbiased, rel=1e-5)
    lower, upper = adjusted.conf_int()
    assert lower < 4 < upper


def test_only_the_modified_profile_ignores_how_the_nuisance_is_written():
    def curve(adjust, as_rate):
        def loglike(shape, other):
            return stats.gamma.logpdf(FIVE, shape, scale=1 / other if as_rate else other / shape)

        return fit_positive(loglike, shape=1, other=1).profile("shape", adjust=adjust).curve([1, 5])

    assert curve("modified", True).tolist() == approx(curve("modified", False).tolist(), abs=1e-5)
    assert curve("cox-reid", False).tolist() == approx(curve("modified", False).tolist(), abs=1e-5)
    assert curve("cox-reid", True).tolist() != approx(curve("cox-reid", False).tolist(), abs=0.1)


def test_matched_pairs_with_infinite_nuisance_parameters():
    # 12 and 4 discordant pairs: ML gives 2 log 3, the conditional likelihood log 3.
    y = np.array([[0, 1]] * 12 + [[1, 0]] * 4 + [[1, 1]] * 3 + [[0, 0]] * 3).ravel()
    data = pd.DataFrame({"y": y, "x": [0, 1] * 22, "pair": np.repeat(np.arange(22), 2)})
    fit = hm.GLM("y ~ 0 + factor(pair) + x", data, family="binomial").fit()
    assert fit.profile("x").estimate == approx(2 * np.log(3))

    def modified(b):
        p = special.expit(b / 2)  # each discordant pair's own parameter is −b/2
        return 24 * np.log(p) + 8 * np.log(1 - p) + 16 * np.log(2 * p * (1 - p)) / 2

    best = optimize.minimize_scalar(lambda b: -modified(b)).x
    profile = fit.profile("x", adjust="modified")
    assert (profile.estimate, profile.approximation) == (approx(best, abs=1e-4), "")


def test_cox_reid_for_a_cox_model_by_its_definition():
    lung = hm.datasets.load("lung")
    profile = (
        hm.CoxPH("Surv(time, status) ~ age + sex", lung).fit().profile("sex", adjust="cox-reid")
    )

    def height(value):
        data = lung.assign(held=value * lung["sex"])
        held = hm.CoxPH("Surv(time, status) ~ age + offset(held)", data).fit()
        return held.llf + np.log(held.bse["age"])

    assert profile.curve([-1, 0]).diff().iloc[1] == approx(height(0) - height(-1), abs=1e-6)


def test_cox_reid_for_a_mixed_model_by_its_definition():
    data = hm.datasets.load("sleepstudy").iloc[:60]
    y, days = data["Reaction"].to_numpy().reshape(6, 10), np.arange(10)

    def height(slope):
        def loglike(x):
            covariance = np.exp(x[1]) * np.eye(10) + x[2]
            return stats.multivariate_normal.logpdf(y, x[0] + slope * days, covariance).sum()

        options = {"xatol": 1e-5, "fatol": 1e-11}
        maximum = optimize.minimize(
            lambda x: -loglike(x), [250, 7, 2000], method="Nelder-Mead", options=options
        )
        return -maximum.fun - np.linalg.slogdet(-hessian(loglike, maximum.x, [0.1, 1e-3, 2]))[1] / 2

    fit = hm.HGLM("Reaction ~ Days + (1|Subject)", data).fit()
    curve = fit.profile("Days", adjust="cox-reid").curve([3, 8])
    assert curve.diff().iloc[1] == approx(height(8) - height(3), abs=1e-4)


@pytest.mark.parametrize("adjust", ADJUSTMENTS)
@pytest.mark.parametrize("model", ["survreg", "multivariate"])
def test_built_in_models_agree_with_their_likelihood_written_out(model, adjust):
    if model == "survreg":
        data = hm.datasets.load("ovarian")
        fit, name = hm.SurvReg("Surv(futime, fustat) ~ rx", data).fit(), "rx"
        time, event, x = (
            np.log(data["futime"].to_numpy()),
            data["fustat"].to_numpy(),
            data["rx"].to_numpy(),
        )
        start = {"b": 0, "a": 7, "log_scale": 0}

        def loglike(b, a, log_scale):
            z = (time - a - b * x) / np.exp(log_scale)
            return event * (z - log_scale) - np.exp(z)

    else:
        data = hm.datasets.load("airquality").iloc[:40]
        fit, name = hm.MultivariateNormal("~ Ozone + Temp", data).fit(), "Ozone"
        ozone, temp = data["Ozone"].to_numpy(), data["Temp"].to_numpy()
        start = {"b": 25, "m": 70, "v": 500, "c": 90, "w": 80}

        def loglike(b, m, v, c, w):
            left = v - c * c / w
            given = np.log(left) + (ozone - b - c / w * (temp - m)) ** 2 / left
            return -(np.log(w) + (temp - m) ** 2 / w + np.where(np.isnan(ozone), 0, given)) / 2

    found = fit.profile(name, adjust=adjust)
    expected = hm.Likelihood(loglike, start).fit().profile("b", adjust=adjust)
    assert found.estimate == approx(expected.estimate, rel=1e-4)
    assert found.conf_int().tolist() == approx(expected.conf_int().tolist(), rel=1e-4)


def test_pstar_is_exact_for_an_exponential_mean():
    fit, grid = fit_positive(lambda m: -np.log(m) - FIVE / m, m=1), np.array([0.05, 0.5, 1.5, 4])
    exact = stats.gamma.pdf(grid, 5, scale=1.5 / 5)
    assert fit.pstar("m", grid, true=1.5).to_numpy() == approx(exact, rel=1e-6)
    stirling = special.gamma(5) / (np.sqrt(2 * np.pi) * 5**4.5 * np.exp(-5))
    raw = fit.pstar("m", grid, true=1.5, normalise=False).to_numpy()
    assert raw == approx(exact * stirling, rel=1e-6)
    assert fit.pstar("m", [-1, 0]).tolist() == [0, 0]


def test_pstar_integrates_out_the_other_estimates():
    grid = np.array([3.0, 10, 20, 50])
    exact = stats.chi2.pdf(grid, 7, scale=20 / 8)
    assert fit_normal(Y).pstar("s2", grid, true=20).to_numpy() == approx(exact, rel=1e-5)
    glm = hm.GLM("y ~ x", pd.DataFrame({"y": Y, "x": np.arange(8)})).fit()
    se, grid = glm.bse["x"] * np.sqrt(6 / 8), np.array([-1.0, 0.5, 2])
    exact = stats.norm.pdf(grid, glm.params["x"], se)
    assert glm.pstar("x", grid).to_numpy() == approx(exact, rel=1e-5)


@pytest.mark.parametrize("tail", [0.001, 0.025, 0.3, 0.47, 0.9, 0.999])
def test_rstar_for_the_scale_of_a_gamma_sample_of_five(tail):
    fit = fit_positive(lambda scale: stats.gamma.logpdf(FIVE, 2, scale=scale), scale=1)
    test = fit.rstar("scale", FIVE.sum() / stats.gamma.ppf(tail, 10))
    assert (test.lower_tail, test.upper_tail) == approx((tail, 1 - tail), rel=0.01)
    exact = FIVE.sum() / stats.gamma.ppf([0.975, 0.025], 10)
    assert test.conf_int().tolist() == approx(exact, rel=1e-3)


def fit_gamma():
    return fit_positive(lambda a, scale: stats.gamma.logpdf(FIVE, a, scale=scale), a=1, scale=1)


@pytest.mark.parametrize("shape", [0.1, 0.3, 0.5, 1, 8, 20])
def test_rstar_for_a_gamma_shape_equals_its_closed_form(shape):
    def profile(a):
        return stats.gamma.logpdf(FIVE, a, scale=FIVE.mean() / a).sum()

    estimate = stats.gamma.fit(FIVE, floc=0)[0]
    r = np.sign(estimate - shape) * np.sqrt(2 * (profile(estimate) - profile(shape)))
    information = 5 * (special.polygamma(1, estimate) - 1 / estimate)
    q = (estimate - shape) * np.sqrt(information * shape / estimate)
    assert fit_gamma().rstar("a", shape).statistic == approx(r + np.log(q / r) / r, abs=1e-5)


@pytest.mark.parametrize("shape", [0.5, 1, 8])
def test_rstar_for_the_shape_of_a_gamma_sample_of_five(shape):
    # The shares of the total are Dirichlet, and the estimate rises with their product.
    # Gil-Pelaez's formula inverts the characteristic function of its logarithm.
    def wave(t):
        log = special.loggamma(np.array([[1], [5]]) * [shape + 1j * t, shape]) @ [1, -1] @ [5, -1]
        return np.exp(log + 5j * t * np.log(5)) / t

    gap = -np.log(FIVE / FIVE.mean()).sum()
    head = integrate.quad(lambda t: (wave(t) * np.exp(1j * t * gap)).imag, 0, 1)[0]
    sines = integrate.quad(lambda t: wave(t).real, 1, np.inf, weight="sin", wvar=gap)[0]
    cosines = integrate.quad(lambda t: wave(t).imag, 1, np.inf, weight="cos", wvar=gap)[0]
    exact = 0.5 + (head + sines + cosines) / np.pi
    test = fit_gamma().rstar("a", shape)
    assert (test.upper_tail, test.lower_tail) == approx((exact, 1 - exact), rel=0.1)
    assert (stats.norm.sf(test.r), stats.norm.cdf(test.r)) != approx((exact, 1 - exact), rel=0.3)


def test_rstar_is_smooth_through_the_estimate():
    fit = fit_positive(lambda m: -np.log(m) - FIVE / m, m=1)
    for value in FIVE.mean() * np.array([1, 1 + 1e-9, 1.02, 1.03]):
        exact = stats.gamma.cdf(FIVE.sum() / value, 5)
        assert fit.rstar("m", value).lower_tail == approx(exact, abs=5e-4)


def test_rstar_of_a_linear_model_by_hand():
    fit = hm.GLM("bwt ~ age + smoke", hm.datasets.load("birthwt")[::12]).fit()
    n, p, t = fit.nobs, 3, fit.tvalues["smoke"]
    ratio = 1 + t**2 / (n - p)  # of the residual sums of squares
    r, q = np.sign(t) * np.sqrt(n * np.log(ratio)), t * np.sqrt(n / (n - p) / ratio ** (p + 1))
    assert fit.rstar("smoke").statistic == approx(r + np.log(q / r) / r, rel=1e-5)


@pytest.mark.parametrize("link", ["log", "inverse", "identity"])
def test_rstar_of_two_gamma_samples_does_not_depend_on_the_link(link):
    data = pd.DataFrame({"y": np.r_[FIVE, Y[:4] ** 4 / 4e6], "x": [0] * 5 + [1] * 4})
    test = hm.GLM("y ~ x", data, family="gamma", link=link).fit().rstar("x")
    canonical = hm.GLM("y ~ x", data, family="gamma").fit().rstar("x")
    assert test.pvalue == approx(canonical.pvalue, rel=1e-5)
    assert ("Skovgaard" in test.approximation) == (link != "inverse")


def test_rstar_of_two_poisson_counts_by_hand():
    data = pd.DataFrame({"y": [7, 17], "x": [0, 1]})
    test = hm.GLM("y ~ x", data, family="poisson").fit().rstar("x")
    # In a canonical model q is Wald's statistic times the root of a ratio of informations, here 1.
    q = np.log(17 / 7) / np.sqrt(1 / 7 + 1 / 17)
    assert test.statistic == approx(test.r + np.log(q / test.r) / test.r)


def test_rstar_is_the_same_under_the_early_stop_of_sas():
    data = hm.datasets.load("birthwt")[::3]
    fits = [
        hm.GLM("low ~ age + lwt", data, family="binomial", convention=c).fit() for c in ("r", "sas")
    ]
    assert abs(fits[1].rstar("lwt").estimate) == approx(abs(fits[0].rstar("lwt").estimate))


def test_the_scores_of_a_multivariate_t_are_those_of_its_likelihood():
    data = pd.DataFrame(np.random.default_rng(0).standard_t(3, (60, 2)), columns=["a", "b"])
    data.loc[:9, "a"] = np.nan
    fit = hm.MultivariateNormal("~ a + b", data, dist="t").fit()
    likelihood = fit._labelled.fit.likelihood
    assert likelihood.scores(likelihood.point()).sum(axis=0) @ likelihood.basis == approx(
        np.zeros(6), abs=1e-4
    )
    assert np.linalg.norm(likelihood.row(0) @ likelihood.basis) == approx(fit.bse["a"], rel=1e-4)


def test_a_negative_binomial_at_its_poisson_limit_is_adjusted_as_a_poisson():
    data = hm.datasets.load("birthwt")
    fits = [hm.GLM("low ~ age", data, family=f).fit() for f in ("negativebinomial", "poisson")]
    found, expected = (fit.profile(adjust="cox-reid").estimate for fit in fits)
    assert found == approx(expected, rel=1e-5)


def test_pstar_of_a_glm_integrates_to_one():
    fit = hm.GLM("low ~ smoke", hm.datasets.load("birthwt"), family="binomial").fit()
    density = fit.pstar("smoke", np.linspace(-1.5, 3, 31))
    assert integrate.trapezoid(density, density.index) == approx(1, abs=1e-5)


def test_meaningless_adjustments_say_why():
    lung, births = hm.datasets.load("lung"), hm.datasets.load("birthwt")
    separated = pd.DataFrame({"y": [0, 1, 0, 1, 1, 1], "x": [0, 0, 0, 1, 1, 1]})
    frailty = hm.CoxPH("Surv(time, status) ~ rx + (1|litter)", hm.datasets.load("rats")).fit()
    for fit, message in (
        (hm.GLM("ftv ~ age", births, family="quasipoisson").fit(), "quasi family"),
        (hm.GLM("low ~ age", births, family="binomial").fit(firth=True), "Firth"),
        (hm.CoxPH("Surv(time, status) ~ sex + cluster(inst)", lung).fit(), "sandwich"),
        (hm.GLM("y ~ x", separated, family="binomial").fit(), "not finite"),
        (frailty, "independent groups"),
    ):
        assert fit.profile().conf_int().notna().all()
        with pytest.raises(ValueError, match=message):
            fit.profile(adjust="modified")
    with pytest.raises(ValueError, match="are for GLM"):
        frailty.rstar()
    with pytest.raises(ValueError, match="unknown"):
        frailty.profile(adjust="cox")
    with pytest.raises(ValueError, match="cannot be approximated"):
        fit_positive(lambda m: np.array([3 * np.log(m) - m]), m=1).rstar("m", 1)


@pytest.mark.parametrize("adjust", [None, "modified"])
def test_the_plot_shows_the_profile(adjust):
    from matplotlib.figure import Figure

    profile = fit_normal(Y).profile("s2", adjust=adjust)
    x, y = profile.plot(ax=Figure().subplots()).lines[0].get_data()
    assert x.min() >= 0
    assert y[20] == approx(profile.curve(x[20]).item(), abs=1e-6)
