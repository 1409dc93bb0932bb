"""Factor models by rr(): against glmmTMB, factanal and their definition, and what they refuse."""

import json
import pickle
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from differences import jacobian
from factor_designs import AGAINST_R, answers, case_data, formula, lsat
from pytest import approx
from scipy.special import expit, roots_hermitenorm

import hlikmodels as hm
from hlikmodels.engine.mixed import methods, quadrature

R = json.loads((Path(__file__).parents[1] / "reference" / "factors.json").read_text())
OWN_VARIANCES = {"dispersion": "~ 0 + item"}


@cache
def lsat_fit():
    return hm.HGLM("y ~ 0 + item + rr(0 + item|person, d=1)", lsat(), family="binomial").fit()


@cache
def by_laplace(name):
    family, _, factors, more, dispersion = AGAINST_R[name]
    options = {} if dispersion == "~ 1" else {"dispersion": dispersion}
    return hm.HGLM(formula(factors, more), case_data(name), family=family, **options).fit("ML")


def matrix(fit, column="estimate"):
    return fit.loadings[column].unstack("factor").to_numpy()


def test_lsat_maximises_the_integral_over_the_trait():
    fit, y = lsat_fit(), lsat().y.to_numpy().reshape(-1, 5)
    nodes, weights = roots_hermitenorm(61)

    def loglike(x):
        p = expit(x[:5] + np.outer(nodes, x[5:]))
        given = np.exp(y @ np.log(p).T + (1 - y) @ np.log1p(-p).T)
        return np.log(given @ weights / weights.sum()).sum()

    x = np.r_[fit.params, fit.loadings["estimate"]]
    covariance = np.linalg.inv(-jacobian(lambda x: jacobian(loglike, x, 1e-3), x, 1e-3))
    assert fit.llf == approx(loglike(x), abs=1e-6)
    assert covariance @ jacobian(loglike, x) == approx(0, abs=1e-5)
    assert np.r_[fit.bse, fit.loadings["se"]] == approx(covariance.diagonal() ** 0.5, 1e-3)
    assert fit.loadings["upper"].to_numpy() == approx(x[5:] + 1.959964 * fit.loadings["se"].values)


def test_a_score_is_the_mode_and_its_error_allows_for_the_parameters():
    fit, y = lsat_fit(), lsat().y.to_numpy().reshape(-1, 5)
    scores, x = fit.factor_scores(), np.r_[fit.params, fit.loadings["estimate"]]

    def modes(x):
        u = np.zeros(len(y))
        for _ in range(8):
            p = expit(x[:5] + np.outer(u, x[5:]))
            curvature = 1 + (p * (1 - p)) @ x[5:] ** 2
            u = u + ((y - p) @ x[5:] - u) / curvature
        return u, curvature

    (u, curvature), slopes = modes(x), jacobian(lambda x: modes(x)[0], x)
    added = np.sum(slopes @ fit._labelled.fit.parameters.covariance * slopes, axis=1)
    assert scores["estimate"].to_numpy() == approx(u, abs=1e-5)
    assert scores["se"].to_numpy() == approx(np.sqrt(1 / curvature + added), 1e-4)


@pytest.mark.parametrize("name", AGAINST_R)
def test_laplaces_method_is_glmmtmbs(name):
    fit, wanted = by_laplace(name), R[name]
    theirs = np.reshape(wanted["loadings"], (-1, 6)).T
    assert fit.llf == approx(wanted["loglik"], abs=1e-5)
    assert fit.params.to_numpy() == approx(wanted["coef"], abs=2e-4)
    assert fit.bse.to_numpy() == approx(wanted["se"], 2e-3)
    assert matrix(fit) == approx(theirs * np.sign(theirs.sum(axis=0)), abs=5e-4)
    # A linear model takes the errors of its variances from the restricted likelihood's curvature.
    gap = 0.015 if fit.model.family == "gaussian" else 5e-3
    assert np.sort(fit.loadings["se"].dropna()) == approx(np.sort(wanted["errors"]), gap)
    effects = fit.random_effects().query("group == 'person' and level == 0")
    assert effects["estimate"].to_numpy() == approx(wanted["effects"], abs=5e-4)


def test_normal_items_with_their_own_variances_are_factanals():
    sds = case_data("uniquenesses").groupby("item").y.std(ddof=0).to_numpy()
    assert matrix(by_laplace("uniquenesses"))[:, 0] / sds == approx(R["factanal"]["loadings"], 1e-4)


@pytest.mark.parametrize(
    ("family", "people", "terms"),
    [
        ("binomial", 40, "rr(0 + item|person, d=2)"),
        ("gaussian", 30, "rr(0 + item|person, d=2)"),
        ("poisson", 30, "(0 + x|person) + rr(0 + item|person, d=1)"),
        ("ordinal", 45, "(1|school) + rr(0 + item|person, d=1)"),
        ("poisson", 45, "(1|rater) + rr(0 + item|person, d=2) + (1|school)"),
        ("poisson", 40, "(1|person) + rr(0 + item|rater, d=1)"),
        ("poisson", 12, "(1|rater) + rr(0 + item|person, d=1)"),
    ],
)
@pytest.mark.filterwarnings("ignore::hlikmodels.HlikWarning")
def test_every_solver_gives_every_methods_gradient(family, people, terms):
    data = answers(family, people, factors=2)
    fitted = hm.HGLM(f"y ~ x + {terms}", data, family=family).fit("ML")._labelled.fit.mixed
    model, rng = fitted.model, np.random.default_rng(0)
    x, direction = rng.uniform(0.2, 0.4, len(fitted.x)), rng.normal(size=len(fitted.x))
    x[: model.p] = fitted.x[: model.p]
    ways = [methods.LAPLACE, methods.RESTRICTED, methods.EP]
    for method in ways + [
        quadrature.adaptive(model, 3) for _ in range(quadrature.can_integrate(model))
    ]:

        def at(t, method=method):
            moved = x + t * direction
            return method.at(model, moved, method.at(model, moved, None))

        slope = (at(1e-5).value - at(-1e-5).value) / 2e-5
        assert at(0).gradient @ direction == approx(slope, 1e-4 if method is methods.EP else 1e-6)


def test_as_many_factors_as_columns_are_an_unstructured_term():
    sleep = hm.datasets.load("sleepstudy")
    plain, reduced = (
        hm.HGLM(f"Reaction ~ Days + {x}(Days|Subject)", sleep).fit() for x in ("us", "rr")
    )
    implied = matrix(reduced) @ matrix(reduced).T
    assert reduced.llf == approx(plain.llf, abs=1e-6)
    assert reduced.bse.to_numpy() == approx(plain.bse.to_numpy(), 1e-4)
    assert sorted(implied[np.triu_indices(2)]) == approx(
        sorted(plain.variance_components.estimate), 1e-3
    )


def test_the_order_of_rows_and_the_units_of_items_change_nothing():
    data = answers("gaussian", 80, factors=2).sample(frac=0.9, random_state=1)
    units = np.array([1, -1000, 0.01, 5, 1, 1])
    scaled = data.assign(y=data.y * units[data.item.str[1:].astype(int)]).sort_index()
    one, other = (hm.HGLM(formula(1), x, **OWN_VARIANCES).fit() for x in (data, scaled))
    assert -matrix(other)[:, 0] / units == approx(matrix(one)[:, 0], 1e-4)


def test_ordinal_items_of_two_levels_are_binary_ones():
    data = answers("binomial", 100)
    binary = hm.HGLM(formula(), data, family="binomial").fit()
    graded = hm.HGLM("y ~ rr(0 + item|person, d=1)", data, family="ordinal", nominal="~ item").fit()
    assert graded.llf == approx(binary.llf, abs=1e-5)
    assert graded.loadings.to_numpy() == approx(binary.loadings.to_numpy(), abs=2e-3)


def test_predictions_draws_and_copies(tmp_path):
    fit, data = by_laplace("counts"), case_data("counts")
    scores = fit.factor_scores()["estimate"].unstack("factor").to_numpy()
    fixed = fit.predict(data, kind="link", random=False).to_numpy()
    wanted = fixed + (scores @ matrix(fit).T).ravel()
    assert fit.predict(data, kind="link").to_numpy() == approx(wanted, abs=1e-5)
    new = data.head(6).assign(person=-1)
    extra = fit.predict(new, kind="link", se=True).se ** 2
    extra -= fit.predict(new, kind="link", se=True, random=False).se ** 2
    assert extra.to_numpy() == approx(np.sum(matrix(fit) ** 2, axis=1), 1e-5)
    means = np.exp(fixed[:6] + extra.to_numpy() / 2)
    assert np.reshape(fit.simulate(100, rng=0).mean(axis=1), (-1, 6)).mean(axis=0) == approx(
        means, 0.05
    )
    fit.save(tmp_path / "fit.hlik", data=False)
    for copy in hm.load(tmp_path / "fit.hlik"), pickle.loads(pickle.dumps(fit)):
        assert copy.loadings.equals(fit.loadings)
        assert copy.factor_scores().equals(fit.factor_scores())
        assert copy.predict(data, kind="link").to_numpy() == approx(wanted, abs=1e-5)


def test_the_summary_lists_the_loadings():
    text = str(by_laplace("crossed").summary())
    assert "Loadings of rr(0 + item|person, d=1), 120 levels" in text
    assert "var(1|rater)" in text
    assert "var(item" not in text


def test_a_repeated_binary_item_is_a_heywood_case():
    data = answers("binomial", 100, items=4)
    data.loc[data.item == "q03", "y"] = data.y[data.item == "q02"].to_numpy()
    with pytest.warns(hm.HeywoodWarning, match=r"loading of item\[q02\] and item\[q03\]"):
        fit = hm.HGLM("y ~ 1 + rr(0 + item|person, d=1)", data, family="binomial").fit()
    assert fit.converged
    assert fit.loadings["se"].isna().tolist() == [False, False, True, True]


@pytest.mark.parametrize("dispersion", ["~ item", "~ 0 + item"])
def test_a_total_score_among_normal_items_is_a_heywood_case(dispersion):
    data = answers("gaussian", 100, items=5)
    others = data[data.item != "q02"].groupby("person").y.sum()
    data.loc[data.item == "q02", "y"] = others.to_numpy() + 0.1 * data.x[::5].to_numpy()
    with pytest.warns(hm.HeywoodWarning, match=r"leave item\[q02\] under"):
        assert hm.HGLM(formula(), data, dispersion=dispersion).fit().converged


def test_a_factor_that_explains_nothing_is_reported():
    data = answers("poisson", 60, items=3)
    data["y"] = 5 + (data.x > 0)  # less spread than Poisson's
    with pytest.warns(hm.HeywoodWarning, match="Factor 1 .* explains nothing"):
        fit = hm.HGLM(formula(), data, family="poisson").fit()
    assert fit.llf == approx(hm.GLM("y ~ item", data, family="poisson").fit().llf)
    assert not fit.loadings["estimate"].any()


@pytest.mark.parametrize(
    ("family", "items", "terms", "options", "words"),
    [
        (
            "binomial",
            2,
            "rr(0 + item|person, d=1)",
            {},
            r"d=1\) is not identified.*least 3",
        ),
        ("ordinal", 4, "rr(0 + item|person)", {}, r"d=2\) is not identified.*least 5"),
        ("binomial", 3, "rr(0 + item|person, 1) + (1|person)", {}, "not identified"),
        ("gaussian", 4, "rr(0 + item|person)", OWN_VARIANCES, "not identified"),
        ("gaussian", 3, "rr(0 + item|person, d=3)", {}, "not identified"),
        ("gaussian", 4, "rr(0 + item|person, 1) + diag(0 + item|person)", {}, "dispersion="),
        ("poisson", 3, "rr(0 + item|person, d=4)", {}, "one for each factor"),
        ("poisson", 3, "rr(0 + item|person, d=0)", {}, "number of factors"),
        ("poisson", 3, "rr(0 + item||person)", {}, "Write this term"),
        ("poisson", 3, "rr(0 + item|person) + rw1(rater)", {}, r"not beside rw1\(rater\)"),
        ("poisson", 3, "rr(0 + item|person)", {"random": "t"}, "are normal"),
        ("poisson", 3, "rr(0 + item|person)", {"variance": 2}, "have the variance 1"),
        ("poisson", 3, "rr(0 + item|person)", {"robust": True}, "sandwich"),
        ("gaussian", 3, "rr(0 + item|person, 1)", {"df": "kenward-roger"}, "cannot go with"),
    ],
)
def test_refusals(family, items, terms, options, words):
    with pytest.raises(ValueError, match=words):
        hm.HGLM(f"y ~ item + {terms}", answers(family, 40, items), family=family, **options).fit()


def test_more_refusals():
    data = answers("binomial", 40)
    with pytest.raises(ValueError, match=r"same in every row of 'item\[q01\]'"):
        hm.HGLM(formula(), data.assign(y=data.y | (data.item == "q01")), family="binomial")
    with pytest.raises(ValueError, match="not supported here"):
        hm.CoxPH("Surv(exp(x), y) ~ rr(0 + item|person, d=1)", data)
    for method in "EQL", "HL(1,2)", "average":
        with pytest.raises(ValueError, match="loadings of rr"):
            by_laplace("normal").model.fit(method)
    with pytest.raises(ValueError, match="no factors"):
        hm.HGLM("y ~ item + (1|person)", data, family="binomial").fit().factor_scores()


def test_anova_tests_equal_loadings_but_not_a_further_factor():
    data = case_data("normal")
    equal, one = (hm.HGLM(x, data).fit("ML") for x in ("y ~ item + (1|person)", formula(1)))
    assert hm.anova(equal, one)["df"].iloc[1] == 5
    with pytest.raises(ValueError, match="not identified without it"):
        hm.anova(one, by_laplace("normal"))
