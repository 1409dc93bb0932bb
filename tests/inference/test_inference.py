"""Tests, profiles and warnings, each against refits made by hand."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from scipy.stats import chi2
from simulated import survival_data

import hlikmodels as hm

pytestmark = pytest.mark.filterwarnings("ignore::hlikmodels.HlikWarning")
DATA = survival_data(160, variance=0.6, unit=30, seed=5)
CRITICAL = chi2.ppf(0.95, 1)


def cox(right, data=DATA, method=None, **options):
    return hm.CoxPH(f"Surv(time, status) ~ {right}", data, **options).fit(method)


@pytest.mark.parametrize(("random", "method"), [("", None), (" + (1|g)", "ML")])
def test_type_2_and_3_tests_are_differences_of_nested_fits(random, method):
    def llf(right):
        return cox(right + random, method=method).llf

    full = cox("x0 * factor(s) + x1" + random)
    second, third = full.tests(by="term"), full.tests(by="term", type=3)
    assert list(second["df"]) == [1, 2, 1, 2]
    additive = cox("x0 + factor(s) + x1" + random)
    expected = 2 * (llf("x0 + factor(s) + x1") - llf("x0 + x1"))
    assert second.loc["factor(s)", "lr"] == approx(expected, abs=1e-5)
    assert second["score"].iloc[1] == approx(additive.tests(by="term")["score"].iloc[1], abs=1e-3)
    expected = 2 * (llf("x0 * factor(s) + x1") - llf("x0 + x0:factor(s) + x1"))
    assert third.loc["factor(s)", "lr"] == approx(expected, abs=1e-5)
    assert_allclose(second.iloc[2:], third.iloc[2:])


@pytest.mark.parametrize(("random", "method"), [("", None), (" + (1|g)", "ML")])
def test_profile_limits_are_where_an_offset_refit_falls_by_the_quantile(random, method):
    top = cox("x0 + x1" + random, method=method).llf
    for limit in cox("x0 + x1" + random).conf_int(method="profile").loc["x1"]:
        held = cox(f"x0 + offset({limit!r} * x1)" + random, method=method)
        assert 2 * (top - held.llf) == approx(CRITICAL, abs=1e-4)


def test_hypotheses_from_text():
    result = cox("x0 + x1 + s")
    L, values = np.array([[1, -2, 0], [0, 0, 1.0]]), np.array([0, 0.1])
    gaps, covariance = L @ result.params - values, L @ result.cov_params().to_numpy() @ L.T
    text = "x0 = 2 * x1, s = 0.1"
    assert_allclose(result.t_test(text).tvalue, gaps / np.sqrt(covariance.diagonal()))
    assert result.wald_test(text).statistic == approx(gaps @ np.linalg.solve(covariance, gaps))
    assert result.wald_test(text + ", 2 * s = 0.2").df == 2
    held = cox("I(2 * x0 + x1) + offset(0.1 * s)")
    assert result.tests(text)["lr"].item() == approx(2 * (result.llf - held.llf))
    for bad in ("x9 = 0", "x0 = 0, x0 = 1", "x0 * x1 = 0"):
        with pytest.raises(ValueError, match="hypothesis"):
            result.wald_test(bad)


def test_anova_uses_maximum_likelihood_whatever_the_method():
    table = hm.anova(cox("x0 + x1 + (1|g)"), cox("x0"), cox("x0 + (1|g)"))
    llf = [
        cox("x0").llf,
        cox("x0 + (1|g)", method="ML").llf,
        cox("x0 + x1 + (1|g)", method="ML").llf,
    ]
    assert_allclose(table["lr"].iloc[1:], 2 * np.diff(llf), atol=1e-5)
    assert_allclose(table["lr_p"].iloc[1:], chi2.sf(2 * np.diff(llf), 1), rtol=1e-4)


@pytest.mark.parametrize(
    ("other", "words"),
    [
        (lambda: cox("x0 + x1", DATA[1:]), "different rows"),
        (lambda: cox("x1 + s"), "not a special case"),
        (lambda: cox("x0 + x1", ties="breslow"), "ties"),
        (lambda: cox("x0 + x1 + strata(s)"), "strata"),
    ],
)
def test_anova_refuses_fits_that_are_not_nested(other, words):
    with pytest.raises(ValueError, match=words):
        hm.anova(cox("x0"), other())


@pytest.mark.parametrize("ties", ["efron", "breslow", "exact", "marginal"])
@pytest.mark.parametrize("random", ["", " + (1|h)"])
def test_other_coefficients_keep_their_limiting_values(ties, random):
    data = DATA[:70].assign(status=DATA.status * (DATA.x1 == 0))
    result, rest = (
        cox("x0 + x1" + random, data, ties=ties),
        cox("x0" + random, data[data.x1 == 0], ties=ties),
    )
    assert result.converged and list(result.separation) == [0, -1]
    assert result.params["x1"] == -np.inf and result.tvalues["x1"] == 0
    assert result.params["x0"] == approx(rest.params["x0"], abs=1e-5)
    assert result.bse["x0"] == approx(rest.bse["x0"], abs=1e-5)
    assert_allclose(result.tests().loc["x0"], rest.tests().loc["x0"], atol=1e-3)
    assert result.pvalues["x1"] == approx(result.tests().loc["x1", "lr_p"])
    assert (result.predict(kind="risk")[data.x1 == 1] == 0).all()


def test_separation_by_a_combination_of_columns():
    data = DATA.assign(a=DATA.x0, b=DATA.x0 - 1.0 * ((DATA.status == 0) & (DATA.s == 0)))
    result = cox("a + b + x1", data)
    assert list(result.separation) == [-1, 1, 0]
    assert np.isfinite(result.t_test("a + b = 0").sd).all()
    assert result.t_test("a - b = 0").effect.item() == -np.inf


def test_a_reference_level_without_events_sends_every_contrast_to_infinity():
    data = DATA.assign(status=DATA.status * (DATA.s > 0))
    with pytest.warns(
        hm.SeparationWarning, match=r"0 events among \d+ rows with the reference level 0"
    ):
        result = cox("factor(s) + x0", data)
    assert list(result.separation) == [1, 1, 0]
    difference = result.t_test("factor(s)[T.2] - factor(s)[T.1] = 0").effect.item()
    assert difference == approx(cox("factor(s) + x0", data[data.s > 0]).params.iloc[0])


def test_noise_under_complete_separation_is_undetermined():
    data = survival_data(300, unit=0).assign(leak=lambda d: -d.time)
    result = cox("leak + x1", data)
    assert result.separation["leak"] == 1 and np.isnan(result.separation["x1"])
    assert result.llf == approx(0, abs=1e-9)
    (lower, upper), noise = result.conf_int().to_numpy()
    assert upper == np.inf and list(noise) == [-np.inf, np.inf]
    assert -2 * cox(f"x1 + offset({float(lower)!r} * leak)", data).llf == approx(CRITICAL, abs=1e-4)
    assert "undetermined" in result.summary().as_text()


def test_complete_separation_leaves_no_variance_to_estimate():
    data = DATA.assign(b=DATA.x0 > 0)
    result = hm.HGLM("b ~ x0 + (x1|g)", data, family="binomial").fit("ML")
    assert result.converged and result.separation["x0"] == 1
    assert not result.variance_components["estimate"].any()


def test_a_large_finite_estimate_is_not_called_separation():
    data = survival_data(60, unit=0).sort_values("time").assign(status=1, x0=-np.arange(60.0))
    data.iloc[[30, 31], 0] = data.iloc[[31, 30], 0]
    result = cox("x0", data)
    assert result.converged and result.separation.item() == 0 and result.params.item() > 3


@pytest.mark.parametrize("right", ["x0 + x1", "x0 + x1 + (1|g)"])
def test_error_slopes_by_differences(right):
    fit = cox(right)._labelled.fit
    regression = fit.working.regression
    X, eta = regression.X, regression.predictor(fit.working.x)
    if fit.is_mixed:
        mode = fit.mixed.laplace.mode
        X, eta = np.hstack([X, mode.scaled_Z.dense]), mode.eta
    prior = np.diag(np.arange(X.shape[1]) >= 2)

    def covariance(eta):
        return np.linalg.inv(regression.response.derivatives([eta]).information(X) + prior)

    for j in range(2):
        move = 1e-4 * X @ covariance(eta)[j] / covariance(eta)[j, j]
        above, below = (covariance(eta + side * move)[j, j] ** 0.5 for side in (1, -1))
        assert fit.likelihood.se_derivative(j) == approx((above - below) / 2e-4, abs=1e-5)
        assert (
            abs(fit.likelihood.se_derivative(j))
            <= np.resize(fit.likelihood.se_derivative_bounds(), j + 1)[j]
        )


def test_hauck_donner_switches_the_defaults_to_the_likelihood():
    time = np.r_[1:41, 41:81]
    time[[39, 40]] = time[[40, 39]]
    data = pd.DataFrame({"time": time, "status": 1, "x": np.repeat([1, 0], 40)})
    with pytest.warns(hm.HauckDonnerWarning, match="40 events among 40 rows with x = 1"):
        result = cox("x", data)
    assert result.hauck_donner.item() and result.separation.item() == 0
    assert result.pvalues.item() == approx(result.tests()["lr_p"].item())
    assert_allclose(result.conf_int(), result.conf_int(method="profile"))


@pytest.mark.parametrize(("events", "words"), [(20, None), (19, "Few events"), (9, "Far too few")])
def test_events_per_coefficient(events, words):
    data = DATA.assign(status=DATA.status * (DATA.status.cumsum() <= events))
    with warnings.catch_warnings(record=True, action="always") as caught:
        cox("x0 + x1", data)
    found = [w for w in caught if w.category is hm.FewEventsWarning]
    assert [str(w.message)[: len(words)] for w in found] == [words] * bool(words)
    assert all(w.filename == __file__ for w in found)
