"""GLMs against derivations by hand, and properties that every fit must have."""

import pickle

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import optimize, stats
from simulated import grouped_data

import hlikmodels as hm

pytestmark = pytest.mark.filterwarnings("ignore::hlikmodels.HlikWarning")

FAMILIES = ["gaussian", "binomial", "poisson", "negativebinomial", "gamma", "quasipoisson"]
CELLS = pd.DataFrame({"y": [0, 0, 0, 2, 5, 3, 1, 0, 2], "cell": list("bbbaaaccc")})


def simulate(family, n=120):
    rng = np.random.default_rng(1)
    x, z = rng.normal(size=(2, n))
    y = np.exp(0.5 + 0.2 * x) * rng.gamma(3, 1 / 3, n)
    if family not in ("gaussian", "gamma"):
        y = 1 * (y > 1.5) if family == "binomial" else rng.poisson(2 * y)
    return pd.DataFrame({"y": y, "x": x, "z": z, "w": rng.integers(0, 3, n)})


@pytest.mark.parametrize("family", FAMILIES)
def test_row_order_and_units_do_not_matter(family):
    data = simulate(family)
    moved = data.sample(frac=1, random_state=0).assign(x=lambda d: 1e6 * d.x + 5e7)
    fit, other = (hm.GLM("y ~ x + z", d, family=family).fit() for d in (data, moved))
    assert other.tests().iloc[1:].to_numpy() == approx(fit.tests().iloc[1:].to_numpy(), rel=1e-5)
    found = other.predict(se=True).sort_index()
    assert found.to_numpy() == approx(fit.predict(data, se=True).to_numpy(), rel=1e-6)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_weight_of_zero_drops_the_row(family):
    data = simulate(family)
    fit, other = (
        hm.GLM("y ~ x", d, family=family, weights="w").fit() for d in (data, data[data.w > 0])
    )
    for name in ("params", "pvalues", "deviance", "null_deviance", "bic", "scale"):
        assert np.asarray(getattr(fit, name)) == approx(
            np.asarray(getattr(other, name)), nan_ok=True
        )


@pytest.mark.parametrize("family", ["binomial", "poisson", "negativebinomial"])
def test_whole_weights_repeat_rows(family):
    data = simulate(family)
    fit = hm.GLM("y ~ x", data, family=family, weights="w").fit()
    repeated = hm.GLM("y ~ x", data.loc[data.index.repeat(data.w)], family=family).fit()
    assert [fit.llf, *fit.bse] == approx([repeated.llf, *repeated.bse])


@pytest.mark.parametrize("family", ["gaussian", "gamma", "inversegaussian"])
@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_the_outcomes_units_do_not_change_tests(family, unit):
    data = simulate("gamma")
    fit, other = (
        hm.GLM("y ~ x + z", d, family=family).fit() for d in (data, data.assign(y=unit * data.y))
    )
    expected = fit.tests(by="term").to_numpy()
    assert other.tests(by="term").to_numpy() == approx(expected, rel=1e-5)


@pytest.mark.parametrize("family", FAMILIES)
def test_results_survive_pickling_and_print_in_every_style(family):
    fit = pickle.loads(pickle.dumps(hm.GLM("y ~ x", simulate(family), family=family).fit()))
    assert ("Log-likelihood" in str(fit.summary())) != family.startswith("quasi")
    assert "Residual deviance" in str(fit.summary(style="r"))
    assert "We modelled" in fit.report()


def test_two_gaussian_groups_give_students_test_and_prediction_interval():
    a, b = np.array([3.1, 4.5, 2.2, 5.0]), np.array([5.5, 7.1, 4.9])
    fit = hm.GLM("y ~ x", pd.DataFrame({"y": [*a, *b], "x": [0] * 4 + [1] * 3})).fit()
    student = stats.ttest_ind(b, a)
    assert list(fit.tests().loc["x", ["wald_p", "lr_p", "score_p"]]) == approx([student.pvalue] * 3)
    assert list(fit.conf_int().loc["x"]) == approx(list(student.confidence_interval()))
    reach = stats.t.ppf(0.95, 5) * np.sqrt((4 * a.var() + 3 * b.var()) / 5 * (1 + 1 / 3))
    found = fit.predict(pd.DataFrame({"x": [1, None]}), interval="prediction", alpha=0.1)
    assert list(found.iloc[0, 2:]) == approx([b.mean() - reach, b.mean() + reach])
    assert found.iloc[1].isna().all()


@pytest.mark.parametrize("family", ["gaussian", "gamma", "quasipoisson", "negativebinomial"])
def test_anova_agrees_with_the_test_of_the_larger_fit(family):
    small, large = (
        hm.GLM(f, simulate(family), family=family).fit() for f in ("y ~ z", "y ~ z + x")
    )
    found, expected = hm.anova(small, large).iloc[1], large.tests().loc["x"]
    assert list(found[["lr", "lr_p"]]) == approx(list(expected[["lr", "lr_p"]]), rel=1e-5)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog", "cauchit"])
def test_separation_by_a_combination_of_columns(link):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(80, 2)), columns=["a", "b"])
    data["y"] = data.a > data.b
    assert not hm.GLM("y ~ a", data, family="binomial", link=link).fit().separation.any()
    with pytest.warns(hm.SeparationWarning, match="firth=True"):
        fit = hm.GLM("y ~ a + b", data, family="binomial", link=link).fit()
    assert list(fit.separation[["a", "b"]]) == [1, -1]
    assert fit.converged
    assert fit.deviance == approx(0, abs=1e-12)


@pytest.mark.parametrize("family", ["poisson", "quasipoisson", "negativebinomial"])
def test_a_cell_without_counts(family):
    with pytest.warns(hm.SeparationWarning, match="0 events among 3 rows with cell = b"):
        fit = hm.GLM("y ~ cell", CELLS, family=family).fit()
    assert list(fit.params) == approx([np.log(10 / 3), -np.inf, np.log(3 / 10)])
    assert list(fit.fittedvalues) == approx(np.repeat([0, 10 / 3, 1], 3))
    assert fit.residuals("pearson").abs().sum() < np.inf
    lower, upper = fit.conf_int().iloc[1]
    assert lower == -np.inf
    assert -3 < upper < 0
    assert list(fit.predict(se=True).iloc[0]) == [0, np.inf, 0, np.inf]


def test_a_gaussian_cell_of_zeros_is_separated_under_the_log_link():
    fit, linear = (hm.GLM("y ~ cell", CELLS, link=link).fit() for link in ("log", "identity"))
    assert list(fit.separation) == [0, -1, 0]
    assert [fit.llf, fit.scale] == approx([linear.llf, linear.scale])
    assert fit.tests()["lr"].iloc[1] == approx(linear.tests()["lr"].iloc[1])


@pytest.mark.parametrize(
    "formula, family", [("I(2 * x + 1) ~ x + z", "gaussian"), ("I(x > 0) ~ x", "quasibinomial")]
)
def test_an_exact_fit_has_no_tests(formula, family):
    with pytest.warns(hm.DataWarning, match="exactly"):
        fit = hm.GLM(formula, simulate("gaussian"), family=family).fit()
    assert fit.pvalues.isna().all()
    assert "exactly" in str(fit.summary())


@pytest.mark.parametrize("firth", [-1, 0.5, "no"])
def test_firth_is_not_taken_as_the_weight_of_the_penalty(firth):
    with pytest.raises(ValueError, match="must be True or False"):
        hm.GLM("y ~ 0 + cell", CELLS, family="poisson").fit(firth=firth)


def test_firth_adds_a_half_to_each_poisson_cell():
    fit = hm.GLM("y ~ 0 + cell", CELLS, family="poisson").fit(firth=True)
    assert np.exp(fit.params.to_numpy()) == approx(np.array([10.5, 0.5, 3.5]) / 3)


@pytest.mark.parametrize(
    "link, law", [("probit", stats.norm), ("cloglog", stats.gumbel_l), ("cauchit", stats.cauchy)]
)
def test_firth_maximises_the_penalised_likelihood(link, law):
    data = pd.DataFrame({"x": np.arange(8.0) - 3, "y": [0] * 4 + [1] * 4})
    X = np.column_stack([np.ones(8), data.x])

    def loss(beta):
        eta = X @ beta
        weights = np.exp(2 * law.logpdf(eta) - law.logcdf(eta) - law.logsf(eta))
        loglike = np.where(data.y, law.logcdf(eta), law.logsf(eta)).sum()
        return -loglike - np.linalg.slogdet(X.T * weights @ X)[1] / 2

    best = optimize.minimize(loss, [0, 0.5], method="Nelder-Mead", tol=1e-9)
    fit = hm.GLM("y ~ x", data, family="binomial", link=link).fit(firth=True)
    assert fit.params.to_numpy() == approx(best.x, rel=1e-5)


def test_counts_without_extra_variation_give_the_poisson_fit():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"y": rng.binomial(6, 0.5, 200), "x": rng.normal(size=200)})
    fit, poisson = (hm.GLM("y ~ x", data, family=f).fit() for f in ("negativebinomial", "poisson"))
    assert fit.converged
    assert fit.theta == np.inf
    assert [fit.llf, fit.deviance, *fit.bse] == approx(
        [poisson.llf, poisson.deviance, *poisson.bse]
    )
    assert "theta is infinite" in str(fit.summary())


def test_theta_leaves_its_boundary_when_a_refit_needs_it_to():
    data = pd.DataFrame({"y": [2, 3, 2, 3, 20, 21, 19, 20], "x": [0] * 4 + [1] * 4})
    null, fit = (hm.GLM(f, data, family="negativebinomial").fit() for f in ("y ~ 1", "y ~ x"))
    assert (null.theta < 5, fit.theta) == (True, np.inf)
    assert fit.tests().loc["x", "lr"] == approx(2 * (fit.llf - null.llf))


def test_starting_values_respect_offsets_and_a_missing_intercept():
    data = pd.DataFrame({"y": [1, 0, 1, 0, 0, 1], "base": [0.9, 0.6, 0.3, 0.1, 0.5, 0.2]})
    fit = hm.GLM("y ~ offset(base)", data, family="binomial", link="identity").fit()
    risk = fit.fittedvalues
    assert fit.converged
    assert np.sum((data.y - risk) / (risk * (1 - risk))) == approx(0, abs=1e-6)
    with pytest.raises(ValueError, match="no coefficients give every row a mean"):
        hm.GLM("y ~ 0 + I(base - 0.4)", data, family="poisson", link="identity").fit()


def test_a_risk_of_1_is_a_boundary_fit():
    data = pd.DataFrame({"y": [0, 1, 0, 0, 1, 1, 1, 1], "x": np.repeat([0, 1], 4)})
    with pytest.warns(hm.DataWarning, match="4 rows on the edge"):
        fit = hm.GLM("y ~ x", data, family="binomial", link="log").fit()
    assert fit.converged
    assert np.exp(fit.params).to_list() == approx([1 / 4, 4])
    ratio = 2 * (np.log(1 / 4 * (3 / 4) ** 3) - np.log((5 / 8) ** 5 * (3 / 8) ** 3))
    assert fit.tests().loc["x", "lr"] == approx(ratio)
    assert fit.pvalues["x"] == approx(fit.tests().loc["x", "lr_p"], rel=1e-9)
    # At the upper limit r the risks are 1/r and 1.
    r = np.exp(fit.conf_int().loc["x", "upper"])
    assert 2 * (fit.llf - np.log((1 - 1 / r) ** 3 / r)) == approx(3.841459, rel=1e-4)


def test_a_rate_of_0_is_a_boundary_fit():
    data = pd.DataFrame({"y": [0, 0, 1, 2, 6, 9], "x": np.arange(6) - 2.0})
    with pytest.warns(hm.DataWarning, match="1 row on the edge"):
        fit = hm.GLM("y ~ x", data, family="poisson", link="identity").fit()
    # With a mean of b (x + 2), the slope is the total count over the total of x + 2.
    assert fit.params.to_list() == approx([2 * 18 / 15, 18 / 15])
    assert fit.tests().loc["Intercept", "lr"] == np.inf


def test_an_interval_stops_at_the_edge_of_the_range():
    fit = hm.GLM("y ~ x", simulate("gamma", 15), family="gamma").fit()
    edge = -fit.params["Intercept"] / fit.params["x"]
    found = fit.predict(pd.DataFrame({"x": [0.9 * edge]}), se=True).iloc[0]
    assert 0 < found["lower"] < found["estimate"] < found["upper"] == np.inf


def test_dfbeta_is_the_change_on_leaving_a_row_out():
    data = grouped_data(400, levels=12).assign(w=lambda d: 1 + d.h)
    models = {
        1e-9: lambda d: hm.GLM("y ~ x0 + I(x1 + 1e6)", d, weights="w"),  # one step is exact
        0.02: lambda d: hm.GLM("b ~ x0 + x1", d, family="binomial"),
        0.1: lambda d: hm.HGLM("y ~ x0 + x1 + (1|g)", d),  # its variances move too
    }
    for tolerance, model in models.items():
        fit = model(data).fit()
        changes = np.array([fit.params - model(data.drop(i)).fit().params for i in range(6)])
        found = fit.residuals("dfbeta")[:6]
        assert (np.abs(found - changes).max() < tolerance * np.abs(changes).max(axis=0)).all()
        assert (fit.residuals("dfbetas")[:6] * fit.bse).to_numpy() == approx(found.to_numpy())
