"""Tests and intervals with few clusters, against dense formulas and exact t tests."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats
from scipy.special import expit

import hlikmodels as hm

pytestmark = pytest.mark.filterwarnings("ignore::hlikmodels.HlikWarning")
SURVIVAL = "Surv(time, status) ~ "


def trial(sizes=(20,) * 6, seed=0, sd=0.7):
    """`arm` is constant within a cluster, and `x` varies in it."""
    rng, g = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    n, arm = len(g), g % 2
    eta = 0.6 * arm + sd * rng.normal(size=len(sizes))[g]
    status = rng.random(n) < 0.9
    outcomes = {
        "y": eta + rng.normal(size=n),
        "event": 1 * (rng.random(n) < expit(eta)),
        "count": rng.poisson(5 * np.exp(eta)),
        "time": rng.exponential(np.exp(-eta)),
        "status": status,
        "cause": status * rng.integers(1, 3, n),
    }
    return pd.DataFrame({"g": g, "arm": arm, "x": rng.normal(size=n), **outcomes})


UNEVEN = trial((1, 2, 4, 7, 12, 20, 33, 9))


def dense_cr2(X, residuals, clusters, L):
    """Return CR2 of the contrasts L and Hotelling's df, from matrices with a column per row."""
    M = np.linalg.inv(X.T @ X)
    maker = np.eye(len(X)) - X @ M @ X.T
    whitener = np.linalg.inv(np.linalg.cholesky(L @ M @ L.T))
    scores, loadings = [], []
    for rows in (clusters == g for g in np.unique(clusters)):
        values, vectors = np.linalg.eigh(maker[np.ix_(rows, rows)])
        weights = (
            L @ M @ X[rows].T @ vectors * (values > 1e-9) / np.sqrt(values.clip(1e-9)) @ vectors.T
        )
        scores.append(weights @ residuals[rows])
        loadings.append(whitener @ weights @ maker[rows])
    P = np.einsum("gsi,hti->ghst", loadings, loadings)
    noise = np.einsum("ghst,ghts->", P, P) + np.einsum("ghss,ghtt->", P, P)
    return np.transpose(scores) @ scores, len(L) * (len(L) + 1) / noise


@pytest.mark.parametrize(("outcome", "family"), [("y", "gaussian"), ("event", "binomial")])
def test_cr2_and_its_degrees_of_freedom_are_those_of_dense_matrices(outcome, family):
    fit = hm.GLM(f"{outcome} ~ arm + x + cluster(g)", UNEVEN, family=family).fit()
    mean, beta = fit.fittedvalues.to_numpy(), fit.params.to_numpy()
    roots = np.sqrt(mean * (1 - mean)) if family == "binomial" else np.ones(len(mean))
    X, residuals = fit.model.design.X * roots[:, None], (UNEVEN[outcome].to_numpy() - mean) / roots
    for j, row in enumerate(np.eye(3)):
        variance, df = dense_cr2(X, residuals, UNEVEN.g.to_numpy(), row[None])
        law = stats.t(df, beta[j], np.sqrt(variance.item()))
        assert fit.denominator_df.iloc[j] == approx(df, rel=1e-6)
        assert fit.pvalues.iloc[j] == approx(2 * min(law.cdf(0), law.sf(0)), rel=1e-5)
        assert fit.conf_int().iloc[j].to_numpy() == approx(law.interval(0.95), rel=1e-5)
        assert fit.t_test(row).pvalue.iloc[0] == approx(fit.pvalues.iloc[j], rel=1e-9)
    variance, df = dense_cr2(X, residuals, UNEVEN.g.to_numpy(), np.eye(3)[1:])
    f = beta[1:] @ np.linalg.solve(variance, beta[1:]) * (df - 1) / (2 * df)
    assert fit.wald_test("arm = 0, x = 0").pvalue == approx(stats.f.sf(f, 2, df - 1), rel=1e-5)
    assert fit.tests(by="model")["wald_p"].iloc[0] == approx(stats.f.sf(f, 2, df - 1), rel=1e-5)


def test_clusters_with_their_own_intercepts_leave_a_test_of_what_varies_within_them():
    data = UNEVEN[UNEVEN.g > 0]
    fit = hm.GLM("y ~ x + factor(g) + cluster(g)", data).fit()
    residuals, row = fit.residuals("response").to_numpy(), np.eye(8)[[1]]
    variance, df = dense_cr2(fit.model.design.X, residuals, data.g.to_numpy(), row)
    assert fit.t_test("x").sd.iloc[0] ** 2 == approx(variance.item(), rel=1e-6)
    assert fit.denominator_df["x"] == approx(df, rel=1e-6)
    assert fit.pvalues.drop("x").isna().all()


@pytest.mark.parametrize(
    ("model", "term", "method"),
    [(hm.GLM, "cluster(g)", None), (hm.HGLM, "(1|g)", "ML"), (hm.HGLM, "(1|g)", "REML")],
)
def test_in_a_balanced_trial_all_three_tests_are_the_t_test_of_the_cluster_means(
    model, term, method
):
    data = trial()
    means = data.groupby("g")["y"].mean()
    exact = stats.ttest_ind(means[1::2], means[::2])
    fit = model(f"y ~ arm + {term}", data).fit(method)
    assert fit.denominator_df["arm"] == approx(4, rel=1e-3)
    found = fit.tests().loc["arm"]
    assert found[["wald_p", "lr_p"]].to_numpy() == approx(exact.pvalue, rel=2e-3)
    assert found["score_p"] == approx(max(exact.pvalue, stats.chi2.sf(found["score"], 1)), rel=2e-3)
    for how in (None, "profile"):
        limits = fit.conf_int(method=how).loc["arm"].to_numpy()
        assert limits == approx(np.array(exact.confidence_interval()), rel=2e-3)


def test_a_prediction_has_the_variance_and_df_of_its_contrast():
    data = trial()
    for fit in (
        hm.GLM("y ~ arm + cluster(g)", data).fit(),
        hm.HGLM("y ~ arm + (1|g)", data).fit("ML"),
    ):
        inflation, df = fit._labelled.inference.few_clusters(np.array([[0, 1.0], [0, 0]]))
        assert inflation == approx([6 / 4, 1], rel=1e-3)
        assert 2 * (1 - 1e-6) <= df[0] <= 4.01


def own_poisson(data):
    count, arm, x = (data[name].to_numpy() for name in ("count", "arm", "x"))

    def loglike(a, arm_effect, x_effect, v):
        eta = a + arm_effect * arm + x_effect * x + v
        return count * eta - np.exp(eta)

    start = {"a": 1, "arm_effect": 0, "x_effect": 0}
    return hm.HLikelihood(loglike, start, effects=["v"], groups=data["g"])


MIXED = {
    "poisson": lambda d: hm.HGLM("count ~ arm + x + (1|g)", d, family="poisson"),
    "logistic": lambda d: hm.HGLM("event ~ arm + x + (1|g)", d, family="binomial"),
    "log-normal frailty": lambda d: hm.CoxPH(SURVIVAL + "arm + x + (1|g)", d),
    "gamma frailty": lambda d: hm.CoxPH(SURVIVAL + "arm + x + (1|g)", d, frailty="gamma"),
    "weibull": lambda d: hm.SurvReg(SURVIVAL + "arm + x + (1|g)", d),
    "own": own_poisson,
}


@pytest.mark.parametrize("name", MIXED)
def test_random_effects_leave_about_g_less_k_degrees_of_freedom(name):
    model = MIXED[name](trial((40,) * 6, seed=3))
    fit, plain = model.fit(), model.fit(inference="wald")
    assert fit.denominator_df.iloc[-2] == approx(4, abs=0.5)
    assert fit.denominator_df.iloc[-1] == np.inf
    assert fit.bse.to_numpy() == approx(plain.bse.to_numpy(), rel=1e-9)
    assert plain.pvalues.to_numpy() == approx(2 * stats.norm.sf(plain.tvalues.abs()), rel=1e-9)
    # Maximum likelihood divides by G where the restricted likelihood divides by G − k.
    inflation = (fit.t_test(np.eye(len(fit.params))[-2]).sd.iloc[0] / fit.bse.iloc[-2]) ** 2
    assert inflation == approx(6 / 4 if fit.method == "ML" else 1, rel=0.1)


@pytest.mark.parametrize(
    "model",
    [
        lambda d: hm.CoxPH(SURVIVAL + "arm + cluster(g)", d),
        lambda d: hm.SurvReg(SURVIVAL + "arm + cluster(g)", d),
        lambda d: hm.CompetingRisks("Surv(time, cause) ~ arm + cluster(g)", d),
        lambda d: hm.CompetingRisks(
            "Surv(time, cause) ~ arm + cluster(g)", d, hazard="subdistribution", cause=1
        ),
    ],
)
def test_a_baseline_hazard_uses_up_a_cluster_as_an_intercept_does(model):
    fit = model(trial((200,) * 6, sd=0)).fit()
    assert fit.denominator_df.iloc[-1] == approx(4, rel=0.05)
    sd = fit.t_test(np.eye(len(fit.params))[-1]).sd.iloc[0]
    assert (sd / fit.bse.iloc[-1]) ** 2 == approx(6 / 4, rel=0.1)


def test_whole_weights_of_fine_and_gray_are_rows():
    data = trial((3,) * 6).assign(w=lambda d: 1 + d.index % 3)
    options = {"hazard": "subdistribution", "cause": 1}
    weighted = hm.CompetingRisks("Surv(time, cause) ~ arm + x", data, weights="w", **options).fit()
    repeated = data.loc[data.index.repeat(data.w)]
    rows = hm.CompetingRisks("Surv(time, cause) ~ arm + x", repeated, **options).fit()
    assert np.isfinite(rows.denominator_df).all()
    assert weighted.denominator_df.to_numpy() == approx(rows.denominator_df.to_numpy(), rel=1e-6)
    assert weighted.pvalues.to_numpy() == approx(rows.pvalues.to_numpy(), rel=1e-6)


@pytest.mark.parametrize("term", ["cluster(g)", "(1|g)"])
def test_with_many_clusters_nothing_changes(term):
    model = hm.CoxPH(f"{SURVIVAL}arm + x + {term}", trial((5,) * 150))
    fit, plain = model.fit(), model.fit(inference="wald")
    assert np.isinf(fit.denominator_df).all() and "#" not in fit.summary().as_text()
    assert fit.conf_int().to_numpy() == approx(plain.conf_int().to_numpy(), rel=1e-9)


@pytest.mark.parametrize(("clusters", "corrected"), [(35, True), (36, False)])
def test_twelve_levels_for_each_coefficient_and_twelve_more_are_many(clusters, corrected):
    model = hm.HGLM("count ~ arm + x + (1|g)", trial((4,) * clusters), family="poisson")
    found, plain = (
        model.fit(inference=each).tests().filter(like="_p") for each in ("auto", "wald")
    )
    assert (found.loc["arm"] > 1.001 * plain.loc["arm"]).tolist()[:2] == [corrected] * 2
    assert found.loc["x"].to_numpy() == approx(plain.loc["x"].to_numpy(), rel=1e-9)


def test_a_level_that_one_cluster_holds_has_no_test_and_the_summary_says_why():
    lung = hm.datasets.load("lung").assign(rare=lambda d: 1 * (d.index == 3), id=range(228))
    model = hm.CoxPH(SURVIVAL + "sex + rare + cluster(id)", lung)
    fit = model.fit()
    assert model.fit(inference="wald").pvalues["rare"] < 1e-6
    assert np.isnan(fit.pvalues["rare"]) and fit.pvalues["sex"] < 0.01
    assert fit.denominator_df.tolist() == [np.inf, 0]
    assert fit.conf_int().loc["rare"].tolist() == [-np.inf, np.inf]
    text = " ".join(fit.summary().as_text().split())
    assert "There is no test of rare" in text and "Wald test of All coefficients: NaN, as" in text
    curve = fit.survival_function({"sex": [1], "rare": [0]}, times=300).iloc[0]
    assert 0.3 < curve["lower"] < curve["upper"] < 0.6


def test_a_variance_of_zero_is_not_believed_from_three_clusters():
    data = trial((20,) * 3, sd=0).assign(count=np.tile(np.arange(20) % 5, 3))
    fit = hm.HGLM("count ~ arm + x + (1|g)", data, family="poisson").fit()
    assert fit.variance_components["estimate"].iloc[0] == 0
    assert fit.denominator_df[["arm", "x"]].tolist() == [1, np.inf]


def test_a_correlated_slope_costs_a_cluster_as_a_covariate_would():
    data = trial(seed=1)
    data["y"] += np.array([1, -1, 0.5, 2, 0, -2])[data.g] * data.x
    fit = hm.HGLM("y ~ arm + x + (x|g)", data).fit()
    assert fit.satterthwaite_df["arm"] > 3.5 and fit.denominator_df["arm"] == approx(3, rel=0.05)
    assert (fit.t_test("arm").sd.iloc[0] / fit.bse["arm"]) ** 2 == approx(4 / 3, rel=0.02)
    # Nothing is borrowed for the slope, nor once the arm has a slope of its own.
    assert fit.denominator_df["x"] == approx(fit.satterthwaite_df["x"], rel=1e-9)
    both = hm.HGLM("y ~ arm * x + (x|g)", data).fit()
    assert both.denominator_df.to_numpy() == approx(both.satterthwaite_df.to_numpy(), rel=1e-9)


def test_with_rare_events_a_sandwich_is_as_noisy_as_their_sample_variance():
    x, rows = stats.norm.ppf((np.arange(2000) + 0.5) / 2000), np.arange(2000)
    data = {"x": x, "a": rows % 2, "y": 1 * (rows % 201 == 95)}
    fit = hm.GLM("y ~ x + a", data, family="binomial", robust=True).fit()
    assert fit.denominator_df[["x", "a"]].tolist() == approx([9, np.inf], rel=0.03)


def test_an_arm_without_events_is_tested_on_its_clusters():
    data = trial().assign(event=lambda d: d.event * d.arm)
    fit = hm.HGLM("event ~ arm + (1|g)", data, family="binomial").fit()
    lr = fit.tests().loc["arm", "lr"]
    assert fit.denominator_df["arm"] == 4
    assert fit.pvalues["arm"] == approx(stats.f.sf(4 * np.expm1(lr / 6), 1, 4), rel=1e-6)


def test_pooling_carries_the_corrections():
    rng, data = np.random.default_rng(0), trial()
    sets = [data.assign(y=data.y + rng.normal(0, 0.5, 120)) for _ in range(4)]
    fits = [hm.GLM("y ~ arm + cluster(g)", one).fit() for one in sets]
    pooled = hm.pool(fits)
    within = np.mean([fit.t_test("arm").sd.iloc[0] ** 2 for fit in fits])
    total = within + 1.25 * np.var([fit.params["arm"] for fit in fits], ddof=1)
    share = 1 - within / total
    df = 1 / (share**2 / 3 + 1 / (4 * 5 / 7 * (1 - share)))  # Barnard and Rubin's, from 4
    assert pooled.denominator_df["arm"] == approx(df, rel=1e-6)
    t = abs(pooled.params["arm"]) / np.sqrt(total)
    assert pooled.pvalues["arm"] == approx(2 * stats.t.sf(t, df), rel=1e-6)
    assert "Few clusters" in pooled.summary().as_text()


def test_incidence_pooled_over_unknown_causes_has_rubins_limits_on_the_corrected_variances():
    data = trial().assign(cause=lambda d: d.cause.mask((d.index % 7 == 0) & (d.cause > 0), 9))
    model = hm.CompetingRisks("Surv(time, cause) ~ arm + cluster(g)", data, unknown=9)
    pooled = model.fit(imputations=3)
    found, *each = (
        fit.cumulative_incidence({"arm": [1]}, 0.5).iloc[0] for fit in (pooled, *pooled.fits)
    )
    risks, errors = np.transpose([(one["incidence"], one["se"]) for one in each])
    # An incidence depends on both causes, so it takes their larger factor and their fewer df.
    few = np.array([fit._labelled.inference.few_clusters(np.eye(2)) for fit in pooled.fits])
    variances, dfs = errors**2 * few[:, 0].max(axis=1), few[:, 1].min(axis=1)
    risk, complete, between = risks.mean(), dfs.mean(), 4 / 3 * risks.var(ddof=1)
    share = between / (total := variances.mean() + between)
    df = 1 / (share**2 / 2 + (complete + 3) / (complete * (complete + 1) * (1 - share)))
    hazard = -np.log1p(-risk)
    reach = stats.t.isf(0.025, df) * np.sqrt(total) / (hazard * (1 - risk))
    limits = -np.expm1(-hazard * np.exp([-reach, reach]))
    assert share > 0.01 and list(found[["lower", "upper"]]) == approx(limits, rel=1e-6)


def test_the_summary_and_the_report_name_the_correction():
    fit = hm.HGLM("count ~ arm + x + (1|g)", trial(), family="poisson").fit()
    summary = fit.summary()
    assert [cell.endswith("#") for cell in summary.tables[1]["", "95% CI"]] == [True, True, False]
    assert summary.tables[2].loc["arm", "df"] == f"{fit.denominator_df['arm']:.1f}"
    assert "for Intercept and arm used restricted estimates" in fit.report()
    assert "the p-values to report are" in " ".join(fit.summary(style="r").as_text().split())
