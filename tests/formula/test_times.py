"""Times in single precision, as clock readings and as text; and rows that are never at risk."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from pytest import approx

import hlikmodels as hm
from hlikmodels.formula import build_design
from hlikmodels.formula.times import as_times

pytestmark = pytest.mark.filterwarnings("error")

LUNG = hm.datasets.load("lung")
COXPH = [-0.51321851711, 0.017045331845]  # R's, for sex and age


def cox(times, data, **options):
    return hm.CoxPH(f"Surv({times}, status) ~ sex + age", data, **options).fit()


@pytest.mark.parametrize("dtype", ["float32", "Float32", "float[pyarrow]"])
def test_single_precision_times_are_the_decimals_as_typed(dtype):
    data = pd.DataFrame({"a": [0, 0.1, 0.3, 0.7], "t": [0.1, 0.3, 0.7, 1234.56]})
    outcome = build_design("Surv(a, t, t > 0) ~ 1", data.astype(dtype), outcome="survival").outcome
    assert_array_equal([outcome.start, outcome.stop], data.T)
    curve = hm.SurvFit("Surv(t) ~ 1", data.astype(dtype)).fit().survival_function([0.1, 0.3])
    assert curve.survival.tolist() == approx([0.75, 0.5])


def test_widening_agrees_with_printing():
    single = np.random.default_rng(0).lognormal(0, 3, 2000).astype(np.float32)
    assert as_times(single, "t") == approx(single.astype(str).astype(float), rel=1e-15)


@pytest.mark.parametrize(
    "times",
    [
        pd.to_timedelta([36], "h"),
        pd.Timedelta(hours=36),
        np.timedelta64(36, "h"),
        [pd.Timedelta(hours=36).to_pytimedelta()],
        pd.Timestamp("1970-01-02 12:00"),
        1.5,
    ],
)
def test_durations_count_in_days(times):
    assert as_times(times, "times").tolist() == [1.5]


@pytest.mark.parametrize("unit", [1, 0.25])
def test_seconds_since_an_epoch_are_not_merged(unit):
    data = LUNG.assign(begin=1.7e9, end=1.7e9 + unit * LUNG.time)
    assert cox("begin, end", data).params.tolist() == approx(COXPH)
    assert cox("end", data).params.tolist() == approx(COXPH)
    pieces = hm.split_follow_up(data, 1.7e9 + 10 * unit, time="end", start="begin")
    assert len(pieces) == 228 + (LUNG.time > 10).sum()


def test_whole_numbers_are_not_merged():
    assert cox("I(9e7 + time)", LUNG).params.tolist() == approx(COXPH)


def test_dates_that_are_seconds_apart_are_not_merged():
    begin = pd.Timestamp("2024-03-01")
    data = LUNG.assign(begin=begin, end=begin + pd.to_timedelta(LUNG.time, "s"))
    assert cox("begin, end", data).params.tolist() == approx(COXPH)


def test_an_interval_lost_to_rounding_names_the_option():
    with pytest.raises(ValueError, match="timefix=False"):
        build_design("Surv(a, t, t > 0) ~ 1", {"a": [0, 1], "t": [1, 1 + 1e-9]}, outcome="survival")


@pytest.mark.parametrize(
    ("written", "call"),
    [
        ("%d/%m/%Y", "as.Date({}, '%d/%m/%Y')"),
        ("%d%b%Y", "as.Date({}, format='%d%b%Y')"),
        ("%m/%d/%y %H:%M", "as.Date({}, '%m/%d/%y')"),
        ("%Y/%m/%d", "as.Date({})"),
        ("%Y-%m-%d", "difftime({}, '2000-01-01', units='weeks')"),
    ],
)
def test_dates_as_text(written, call):
    begin = pd.Timestamp("2015-01-01") + pd.to_timedelta(LUNG.index, "D")
    end = begin + pd.to_timedelta(LUNG.time.to_numpy(), "D")
    data = LUNG.assign(a=begin.strftime(written), b=end.strftime(written))
    data = pd.concat([data, data.head(2).assign(b=[None, ""])])
    assert cox(f"{call.format('b')} - {call.format('a')}", data).params.tolist() == approx(COXPH)


def test_dates_as_numbers():
    formula = "~ 0 + as.Date(serial, origin='1899-12-30') + as.Date(digits, '%Y%m%d')"
    design = build_design(formula, {"serial": [25570.5], "digits": [19700103]}, outcome=None)
    assert design.X.tolist() == [[1, 2]]


@pytest.mark.parametrize("end", ["b", "as.Date(b)", "as.Date(b, '%Y-%m-%d')"])
def test_a_word_among_dates_is_shown(end):
    dates = [*pd.date_range("2020-01-01", periods=9), "ongoing"]
    with pytest.raises(ValueError, match="'ongoing'"):
        build_design(f"Surv({end} - a) ~ 1", {"a": dates[0], "b": dates}, outcome="survival")


@pytest.mark.parametrize("model", [hm.CoxPH, hm.SurvReg, hm.SurvFit])
@pytest.mark.parametrize("change", [{"w": 0}, {"start": 5, "time": 5, "status": 1}])
def test_rows_without_information_are_dropped(model, change):
    data = LUNG.assign(start=0, w=1)
    padded = pd.concat([data.head(30).assign(sex=3, **change), data])
    formula = "Surv(start, time, status) ~ factor(sex)"
    plain, fit = (model(formula, each, weights="w").fit() for each in (data, padded))
    assert fit.nobs == 228
    assert fit.model.design.why_dropped == ("zero weight" if "w" in change else "no time at risk")
    if model is hm.SurvFit:
        pd.testing.assert_frame_equal(fit.survival_function(), plain.survival_function())
    else:
        assert [fit.bic, *fit.params, *fit.bse] == approx([plain.bic, *plain.params, *plain.bse])


def test_a_row_that_is_censored_as_it_enters_is_dropped():
    data = {"t": np.float32([0.1, 0.3]), "e": np.float32([0.1, 0.1]), "s": [0, 1]}
    assert build_design("Surv(t, s) ~ 1", data, outcome="censored", entry="e").kept.tolist() == [1]


def test_rows_without_time_at_risk_are_counted_whichever_time_says_so():
    data = {"a": [1, 0, 0], "t": [1, 2, 3], "e": [0, 2, 0], "s": [0, 0, 1]}
    design = build_design("Surv(a, t, s) ~ 1", data, outcome="censored", entry="e")
    assert (design.kept.tolist(), design.idle) == ([2], {"no time at risk": 2})
