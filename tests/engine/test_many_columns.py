"""The shortcuts of wide models (sparse products, refits in batches) change no result."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from simulated import right_side, survival_data

import hlikmodels as hm
from hlikmodels import _arrays
from hlikmodels.engine.likelihood import Likelihood
from hlikmodels.engine.mixed import solving
from hlikmodels.engine.regression_likelihood import RegressionLikelihood
from hlikmodels.inference.hypotheses import Hypothesis

pytestmark = pytest.mark.filterwarnings("ignore::hlikmodels.HlikWarning")

RNG = np.random.default_rng(5)
DATA = survival_data(1500, 42, clusters=60, variance=0.4, unit=20, seed=8)
DATA = DATA.assign(
    f=RNG.integers(0, 45, 1500),
    cause=DATA.status * RNG.integers(1, 3, 1500),
    y=np.log(DATA.time),
    count=RNG.negative_binomial(2, 0.4, 1500),
    shift=RNG.normal(0, 0.2, 1500),
)
FACTOR, COVARIATES = "x0 + x1 + factor(f) + offset(shift)", right_side(42)
MODELS = {
    "cox": (hm.CoxPH, "Surv(start, time, status)", " + strata(s)", {}),
    "marginal ties": (hm.CoxPH, "Surv(time, status)", "", {"ties": "marginal"}),
    "sandwich": (hm.CoxPH, "Surv(time, status)", " + cluster(g)", {}),
    "frailty": (hm.CoxPH, "Surv(time, status)", " + (1|g)", {}),
    "gamma frailty": (hm.CoxPH, "Surv(time, status)", " + (1|g)", {"frailty": "gamma"}),
    "cause-specific": (hm.CompetingRisks, "Surv(time, cause)", "", {}),
    "fine-gray": (hm.CompetingRisks, "Surv(time, cause)", "", {"hazard": "subdistribution"}),
    "weibull": (hm.SurvReg, "Surv(time, status)", "", {}),
    "probit": (hm.GLM, "status", "", {"family": "binomial", "link": "probit"}),
    "gamma": (hm.GLM, "time", "", {"family": "gamma", "link": "log"}),
    "negative binomial": (hm.GLM, "count", "", {"family": "negativebinomial"}),
    "logistic mixed": (hm.HGLM, "status", " + (1|g)", {"family": "binomial"}),
    "linear mixed": (hm.HGLM, "y", " + (1|g)", {}),
}
CASES = [(name, FACTOR) for name in MODELS] + [("cox", COVARIATES), ("weibull", COVARIATES)]


def fit(name, right, data=DATA):
    kind, outcome, more, options = MODELS[name]
    return kind(f"{outcome} ~ {right}{more}", data, **options).fit()


def without_shortcuts(monkeypatch):
    monkeypatch.setattr(_arrays, "_SPARSE_FROM", np.inf)
    monkeypatch.setattr(RegressionLikelihood, "maximise_each", Likelihood.maximise_each)
    monkeypatch.setattr(solving, "_LOUIS_FROM", np.inf)


def some_tests(results, columns):
    zeros = (Hypothesis.zero(results._labelled.fit, [j]) for j in columns)
    return [
        (test_statistics.wald, test_statistics.lr, test_statistics.score)
        for test_statistics in map(results._labelled.inference.tester.test, zeros)
    ]


@pytest.mark.parametrize(("name", "right"), CASES)
def test_estimates_and_tests_are_those_of_the_plain_way(name, right, monkeypatch):
    quick, columns = fit(name, right), [1, 2, 9, 30, 41]
    batch = list(
        quick._labelled.fit.likelihood.maximise_each(
            np.eye(len(quick.params))[columns], np.zeros(5)
        )
    )
    assert sum(refit is not None for refit in batch) >= 3
    tests = quick.tests().iloc[columns][["wald", "lr", "score"]]
    without_shortcuts(monkeypatch)
    plain = fit(name, right)
    assert_allclose(quick.params, plain.params, atol=1e-6)
    assert_allclose(quick.bse, plain.bse, rtol=2e-5)
    assert quick.hauck_donner.equals(plain.hauck_donner)
    assert_allclose(tests, some_tests(plain, columns), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", ["cox", "gamma", "linear mixed"])
def test_intervals_in_batches_are_the_profiles_own(name):
    results = fit(name, FACTOR)
    limits = results.conf_int(method="profile")
    for label in results.params.index[[1, 20]]:
        assert_allclose(limits.loc[label], results.profile(label).conf_int(), atol=1e-5)


def test_batches_go_on_beside_infinite_estimates(monkeypatch):
    data = DATA.assign(status=DATA.status * (DATA.f != 7))
    quick = fit("cox", FACTOR, data)
    assert np.isinf(quick.params).sum() == 1
    tests = quick.tests()[["wald", "lr", "score"]]
    without_shortcuts(monkeypatch)
    assert_allclose(tests[:10], some_tests(fit("cox", FACTOR, data), range(10)), 1e-4, 1e-5)


@pytest.mark.parametrize("name", ["cox", "frailty", "gamma frailty", "logistic mixed", "weibull"])
@pytest.mark.parametrize("right", [FACTOR, "x0 + x1"])
def test_the_bounds_on_the_slopes_of_errors_hold(name, right):
    found = fit(name, right, DATA[:400])._labelled.fit
    slopes = [found.likelihood.se_derivative(j) for j in range(len(found.coefficients))]
    assert (np.abs(slopes) <= found.likelihood.se_derivative_bounds()).all()


@pytest.mark.parametrize("n", [1, 63, 64, 200_001])
def test_column_ranges_cover_every_block_and_the_remainder(n):
    X = np.random.default_rng(n).normal(size=(n, 7))
    low, high = _arrays.column_ranges(X)
    np.testing.assert_array_equal(low, X.min(axis=0))
    np.testing.assert_array_equal(high, X.max(axis=0))
