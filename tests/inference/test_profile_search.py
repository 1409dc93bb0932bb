"""The search for the end of an interval, on statistics whose ends are known."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import hlikmodels as hm
from hlikmodels.inference.crossing import Statistic, crossing


def end(statistic, slope, z=2.0):
    calls = []

    def lr_statistic(value):
        calls.append(value)
        return Statistic(statistic(value), slope(value))

    return crossing(lr_statistic, 0.0, z, z, z), len(calls)


def test_a_heavy_tail_still_has_its_end():
    # The LR statistic of a t test on 3 clusters with 1 degree of freedom, at the 5% level.
    z = np.sqrt(3 * np.log1p(12.7062**2))
    found, _ = end(lambda t: 3 * np.log1p(t * t), lambda t: 6 * t / (1 + t * t), z)
    assert found == approx(12.7062, rel=1e-5)


def test_a_statistic_that_levels_off_is_not_chased():
    found, calls = end(lambda t: 0.1 * np.log1p(t * t), lambda t: 0.2 * t / (1 + t * t))
    assert found == np.inf and calls < 5


def test_a_flat_statistic_ends_the_search_at_once():
    calls = []

    def statistic(value):
        calls.append(value)
        return Statistic(1.0, 0.5, is_flat=True)

    assert crossing(statistic, 0.0, -2.0, -2.0, 2.0) == -np.inf and len(calls) == 1


def test_without_a_slope_the_bracket_is_interpolated():
    found, calls = end(lambda t: (t / 7) ** 2, lambda t: np.nan)
    assert found == approx(14, rel=1e-3) and calls < 6


def test_a_higher_peak_leaves_no_end():
    assert np.isnan(end(lambda t: -10.0, lambda t: 1.0)[0])


@pytest.mark.filterwarnings("ignore::hlikmodels.HlikWarning")
def test_an_interval_ends_where_a_risk_would_pass_one():
    data = pd.DataFrame({"y": [1] * 5 + [0, 1] * 10, "x": [0] * 5 + [1] * 20})
    limits = hm.GLM("y ~ x", data, family="binomial", link="log").fit().conf_int(method="profile")
    assert limits.loc["Intercept", "upper"] == approx(0, abs=1e-5)
    # Five events in five: the LR statistic of the log risk a is −10a.
    assert limits.loc["Intercept", "lower"] == approx(-0.3841459, rel=1e-4)
