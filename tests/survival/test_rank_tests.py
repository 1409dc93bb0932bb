"""Weighted log-rank tests and their relatives, against R and against their definitions."""

import json
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from scipy import stats

import hlikmodels as hm
from hlikmodels.inference.nonparametric.largest_normal import LargestNormal
from hlikmodels.inference.nonparametric.permutation import ClusterRelabelling, SubjectRelabelling
from hlikmodels.inference.nonparametric.rank_tests import Question
from hlikmodels.inference.nonparametric.risk_set_scores import RiskSetScores
from hlikmodels.inference.nonparametric.sample import SurvivalSample
from hlikmodels.inference.nonparametric.weightings import Weighting

HERE = Path(__file__).parents[1]
R = json.loads((HERE / "reference/curves.json").read_text())
DATA = pd.read_csv(HERE / "data/follow_up.csv").eval("p = exp(-(stop / 16) ** 0.9)")
TWO = DATA[DATA["arm"] != "c"]
RIGHT, LATE = "Surv(stop, status)", "Surv(start, stop, status)"
WEIGHTS = ["log-rank", "gehan", "tarone-ware", "peto", "modified-peto", (0, 1), (0.5, 2)]


def fit(formula, data=DATA, **options):
    return hm.SurvFit(formula, data, **options).fit()


def by_definition(data, weights):
    """The scores of each weight in each group, and their covariance, one risk set at a time."""
    arms, size = np.unique(data["arm"]), len(weights) * data["arm"].nunique()
    score, covariance = np.zeros(size), np.zeros((size, size))
    for _, rows in data.groupby("site"):
        start, stop, status, arm = (rows[x].to_numpy() for x in ("start", "stop", "status", "arm"))
        own, before, peto = arm[:, None] == arms, 1.0, 1.0
        for t in np.unique(stop[status == 1]):
            at_risk, events = ((start < t) & (t <= stop)) @ (1 * own), status * (stop == t) @ own
            n, d = at_risk.sum(), events.sum()
            peto *= 1 - d / (n + 1)
            named = dict(zip(WEIGHTS, [1, n, n**0.5, peto, peto * n / (n + 1)], strict=False))
            w = [named.get(x) or before ** x[0] * (1 - before) ** x[1] for x in weights]
            share = at_risk / n
            table = (np.diag(share) - np.outer(share, share)) * d * (n - d) / max(n - 1, 1)
            score += np.kron(w, events - d * share)
            covariance += np.kron(np.outer(w, w), table)
            before *= 1 - d / n
    return score, covariance


def test_gehans_test_by_hand():
    # Gehan's score counts pairs. Of a = 1, 3+ and b = 2, 4, a is first in 2 pairs and last in 1.
    # The risk sets (2, 2), (1, 2) and (0, 1) give the variance 16/4 + 9 × 2/9 = 6.
    data = {"t": [1, 3, 2, 4], "d": [1, 0, 1, 1], "g": list("aabb")}
    test = fit("Surv(t, d) ~ g", data).logrank(weights="gehan", inference="wald")
    assert (test.statistic, test.z) == approx((1 / 6, -(6**-0.5)))
    assert test.name == "Gehan-Wilcoxon test"


@pytest.mark.parametrize("weights", WEIGHTS)
def test_weights_with_strata_and_delayed_entry_follow_their_definition(weights):
    test = fit(f"{LATE} ~ arm + strata(site)").logrank(weights=weights)
    score, covariance = by_definition(DATA, [weights])
    assert_allclose(test.table["observed"] - test.table["expected"], score)
    assert_allclose(test.variance, covariance)
    assert test.statistic == approx(score[1:] @ np.linalg.solve(covariance[1:, 1:], score[1:]))


def test_a_late_weight_gives_the_score_test_of_a_cox_model():
    assert fit(f"{LATE} ~ arm", TWO).logrank(weights=(0, 1)).statistic == approx(R["late_score"])


@pytest.mark.parametrize("weights", ["gehan", "peto", (1, 1)])
def test_whole_weights_count_rows_and_the_scale_of_others_is_immaterial(weights):
    def statistic(data, given):
        return fit(f"{LATE} ~ arm", data, weights=given).logrank(weights=weights).statistic

    copied = DATA.loc[DATA.index.repeat(DATA["copies"])]
    assert statistic(DATA, "copies") == approx(statistic(copied, None))
    assert statistic(DATA, "w") == approx(statistic(DATA, DATA["w"] / 1000))


def test_a_cause_is_tested_with_the_others_censored():
    causes, alone = fit("Surv(stop, cause) ~ arm", TWO), fit("Surv(stop, cause == 2) ~ arm", TWO)
    assert causes.maxcombo(cause=2).p == approx(alone.maxcombo().p)
    assert causes.trend_test(cause=2, weights="peto").z == approx(alone.logrank(weights="peto").z)
    assert causes.pairwise_logrank(cause=2).equals(alone.pairwise_logrank())


def test_trend():
    curves = fit(f"{RIGHT} ~ arm + strata(site)")
    test = curves.trend_test({"c": 5, "a": 0, "arm=b": 1}, weights=(1, 0))
    assert (test.statistic, test.df) == approx((R["trend"], 1))
    assert curves.trend_test([1e9, 1e9 - 1, 1e9 - 5], weights=(1, 0)).z == approx(-test.z)
    doses = DATA.assign(dose=DATA["arm"].map({"a": 0, "b": 1, "c": 5}))
    assert fit(f"{RIGHT} ~ dose + strata(site)", doses).trend_test(weights=(1, 0)).z == approx(
        test.z
    )
    chosen = fit(f"{RIGHT} ~ factor(arm, levels=c('b', 'a', 'c')) + strata(site)")
    assert chosen.trend_test().z == approx(curves.trend_test([2, 1, 3]).z)
    assert "Score" in str(test)


@pytest.mark.parametrize("adjust", ["none", "holm", "bonferroni"])
def test_each_pair_is_tested_on_its_own_rows(adjust):
    table = fit(f"{RIGHT} ~ arm + strata(site)").pairwise_logrank(adjust=adjust)
    assert table.index.tolist() == ["b vs a", "c vs a", "c vs b"]
    assert_allclose(table["p"], R["pairs"][adjust])


def test_sas_contrasts_the_scores_of_all_groups():
    curves = fit(f"{LATE} ~ arm + strata(site)", convention="sas")
    score, covariance = by_definition(DATA, ["gehan"])
    contrasts = np.array([[1, 0, -1], [0, 1, -1]])
    joint = contrasts @ covariance @ contrasts.T
    z = contrasts @ score / np.sqrt(np.diag(joint))
    table = curves.pairwise_logrank(reference="c", weights="gehan", adjust="dunnett")
    assert_allclose(table["z"], z)
    reach = np.abs(z[0]) * np.sqrt(np.diag(joint))
    inside = stats.multivariate_normal.cdf(reach, cov=joint, lower_limit=-reach)
    assert table["p"].iloc[0] == approx(1 - inside, abs=1e-4)
    table = curves.pairwise_logrank(adjust="tukey")
    assert_allclose(
        table["p"], stats.studentized_range.sf(abs(table["z"]) * 2**0.5, 3, np.inf), 1e-5
    )


@pytest.mark.parametrize("alternative", ["two-sided", "less", "greater"])
def test_maxcombo_follows_its_definition(alternative):
    score, covariance = by_definition(TWO, [(0, 0), (0, 1), (1, 0), (1, 1)])
    spread = np.sqrt(np.diag(covariance))[1::2]
    z, correlation = score[1::2] / spread, covariance[1::2, 1::2] / np.outer(spread, spread)
    curves = fit(f"{LATE} ~ arm + strata(site)", TWO)
    test = curves.maxcombo(alternative=alternative, inference="wald")
    assert_allclose(test.table["z"], z)
    assert_allclose(test.correlation, correlation)
    sign = {"two-sided": np.abs, "less": np.negative, "greater": np.positive}[alternative]
    drawn = np.random.default_rng(1).multivariate_normal(0 * z, correlation, 400_000, method="eigh")
    assert sign(test.statistic) == approx(sign(z).max())
    assert test.p == approx(np.mean(sign(drawn).max(axis=1) > sign(z).max()), abs=1.5e-3)


@pytest.mark.parametrize(("count", "tolerance"), [(2, 1e-3), (3, 1e-3), (5, 5e-3)])
@pytest.mark.parametrize("z", [-1, 0.5, 2.3, 5])
def test_the_largest_of_equally_correlated_variables(count, tolerance, z):
    shared, weights = np.polynomial.hermite_e.hermegauss(200)
    below = stats.norm.logcdf((z - 0.8 * shared) / 0.6)
    exact = -np.expm1(count * below) @ weights / weights.sum()
    law = LargestNormal(0.64 + 0.36 * np.eye(count), 1)
    assert law.tail(z) == approx(exact, rel=tolerance * max(z - 1, 1))


def test_one_sample():
    curves = fit(f"{RIGHT} ~ offset(p)")
    assert [curves.logrank(rho).statistic for rho in (0, 1)] == approx(R["one_sample"])
    each = [
        fit(f"{RIGHT} ~ offset(p)", rows).logrank().statistic for _, rows in DATA.groupby("arm")
    ]
    together = fit(f"{RIGHT} ~ arm + offset(p)")
    assert (together.logrank().statistic, together.logrank().df) == approx((sum(each), 3))
    assert "One-sample log-rank test" in str(together.summary())
    assert "expected from p" in together.report()
    residuals = (DATA["w"] * (DATA["status"] + np.log(DATA["p"]))).groupby(DATA["family"]).sum()
    robust = fit(f"{RIGHT} ~ offset(p) + cluster(family)", weights="w").logrank()
    assert robust.z == approx(residuals.sum() / np.linalg.norm(residuals))


def test_few_expected_events_get_poissons_mid_p():
    curves = fit("Surv(t, d) ~ offset(exp(-t))", {"t": [0.1, 0.2, 0.3, 0.4], "d": [1, 1, 1, 0]})
    assert curves.logrank(inference="wald").p == approx(2 * stats.norm.sf(2))
    assert curves.logrank().p == approx(stats.poisson.sf([2, 3], 1).sum())


def test_a_small_group_gets_the_p_value_of_all_relabellings():
    stop, status = np.arange(1.0, 17), np.r_[np.ones(12, int), 0, 1, 1, 1]
    sample, late = SurvivalSample(stop, status, np.ones(16)), Weighting(0, 1)

    def statistic(chosen):
        scores = RiskSetScores(sample, 1 * np.isin(np.arange(16), chosen), None)
        variance = scores.covariance(late, late)[1, 1]
        return np.subtract(*scores.totals(late))[1] ** 2 / variance if variance else 0

    every = np.array(list(map(statistic, combinations(range(16), 3))))
    data = pd.DataFrame({"stop": stop, "status": status, "arm": np.isin(np.arange(16), [1, 3, 5])})
    test = fit(f"{RIGHT} ~ arm", data).logrank(weights=(0, 1))
    assert np.mean(every > 3.84) > 0.1
    assert test.p == approx(np.mean(every >= test.statistic - 1e-9), abs=0.004)
    assert test.p > 3 * stats.chi2.sf(test.statistic, 1)
    assert "20,000 permutations" in str(test)
    assert fit(f"{RIGHT} ~ arm", data[::-1]).logrank(weights=(0, 1)).p == test.p
    assert not fit(f"{RIGHT} ~ arm", data, convention="sas").logrank(weights=(0, 1)).note


@pytest.mark.filterwarnings("ignore:Everyone at risk")
@pytest.mark.parametrize("contrast", [None, np.array([0.0, 0.3, 1.0])])
@pytest.mark.parametrize("robust", [False, True])
def test_each_permutation_has_the_statistic_of_its_labels(contrast, robust):
    rows, weighting = DATA[:60], Weighting(power=0.5)
    unit = np.arange(60) // (1 + robust)
    arm, site = (pd.factorize(rows[x], sort=True)[0][unit] for x in ("arm", "site"))
    rows = rows.assign(site=site, unit=unit, w=rows["w"] if robust else 1.0)
    stop, status, weights, start = (rows[x].to_numpy() for x in ("stop", "status", "w", "start"))
    scores = RiskSetScores(
        SurvivalSample(1.0 * stop, status, weights, 1.0 * start, unit), arm, site
    )
    given = scores.table, [scores.emphasis(weighting)], arm
    dealer = ClusterRelabelling.of(*given) if robust else SubjectRelabelling(*given, scores.spread)
    drawn = dealer._draw(3, np.random.default_rng(1))
    found = dealer._statistics(Question((weighting,), 0, abs, contrast), drawn)
    for chosen, statistic in zip(drawn, found, strict=True):
        labels = np.full(60, dealer.largest)
        labels[chosen] = dealer._labels + (dealer._labels >= dealer.largest)
        assert pd.crosstab(site, labels[unit]).equals(pd.crosstab(site, arm))
        formula = f"{LATE} ~ arm + strata(site)" + " + cluster(unit)" * robust
        curves = fit(formula, rows.assign(arm=labels[unit]), weights="w")
        options = {"weights": "tarone-ware", "inference": "wald"}
        if contrast is None:
            assert statistic == approx(curves.logrank(**options).statistic)
        else:
            assert statistic == approx(abs(curves.trend_test(contrast, **options).z))


def test_permutations_under_sampling_weights_ignore_their_scale_and_the_order_of_rows():
    rows = TWO[:24].assign(status=1)
    test = fit(f"{RIGHT} ~ arm", rows, weights="w").logrank(weights=(0, 1))
    other = fit(f"{RIGHT} ~ arm", rows[::-1].eval("w = w / 70"), weights="w").logrank(
        weights=(0, 1)
    )
    assert "permutations" in test.note
    assert other.p == test.p


def test_a_few_rows_among_many_are_dealt_as_often_as_their_weights_count():
    table = pd.DataFrame({"stop": np.arange(1, 41), "status": 1, "arm": "a", "n": 50})
    few = pd.DataFrame({"stop": [3, 6, 12], "status": 1, "arm": "b", "n": 1})
    data = pd.concat([table, few], ignore_index=True)
    curves = fit(f"{RIGHT} ~ arm", data, weights="n")
    test = curves.logrank()
    assert test.p == fit(f"{RIGHT} ~ arm", data.loc[data.index.repeat(data["n"])]).logrank().p
    # Three exponential times add up to a gamma variable, which is the expected count.
    assert test.p == approx(stats.gamma.cdf(test.table["expected"].iloc[1], 3), rel=0.35)
    assert "permutations" in curves.report()
    assert "permutations" in str(curves.summary())


def test_ordinary_trials_keep_the_chi_squared_p_value():
    for formula, name in [
        ("Surv(futime, fustat) ~ rx", "ovarian"),
        ("Surv(time, status) ~ celltype", "veteran"),
    ]:
        test = fit(formula, hm.datasets.load(name)).logrank()
        assert (test.p, test.note) == (approx(stats.chi2.sf(test.statistic, test.df)), "")


def test_a_single_distinct_time():
    # Two of four rows fail, both of the first group: a hypergeometric count of variance 1/3.
    data = {"t": [1] * 4, "d": [1, 1, 0, 0], "g": list("aabb")}
    assert fit("Surv(t, d) ~ g", data).logrank().statistic == approx(3)


def test_groups_that_are_never_at_risk_together_have_no_test():
    data = {"t": [1, 2, 3, 4, 5, 6], "d": [0, 0, 1, 1, 1, 1], "g": list("aabcbc")}
    with pytest.warns(hm.HlikWarning, match="no test"):
        table = fit("Surv(t, d) ~ g", data).pairwise_logrank(inference="wald")
    assert table["p"].isna().tolist() == [True, True, False]
    assert table["p"].iloc[2] == table["unadjusted"].iloc[2]
    assert "no test" in str(fit("Surv(t, d) ~ I(g == 'a')", data).maxcombo())


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: fit(f"{RIGHT} ~ arm").logrank("gehan"), "weights="),
        (lambda: fit(f"{RIGHT} ~ arm").logrank(1, weights="peto"), "not both"),
        (lambda: fit(f"{RIGHT} ~ arm").logrank(weights="w"), "tarone-ware"),
        (lambda: fit(f"{RIGHT} ~ arm").logrank(weights=(0, -1)), "0 or more"),
        (lambda: fit(f"{RIGHT} ~ arm").logrank(weights=DATA["w"]), "go to SurvFit"),
        (lambda: fit(f"{RIGHT} ~ arm").trend_test(), "order of the trend"),
        (lambda: fit(f"{RIGHT} ~ arm").trend_test({"a": 1, "b": 2}), "a number to each"),
        (lambda: fit(f"{RIGHT} ~ arm").trend_test([1, 1, 1]), "not the same"),
        (lambda: fit(f"{RIGHT} ~ arm").pairwise_logrank(reference="z"), "names 'z'"),
        (lambda: fit(f"{RIGHT} ~ arm").pairwise_logrank(adjust="dunnett"), "reference="),
        (lambda: fit(f"{RIGHT} ~ arm").maxcombo(), "two groups, not 3"),
        (lambda: fit(f"{RIGHT} ~ arm", TWO).maxcombo((0, 1)), "pair"),
        (lambda: fit(f"{RIGHT} ~ arm", TWO).maxcombo(["gehan"]), "2 to 10"),
        (lambda: fit(f"{RIGHT} ~ offset(stop)"), "at most 1"),
        (lambda: fit(f"{RIGHT} ~ offset(p) + strata(site)"), "no strata"),
        (lambda: fit(f"{RIGHT} ~ offset(p)", start_time=3), "no start_time"),
        (lambda: fit("Surv(stop, cause) ~ offset(p)"), "no competing"),
        (lambda: fit(f"{RIGHT} ~ offset(p)").logrank(weights="gehan"), "no other weights"),
        (lambda: fit(f"{LATE} ~ offset(p)").logrank(1), "start times"),
        (lambda: fit(f"{RIGHT} ~ arm + offset(p)").trend_test(), "take it out"),
    ],
)
def test_refusals(call, words):
    with pytest.raises(ValueError, match=words):
        call()
