"""Type 3 tests are those of sum-to-zero coding, whatever the reference levels."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.linalg import null_space

import hlikmodels as hm

pytestmark = pytest.mark.filterwarnings("ignore::hlikmodels.HlikWarning")


def layout(n=240):
    rng = np.random.default_rng(0)
    a, b = (
        rng.choice(list("pqr"), n, p=[0.5, 0.3, 0.2]),
        rng.choice(list("uvw"), n, p=[0.2, 0.3, 0.5]),
    )
    data = pd.DataFrame({"a": a, "b": b, "c": rng.choice(["k", "l"], n), "x": rng.normal(2, 1, n)})
    eta = (a == "q") * (b == "w") + 0.3 * (a == "r")
    return data.assign(
        y=eta + rng.normal(size=n), t=rng.exponential(np.exp(-eta)), cause=rng.integers(1, 3, n)
    )


DATA = layout()


def by_coding(model, left, right, data, **codings):
    right = right.format(**{name: codings.get(name, name) for name in "abc"})
    return model(f"{left} ~ {right}", data).fit()


@pytest.mark.parametrize(
    ("model", "left", "right"),
    [
        (hm.GLM, "y", "{a} * {b} * {c}"),
        (hm.GLM, "y", "x * {b} * {a}"),
        (hm.GLM, "y", "{a} / {b} + poly(x, 2) * {c}"),
        (hm.CoxPH, "Surv(t)", "{b} + {a} + {a}:{b} + x * {c}"),
        (hm.CompetingRisks, "Surv(t, cause)", "{a} * {c}"),
    ],
)
def test_all_three_tests_are_those_of_the_coefficients_under_sum_coding(model, left, right):
    summed = by_coding(model, left, right, DATA, **{name: f"C({name}, Sum)" for name in "abc"})
    identity = np.eye(len(summed.params))
    expected = pd.concat(
        summed.tests(identity[t.columns]) for t in summed._labelled.terms if t.factors
    )
    for codings in ({}, {"a": "relevel(factor(a), 'r')", "b": "C(b, Helmert)"}):
        found = by_coding(model, left, right, DATA, **codings).tests(by="term", type=3)
        assert found.to_numpy() == approx(expected.to_numpy(), rel=1e-4, abs=1e-7)


@pytest.mark.parametrize("right", ["a * b", "a + b"])
def test_a_factor_that_takes_the_place_of_the_intercept_is_tested_as_beside_one(right):
    with_it, without = (hm.GLM(f"y ~ {k} + {right}", DATA).fit() for k in (1, 0))
    expected = with_it.tests(by="term", type=3).to_numpy()
    assert without.tests(by="term", type=3).to_numpy() == approx(expected, rel=1e-6)


@pytest.mark.parametrize("reference", list("pqr"))
def test_with_an_empty_cell_the_hypothesis_is_that_of_sas(reference):
    data = DATA[(DATA.a != "p") | (DATA.b != "u")]
    cells = data.groupby(["a", "b"])["y"].agg(["mean", "size"]).reset_index()
    # Contrasts of the cells' means that are free of b, and orthogonal to the interaction's.
    b, both = (pd.get_dummies(cells[names], dtype=float) for names in (["b"], ["a", "b"]))
    L = null_space(np.hstack([b, null_space(both.T)]).T).T
    fit = hm.GLM(f"y ~ relevel(factor(a), '{reference}') * b", data).fit()
    gaps = L @ cells["mean"]
    expected = gaps @ np.linalg.solve(L / cells["size"].to_numpy() @ L.T, gaps) / fit.scale
    found = fit.tests(by="term", type=3)
    assert found["df"].tolist() == [2, 2, 3]
    assert found.iloc[0][["wald", "lr", "score"]].to_numpy() == approx(expected, rel=1e-6)


def test_a_cox_model_with_an_empty_cell_ignores_the_reference_level():
    data = DATA[(DATA.a != "p") | (DATA.b != "u")]
    first, second = (
        hm.CoxPH(f"Surv(t) ~ relevel(factor(a), '{level}') * b", data)
        .fit()
        .tests(by="term", type=3)
        for level in "pr"
    )
    assert first["df"].tolist() == [2, 2, 3]
    assert first.to_numpy() == approx(second.to_numpy(), rel=1e-5)
