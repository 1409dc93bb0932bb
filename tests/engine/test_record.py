"""The fitted record, its likelihood in all the parameters, and warm starts."""

import pickle
from dataclasses import FrozenInstanceError, replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from scipy import optimize, stats

import hlikmodels as hm
from hlikmodels.engine.estimate import estimate
from hlikmodels.engine.fit import Fit, Parameters
from hlikmodels.engine.predictor import Predictor
from hlikmodels.engine.spec import Options

rng = np.random.default_rng(16)
N = 160
DATA = pd.DataFrame({"x": rng.normal(size=N), "z": np.arange(N) % 2, "g": np.arange(N) // 8})
ETA = 0.4 * DATA.x + rng.normal(0, 0.7, 20)[DATA.g]
DATA["y"] = ETA + rng.normal(size=N) * (1 + 0.4 * DATA.z)
DATA["count"] = rng.poisson(np.exp(1 + ETA) * rng.gamma(3, 1 / 3, N))
DATA["time"] = np.exp(ETA) * rng.weibull(1.4, N)
DATA["status"] = rng.random(N) < 0.8
DATA["far"] = 2000 + DATA.x / 100
SURV = "Surv(time, status) ~ x"


def held(fit, name, value, likelihood=None):
    """Maximise with the last parameter of a block at `value`."""
    L = np.eye(1, len(fit.parameters.estimates), fit.parameters.blocks[name].stop - 1)
    return (likelihood or fit.likelihood).maximise(L, np.array([value]))


def fitted(model, *options, start=None):
    return estimate(model.spec(*options), start)


NESTED = {
    "weibull": ("scale", hm.SurvReg, SURV, {}, {"dist": "exponential"}, None),
    "mixed weibull": (
        "scale",
        hm.SurvReg,
        f"{SURV} + (1|g)",
        {},
        {"dist": "exponential"},
        "ML",
    ),
    "dispersion": ("dispersion", hm.HGLM, "y ~ x + (1|g)", {"dispersion": "~ z"}, {}, "ML"),
}


@pytest.mark.parametrize("name", NESTED)
def test_holding_a_further_parameter_gives_the_smaller_model(name):
    block, kind, formula, large, small, method = NESTED[name]
    fit = fitted(kind(formula, DATA, **large), method)
    refit = held(fit, block, 0.0)
    assert refit.loglike == approx(kind(formula, DATA, **small).fit(method=method).llf, abs=1e-5)
    above, below = (held(fit, block, step).loglike for step in (1e-2, -1e-2))
    assert refit.slope[0] == approx((above - below) / 2e-2, rel=2e-3)
    # With the others at their maximum, the score statistic is the profile's own.
    curvature = (2 * refit.loglike - above - below) / 1e-4
    score = refit.score(np.empty((0, len(fit.parameters.estimates))))
    assert score == approx(refit.slope[0] ** 2 / curvature, rel=0.02)


def test_the_restricted_likelihood_compares_dispersions():
    large, small = (hm.HGLM("y ~ x + (1|g)", DATA, dispersion=text) for text in ("~ z", "~ 1"))
    fit = fitted(large)
    refit = held(fit, "dispersion", 0.0, fit.dispersion_likelihood)
    assert refit.loglike == approx(small.fit().llf, abs=1e-6)
    assert fit.dispersion_likelihood.maximum[1] == approx(fit.loglike, abs=1e-6)
    with pytest.raises(ValueError, match="restricted likelihood cannot"):
        held(fit, "coefficients", 0.0, fit.dispersion_likelihood)
    with pytest.raises(ValueError, match="variance component"):
        held(fit, "variances", 1.0)


def test_a_dispersion_is_held_in_the_users_units():
    fit = fitted(hm.GLM("I(100 * y) ~ x", DATA)).ml_fit
    residuals = 100 * DATA.y - np.polyval(fit.coefficients[::-1], DATA.x)
    refit = held(fit, "dispersion", np.log(2e4))
    assert refit.loglike == approx(stats.norm.logpdf(residuals, scale=2e4**0.5).sum())


def test_a_negative_binomial_is_parameterised_by_its_log_dispersion():
    fit = fitted(hm.GLM("count ~ x", DATA, family="negativebinomial"))

    def loglike(beta, log_alpha):
        theta, mean = np.exp(-log_alpha), np.exp(beta[0] + beta[1] * DATA.x)
        return stats.nbinom.logpmf(DATA["count"], theta, theta / (theta + mean)).sum()

    def profile(value):
        return -optimize.minimize(lambda b: -loglike(b, value), fit.coefficients, tol=1e-9).fun

    estimate = fit.parameters.estimates[-1]
    assert loglike(fit.coefficients, estimate) == approx(fit.loglike)
    refit = held(fit, "dispersion", estimate + 0.5)
    assert refit.loglike == approx(profile(estimate + 0.5))
    slope = (profile(estimate + 0.501) - profile(estimate + 0.499)) / 0.002
    assert refit.slope[0] == approx(slope, rel=1e-4)

    def error(value):
        around = [profile(value + step) for step in (-0.01, 0, 0.01)]
        return (-np.diff(around, 2)[0] / 1e-4) ** -0.5

    assert fit.parameters.covariance[-1, -1] ** 0.5 == approx(error(estimate), rel=1e-3)
    change = (error(estimate + 0.05) - error(estimate - 0.05)) / 0.1
    assert fit.likelihood.se_derivative(2) == approx(change, rel=0.05)


def test_the_covariance_of_all_the_parameters_is_the_inverse_hessian():
    fit = fitted(hm.SurvReg(f"{SURV} + (1|g)", DATA, dist="lognormal"), "ML")
    x, likelihood = fit.mixed.x, fit.likelihood
    steps = 1e-3 * np.eye(len(x))

    def value(move):
        return likelihood.at((x + move, fit.mixed.solution.point.v)).value

    hessian = [
        [(value(a + b) - value(a - b) - value(b - a) + value(-a - b)) / 4e-6 for b in steps]
        for a in steps
    ]
    assert list(fit.parameters.blocks) == ["coefficients", "scale", "variances"]
    assert_allclose(fit.parameters.covariance, -np.linalg.inv(hessian), rtol=0.01, atol=1e-6)
    root = fit.parameters.root
    assert_allclose(root @ root.T, fit.parameters.covariance[:3, :3], atol=1e-12)


@pytest.mark.parametrize(("method", "ddof"), [("ML", 0), ("REML", 1), ("EQL", 1)])
def test_variances_by_group_need_no_random_term(method, ddof):
    spec = hm.GLM("y ~ z", DATA).spec()
    regression = spec.regression.replacing(dispersion=Predictor(np.eye(2)[DATA.z]))
    fit = estimate(spec.but(regression=regression, options=Options(method)))
    variances = DATA.groupby("z").y.var(ddof=ddof)
    span = fit.parameters.blocks["dispersion"]
    assert_allclose(np.exp(fit.parameters.estimates[span]), variances, rtol=1e-5)
    assert fit.covariance[1, 1] == approx(variances.sum() / 80, rel=1e-5)
    assert_allclose(fit.parameters.covariance.diagonal()[span], 2 / (80 - ddof), rtol=1e-3)


WARM = {
    "cox": hm.CoxPH(SURV, DATA),
    "cox far from 0": hm.CoxPH("Surv(time, status) ~ far + z", DATA),
    "weibull": hm.SurvReg(SURV, DATA),
    "counts far from 0": hm.GLM("count ~ far", DATA, family="negativebinomial"),
    "slopes": hm.HGLM("y ~ x + (z||g)", DATA.assign(y=DATA.y + DATA.z * (DATA.g % 3))),
    "dispersion": hm.HGLM("y ~ far + (1|g)", DATA, dispersion="~ z"),
    "frailty": hm.CoxPH(f"{SURV} + (1|g)", DATA),
}


def without_rows(fit):
    return Fit(
        coefficients=fit.coefficients,
        covariance=fit.covariance,
        loglike=fit.loglike,
        parameter_count=fit.parameter_count,
        convergence=fit.convergence,
        parameters=Parameters(fit.parameters.estimates, fit.parameters.blocks, np.nan),
    )


@pytest.mark.parametrize("name", WARM)
def test_a_warm_start_reaches_the_same_fit_sooner(name):
    fit = fitted(WARM[name])
    spec = fit.spec.take(np.flatnonzero(np.arange(N) % 23))
    start = pickle.loads(pickle.dumps(fit.start))
    cold, warm = estimate(spec), estimate(spec, start)
    rough = estimate(spec, replace(start, tolerance=1e-6))
    errors = np.sqrt(cold.parameters.covariance.diagonal())
    assert_allclose(warm.parameters.estimates / errors, cold.parameters.estimates / errors, 0, 1e-4)
    assert_allclose(
        rough.parameters.estimates / errors, cold.parameters.estimates / errors, 0, 1e-3
    )
    assert_allclose(warm.covariance, cold.covariance, rtol=1e-4)
    assert warm.loglike == approx(cold.loglike)
    assert rough.convergence.iterations < cold.convergence.iterations


@pytest.mark.parametrize("name", ["cox", "weibull", "slopes", "frailty"])
def test_a_record_without_rows_starts_at_the_solution(name):
    fit = fitted(WARM[name])
    again = estimate(fit.spec, without_rows(fit).start)
    assert again.convergence.iterations == 0
    assert_allclose(again.parameters.estimates, fit.parameters.estimates, atol=1e-6)


def test_a_warm_start_hides_neither_separation_nor_aliasing():
    data = DATA.assign(b=1 * (DATA.y > 0))
    fit = fitted(hm.GLM("b ~ x + z", data, family="binomial"))
    separated = estimate(fit.spec.take(np.flatnonzero(data.b >= data.z)), fit.start)
    assert list(separated.separation) == [0, 0, 1] and separated.start is None
    aliased = estimate(fit.spec.take(np.flatnonzero(data.z)), fit.start)
    assert list(aliased.aliased) == [False, False, True]


def test_a_record_is_frozen_and_refuses_what_it_lacks():
    record = without_rows(fitted(WARM["cox"]))
    assert not (record.has_likelihood or record.has_spec or record.is_mixed)
    for name, reason in [("likelihood", "refits"), ("working", "rows"), ("random", "random eff")]:
        with pytest.raises(ValueError, match=reason):
            getattr(record, name)
    with pytest.raises(FrozenInstanceError):
        record.loglike = 0.0


def test_a_double_model_reports_the_variances_at_which_it_ended():
    data = DATA.assign(positive=np.exp(ETA + (DATA.y - ETA) * (0.1 + DATA.g % 4 / 6)))
    model = hm.HGLM("positive ~ x + (1|g)", data, family="gamma", link="log", dispersion="~ (1|g)")
    fit = fitted(model, "ML")
    assert fit.random.components[0].estimates == approx(fit.random.thetas[0], rel=1e-12)
    assert list(fit.parameters.blocks)[-2:] == ["variances", "dispersion variances"]
