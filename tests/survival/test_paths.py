"""Cox curves along paths of covariates."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import hlikmodels as hm

VETERAN = hm.datasets.load("veteran")
PATH = pd.DataFrame({"who": "Ann", "start": [0, 30, 100], "stop": [30, 100, 200], "trt": 1})
PATH["karno"] = [80, 60, 40]


@pytest.fixture(scope="module")
def fit():
    return hm.CoxPH("Surv(time, status) ~ trt + karno", VETERAN).fit()


def test_a_path_that_never_changes_is_the_plain_curve(fit):
    along = fit.survival_function(PATH.assign(karno=60, stop=[30, 100, np.inf]), id="who")
    plain = fit.survival_function({"trt": 1, "karno": 60})
    assert list(along.columns) == ["id", *plain.columns[1:]]
    assert_allclose(along.iloc[:, 1:], plain.iloc[:, 1:], rtol=1e-9)


def test_a_path_multiplies_the_chances_of_surviving_each_interval(fit):
    alone = fit.survival_function(PATH, [0, 30, 100, 150])["survival"].to_numpy().reshape(3, 4)
    each = np.diag(alone[:, 1:] / alone[:, :-1])
    assert_allclose(
        fit.survival_function(PATH, [30, 100, 150], id="who")["survival"], each.cumprod()
    )
    later = fit.survival_function(PATH, [10, 150], id="who", start_time=30.5)
    assert_allclose(later["survival"], [1, each[1:].prod()])
    assert_allclose(
        fit.survival_function(PATH[1:], [10, 150], id="who").iloc[:, 1:], later.iloc[:, 1:]
    )


def test_a_curve_ends_with_its_path_unless_it_is_extended(fit):
    assert fit.survival_function(PATH, id="who")["time"].max() <= 200
    assert fit.survival_function(PATH, [200, 201], id="who")["survival"].isna().tolist() == [0, 1]
    longer = fit.survival_function(PATH.assign(stop=[30, 100, 400]), [300], id="who")
    assert fit.survival_function(PATH, [300], id="who", extend=True).equals(longer)


def test_subjects_keep_their_order_and_rounding_leaves_no_gap(fit):
    other = PATH.assign(who="Abe", start=[0, 0.1 + 0.2, 100], stop=[0.3, 100, 200])
    both = pd.concat([PATH[::-1], other]).rename(columns={"stop": "time"})
    table = fit.survival_function(both, [150], id="who")
    assert table["id"].tolist() == ["Ann", "Abe"]
    assert table.head(1).equals(fit.survival_function(PATH, [150], id="who"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"start": [0, 40, 100]}, r"who = 'Ann' leave a gap: \(0, 30\] is followed by \(40, 100\]"),
        ({"start": [0, 20, 100]}, "who = 'Ann' overlap"),
        ({"stop": [30, 100, 100]}, "who = 'Ann' has a row in which stop is not later"),
        ({"stop": [30, 100, np.nan]}, "who = 'Ann' has a row in which"),
        ({"karno": [80, np.nan, 40]}, "who = 'Ann' has a row with a missing covariate"),
        ({"who": ["Ann", None, "Ann"]}, "who is missing"),
    ],
)
def test_a_broken_path_names_its_subject(fit, change, message):
    with pytest.raises(ValueError, match=message):
        fit.survival_function(PATH.assign(**change), id="who")


def test_a_path_needs_its_columns(fit):
    with pytest.raises(ValueError, match="'start' and 'stop'"):
        fit.survival_function(PATH.drop(columns="start"), id="who")
    with pytest.raises(ValueError, match="no column 'whom'"):
        fit.survival_function(PATH, id="whom")
    with pytest.raises(ValueError, match="subjects of newdata"):
        fit.survival_function(id="who")
