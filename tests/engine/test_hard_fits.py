"""Small, awkward data on which a fit or a refit has a maximum that is hard to reach."""

import numpy as np
import pandas as pd
import pytest
from differences import jacobian
from pytest import approx
from scipy import stats
from scipy.optimize import minimize
from scipy.special import gammaln

import hlikmodels as hm
from hlikmodels.engine.domain import CholeskyCoordinates, Cone, Domain
from hlikmodels.engine.likelihood import failed_refit
from hlikmodels.engine.mixed import mode, quadrature
from hlikmodels.responses.relative_risks import expose

pytestmark = pytest.mark.filterwarnings("ignore::hlikmodels.HlikWarning")


def clustered(seed, n, levels):
    """Return covariates, and a normal outcome with random intercepts and slopes."""
    rng = np.random.default_rng(seed)
    x, g = rng.normal(size=n), np.arange(n) % levels
    y = x + rng.normal(size=levels)[g] + x * rng.normal(size=levels)[g] + rng.normal(size=n)
    return pd.DataFrame({"y": y, "x": x, "b": rng.integers(2, size=n), "g": g})


def linear_maximum(y, X, Z, g, restricted=False):
    """Maximise a linear mixed model's likelihood with dense matrices, from several starts."""
    y, X, Z = (np.asarray(each, float) for each in (y, X, Z))
    same, width = np.equal.outer(*[np.asarray(g)] * 2), Z.shape[1]
    n = len(y) - restricted * X.shape[1]

    def loss(entries):
        root = np.zeros((width, width))
        root[np.tril_indices(width)] = entries
        V = same * (Z @ root @ root.T @ Z.T) + np.eye(len(y))
        inverse = np.linalg.inv(V)
        information = X.T @ inverse @ X
        r = y - X @ np.linalg.solve(information, X.T @ inverse @ y)
        logdets = np.linalg.slogdet(V)[1] + restricted * np.linalg.slogdet(information)[1]
        return (logdets + n * (1 + np.log(2 * np.pi * (r @ inverse @ r) / n))) / 2

    starts = np.outer([0.5, 10], np.ones(width * (width + 1) // 2))
    return -min(minimize(loss, start).fun for start in starts)


def test_a_gamma_model_with_a_skewed_covariate_has_all_its_tests():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=200), "z": rng.lognormal(0, 1.5, 200)})
    data["cost"] = 1e4 * np.exp(data.x / 2) * rng.gamma(1, 1, 200)
    data["b"] = rng.integers(2, size=200)
    fit = hm.GLM("cost ~ x + z + b", data, family="gamma", link="log").fit()
    # Under the log link every expected weight is 1, however large the mean.
    assert fit.model.response.family.fisher(np.array([-800.0, 800]))[0] == approx(1)
    assert np.isfinite(fit.tests()).all(axis=None)


@pytest.mark.parametrize("seed", range(6))
def test_separation_does_not_depend_on_a_covariates_unit(seed):
    data = clustered(seed, 14, 7).assign(f=list("aaaaaabbbbbbcd"))
    data["y"] = [0, 1, 0, 1, 1, 0, 1, 0, 0, 1, 1, 0, 0, 0]
    plain, tiny = (
        hm.HGLM("y ~ x + f + (1|g)", data.assign(x=unit * data.x), family="binomial").fit()
        for unit in (1, 1e-9)
    )
    assert tiny.separation.tolist() == [0, 0, 0, -1, -1]
    assert tiny.bse["x"] * 1e-9 == approx(plain.bse["x"], rel=1e-3)
    assert tiny.llf == approx(plain.llf)


@pytest.mark.parametrize("seed", range(3))
def test_slopes_on_as_many_levels_as_columns(seed):
    data = clustered(seed, 24, 2).assign(one=1)
    fit, columns = hm.HGLM("y ~ x + (x|g)", data).fit(), data[["one", "x"]]
    assert fit.converged
    assert fit.llf == approx(linear_maximum(data.y, columns, columns, data.g, True), abs=1e-5)


@pytest.mark.parametrize("seed", range(2))
def test_a_refit_along_a_singular_covariance_matrix(seed):
    data = clustered(seed, 24, 4).assign(one=1, y=lambda d: d.y + 30)
    fit, columns = hm.HGLM("y ~ x + (x|g)", data).fit("ML"), data[["one", "x"]]
    null = linear_maximum(data.y, data[["x"]], columns, data.g)
    assert fit.tests()["lr"]["Intercept"] == approx(2 * (fit.llf - null), abs=2e-3)


def test_a_refit_whose_residual_variance_is_thousands_of_times_larger():
    data = clustered(1, 12, 4).assign(one=1, y=lambda d: 1e-6 * (d.y / 100 + 2 * d.x + d.g))
    fit = hm.HGLM("y ~ x + b + (1|g)", data).fit("ML")
    null = linear_maximum(data.y, data[["one", "b"]], data[["one"]], data.g)
    assert fit.tests()["lr"]["x"] == approx(2 * (fit.llf - null), abs=1e-3)


def test_the_effects_take_over_an_intercept_that_the_link_cannot_lose():
    data = clustered(0, 24, 4)
    data["y"] = np.random.default_rng(0).gamma(8, 1, 24)
    assert hm.GLM("y ~ x", data, family="gamma").fit().tests()["lr"]["Intercept"] == np.inf
    # Four equal effects cost about half a log of their size each, beside their sampling error.
    assert 8 < hm.HGLM("y ~ x + (1|g)", data, family="gamma").fit().tests()["lr"]["Intercept"] < 30


def test_a_hypothesis_that_holds_means_on_the_edge():
    data = pd.DataFrame({"y": [0, 0, 0, 2, 3, 1], "b": [0, 0, 0, 1, 1, 1]})
    fit = hm.GLM("y ~ b", data, family="poisson", link="identity").fit()
    # The first group's rate is 0 in any case; pooled, the rate is 1 where it was 2.
    assert fit.tests()["lr"].tolist() == approx([0, 12 * np.log(2)], abs=1e-4)
    data.loc[0, "y"] = 1
    fit = hm.GLM("y ~ b", data, family="poisson", link="identity").fit()
    assert fit.tests()["lr"]["Intercept"] == np.inf


def test_log_binomial_effects_that_pass_the_edge():
    rng = np.random.default_rng(2)
    x, g = rng.uniform(size=200), np.arange(200) // 8
    y = rng.random(200) < np.exp(-0.9 + 0.7 * x + 0.35 * rng.normal(size=25)[g])
    data = pd.DataFrame({"y": y, "x": x, "g": g})
    fit = hm.HGLM("y ~ x + (1|g)", data, family="binomial", link="log").fit()
    grid = np.linspace(-5, 5, 201)

    def loss(p):
        risks = np.exp(p[0] + p[1] * x + p[2] * grid[:, None]).clip(0, 1)
        by_level = np.where(y, risks, 1 - risks).reshape(len(grid), 25, 8).prod(axis=2)
        return -np.log(stats.norm.pdf(grid) @ by_level).sum()

    top = minimize(loss, [-1, 0.5, 0.3], method="Nelder-Mead").x
    curvature = jacobian(lambda p: jacobian(loss, p, 0.03), top, 0.03)
    assert fit.converged and fit.predict().max() == approx(1)
    assert fit.params.to_numpy() == approx(top[:2], abs=0.03)
    assert fit.variance_components["estimate"].iloc[0] ** 0.5 == approx(top[2], rel=0.1)
    assert fit.bse.to_numpy() == approx(np.linalg.inv(curvature).diagonal()[:2] ** 0.5, rel=0.15)


@pytest.mark.parametrize("family, link", [("binomial", "log"), ("poisson", "identity")])
def test_a_mixed_fit_on_the_edge_without_variance_is_the_plain_fit(family, link):
    edge = 1 if family == "binomial" else 0
    data = pd.DataFrame({"y": [0, 1, 0, 1, edge, edge] * 4, "b": [0, 0, 0, 0, 1, 1] * 4})
    data["g"], options = np.arange(24) // 6, {"family": family, "link": link}
    plain = hm.GLM("y ~ b", data, **options).fit()
    mixed = hm.HGLM("y ~ b + (1|g)", data, **options).fit()
    assert mixed.params.to_numpy() == approx(plain.params.to_numpy(), abs=1e-4)
    assert mixed.tests()["lr"]["b"] == approx(plain.tests()["lr"]["b"], abs=1e-3)
    assert any("edge of its range" in str(warning) for warning in mixed.warnings)


@pytest.mark.parametrize("family", ["binomial", "poisson", "negativebinomial"])
@np.errstate(invalid="ignore")
def test_derivatives_where_a_row_levels_off(family):
    data = pd.DataFrame({"y": [0, 0, 0, 1, 1], "x": range(5)})
    response = hm.GLM("y ~ x", data, family=family, link="identity").response
    eta, scales = np.array([-0.004, -0.02, -0.3, 0.4, 0.9]), [np.full(1, 0.7)] * response.root_scale
    derivatives = response.derivatives([eta, *scales])

    def slope(name):
        def values(eta):
            return getattr(response.derivatives([eta, *scales]), name)

        return jacobian(values, eta, 1e-7).diagonal()

    assert derivatives.gradient == approx(slope("row_loglikes"), abs=1e-6)
    assert derivatives.weights == approx(-slope("gradient"), abs=1e-5)
    assert derivatives.d_weights == approx(slope("weights"), rel=1e-4, abs=1e-4)
    assert 0 < derivatives.row_loglikes[2] < 0.03


def test_a_product_rule_has_an_exact_gradient_and_takes_its_nodes_together(monkeypatch):
    data = clustered(3, 30, 3).assign(y=lambda d: d.y > 0)
    model = hm.HGLM("y ~ x + (x|g)", data, family="binomial").fit("ML")._labelled.fit.mixed.model
    rule, x = quadrature.adaptive(model, 3), np.array([0.2, 1, 2, 1.5, 0.6])
    centre = rule.at(model, x, rule.at(model, x, None))
    slopes = jacobian(lambda y: rule.at(model, y, centre).value, x)
    assert centre.gradient == approx(slopes, abs=1e-6)

    kind, calls = type(model.regression.response), []
    derivatives = kind.derivatives
    monkeypatch.setattr(kind, "derivatives", lambda *given: calls.append(1) or derivatives(*given))
    batched = quadrature.adaptive(model, 41).at(model, x, centre)
    assert 0 < len(calls) < 20
    monkeypatch.setattr(mode.MixedModel, "copies", lambda *_: None)
    assert batched.gradient == approx(quadrature.adaptive(model, 41).at(model, x, centre).gradient)


def test_cholesky_coordinates():
    cone = Cone(np.array([[1, 3], [3, 2]]), np.array([1e-3, 4e-3]))
    domain, x = Domain(np.full(4, -np.inf), np.full(4, np.inf), (cone,)), np.array([5, 2, 1, -0.7])
    coordinates = CholeskyCoordinates(domain, x)
    assert coordinates.parameters(coordinates.start) == approx(x)
    y = coordinates.start + np.array([0.1, -0.2, 0.3, 0.4])
    assert coordinates.jacobian(y) == approx(jacobian(coordinates.parameters, y), abs=1e-8)


def test_a_test_whose_null_needs_an_endless_variance():
    # Each cluster's outcomes are alike, and b separates them; without b only the variance can.
    data = pd.DataFrame({"g": np.arange(12) // 3, "b": np.arange(12) // 6})
    fit = hm.HGLM("y ~ b + (1|g)", data.assign(y=data.b), family="binomial").fit()
    # In the limit each of the four clusters is one toss of a coin. At a standard deviation of 30,
    # where the refit stops, a cluster's three outcomes still differ with this probability.
    mixed = 3 * stats.norm.pdf(0, scale=30)
    assert fit.tests()["lr"]["b"] == approx(-8 * np.log((1 - mixed) / 2), abs=0.03)


def test_effects_that_leave_no_residual_are_named():
    # Only one cluster has two failures, and they are tied, so the likelihood has no bound.
    data = clustered(0, 16, 8).assign(status=lambda d: d.index < 9)
    data["time"] = np.exp(data.y[:8].to_numpy()[data.g] - ~data.status)
    fit = hm.SurvReg("Surv(time, status) ~ 1 + (1|g)", data, dist="lognormal").fit("ML")
    assert not fit.converged
    assert any("shrinking to 0" in str(warning) for warning in fit.warnings)


def test_a_users_step_does_not_stop_a_rounding_error_from_its_bound():
    y = 1e4 * np.random.default_rng(0).gamma(2, 1, 12)

    def gamma(log_mean, shape):
        ratio = np.log(shape * y) - log_mean
        return shape * ratio - np.exp(ratio) - gammaln(shape)

    fit = hm.Likelihood(gamma, {"log_mean": 0, "shape": 1}, bounds={"shape": (0, None)}).fit()
    assert fit.params.tolist() == approx(
        [np.log(y.mean()), stats.gamma.fit(y, floc=0)[0]], rel=1e-4
    )
    domain = Domain(np.zeros(1), np.ones(1))
    assert domain.advance(np.full(1, 0.1 + 0.2), np.full(1, -0.3))[0] == 0


def test_the_parts_of_an_exposure_add_up_however_wide_the_risks():
    data = clustered(0, 30, 3).assign(time=np.arange(30) + 1, cause=lambda d: d.g)
    model = hm.CompetingRisks("Surv(time, cause) ~ x", data, hazard="subdistribution")
    response = model.fit()._labelled.fit.working.regression.response
    exposure, totals, _ = expose(response.sets, -40.0 * np.arange(30))
    first, second = (exposure.part(slice(k, None, 2)).totals() for k in (0, 1))
    assert first + second == approx(totals)
    assert second.max() > 0


def test_light_weights_change_no_estimate():
    lung = hm.datasets.load("lung").assign(w=1e-9)
    for kind in (hm.CoxPH, hm.SurvReg):
        plain = kind("Surv(time, status) ~ sex + age", lung).fit()
        light = kind("Surv(time, status) ~ sex + age", lung, weights="w", robust=True).fit()
        assert light.converged
        assert light.params.to_numpy() == approx(plain.params.to_numpy(), rel=1e-6)


def test_a_linear_model_whose_effects_fit_every_row():
    data = clustered(3, 12, 6).assign(one=1)
    fit, columns = hm.HGLM("y ~ x + (x|g)", data).fit(), data[["one", "x"]]
    assert fit.converged and fit.scale < 1e-5
    assert fit.llf == approx(linear_maximum(data.y, columns, columns, data.g, True), abs=1e-2)


def test_a_refit_beside_an_edge_with_one_huge_covariate():
    rng = np.random.default_rng(0)
    x, y = np.append(rng.lognormal(0, 2, 39), 5000), np.arange(40) % 3 == 0
    fit = hm.GLM("y ~ x", pd.DataFrame({"y": y, "x": x}), family="binomial", link="log").fit()
    risks = np.exp(-np.outer(np.geomspace(1e-5, 1, 4000), x))
    null = (
        np.where(y, -np.outer(np.geomspace(1e-5, 1, 4000), x), np.log1p(-risks)).sum(axis=1).max()
    )
    assert fit.tests()["lr"]["Intercept"] == approx(2 * (fit.llf - null), rel=1e-4)


def test_late_entries_that_show_only_a_tail_are_named():
    waits = stats.lognorm.ppf(np.arange(0.5, 30) / 30, 1.5)
    data = pd.DataFrame({"start": 1.0, "stop": 1 + waits, "status": 1})
    fit = hm.SurvReg("Surv(start, stop, status) ~ 1", data, dist="extreme").fit()
    assert not fit.converged
    assert any("scale was growing without bound" in str(warning) for warning in fit.warnings)


def test_a_hypothesis_under_which_a_mean_is_infinite_but_the_likelihood_is_not():
    data = pd.DataFrame({"y": [1.0, 2, 4, 3, 5, 9], "b": [0, 0, 0, 1, 1, 1]})
    fit = hm.GLM("y ~ b", data, family="inversegaussian").fit()
    # A row's deviance (y − μ)² / yμ² tends to 1 / y, so a group's rises by its rows over its mean.
    assert fit.tests()["lr"]["Intercept"] == approx(3 / (7 / 3) / fit.scale, rel=2e-3)


def test_a_profile_limit_that_fails_says_so(monkeypatch):
    fit = hm.GLM("low ~ smoke", hm.datasets.load("birthwt"), family="binomial").fit()
    monkeypatch.setattr(
        fit._labelled.fit.likelihood, "maximise", lambda L, values, near=None: failed_refit(len(L))
    )
    with pytest.warns(hm.ConvergenceWarning, match="limit of Intercept and smoke is NaN"):
        assert fit.conf_int(method="profile").isna().all(axis=None)
