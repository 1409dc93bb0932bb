import json
import pickle
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx

import hlikmodels as hm
from hlikmodels.exceptions import DataWarning
from hlikmodels.inference.nonparametric import gray
from hlikmodels.results.survfit.estimator import CurveEstimator
from hlikmodels.results.survfit.model import SurvFitResults

HERE = Path(__file__).parents[1]
R = json.loads((HERE / "reference/survfit.json").read_text())
DATA = pd.read_csv(HERE / "data/follow_up.csv")
TIMES = R["times"]
RIGHT, LATE, CAUSES = "Surv(stop, status)", "Surv(start, stop, status)", "Surv(stop, cause)"


def fit(formula, data=DATA, **options):
    return hm.SurvFit(formula, data, **options).fit()


def small(time, status, **options):
    return fit("Surv(time, status) ~ 1", {"time": time, "status": status}, **options)


def same(found, expected):
    assert_allclose(np.ravel(found), np.array(expected, float).ravel(), rtol=1e-8, atol=1e-10)


def test_six_rows_by_hand():
    # Risk sets of 6, 4 and 1 lose 1, 2 and 1; the row censored at 1 is at risk at 1.
    curves = small([1, 1, 6, 6, 8, 9], [1, 0, 1, 1, 0, 1])
    table = curves.survival_function()
    assert table["at_risk"].tolist() == [6, 4, 2, 1]
    same(table["survival"], [5 / 6, 5 / 12, 5 / 12, 0])
    assert table["se"][1] == approx(5 / 12 * (1 / 30 + 2 / 8) ** 0.5)
    same(curves.cumulative_hazard(9)["cumulative_hazard"], 1 / 6 + 2 / 4 + 1)
    same(curves.restricted_mean()["mean"], 1 + 5 * 5 / 6 + 3 * 5 / 12)


@pytest.mark.parametrize(
    ("case", "formula", "options"),
    [
        ("log", f"{RIGHT} ~ arm", {}),
        ("log_log", f"{RIGHT} ~ arm", {"conf_type": "log-log"}),
        ("plain", f"{RIGHT} ~ arm", {"conf_type": "plain"}),
        ("nelson_aalen", f"{RIGHT} ~ arm", {"estimator": "nelson-aalen"}),
        ("delayed_entry", f"{LATE} ~ arm", {}),
        ("whole_weights", f"{RIGHT} ~ arm", {"weights": "copies"}),
        ("fractional_weights", f"{RIGHT} ~ arm", {"weights": "w"}),
        ("clusters", f"{LATE} ~ arm + cluster(family)", {"weights": "w"}),
    ],
)
def test_curves_agree_with_r(case, formula, options):
    curves, expected = fit(formula, **options), R["curves"][case]
    survival, hazard = curves.survival_function(TIMES), curves.cumulative_hazard(TIMES)
    for column in ("events", "survival", "se", "lower", "upper"):
        same(survival[column], expected[column])
    same(hazard["cumulative_hazard"], expected["hazard"])
    same(hazard["se"], expected["hazard_se"])
    if "start" not in formula:  # with delayed entry, R counts at the next stop time instead
        same(survival["at_risk"], expected["at_risk"])
    same(curves.quantiles()[["time", "lower", "upper"]].T, list(expected["quantiles"].values()))


def test_numbers_at_risk_with_delayed_entry():
    found = fit(f"{LATE} ~ arm", weights="w").survival_function([0, *TIMES])["at_risk"]
    spans = [(rows, t) for _, rows in DATA.groupby("arm") for t in [1e-9, *TIMES]]
    same(found, [rows.w[(rows.start < t) & (t <= rows.stop)].sum() for rows, t in spans])


@pytest.mark.parametrize(
    ("case", "formula", "options"),
    [
        ("plain", f"{CAUSES} ~ arm", {}),
        ("plain", f"{CAUSES} ~ arm", {"variance": "robust"}),
        ("weights", f"{CAUSES} ~ arm", {"weights": "w"}),
        ("delayed_entry", "Surv(start, stop, cause) ~ arm + cluster(id)", {}),
        ("clusters", f"{CAUSES} ~ arm + cluster(family)", {}),
    ],
)
def test_incidence_agrees_with_r(case, formula, options):
    found = fit(formula, **options).cumulative_incidence(TIMES)
    for column, expected in R["incidence"][case].items():
        same(found[column], expected)


def test_incidence_with_aalens_variance_agrees_with_cmprsk():
    found = fit(f"{CAUSES} ~ arm", variance="aalen").cumulative_incidence(TIMES)
    same(found["incidence"], R["cuminc"]["est"])
    same(found["se"] ** 2, R["cuminc"]["var"])


def test_restricted_mean_agrees_with_r():
    found = fit(f"{RIGHT} ~ arm").restricted_mean(20)
    same(found[["mean", "se"]].T, list(R["restricted_mean"].values()))


def test_robust_error_of_the_restricted_mean_is_the_numerical_jackknife():
    data = DATA.head(40)

    def mean(weights):
        return fit(f"{RIGHT} ~ 1", data, weights=weights).restricted_mean(15).iloc[0]

    steps = 1e-5 * np.eye(len(data))
    nudged = [mean(data.w * (1 + h))["mean"] - mean(data.w * (1 - h))["mean"] for h in steps]
    assert mean(data.w)["se"] == approx(np.linalg.norm(nudged) / 2e-5, rel=1e-7)


@pytest.mark.parametrize(
    ("case", "terms", "rho"),
    [("plain", "arm", 0), ("strata", "arm + strata(site)", 0), ("rho", "arm + strata(site)", 1)],
)
def test_rank_tests_agree_with_r(case, terms, rho):
    test, expected = fit(f"{RIGHT} ~ {terms}").logrank(rho), R["logrank"][case]
    same(test["statistic"], expected["statistic"])
    same(test.table["expected"], expected["expected"])
    same(test.variance, expected["variance"])
    assert (test.df, test.p) == (2, approx(np.exp(-test.statistic / 2)))
    same(fit(f"{CAUSES} ~ {terms}").gray_test(rho)["statistic"], R["gray"][case])


def test_logrank_is_the_score_test_of_a_cox_model():
    formula = f"{LATE} ~ arm + strata(site)"
    same(fit(formula).logrank().statistic, R["score"]["delayed_entry"])
    robust = fit(f"{formula} + cluster(family)", weights="w").logrank()
    same(robust.statistic, R["score"]["robust"])


def test_logrank_for_one_cause_censors_the_others():
    expected = fit("Surv(stop, cause == 2) ~ arm").logrank(1).statistic
    same(fit(f"{CAUSES} ~ arm").logrank(1, cause=2).statistic, expected)


def test_a_group_that_is_never_at_risk_takes_no_degree_of_freedom():
    data = pd.concat([DATA, pd.DataFrame({"stop": [0.5], "status": [0], "arm": ["d"]})])
    test = fit(f"{RIGHT} ~ arm", data).logrank()
    assert (test.df, test.statistic) == (2, approx(R["logrank"]["plain"]["statistic"]))


def test_groups_that_never_share_a_stratum_cannot_be_compared():
    test = fit(
        f"{RIGHT} ~ arm + strata(copy)", DATA.assign(copy=DATA.arm), weights="copies"
    ).logrank()
    assert test.df == 0
    assert np.isnan(test.p)
    assert "no test" in str(test)


def numbers(curves):
    return np.r_[
        curves.cumulative_incidence(TIMES)[["incidence", "se"]].to_numpy().ravel(),
        curves.logrank(1).statistic,
        curves.restricted_mean(10)["se"],
    ]


def test_row_order_splitting_and_whole_weights_change_nothing():
    copies = DATA.loc[DATA.index.repeat(DATA.copies - 1)].sample(frac=1, random_state=1)
    expected = fit(f"{CAUSES} ~ arm", copies)
    weighted = fit(f"{CAUSES} ~ arm", weights=DATA.copies - 1)
    same(numbers(weighted), numbers(expected))
    same(weighted.gray_test(), expected.gray_test())
    pieces = hm.split_follow_up(copies.drop(columns="start"), [2, 4.5], time="stop", status="cause")
    same(numbers(fit("Surv(start, stop, cause) ~ arm", pieces)), numbers(expected))


def test_many_unequal_groups_are_each_as_if_alone():
    data = DATA.assign(g=np.sqrt(DATA.id).astype(int), w=DATA.w * 10.0 ** (DATA.id < 9) ** 9)
    together = fit(f"{RIGHT} ~ g", data, weights="w").survival_function()
    for g, rows in data.groupby("g"):
        if rows.status.any():
            alone = fit(f"{RIGHT} ~ 1", rows, weights="w", variance="robust").survival_function()
            same(together[together.group == f"g={g}"].drop(columns="group"), alone)


def test_incidences_and_survival_add_up_to_one():
    curves = fit(f"{CAUSES} ~ 1")
    incidence = curves.cumulative_incidence().groupby("time")["incidence"].sum()
    same(1 - incidence, curves.survival_function()["survival"])


def test_times_in_any_order_and_outside_follow_up():
    curves = small([2, 4, 6], [1, 1, 0])
    found = curves.survival_function([7, 0, 4, 3])
    same(
        found[["survival", "at_risk", "events"]].T,
        [[np.nan, 1, 1 / 3, 2 / 3], [0, 3, 2, 2], [0, 0, 1, 1]],
    )
    same(curves.survival_function(7, extend=True)["survival"], 1 / 3)
    same(curves.restricted_mean(9)["mean"], np.nan)
    same(curves.restricted_mean(9, extend=True)["mean"], 2 + 4 / 3 + 5 / 3)
    same(small([2, 4], [1, 1]).survival_function(7)["survival"], 0)


def test_a_curve_that_lies_on_the_level():
    for convention in ("r", "sas"):
        same(small([1, 2, 4, 8], [1, 1, 1, 1], convention=convention).median()["time"], 3)
    same(small([1, 2, 4, 8], [1, 1, 0, 0]).median()["time"], 5)
    same(small([1, 2, 4, 8], [1, 1, 0, 0], convention="sas").median()["time"], np.nan)


def test_sas_limits_are_log_log_unless_others_are_asked_for():
    for options, case in (({}, "log_log"), ({"conf_type": "plain"}, "plain")):
        found = fit(f"{RIGHT} ~ arm", convention="sas", **options).survival_function(TIMES)
        same(found["lower"], R["curves"][case]["lower"])


def test_a_quantile_has_no_limit_where_the_curve_is_zero():
    # As quantile() of survival's survfit
    columns = ["time", "lower", "upper"]
    same(small([5], [1]).median()[columns], [5, np.nan, np.nan])
    same(small([1, 2], [1, 1]).quantiles([0.5, 0.9])[columns], [1.5, 1, np.nan, 2, np.nan, np.nan])


def test_sas_means_end_at_each_curves_last_event():
    data = {"time": [1, 3, 4, 9, 2, 6, 7], "status": [1, 1, 1, 0, 1, 0, 0], "g": list("aaaabbc")}
    curves = fit("Surv(time, status) ~ g", data, convention="sas")
    # The areas after the first two events are 2 and 1/2; three events give a factor of 3/2.
    variance = 2**2 / (4 * 3) + 0.5**2 / (3 * 2)
    expected = [[4, 3, (1.5 * variance) ** 0.5], [2, 2, np.nan], [np.nan] * 3]
    same(curves.restricted_mean()[["horizon", "mean", "se"]], expected)
    assert curves.restricted_mean(4)["se"][0] == approx(variance**0.5)


def test_sas_incidence_has_aalens_variance_unless_another_is_needed():
    def errors(terms="arm", **options):
        return fit(f"{CAUSES} ~ {terms}", **options).cumulative_incidence(TIMES)["se"]

    same(errors(convention="sas"), errors(variance="aalen"))
    same(errors(convention="sas", variance="greenwood"), errors())
    same(errors("cluster(family)", convention="sas"), errors("cluster(family)"))


def test_durations_count_in_days():
    curves = small(pd.to_timedelta([1, 2, 3, 4], unit="D"), [1, 1, 1, 0])
    for time in (pd.Timedelta(hours=60), np.timedelta64(60, "h"), timedelta(days=2.5)):
        same(curves.survival_function([time])[["time", "survival"]], [2.5, 0.5])
        same(curves.restricted_mean(time)["mean"], 2)
        assert curves.summary(time).tables[2].index.tolist() == ["2.5"]


def test_status_codings():
    assert small([1, 2, 3], [1, 2, 2]).n_events == 2
    assert small([1, 2, 3], [1, 2, 2], censored=0).causes == (1, 2)
    assert small([1, 2, 3], ["relapse", "censored", "death"]).causes == ("death", "relapse")
    with pytest.warns(DataWarning, match="No row is censored"):
        assert "censored=" in str(small([1, 2, 3], [1, 2, 3]).summary())


def test_warns_when_delayed_entry_empties_the_risk_set():
    data = {"start": [0, 2, 2], "stop": [1, 3, 4], "status": [1, 1, 0]}
    with pytest.warns(DataWarning, match="failed at time 1,"):
        fit(f"{LATE} ~ 1", data)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fit(f"{RIGHT} ~ 1").logrank(), "two or more groups"),
        (lambda: fit(f"{RIGHT} ~ arm").logrank(-1), "rho"),
        (lambda: fit(f"{RIGHT} ~ arm").quantiles(50), "between 0 and 1"),
        (lambda: fit(f"{RIGHT} ~ arm").survival_function("a"), "times"),
        (lambda: fit(f"{RIGHT} ~ arm").survival_function(alpha=95), "alpha"),
        (lambda: fit(f"{RIGHT} ~ arm").restricted_mean(0), "horizon"),
        (lambda: fit(f"{RIGHT} ~ arm", conf_type="loglog"), "'log-log'"),
        (lambda: fit(f"{RIGHT} ~ arm", variance="aalen"), "competing"),
        (lambda: fit(f"{RIGHT} ~ cluster(family)", variance="greenwood"), "robust"),
        (lambda: fit(f"{CAUSES} ~ arm", estimator="nelson-aalen"), "single cause"),
        (lambda: fit(f"{CAUSES} ~ arm").cumulative_incidence(cause=3), "no cause 3"),
        (lambda: fit(f"{CAUSES} ~ arm", weights="w").gray_test(), "fractional weights"),
        (lambda: fit("Surv(t) ~ t", {"t": np.arange(2001)}).logrank(), "at most 2,000 groups"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_summary_of_lung_survives_pickling():
    # The medians, limits and test are those that R's survfit and survdiff print.
    curves = pickle.loads(pickle.dumps(fit("Surv(time, status) ~ sex", hm.datasets.load("lung"))))
    lines = [" ".join(line.split()) for line in str(curves.summary()).splitlines()]
    assert "sex=1 138 112 26 270 (212, 310)" in lines
    assert "sex=2 90 53 37 426 (348, 550)" in lines
    assert "Log-rank test: chi2 = 10.33 on 1 df, p = 0.0013" in lines


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        (f"{CAUSES} ~ arm + strata(site)", "Incidence (Gray)"),
        (f"{CAUSES} ~ 1", "Aalen-Johansen"),
        (f"{RIGHT} ~ id", "first 50 of 240 curves"),
        (f"{RIGHT} ~ arm + cluster(family)", "Robust log-rank test"),
    ],
)
def test_summaries(formula, words):
    assert words in str(fit(formula).summary())


def test_logrank_of_many_groups_is_its_definition():
    data = DATA.assign(g=DATA.id % 12)
    members = np.eye(12)[data.g]
    score, variance = 0, 0
    for t in data.stop[data.status == 1].unique():
        n = ((data.start < t) & (t <= data.stop)).to_numpy() @ members
        d = ((data.stop == t) & (data.status == 1)).to_numpy() @ members
        share, spread = n / n.sum(), d.sum() * (n.sum() - d.sum()) / max(n.sum() - 1, 1)
        score += d - d.sum() * share
        variance += spread * (np.diag(share) - np.outer(share, share))
    test = fit(f"{LATE} ~ g", data).logrank()
    same(test.variance, variance)
    same(test.statistic, score[1:] @ np.linalg.solve(variance[1:, 1:], score[1:]))


def test_the_report_names_the_estimator_and_the_tests():
    lung = hm.SurvFit("Surv(time, status) ~ sex + strata(ph.ecog)", hm.datasets.load("lung")).fit()
    text = lung.report(alpha=0.1)
    assert "Kaplan-Meier method from 227 observations with 164 events, after excluding 1" in text
    assert "90%" in text and "by the log-rank test, stratified by ph.ecog." in text
    assert "Aalen-Johansen" in (text := fit(f"{CAUSES} ~ arm").report()) and "Gray's test" in text


def test_grays_test_refuses_work_that_would_not_end():
    rows = np.arange(30_000)
    data = {"t": rows + 1, "cause": rows % 3, "g": rows % 500}
    with pytest.raises(ValueError, match="too long"):
        fit("Surv(t, cause) ~ g", data).gray_test()


@pytest.mark.parametrize(("groups", "strata"), [(9, 1), (12, 3), (20, 40)])
def test_grays_test_in_blocks_is_the_plain_sum(groups, strata, monkeypatch):
    rng = np.random.default_rng(groups)
    sizes = {"t": 90, "cause": 3, "g": groups, "s": strata}
    data = {name: rng.integers(size, size=700) for name, size in sizes.items()}
    curves = fit("Surv(t, cause) ~ g + strata(s)", data)
    blocked = curves.gray_test(0.5)
    monkeypatch.setattr(gray, "_FEW_GROUPS", groups)
    same(blocked, curves.gray_test(0.5))


def test_a_summary_at_given_times_lists_the_same_first_curves():
    curves = fit(f"{CAUSES} ~ id")
    _, overview, at_times = curves.summary([0.0, 1e-9]).tables
    assert len(at_times) == 2 * 2 * 50  # causes, times, curves
    assert set(at_times.index.get_level_values("group")) == set(overview.index.get_level_values(0))


def test_results_cannot_be_changed():
    curves = fit(f"{RIGHT} ~ arm")
    with pytest.raises(AttributeError, match="cannot assign"):
        curves.causes = (2,)
    labels = curves.labels
    labels["group"] = "other"
    assert "other" not in curves.median()["group"].tolist()
    assert repr(curves) == "<Kaplan-Meier survival: 240 rows; see .summary()>"


@pytest.mark.parametrize(
    ("formula", "name"),
    [
        ("Surv(time, status) ~ sex + strata(ph.ecog)", "lung"),
        ("Surv(tstart, tstop, status) ~ treat + cluster(id)", "cgd"),
        ("Surv(time / 4, time, (status - 1) * sex) ~ (age > 60)", "lung"),
    ],
)
def test_a_record_without_rows_gives_the_same_curves(formula, name):
    fit = hm.SurvFit(formula, hm.datasets.load(name), censored=0 if "*" in formula else None).fit()
    record = CurveEstimator(fit.model.design, "r").without_rows()
    bare = SurvFitResults(None, record)
    for method in ("survival_function", "cumulative_hazard", "cumulative_incidence"):
        for times in (None, [0, 30.5, 200, 5000]):
            pd.testing.assert_frame_equal(getattr(bare, method)(times), getattr(fit, method)(times))
    assert str(bare.summary([100], alpha=0.1)) == str(fit.summary([100], alpha=0.1))
    assert bare.report() == fit.report()
    for refused in (bare.logrank, bare.restricted_mean):
        with pytest.raises(ValueError, match="without its data"):
            refused()
