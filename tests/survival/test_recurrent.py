"""The mean number of recurrent events: by hand, by its definition, and against R."""

import json
import pickle
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from differences import jacobian
from numpy.testing import assert_allclose
from pytest import approx
from recurrent_designs import recurrent_events
from scipy import stats

import hlikmodels as hm

TESTS = Path(__file__).parents[1]
R = json.loads((TESTS / "reference" / "recurrent.json").read_text())
BLADDER = pd.read_csv(TESTS / "data" / "bladder1.csv").assign(w=lambda d: 1 + d.id % 3 / 2)
ARMS = "Surv(start, stop, status) ~ treatment + cluster(id)"
LISTED = "Surv(time, status) ~ cluster(id)"
# a has an event and dies at 2, when b has two events; c leaves at 3; b has another event at 4.
BY_HAND = pd.DataFrame(
    {
        "id": list("aaabbbbc"),
        "time": [1, 2, 2, 2, 2, 4, 5, 3],
        "status": [1, 1, 2, 1, 1, 1, 0, 0],
    }
)


def bladder(formula=ARMS, data=BLADDER, inference="auto", **options):
    return hm.MeanCumulative(formula, data, **{"death": [2, 3]} | options).fit(inference=inference)


def test_ties_of_events_and_death_by_hand():
    # The steps are 1/3, 3/3 and (2/3)(1/1): a death counts only after its own time.
    fit = hm.MeanCumulative(LISTED, BY_HAND, death=2).fit(inference="wald")
    found = fit.mean_function([0.5, 1, 2, 4, 6])
    assert_allclose(found["mean"], [0, 1 / 3, 4 / 3, 2, np.nan])
    # By 2 the counts are 2, 2, 0, so the influences are 2/9, 2/9, −4/9. The last step is S(2),
    # whose own are −2/9, 1/9, 1/9.
    assert_allclose(found["se"][2:4], [24**0.5 / 9, 18**0.5 / 9])
    assert found["deaths"].tolist() == [0, 0, 1, 0, 0]
    assert (fit.n_subjects, fit.n_events, fit.nobs) == (3, 5, 8)


def test_a_death_can_count_as_an_event():
    fit = hm.MeanCumulative(LISTED, BY_HAND, death=2, event=[1, 2]).fit()
    assert fit.mean_function(2)["mean"].item() == approx(5 / 3)


@pytest.mark.parametrize("case", R["cases"], ids=lambda x: f"{x['dies']}-{x['weighted']}")
def test_against_the_influences_of_survfit(case):
    options = {"event": 1, "weights": "w" if case["weighted"] else None}
    fit = bladder(death=[2, 3] if case["dies"] else None, inference="wald", **options)
    found = fit.mean_function(R["times"])
    assert_allclose([found["mean"], found["se"]], [case["mean"], case["se"]], atol=1e-10)
    assert (fit.test().statistic, fit.test().df) == (approx(case["statistic"]), 2)
    assert fit.test().p == approx(stats.chi2.sf(case["statistic"], 2))


def test_without_deaths_it_is_the_cumulative_hazard_of_survfit():
    found = bladder(death=None, event=1).mean_function(R["times"])
    assert_allclose(found[list(R["survfit"])].T, list(R["survfit"].values()), atol=1e-10)


def test_against_mets():
    pace = 1 + np.sqrt(BLADDER.id) / 1000
    data = BLADDER.assign(start=BLADDER.start * pace, stop=BLADDER.stop * pace)
    found = bladder("Surv(start, stop, status) ~ cluster(id)", data).mean_function(R["times"][1:])
    assert_allclose(found["mean"], R["mets"]["mean"], rtol=1e-9)
    # mets differentiates exp(−hazard) in place of the product limit.
    assert_allclose(found["se"], R["mets"]["se"], rtol=1e-3)


def test_errors_are_the_slopes_in_the_weights_with_late_entry_and_gaps():
    data = recurrent_events(np.random.default_rng(1), [9], death=0.3)
    data = data[(data.index % 5 != 2) | (data.status == 2)]
    formula, times = "Surv(start, stop, status) ~ cluster(id)", [0.7, 2.0]

    def means(weights):
        fit = bladder(formula, data, death=2, weights=weights[data.id])
        return fit.mean_function(times)["mean"].to_numpy()

    fit, slopes = bladder(formula, data, death=2), jacobian(means, np.ones(9))
    assert_allclose(fit.mean_function(times)["se"], np.linalg.norm(slopes.reshape(2, 9), axis=1))
    assert "Follow-up has gaps" in str(fit.summary())


def test_complete_follow_up_gives_welchs_tests_on_jackknife_errors():
    counts = [np.array([0, 1, 5, 2, 0, 3]), np.array([4, 9, 1, 6])]
    each = np.concatenate(counts)
    id_ = np.r_[np.arange(10).repeat(each), np.arange(10)]
    status = 1 * (np.arange(len(id_)) < each.sum())
    data = {"id": id_, "arm": id_ > 5, "status": status, "time": 2 - status * (1 - id_ / 20)}
    fit = hm.MeanCumulative("Surv(time, status) ~ arm + cluster(id)", data).fit()
    sizes, means = np.array([6, 4]), np.array([x.mean() for x in counts])
    parts = np.array([x.var(ddof=1) for x in counts]) / (sizes - 1) / means**2
    reach = stats.t.ppf(0.975, sizes - 1) * np.sqrt(parts)
    assert_allclose(fit.mean_function(2)["upper"], means * np.exp(reach))
    df = parts.sum() ** 2 / np.sum(parts**2 / (sizes - 1))
    p = 2 * stats.t.sf(np.log(means[1] / means[0]) / parts.sum() ** 0.5, df)
    assert fit.compare(2).table[["estimate", "p"]].iloc[0].tolist() == approx([5 / means[0], p])
    # The test's residuals also allow for the pooled mean of all 10.
    p = 2 * stats.t.sf(np.log(means[1] / means[0]) / (parts.sum() * 10 / 9) ** 0.5, df)
    assert fit.test().p == approx(p)


def test_order_labels_layout_and_the_scale_of_weights_change_nothing():
    formula = ARMS + " + strata(number > 1)"
    fit = bladder(formula, weights="w")
    shuffled = BLADDER.sample(frac=1, random_state=0).assign(id=lambda d: "s" + d.id.astype(str))
    renamed = shuffled.replace({"treatment": {"placebo": "z"}})
    assert bladder(formula, renamed, weights="w").test().p == approx(fit.test().p)
    other = bladder(formula, shuffled, weights=shuffled.w / 7)
    columns = ["mean", "se", "lower", "upper"]
    assert_allclose(*(x.mean_function([5, 20])[columns] for x in (fit, other)))
    assert_allclose(*(x.compare(20).table for x in (fit, other)))
    listed = bladder(formula.replace("start, ", ""), shuffled, weights="w")
    assert listed.test().p == approx(fit.test().p)


def test_strata_that_are_copies_double_the_statistic():
    twice = pd.concat([BLADDER.assign(s=0), BLADDER.assign(s=1, id=BLADDER.id + 1000)])
    fit, once = bladder(ARMS + " + strata(s)", twice), bladder()
    assert fit.test().statistic == approx(2 * once.test().statistic)
    assert_allclose(fit.compare(24).params, once.compare(24).params)


def test_many_subjects_get_the_plain_figures():
    data = recurrent_events(np.random.default_rng(2), [1500, 1500])
    fit = hm.MeanCumulative("Surv(start, stop, status) ~ arm + cluster(id)", data).fit()
    assert fit.test().p == fit.test().plain_p and np.isinf(fit.mean_function(3)["df"]).all()


def test_a_group_without_events_is_tested_by_the_robust_score():
    data = hm.datasets.load("cgd").assign(status=lambda d: d.status * (1 - d.treat))
    formula = "Surv(tstart, tstop, status) ~ treat + cluster(id)"
    fit = hm.MeanCumulative(formula, data).fit()
    assert fit.test().p == approx(hm.SurvFit(formula, data).fit().logrank().p)
    with pytest.raises(ValueError, match="treat=1 has no event by time 100"):
        fit.compare(100)
    with pytest.warns(hm.DataWarning, match="follow-up ends before"):
        assert fit.compare(1000).params.isna().all()


def test_summary_plot_and_copies(tmp_path):
    fit = bladder()
    text = str(fit.summary(labels={"treatment": "Arm"}))
    assert "116 (id)" in text and "28 (status = 2, 3)" in text and "Ghosh-Lin test" in text
    assert "116 subjects with 189 events and 28 deaths" in fit.report()
    line = fit.plot().lines[0]
    assert line.get_ydata()[-1] == approx(fit.mean_function(99, extend=True)["mean"][0])
    plt.close("all")
    fit.save(tmp_path / "fit.hlik", data=False)
    for copy in hm.load(tmp_path / "fit.hlik"), pickle.loads(pickle.dumps(fit)):
        assert str(copy.summary()) == str(fit.summary())
        assert copy.compare(12).table.equals(fit.compare(12).table)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"start": 0}, {}, r"id = 6 overlap: \(0, 6\] is followed by \(0, 10\]\. So do those of 9"),
        ({"status": BLADDER.status.replace({1: 2, 2: 1})}, {}, "id = 6 go on after death"),
        ({"treatment": BLADDER.stop > 9}, {}, "treatment changes between the rows of id = 6"),
        ({}, {"death": None}, "holds 1, 2, 3. Say which"),
        ({}, {"death": "dead"}, "death='dead' is not among"),
        ({}, {"formula": "Surv(start, stop, status) ~ 1"}, r"cluster\(id\)"),
        ({}, {"formula": "Surv(stop - start, status) ~ cluster(id)"}, "id = 12 ends at 8, but"),
    ],
)
def test_refusals(change, options, message):
    with pytest.raises(ValueError, match=message):
        bladder(data=BLADDER.assign(**change), **options)


def test_follow_up_that_ends_with_events_is_doubted():
    with pytest.warns(hm.DataWarning, match="ends with an event for 62 of the 62"):
        hm.MeanCumulative(ARMS, BLADDER[BLADDER.status == 1])


def test_a_few_equal_counts_have_no_limits():
    data = {"id": [1, 1, 2, 2], "time": [1, 3, 2, 3], "status": [1, 0, 1, 0]}
    fit = hm.MeanCumulative(LISTED, data).fit()
    assert fit.mean_function([1, 2])["lower"].isna().tolist() == [False, True]
    assert "nan" not in str(fit.summary())
