"""Changes to the data that must not change a fit."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import hlikmodels as hm
from hlikmodels.formula import build_design

pytestmark = pytest.mark.filterwarnings("ignore::hlikmodels.exceptions.FewEventsWarning")

LUNG = hm.datasets.load("lung").assign(
    arm=lambda d: np.where(d["ph.karno"] > 80, "Well", "ill"), w=lambda d: 1 + d.index % 3
)
MODELS = {
    "factors": ("Surv(time, status) ~ arm * age + factor(sex) + log(meal.cal)", {}),
    "strata": ("Surv(time, status == 2) ~ age + wt.loss + strata(sex, arm)", {"weights": "w"}),
    "start-stop": ("Surv(time / 3, time, status) ~ age + I(ph.ecog >= 1)", {}),
    "cluster": ("Surv(time, status) ~ age + arm + cluster(inst)", {}),
    "frailty": ("Surv(time, status) ~ age + ph.ecog + (1|inst)", {}),
}


def with_incomplete_rows(data, rng):
    extra = data.sample(40, random_state=rng).assign(arm="Other", sex=9, inst=99)
    for at, name in enumerate(["time", "status", "age"]):
        extra[name] = extra[name].mask(np.arange(40) % 3 == at)
    return pd.concat([extra, data]).sample(frac=1, random_state=rng)


def with_other_cluster_labels(data, rng):
    old = data.inst.dropna().unique()
    return data.assign(inst=data.inst.map({k: f"site {rng.random()}" for k in old}))


CHANGES = {
    "shuffled": lambda d, rng: d.sample(frac=1, random_state=rng),
    "repeated index": lambda d, rng: d.set_axis(rng.choice(list("abc"), len(d))),
    "cluster labels": with_other_cluster_labels,
    "incomplete rows": with_incomplete_rows,
    "nullable": lambda d, rng: d.convert_dtypes(),
    "arrow": lambda d, rng: d.convert_dtypes(dtype_backend="pyarrow"),
    "object": lambda d, rng: d.astype(object),
    "narrow": lambda d, rng: d.astype({"age": "int8", "time": "float32", "inst": "category"}),
    "durations": lambda d, rng: d.assign(time=pd.to_timedelta(d.time, unit="D")),
    "years with rounding": lambda d, rng: d.assign(time=d.time / 365.25 + d.age - d.age),
}


@pytest.fixture(scope="module", params=MODELS.values(), ids=MODELS)
def model(request):
    formula, options = request.param

    def fit(data):
        return hm.CoxPH(formula, data, **options).fit()

    return fit, fit(LUNG)


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_the_fit_is_unchanged(model, change):
    fit, plain = model
    data = change(LUNG, np.random.default_rng(0))
    before = data.copy()
    other = fit(data)
    pd.testing.assert_frame_equal(data, before)
    assert other.nobs == plain.nobs
    pd.testing.assert_series_equal(other.params, plain.params, rtol=1e-6)
    assert_allclose(other.bse, plain.bse, rtol=1e-6)
    assert_allclose(other.llf, plain.llf, rtol=1e-8)


@pytest.mark.parametrize("unit", [1e-6, 1e7])
def test_units_rescale_their_own_coefficients_only(model, unit):
    fit, plain = model
    other = fit(LUNG.assign(age=LUNG.age * unit))
    factor = np.where(plain.params.index.str.endswith("age"), unit, 1)
    assert_allclose(other.params * factor, plain.params, rtol=1e-6)
    assert_allclose(other.bse * factor, plain.bse, rtol=1e-6)


def test_predictions_follow_their_rows(model):
    _, plain = model
    shuffled = LUNG.sample(frac=1, random_state=0)
    pd.testing.assert_series_equal(plain.predict(shuffled), plain.predict(LUNG).loc[shuffled.index])


@pytest.mark.parametrize("gaps", [False, True])
def test_a_matrix_of_many_tiles_is_its_columns(gaps):
    rng = np.random.default_rng(0)
    numbers = pd.DataFrame(rng.normal(size=(5000, 70))).add_prefix("x")
    data = numbers.assign(y=1.0, g=rng.integers(90, size=5000))
    if gaps:
        data.loc[::7, "y"] = np.nan
    formula = f"y ~ factor(g) + {' + '.join(numbers)} + factor(g):x0"
    design = build_design(formula, data, outcome="values")
    used = data.dropna()
    indicators = np.eye(90)[used.g, 1:]
    slopes = indicators * used[["x0"]].to_numpy()
    expected = np.column_stack([used.y, indicators, used[list(numbers)], slopes])
    np.testing.assert_array_equal(design.X, expected)
