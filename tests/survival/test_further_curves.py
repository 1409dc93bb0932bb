"""Conditional, tie-corrected and pooled curves, simultaneous bands, and LIFETEST's layout."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from pytest import approx
from scipy import stats

import hlikmodels as hm
from hlikmodels.exceptions import DataWarning
from hlikmodels.inference.nonparametric.bands import equal_precision, hall_wellner

HERE = Path(__file__).parents[1]
R = json.loads((HERE / "reference/curves.json").read_text())
DATA, TIMES = pd.read_csv(HERE / "data/follow_up.csv"), R["times"]
RIGHT, LATE, CAUSES = "Surv(stop, status)", "Surv(start, stop, status)", "Surv(stop, cause)"
TIES = {"estimator": "fleming-harrington"}


def fit(formula, data=DATA, **options):
    return hm.SurvFit(formula, data, **options).fit()


@pytest.mark.parametrize(
    ("case", "outcome", "options"),
    [
        ("later", RIGHT, {"start_time": 4}),
        ("later_entry", LATE, {"start_time": 4}),
        ("ties", RIGHT, TIES),
        ("ties_entry", LATE, TIES),
    ],
)
def test_curves_agree_with_r(case, outcome, options):
    curves = fit(f"{outcome} ~ arm", **options)
    table, hazard = curves.survival_function(TIMES), curves.cumulative_hazard(TIMES)
    for name in ("survival", "se", "lower", "upper"):
        assert_allclose(table[name], R[case][name], err_msg=name)
    assert_allclose(hazard["cumulative_hazard"], R[case]["hazard"])
    assert_allclose(hazard["se"], R[case]["hazard_se"])


def test_means_medians_and_incidence_from_a_later_time_agree_with_r():
    curves = fit(f"{RIGHT} ~ arm", start_time=4)
    means = curves.restricted_mean(20)[["mean", "se"]]
    assert_allclose(np.ravel(means), R["later_means"])
    assert_allclose(curves.median()["time"], R["later_medians"])
    assert_allclose(curves.compare(horizon=20, scale=None).table[["estimate", "se"]], means)
    causes = fit(f"{CAUSES} ~ arm", start_time=4).cumulative_incidence(TIMES)
    for name, values in R["later_causes"].items():
        assert_allclose(causes[name], values)


def test_a_later_start_is_the_analysis_of_those_who_reach_it():
    curves, rows = fit(f"{RIGHT} ~ arm", start_time=4, weights="w"), DATA[DATA["stop"] >= 4]
    plain = fit(f"{RIGHT} ~ arm", rows, weights="w")
    assert curves.logrank().statistic == approx(plain.logrank().statistic)
    assert (curves.nobs, curves.n_dropped) == (len(rows), len(DATA) - len(rows))
    assert "from 4" in str(curves.summary())
    assert "ends before 4" in curves.report()
    assert curves.plot(ax=Figure().subplots()).get_xlim()[0] == 4


def test_a_group_that_does_not_reach_the_start_is_named_and_left_out():
    data = {"t": [1, 2, 5, 6, 7, 8], "dose": [0, 0, 1, 5, 1, 5]}
    with pytest.warns(DataWarning, match="'dose=0' is followed to time 3"):
        curves = fit("Surv(t) ~ dose", data, start_time=3)
    assert curves.trend_test(inference="wald").table["score"].tolist() == [1, 5]


def test_tied_events_leave_one_by_one():
    curves = fit("Surv(t, d) ~ 1", {"t": [1, 1, 1, 2, 2], "d": [1, 1, 0, 1, 1]}, **TIES)
    table = curves.cumulative_hazard()
    assert_allclose(table["cumulative_hazard"], np.cumsum([1 / 5 + 1 / 4, 1 / 2 + 1]))
    assert_allclose(table["se"] ** 2, np.cumsum([1 / 25 + 1 / 16, 1 / 4 + 1]))
    copied = fit(f"{RIGHT} ~ 1", DATA.loc[DATA.index.repeat(DATA["copies"])], **TIES)
    counted = fit(f"{RIGHT} ~ 1", weights="copies", **TIES)
    pd.testing.assert_frame_equal(counted.survival_function(), copied.survival_function())


def test_tie_corrected_curves_under_sampling_weights_have_the_jackknifes_errors():
    curves = fit(f"{RIGHT} ~ arm", weights="w", **TIES)
    assert_allclose(curves.survival_function(TIMES)["survival"], R["ties_weighted"]["survival"])
    rows = DATA[:24].assign(stop=DATA["stop"] // 5 + 1)

    def curve(weights):
        return fit(f"{RIGHT} ~ 1", rows, weights=weights, **TIES).survival_function(3).iloc[0]

    base = curve(rows["w"])
    moved = [curve(rows["w"] * (1 + 1e-6 * nudge))["survival"] for nudge in np.eye(24)]
    assert base["se"] == approx(np.linalg.norm(moved - base["survival"]) / 1e-6, rel=1e-5)


@pytest.mark.parametrize("weights", [None, "w"])
def test_comparisons_of_tie_corrected_curves_have_their_errors(weights):
    curves = fit(f"{LATE} ~ arm", weights=weights, **TIES)
    own = curves.compare("survival", times=12, scale=None).table[["estimate", "se"]]
    assert_allclose(own, curves.survival_function(12)[["survival", "se"]])
    own = curves.compare(horizon=20, scale=None).table[["estimate", "se"]]
    assert_allclose(own, curves.restricted_mean(20)[["mean", "se"]])


def test_pooled_strata_serve_the_tests_alone():
    both = fit(f"{CAUSES} ~ arm + strata(site)", pool_strata=True)
    plain, stratified = fit(f"{CAUSES} ~ arm"), fit(f"{CAUSES} ~ arm + strata(site)")
    assert both.cumulative_incidence().equals(plain.cumulative_incidence())
    assert both.compare(horizon=12).table.equals(plain.compare(horizon=12).table)
    assert both.logrank().p == stratified.logrank().p != plain.logrank().p
    assert both.gray_test().equals(stratified.gray_test())
    assert "pool the strata of site" in both.report()
    assert "within strata" in str(both.summary())


def test_critical_values():
    assert hall_wellner(0, 1, 0.05) == approx(stats.kstwobign.isf(0.05))
    assert hall_wellner(0.3, 0.3 + 1e-6, 0.05) == approx(1.96 * 0.21**0.5, rel=5e-3)
    assert hall_wellner(0.2, 0.7, 0.1) == approx(hall_wellner(0.3, 0.8, 0.1))
    # Bridges on a grid; Siegmund's 0.5826 steps make up for what happens between its points.
    steps, at = 400, np.arange(1, 401) / 400
    walks = np.random.default_rng(1).normal(0, steps**-0.5, (20_000, steps)).cumsum(axis=1)
    inner = (at >= 0.1) & (at <= 0.6)
    bridges = np.abs(walks - at * walks[:, -1:])[:, inner] + 0.5826 * steps**-0.5
    assert np.mean(bridges.max(axis=1) > hall_wellner(0.1, 0.6, 0.05)) == approx(0.05, abs=0.004)
    scaled = bridges / np.sqrt(at * (1 - at))[inner]
    assert np.mean(scaled.max(axis=1) > equal_precision(13.5, 0.05)) == approx(0.05, abs=0.006)


def test_bands_follow_their_definitions():
    curves, rows = fit(f"{RIGHT} ~ 1"), len(DATA)
    point = curves.survival_function([3, *TIMES, 25])
    S, odds = point["survival"], rows * (point["se"] / point["survival"]) ** 2
    first, *_, last = odds / (1 + odds)
    options = {"times": point["time"], "between": (3, 25)}
    band = curves.confidence_band("hall-wellner", conf_type="plain", **options)
    assert_allclose(band["upper"] - S, hall_wellner(first, last, 0.05) * S * (1 + odds) / rows**0.5)
    reach = equal_precision(odds.iloc[-1] / odds[0], 0.05) * point["se"]
    band = curves.confidence_band(conf_type="log-log", **options)
    assert_allclose(band["lower"], S ** np.exp(-reach / (S * np.log(S))))
    band = curves.confidence_band(**options)
    assert_allclose(
        np.arcsin(band["upper"] ** 0.5) - np.arcsin(S**0.5), reach / (4 * S - 4 * S**2) ** 0.5
    )
    other = curves.confidence_band(kind="incidence", **options)
    assert_allclose(other["lower"], 1 - band["upper"])
    assert curves.confidence_band(times=[2.9, 25.1], between=(3, 25))["lower"].isna().all()


def test_a_band_runs_from_the_first_event_to_the_last_that_leaves_survivors():
    data = {"t": [1, 2, 3, 4, 5, 6, 7], "d": [0, 1, 1, 0, 1, 0, 1]}
    band = fit("Surv(t, d) ~ 1", data).confidence_band()
    assert band.dropna(subset="lower")["time"].tolist() == [2, 3, 4, 5]
    assert fit("Surv(t) ~ 1", {"t": [1, 1]}).confidence_band()["lower"].isna().all()


def test_bands_reach_hazards_summaries_plots_and_files(tmp_path):
    causes = fit(f"{CAUSES} ~ arm")
    band = causes.confidence_band(times=TIMES, kind="cumulative_hazard", conf_type="log-log")
    point = causes.cumulative_hazard(TIMES)
    assert_allclose(band["lower"] * band["upper"], point["cumulative_hazard"] ** 2)
    assert (band["upper"] > point["upper"]).all()
    curves = fit(f"{LATE} ~ 1")
    lower = curves.confidence_band("hall-wellner", 12)["lower"].item()
    assert f"({lower:.4f}, " in str(curves.summary(12, band="hall-wellner"))
    [shade] = curves.plot(band="hall-wellner", ax=Figure().subplots()).collections
    assert np.isclose(np.vstack([x.vertices for x in shade.get_paths()])[:, 1], lower).any()
    curves.save(tmp_path / "curves.hlik", data=False)
    assert hm.load(tmp_path / "curves.hlik").confidence_band().equals(curves.confidence_band())


def titled(summary):
    return {block.title: block.cells for block in summary.blocks if block.cells is not None}


def test_lifetest_lists_each_subject():
    data = {"t": [1, 1, 1, 2, 3], "d": [1, 1, 0, 1, 0]}
    tables = titled(fit("Surv(t, d) ~ 1", data, convention="sas").summary())
    listing = tables["Product-Limit Survival Estimates"]
    assert listing["Time"].tolist() == ["0.000", "1.000", "1.000", "1.000*", "2.000", "3.000*"]
    assert listing["Survival"].tolist() == ["1.0000", ".", "0.6000", ".", "0.3000", "."]
    assert listing["Number Left"].tolist() == list("543210")
    counts = tables["Summary of the Number of Censored and Uncensored Values"]
    assert counts.iloc[0].tolist() == ["5", "3", "2", "40.00"]


def test_lifetest_tests_the_groups():
    curves = fit(f"{RIGHT} ~ arm")
    tests = titled(curves.summary(TIMES, style="sas"))["Test of Equality over Strata"]
    exponential = hm.SurvReg(f"{RIGHT} ~ arm", DATA, dist="exponential").fit()
    null = hm.SurvReg(f"{RIGHT} ~ 1", DATA, dist="exponential").fit()
    wanted = [curves.logrank(weights=x).statistic for x in ("log-rank", "gehan")]
    assert tests["Chi-Square"].tolist() == [
        f"{x:.4f}" for x in [*wanted, 2 * (exponential.llf - null.llf)]
    ]
    stratified = fit(f"{RIGHT} ~ arm + strata(site)").summary(TIMES, style="sas")
    assert len(titled(stratified)["Stratified Test of Equality over Group"]) == 2
    causes = fit(f"{CAUSES} ~ arm", convention="sas")
    assert f"{causes.gray_test()['statistic'][2]:.4f}" in str(causes.summary())
    marked = curves.summary(TIMES, style="sas", labels={"arm": {"a": "<b>"}})
    assert "&lt;b&gt;" in marked.as_html()
    assert "<b>" not in marked.as_html()
    assert "LIFETEST" not in str(fit(f"{LATE} ~ arm", convention="sas").summary())


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: fit(f"{RIGHT} ~ arm", start_time=1e4), "past all follow-up"),
        (lambda: fit(f"{RIGHT} ~ arm", start_time=[1, 2]), "one time"),
        (lambda: fit(f"{RIGHT} ~ arm", start_time=4).restricted_mean(3), "after start_time=4"),
        (lambda: fit(f"{RIGHT} ~ arm", pool_strata=True), "needs strata"),
        (lambda: fit(f"{CAUSES} ~ arm", **TIES), "single cause"),
        (lambda: fit(f"{RIGHT} ~ arm + cluster(family)").confidence_band(), "clusters"),
        (lambda: fit(f"{RIGHT} ~ arm", weights="w").plot(band="hall-wellner"), "sampling weights"),
        (lambda: fit(f"{CAUSES} ~ arm").summary(band="hall-wellner"), "several causes"),
        (lambda: fit(f"{RIGHT} ~ arm").confidence_band("nair"), "equal-precision"),
        (lambda: fit(f"{RIGHT} ~ arm").confidence_band(between=(5, 1)), "later time"),
        (lambda: fit(f"{LATE} ~ arm").summary(style="sas"), "start times"),
        (lambda: fit(f"{RIGHT} ~ arm").summary(style="r"), "'standard', 'sas'"),
    ],
)
def test_refusals(call, words):
    with pytest.raises(ValueError, match=words):
        call()
