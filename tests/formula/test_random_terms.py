"""lme4's bars and the structured random terms."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from hlikmodels.formula import build_design

DATA = pd.DataFrame(
    {
        "x": np.arange(6.0),
        "a": ["p", "p", "p", "q", "q", "q"],
        "b": [10, 2, 2, 10, 10, 2],
        "one": 1,
        "day": pd.to_datetime(["2020-01-04", "2020-01-01", "2020-01-02"] * 2),
    }
)


def build(formula, data=DATA, **options):
    return build_design(formula, data, outcome=None, allow=["random"], **options)


@pytest.mark.parametrize(
    ("formula", "names"),
    [
        ("~ (1|b) + x + (x | a)", ["(1|b)", "(x|a)"]),
        ("~ (1|a/b)", ["(1|a)", "(1|a:b)"]),
        ("~ (1 + x||a)", ["(1|a)", "(0 + x|a)"]),
        ("~ (x - 1|a) + (1|a) + (1 | a)", ["(0 + x|a)", "(1|a)"]),
    ],
)
def test_bars_expand_in_order_and_leave_the_intercept_alone(formula, names):
    design = build(formula)
    assert [term.name for term in design.random] == names
    assert design.names[0] == "Intercept"


def test_nested_levels_and_unseen_groups():
    design = build("~ (x|a/b)")
    inner = design.random[1]
    assert list(inner.group.levels) == ["p:2", "p:10", "q:2", "q:10"]
    assert_array_equal(inner.group.codes, [1, 0, 0, 3, 3, 2])
    assert inner.columns == ("Intercept", "x")
    outer, inner = design.replay({"a": ["q", "q", "r"], "b": [2.0, 7, 10], "x": [1, 2, 3]}).random
    assert_array_equal([outer.group.codes, inner.group.codes], [[1, 1, -1], [2, -1, -1]])
    assert list(inner.group.labels) == ["q:2", "q:7", "r:10"]
    assert_array_equal(inner.values, [[1, 1], [1, 2], [1, 3]])
    assert design.replay(pd.DataFrame(index=[0]), random=False).random == ()


@pytest.mark.parametrize("dtype", ["int64", "Int64", object])
def test_long_identifiers_stay_distinct(dtype):
    identifiers = pd.Series([2**60, 2**60 + 1], dtype=dtype)
    assert list(build("~ (1|id)", {"id": identifiers}).random[0].group.levels) == list(identifiers)


def test_structured_terms():
    W = np.eye(2)
    design = build("~ ar1(b|a) + rw2(day) + season(x, 3) + car(a, W) + ar1(x)", context={"W": W})
    ar1, walk, season, car, series = design.random
    assert [term.law for term in design.random] == ["ar1", "rw2", "season", "car", "ar1"]
    assert (list(ar1.group.levels), list(ar1.within.levels)) == (["p", "q"], [2, 10])
    assert list(walk.group.levels.day) == [1, 2, 4]
    assert season.argument == 3
    assert_array_equal(car.argument.matrix.toarray(), W)
    assert (len(series.group.levels), len(series.within.levels)) == (1, 6)
    later = DATA.assign(day=DATA.day + pd.Timedelta(days=1))
    group = design.replay(later).random[1].group
    assert_array_equal(group.codes[:3], [-1, 1, -1])
    assert_array_equal(group.labels, later.day)


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("~ (1|one)", "one has only one level"),
        ("~ ar1(one|a)", "one has only one level"),
        ("~ (0|a)", "no effects"),
        ("~ (1|a|b)", "one bar"),
        ("~ (1|a + b)", r"\(1\|a\) \+ \(1\|b\)"),
        ("~ x:(1|a)", "interaction"),
        ("~ ((1|a)|b)", "part of a random term"),
        ("~ season(x)", r"season\(t, 12\)"),
        ("~ season(x, 1.5)", "whole number"),
        ("~ known(a, K)", "context={'K'"),
        ("~ strata(a)", r"does not support strata\(\)"),
    ],
)
def test_bad_random_terms(formula, words):
    with pytest.raises(ValueError, match=words):
        build(formula)
