"""The figures of PROC GENMOD, MIXED and LIFEREG, from their definitions."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from scipy import stats

import hlikmodels as hm
from hlikmodels.results.containment import rank_contributions

pytestmark = pytest.mark.filterwarnings("ignore::hlikmodels.HlikWarning")

load = hm.datasets.load
AIR = load("airquality").dropna(subset="Ozone")
X = np.column_stack([np.ones(len(AIR)), AIR["Wind"]])
Y = AIR["Ozone"].to_numpy()
DENSITIES = {  # in GENMOD's own scale parameter
    "negativebinomial": lambda mean, k: stats.nbinom.logpmf(Y, 1 / k, 1 / (1 + k * mean)),
    "gamma": lambda mean, nu: stats.gamma.logpdf(Y, nu, scale=mean / nu),
    "inversegaussian": lambda mean, s: stats.invgauss.logpdf(Y, mean * s**2, scale=s**-2),
    "gaussian": lambda mean, s: stats.norm.logpdf(Y, mean, s),
}


def table(summary, title):
    return next(block.cells for block in summary.blocks if getattr(block, "title", "") == title)


def hessian(function, x, steps):
    def difference(a, b):
        return function(x + a + b) - function(x + a - b) - function(x - a + b) + function(x - a - b)

    moves = np.diag(steps)
    return np.array([[difference(a, b) for a in moves] for b in moves]) / np.outer(steps, steps) / 4


@pytest.mark.parametrize("family", DENSITIES)
def test_genmod_inverts_the_hessian_of_the_full_likelihood(family):
    fit = hm.GLM("Ozone ~ Wind", AIR, family=family, link="log", convention="sas").fit()
    power = -1 if family == "gamma" else 0.5
    x = np.r_[fit.params, 1 / fit.theta if family == "negativebinomial" else fit.scale**power]

    def loglike(x):
        return DENSITIES[family](np.exp(X @ x[:2]), x[2]).sum()

    steps = 1e-4 * np.abs(x)
    errors = np.sqrt(np.linalg.inv(-hessian(loglike, x, steps)).diagonal())
    slopes = [(loglike(x + move) - loglike(x - move)) / 2 for move in np.diag(steps)] / steps
    assert np.abs(slopes * errors).max() < 1e-4
    assert_allclose(fit.bse, errors[:2], rtol=1e-5)
    assert (fit.llf, fit.aic) == approx((loglike(x), 6 - 2 * loglike(x)))
    assert fit.pvalues["Wind"] == approx(2 * stats.norm.sf(abs(x[1]) / errors[1]), rel=1e-2)
    printed = fit.summary().tables[-1].iloc[-1, 1:5].astype(float)
    limits = x[2] * np.exp(1.959964 * errors[2] / x[2] * np.array([-1, 1]))
    assert list(printed) == approx([x[2], errors[2], *limits], abs=2e-4)
    assert fit.influence()["leverage"].sum() == approx(2)


@pytest.mark.parametrize(("family", "link"), [("poisson", "sqrt"), ("binomial", "log")])
def test_genmod_without_a_scale_has_the_observed_information(family, link):
    data = AIR.assign(y=AIR["Ozone"] if family == "poisson" else 1 * (AIR["Day"] % 3 == 0))
    fit = hm.GLM("y ~ Wind", data, family=family, link=link, convention="sas").fit()

    def loglike(beta):
        if family == "poisson":
            return stats.poisson.logpmf(Y, (X @ beta) ** 2).sum()
        return stats.bernoulli.logpmf(data["y"], np.exp(X @ beta)).sum()

    information = -hessian(loglike, fit.params.to_numpy(), 1e-2 * fit.bse.to_numpy())
    assert_allclose(fit.cov_params(), np.linalg.inv(information), rtol=1e-3)
    plain = hm.GLM("y ~ Wind", data, family=family, link=link).fit()
    assert_allclose(fit.params, plain.params, rtol=1e-9)
    assert abs(fit.bse["Wind"] / plain.bse["Wind"] - 1) > 5e-3
    assert fit.summary().title == "The GENMOD Procedure"


def test_genmods_criteria():
    fit = hm.GLM("Ozone ~ Wind", AIR, family="poisson", convention="sas").fit()
    mean, n = fit.fittedvalues.to_numpy(), len(Y)
    printed = table(fit.summary(), "Criteria For Assessing Goodness Of Fit")["Value"].astype(float)
    expected = {
        "Pearson Chi-Square": np.sum((Y - mean) ** 2 / mean),
        "Log Likelihood": np.sum(Y * np.log(mean) - mean),
        "AICC (smaller is better)": fit.aic + 2 * 2 * 3 / (n - 3),
        "BIC (smaller is better)": fit.bic,
    }
    assert printed[list(expected)].to_dict() == approx(expected, rel=0, abs=1e-4)


def test_a_scale_by_ml_leaves_penalties_residuals_and_sandwiches_alone():
    def both(terms):
        options = {"family": "gamma", "link": "log"}
        return [hm.GLM(f"Ozone ~ {terms}", AIR, **options, convention=c) for c in ("r", "sas")]

    assert_allclose(*(m.fit_regularized(alpha=0.05).params for m in both("Wind + Temp")))
    assert_allclose(*(m.fit().bse for m in both("Wind + cluster(Day)")))
    r, sas = (model.fit() for model in both("Wind"))
    assert_allclose(r.residuals("dfbeta"), sas.residuals("dfbeta"), atol=1e-7)
    scaled = [fit.residuals("dfbetas") * fit.scale**0.5 for fit in (r, sas)]
    assert_allclose(*scaled, atol=1e-6)


def test_only_scales_by_ml_are_compared_by_their_likelihoods():
    def fit(terms, convention="sas"):
        return hm.GLM(f"Ozone ~ {terms}", AIR, family="gamma", convention=convention).fit()

    small, large = fit("1"), fit("Wind")
    assert large.tests().loc["Wind", "lr"] == approx(2 * (large.llf - small.llf))
    assert hm.anova(small, large)["lr"].iloc[1] == approx(2 * (large.llf - small.llf))
    with pytest.raises(ValueError, match="dispersion by maximum likelihood"):
        hm.anova(fit("1", "r"), large)


def test_a_linear_model_keeps_the_t_tests_of_proc_glm():
    r, sas = (hm.GLM("Ozone ~ Wind", AIR, convention=c).fit() for c in ("r", "sas"))
    assert_allclose(sas.pvalues, r.pvalues)


def growth(terms="Sex * age + (age|Subject)", method=None, **options):
    return hm.HGLM(f"distance ~ {terms}", load("orthodont"), convention="sas").fit(
        method, **options
    )


@pytest.mark.parametrize(("method", "count"), [("REML", 4), ("ML", 8)])
def test_mixed_counts_coefficients_only_under_ml_and_subjects_in_bic(method, count):
    fit = growth(method=method)
    assert (fit.aic, fit.bic) == approx(-2 * fit.llf + count * np.array([2, np.log(27)]))


def test_mixed_counts_no_variance_of_zero():
    fit = hm.HGLM("Yield ~ (1|Batch)", load("dyestuff2"), convention="sas").fit()
    assert fit.aic == approx(2 - 2 * fit.llf)


@pytest.mark.parametrize(
    ("formula", "name", "subjects"),
    [
        ("strength ~ (1|batch:cask) + (1|batch)", "pastes", 10),
        ("diameter ~ (1|plate) + (1|sample)", "penicillin", 24),
    ],
)
def test_mixed_takes_the_outermost_or_else_the_first_groups_as_subjects(formula, name, subjects):
    fit = hm.HGLM(formula, load(name), convention="sas").fit()
    assert fit.bic == approx(3 * np.log(subjects) - 2 * fit.llf)


@pytest.mark.parametrize(
    ("terms", "df"),
    [  # 27 children of two sexes, each measured 4 times
        ("Sex * age + (age|Subject)", [25, 54, 25, 54]),
        ("Sex + age + (1|Subject)", [25, 80, 80]),
        ("Sex + age + (1|Sex:Subject)", [25, 25, 80]),
        ("I(age + 2000) + (I(age + 2000)|Subject)", [26, 26]),
    ],
)
def test_mixed_has_containment_degrees_of_freedom(terms, df):
    printed = table(growth(terms).summary(), "Solution for Fixed Effects")
    assert printed["DF"].astype(int).tolist() == df
    plain = growth(terms, inference="wald")
    assert_allclose(plain.pvalues, 2 * stats.t.sf(plain.tvalues.abs(), df))
    assert "containment" in plain.report()
    assert_allclose(plain.satterthwaite_df, growth(terms).satterthwaite_df, rtol=1e-4)


def test_mixed_gives_satterthwaites_p_value_where_containment_overstates():
    fit = growth("Sex + age + (1|Subject)")
    assert fit.denominator_df.iloc[1] == approx(25, rel=1e-3)
    text = " ".join(fit.summary().as_text().split())
    assert f"to report are {fit.pvalues.iloc[1]:.4f} for Sex" in text
    assert "to report" not in growth("age + (age|Subject)").summary().as_text()


@pytest.mark.parametrize("seed", range(5))
def test_rank_contributions_are_those_of_dense_matrices(seed):
    rng, n = np.random.default_rng(seed), 70
    a, b = (np.unique(rng.integers(0, k, n), return_inverse=True)[1] for k in (22, 6))
    x = np.column_stack([np.ones(n), a % 2, rng.normal(size=n)])
    effects = [(b, x[:, :1]), (a, x[:, :1]), (a, x[:, 1:])]
    blocks = [x] + [
        np.hstack([np.eye(g.max() + 1)[g] * c[:, None] for c in v.T]) for g, v in effects
    ]
    ranks = [np.linalg.matrix_rank(np.hstack(blocks[: k + 1])) for k in range(4)]
    added, left = rank_contributions(x, effects)
    assert (added.tolist(), left) == (np.diff(ranks).tolist(), n - ranks[-1])


def test_type_3_averages_over_levels_where_joint_tests_do_not():
    lung, terms = load("lung"), "Surv(time, status) ~ factor(sex) * age"
    summed = hm.SurvReg("Surv(time, status) ~ C(sex, Sum) * age", lung).fit()
    printed = table(
        hm.SurvReg(terms, lung, convention="sas").fit().summary(), "Type III Analysis of Effects"
    )
    assert printed.loc["age", "Wald Chi-Square"] == f"{summed.tvalues['age'] ** 2:.4f}"
    cox = hm.CoxPH(terms, lung, convention="sas").fit()
    printed = table(cox.summary(), "Joint Tests")
    assert printed.loc["age", "Wald Chi-Square"] == f"{cox.tvalues['age'] ** 2:.4f}"


@pytest.mark.parametrize(("dist", "errors"), [("weibull", "extreme"), ("lognormal", "gaussian")])
def test_lifereg_has_the_likelihood_of_the_log_time(dist, errors):
    data = load("lung").assign(arm=lambda d: d["sex"].map({1: "Placebo", 2: "drug"}))
    options = {"weights": 1 + data["age"] % 2}
    fit = hm.SurvReg("Surv(time, status) ~ arm", data, dist=dist, convention="sas", **options).fit()
    logged = hm.SurvReg("Surv(log(time), status) ~ arm", data, dist=errors, **options).fit()
    plain = hm.SurvReg("Surv(time, status) ~ arm", data, dist=dist, **options).fit()
    assert (fit.llf, fit.aic, fit.bic) == approx((logged.llf, logged.aic, logged.bic))
    assert fit.params["arm[T.Placebo]"] == approx(plain.params["arm[T.Placebo]"], rel=1e-9)
    last = hm.SurvReg("Surv(time, status) ~ factor(sex)", data, convention="sas").fit()
    assert last.params.index[1] == "factor(sex)[T.1]"
    unlogged = table(fit.summary(), "Fit Statistics (Unlogged Response)")
    assert unlogged.iloc[0, 0] == f"{-2 * plain.llf:.3f}"


def test_every_model_takes_a_convention():
    lung, y = load("lung"), pd.Series([1.0, 2, 4, 5])
    models = [
        lambda **k: hm.SurvReg("Surv(time, status) ~ sex", lung, **k),
        lambda **k: hm.MultivariateNormal("~ age + wt.loss", lung, **k),
        lambda **k: hm.Likelihood(lambda m: -((y - m) ** 2), {"m": 0}, **k),
        lambda **k: hm.HLikelihood(
            lambda m, u: -((y - m - u) ** 2), {"m": 0}, groups=y > 3, effects=["u"], **k
        ),
    ]
    for model in models:
        assert_allclose(*(model(convention=c).fit().params for c in ("r", "sas")))
        with pytest.raises(ValueError, match="convention"):
            model(convention="stata")


@pytest.mark.parametrize("family", ["Negative Binomial(2)", "negative.binomial(2)"])
def test_a_family_with_an_argument_is_refused(family):
    with pytest.raises(ValueError, match="family"):
        hm.GLM("Ozone ~ Wind", AIR, family=family)
