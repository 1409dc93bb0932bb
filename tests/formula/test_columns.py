"""Columns of every dtype, untidy text, names, missing values and new data."""

import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from hlikmodels import datasets
from hlikmodels.exceptions import DataWarning
from hlikmodels.formula import build_columns, build_design

pytestmark = pytest.mark.filterwarnings("error")

LUNG = datasets.load("lung")
FORMULA = "~ factor(sex) * age + factor(ph.ecog) + log(meal.cal) + I(age^2) + age:ph.karno"


def build(formula, data=LUNG, **options):
    allow = ("strata", "cluster", "random", "offset")
    return build_design(formula, data, outcome=None, allow=allow, **options)


def column(values):
    return build("~ v", pd.DataFrame({"v": values}))


FRAMES = {
    "nullable": lambda d: d.convert_dtypes(),
    "arrow": lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
    "object": lambda d: d.astype(object).where(d.notna(), None),
    "object with NA": lambda d: d.convert_dtypes().astype(object),
    "float32": lambda d: d.astype("float32"),
    "int8": lambda d: d.astype({"age": "int8", "sex": "uint8"}),
    "sparse": lambda d: d.astype(pd.SparseDtype(float)),
    "decimal": lambda d: d.assign(age=d.age.map(Decimal)),
    "timedelta": lambda d: d.assign(age=pd.to_timedelta(d.age, unit="D")),
    "arrow duration": lambda d: d.assign(
        age=pd.to_timedelta(d.age, unit="D").astype("duration[s][pyarrow]")
    ),
    "categorical": lambda d: d.astype({"sex": "category", "meal.cal": "category"}),
    "repeated index": lambda d: d.set_axis(np.arange(228) % 5),
    "two-level index": lambda d: d.set_index(["inst", "status"]),
    "polars": pl.from_pandas,
    "arrow table": pa.Table.from_pandas,
    "dict": lambda d: d.to_dict("list"),
}


@pytest.mark.parametrize("convert", FRAMES.values(), ids=FRAMES)
def test_every_kind_of_frame_gives_the_plain_design(convert):
    plain, other = build(FORMULA), build(FORMULA, convert(LUNG))
    assert other.names == plain.names
    assert_array_equal(other.kept, plain.kept)
    assert_allclose(other.X, plain.X, rtol=1e-12)
    assert_allclose(plain.replay(convert(LUNG)).X, plain.X, rtol=1e-12)
    assert_allclose(other.replay(LUNG).X, plain.X, rtol=1e-12)


ARMS = ["Treated", "control", None, "étude", "control"]


@pytest.mark.parametrize(
    "data",
    [
        *({"v": pd.Series(ARMS, dtype=t)} for t in (object, "string", pd.ArrowDtype(pa.string()))),
        {"v": [arm and arm.encode() for arm in ARMS]},
        pl.DataFrame({"v": ARMS}),
        pl.DataFrame({"v": ARMS}, {"v": pl.Categorical}),
    ],
)
def test_text_sorts_without_regard_to_case_or_accents(data):
    design = build("~ v", data)
    assert design.names == ("Intercept", "v[T.étude]", "v[T.Treated]")
    assert design.terms[1].levels == {"v": ("control", "étude", "Treated")}
    assert_array_equal(design.X[:, 1:], [[0, 1], [0, 0], [1, 0], [0, 0]])


@pytest.mark.parametrize("ordered", [False, True])
def test_a_categorical_keeps_its_order_and_loses_unused_levels(ordered):
    values = pd.Categorical(["low", "high", "mid"], ["none", "low", "mid", "high"], ordered)
    assert column(values).names == ("Intercept", "v[T.mid]", "v[T.high]")


def test_a_polars_enum_keeps_its_order():
    data = pl.DataFrame({"v": ["a", "z", None]}, {"v": pl.Enum(["z", "a"])})
    assert build("~ v", data).names == ("Intercept", "v[T.a]")


def test_ordered_levels_can_be_compared():
    data = {"v": pd.Categorical(["low", "high", "mid"], ["low", "mid", "high"], ordered=True)}
    assert_array_equal(
        build("~ I(v >= 'mid') + I('mid' > v)", data).X[:, 1:].T, [[0, 1, 1], [1, 0, 0]]
    )
    with pytest.raises(ValueError, match="no order"):
        build("~ I(v >= 'mid')", {"v": ["low", "mid"]})


@pytest.mark.parametrize("dtype", [object, "boolean", "bool[pyarrow]"])
def test_truth_values_are_a_zero_one_column(dtype):
    design = column(pd.Series([True, None, False], dtype=dtype))
    assert design.names == ("Intercept", "v")
    assert_array_equal(design.X[:, 1], [1, 0])


@pytest.mark.parametrize("dtype", ["float32", "Float32", "float[pyarrow]"])
def test_single_precision_values_equal_the_numbers_as_typed(dtype):
    data = pd.DataFrame({"v": [0.1, 0.2, 0.3]})
    formula = "~ factor(v) + I(v == 0.1) + I(v > 0.2) + I(v %in% 0.3) + cut(v, c(0, 0.1, 0.3))"
    single, double = build(formula, data.astype(dtype)), build(formula, data)
    assert single.names == double.names
    assert_array_equal(single.X, double.X)


def test_nan_is_missing_in_an_arrow_column():
    values = pd.arrays.ArrowExtensionArray(pa.array([1.0, np.nan, None, 2.0]))
    assert_array_equal(column(values).kept, [0, 3])


def test_levels_that_differ_by_rounding_are_one():
    assert build("~ factor(v)", {"v": [0, 0.1 + 0.2, 0.3]}).names[1:] == ("factor(v)[T.0.3]",)


def test_dates_count_in_days():
    data = pd.DataFrame({"a": pd.to_datetime(["2020-01-01", "2020-03-01", None])})
    data["b"] = pd.to_datetime(["2020-01-11", "2020-03-02", "2021-01-01"]).date
    design = build(
        "~ 0 + I(b - a) + as.numeric(a > '2020-02-01') + I(a - as.Date('2020-01-01'))", data
    )
    assert_array_equal(design.X, [[10, 0, 0], [1, 1, 60]])
    with pytest.raises(ValueError, match="column 'a' held dates"):
        design.replay(data.assign(a=2020))


AGES = [str(age) for age in range(40, 60)]


@pytest.mark.parametrize(
    ("values", "shown"),
    [
        ([*AGES, "."], "'.'"),
        ([*AGES, "unknown"], "'unknown'"),
        (["0", "1", "2", "."], "'.'"),
        (["0", "1", " "], "' '"),
        (["1,5", "2,25", "3"], "'1,5'"),
        (["<5", "6", "7", "8"], "'<5'"),
        ([1.5, 2, "n/a"], "'n/a'"),
        ([f"{age} kg" for age in AGES], "'40 kg'"),
        ([f"{age}%" for age in AGES], "'40%'"),
        ([f"$1,0{age}.50" for age in AGES], "1,040.50"),
        ([f"19{age}-01-01" for age in AGES], "'1940-01-01'"),
        (AGES, r"as.numeric\(v\)"),
    ],
)
def test_numbers_read_as_text_are_refused(values, shown):
    with pytest.raises(ValueError, match=f"Column 'v' looks like numbers.*{shown}"):
        column(values)


@pytest.mark.parametrize(
    "values", [["1", "2", "3"], ["<50", "50-60", ">60"], ["0", "1", "2", "3+"], ["1", "2a", "2b"]]
)
def test_a_few_codes_are_levels(values):
    assert len(column(values).names) == len(values)


def test_text_in_arithmetic_is_read_as_numbers_or_refused():
    assert_array_equal(build("~ as.numeric(v) + I(v * 2)", {"v": ["10", "9"]}).X[0], [1, 10, 20])
    for formula in ("~ log(v)", "~ I(v == 2)", "~ I(v %in% 1:2)"):
        with pytest.raises(ValueError, match=r"v holds '\.'"):
            build(formula, {"v": ["1", "2", "."]})


@pytest.mark.parametrize(
    ("formula", "values", "words"),
    [
        ("~ v", ["male", "Male", "male ", "female"], "blanks.*'male', 'Male', 'male '"),
        ("~ v", ["no", "no.", "ｎｏ", "no\u200b"], "look the same"),
        ("~ (1|v)", ["a", "A"], "case or blanks"),
        ("~ v", ["a", "b", "NA"], "has the level 'NA'"),
        ("~ I(v == 'died')", ["alive", "dead"], "No value of v is 'died'"),
        ("~ I(v == 'a')", ["a", "b", "."], r"v holds '\.', which counts as a label"),
        ("~ sqrt(v)", [1, -1, np.nan], "undefined in row 1"),
        ("~ cut(v, c(0, 1, 2))", [0, 1, 2], "undefined in row 0"),
        ("~ I(v %in% 1:2)", [1, 3, np.nan], "FALSE for the missing value in row 2"),
        ("~ v^2", [1, 2], r"write I\(v\^2\)"),
        ("~ relevel(factor(v), 1)", [0, 1, 2], "the reference is 0"),
    ],
)
def test_likely_mistakes_warn_and_are_remembered(formula, values, words):
    with pytest.warns(DataWarning, match=words) as caught:
        design = build(formula, {"v": values})
    assert [str(each) for each in design.warnings] == [str(each.message) for each in caught]


def test_awkward_names():
    names = {"sex": "C", "age": "Âge (années)", "ph.karno": "log", "time": "T", "inst": 2020}
    design = build("~ C(C) + `Âge (années)` + log(log) + T + `2020`", LUNG.rename(columns=names))
    assert design.names[1:] == ("C(C)[T.2]", "Âge (années)", "log(log)", "T", "2020")
    assert_array_equal(design.X, build("~ factor(sex) + age + log(ph.karno) + time + inst").X)
    assert build("~ é", {"e\u0301": [1, 2]}).names[1] == "é"


def test_spacing_comments_and_package_prefixes():
    design = build("~ I(age^2) + # squared\n I( age ^ 2 ) +splines::ns(age,\n 2) + {age / 10}")
    names = ["Intercept", "I(age^2)", "splines::ns(age, 2)", "{age / 10}"]
    assert [term.name for term in design.terms] == names


def test_dot_is_every_column_outside_the_outcome():
    design = build_design("Surv(time, status) ~ . - inst - meal.cal", LUNG, outcome="survival")
    assert design.names[1:] == ("age", "sex", "ph.ecog", "ph.karno", "pat.karno", "wt.loss")
    assert len(design.kept) == len(LUNG.drop(columns=["inst", "meal.cal"]).dropna())


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("~ sex + Age", r"no column 'Age'.*Did you mean age\?\n    ~ sex \+ Age\n {12}\^\^\^$"),
        ("~ . - innst", "Did you mean inst"),
        ("~ LUNG", "no column 'LUNG'"),
        ("~ lgo(age)", "not a function"),
        ("~ log(ph.ecog)", r"log\(ph.ecog\) is infinite in 63 rows \(1, 2, 4,"),
        ("~ offset(log(ph.ecog))", "infinite"),
        ("~ sex + age > 60", r"I\(age > 60\)"),
        ("~ sex + 1|inst", "in brackets"),
        ("~ (age > 60 | sex == 1)", "For 'or'"),
        ("~ !sex + age", "all that follows"),
        ("~ 2 * age", r"I\(2 \* x\)"),
        ("~ meal cal", "backticks"),
        ("~ lung$age", "without the data frame"),
        ("~ log(age", "ends too early"),
        ("~ I(sex = 1)", "cannot take sex="),
        ("~ I(40 < age < 60)", "chained"),
        ("~ I(sex == c(1, 2))", "%in%"),
        ("~ relevel(factor(sex), ref='3')", "not among the levels 1, 2"),
        ("~ factor(age > 0)", "only the level True"),
        ("~ age:offset(sex)", "interaction"),
        ("~ poly(sex, 2)", "3 distinct values"),
        ("age", "needs a ~"),
        ("age ~ sex", "start it with ~"),
    ],
)
def test_errors_say_what_to_do(formula, words):
    with pytest.raises(ValueError, match=words):
        build(formula)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (LUNG.assign(age=np.nan), "age is missing in 228"),
        ({"id;age": ["1;74"]}, "sep="),
        (LUNG.head(0), "no rows"),
        (LUNG[["age", "age"]], "2 columns named 'age'"),
        (LUNG.set_index("age"), "reset_index"),
        (LUNG.to_numpy(), "must be a pandas or polars DataFrame"),
        ({"age": [[1], [2]]}, "one number or label"),
    ],
)
def test_unusable_data(data, words):
    with pytest.raises(ValueError, match=words):
        build("~ age", data)


def test_one_mask_covers_groups_weights_and_further_formulas():
    data = LUNG.assign(w=np.where(LUNG.index == 3, np.nan, 2.0))
    formula = "~ ph.ecog + (1|inst) + strata(pat.karno) + cluster(ph.karno)"
    design = build(formula, data, weights="w", predictors={"scale": "~ wt.loss + (1|sex)"})
    complete = data.drop(columns="meal.cal").dropna()
    further = design.predictors["scale"]
    assert_array_equal(design.kept, complete.index)
    assert_array_equal(further.X[:, 1], complete["wt.loss"])
    assert_array_equal(design.cluster.levels[design.cluster.codes], complete["ph.karno"])
    assert_array_equal(further.random[0].group.codes, complete.sex - 1)
    assert design.weights.shape == (len(complete),)
    assert design.missing["wt.loss"] == 14


def test_weights_without_the_labels_of_the_data_go_by_position():
    weights = pd.Series(np.arange(1, 229), index=np.arange(228)[::-1] + 1000)
    assert_array_equal(build("~ age", weights=weights).weights, np.arange(1, 229))


@pytest.mark.parametrize(
    ("weights", "words"),
    [
        ("wt.loss", "'wt.loss' are negative in 27 rows"),
        ("wtloss", "Did you mean wt.loss"),
        (np.full(228, np.inf), "infinite"),
        (np.zeros(228), "all zero"),
        ([1, 2], "each of the 228 rows"),
    ],
)
def test_bad_weights(weights, words):
    with pytest.raises(ValueError, match=words):
        build("~ age", weights=weights)


def test_last_reference_yields_to_an_explicit_one():
    design = build("~ factor(ph.ecog) + relevel(factor(sex), '1') + I(age > 60)", reference="last")
    assert design.names[1:4] == tuple(f"factor(ph.ecog)[T.{level}]" for level in range(3))
    assert design.terms[1].levels == {"factor(ph.ecog)": (3, 0, 1, 2)}
    assert design.conditions[1] == "ph.ecog = 0"
    assert_array_equal(design.X[0], [1, 0, 1, 0, 0, 1])


@pytest.mark.parametrize(
    ("term", "values", "levels"),
    [
        ("v", ["drug", "Placebo"], ("drug", "Placebo")),
        ("v", ["65+", "<65"], ("<65", "65+")),
        ("factor(v)", [b"b", b"Z", b"a"], ("b", "Z", "a")),
        ("C(v)", ["é", "f"], ("é", "f")),
        ("ifelse(v > 1, '65+', '<65')", [1, 2], ("<65", "65+")),
        ("interaction(v, v)", ["drug", "Placebo"], ("drug.drug", "Placebo.Placebo")),
        ("relevel(v, 'b')", ["a", "b", "Z"], ("b", "Z", "a")),
        ("factor(v, levels=c('drug', 'Placebo'))", ["drug", "Placebo"], ("Placebo", "drug")),
        ("v", pd.Categorical(["drug", "Placebo"], ["drug", "Placebo"]), ("Placebo", "drug")),
        ("factor(v)", [2, 10], (10, 2)),
    ],
)
def test_the_last_reference_is_the_last_by_code_point(term, values, levels):
    design = build(f"~ {term}", {"v": values}, reference="last")
    assert design.terms[1].levels == {term: levels}
    assert_array_equal(design.replay({"v": values}).X, design.X)


def test_code_points_order_the_groups_of_curves_but_not_an_outcome():
    data = {"v": ["Yes", "no"]}
    assert list(build("~ v", data, reference="last", grouped=True).groups.levels) == [
        "v=Yes",
        "v=no",
    ]
    outcome = build_design("v ~ 1", data, outcome="values", reference="last").outcome
    assert outcome.levels == ("no", "Yes")


def test_context_gives_values_and_functions_that_new_data_reuse():
    context = {"edges": [0, 60, 100], "root": np.cbrt, "age": 0, "extra": np.arange(228)}
    design = build("~ cut(age, edges) + root(age) + extra", context=context)
    context["edges"][1] = 99
    assert_allclose(design.replay({"age": [64], "extra": [5]}).X, [[1, 1, 4, 5]])


def test_a_design_owns_its_memory():
    data = pd.DataFrame(np.arange(1.0, 13).reshape(6, 2) % 5, columns=["y", "x"])
    design = build_design(
        "y ~ 0 + x + offset(x)", data, outcome="values", weights="x", allow=["offset"]
    )
    for array in (design.X, design.offset, design.weights, design.outcome.values):
        assert not any(np.shares_memory(array, data[name].to_numpy()) for name in data)
    big = LUNG.assign(unused="u" * 10_000)
    assert len(pickle.dumps(build("~ age", big))) < 10_000


def test_new_data_keep_their_index_and_report_incomplete_rows():
    design = build("~ factor(sex) + scale(age) + offset(ph.ecog) + strata(status)")
    new = pd.DataFrame({"sex": ["2", "1", None], "age": [LUNG.age.mean(), None, 1]}, list("aab"))
    rows = design.replay(new.assign(**{"ph.ecog": 3}), strata=False)
    assert list(rows.index) == list("aab")
    assert_array_equal(rows.kept, [0])
    assert_allclose(rows.X, [[1, 1, 0]], atol=1e-12)
    assert_array_equal(rows.offset, [3])
    assert design.replay(LUNG.head(0)).X.shape == (0, 3)
    assert design.replay(LUNG.assign(sex=None)).X.shape == (0, 3)


@pytest.mark.parametrize(
    ("formula", "new", "words"),
    [
        ("~ factor(sex)", {"sex": [1, 7]}, r"factor\(sex\) has the level 7"),
        ("~ factor(sex, labels=c('m', 'f'))", {"sex": [7]}, "sex.*level 7"),
        ("~ factor(sex, levels=c(2, 1))", {"sex": [7]}, "sex.*level 7"),
        ("~ strata(sex)", {"sex": [7]}, "sex has the level 7"),
        ("~ strata(sex, ph.ecog)", {"sex": [2], "ph.ecog": [3]}, "sex=2, ph.ecog=3"),
        ("~ age", {"age": ["old"]}, "age holds 'old'"),
        ("~ age", {"sex": [1]}, "no column 'age' in the new data"),
        ("~ age", {"age": [np.inf]}, "infinite"),
    ],
)
def test_new_data_that_the_fit_cannot_code(formula, new, words):
    with pytest.raises(ValueError, match=words):
        build(formula).replay(new)


def test_groups_for_curves():
    design = build("~ sex + I(age > 60) + strata(status)", grouped=True)
    assert design.X.shape == (228, 0)
    assert design.groups.levels[1] == "sex=1, I(age > 60)=True"
    assert_array_equal(design.groups.codes, 2 * (LUNG.sex - 1) + (LUNG.age > 60))
    assert list(design.strata.levels) == ["status=1", "status=2"]
    assert build("~ 1", grouped=True).groups is None


def test_a_table_keeps_incomplete_rows():
    table, _ = build_columns("~ meal.cal + log(age)", LUNG)
    expected = pd.DataFrame({"meal.cal": LUNG["meal.cal"], "log(age)": np.log(LUNG.age)})
    pd.testing.assert_frame_equal(table, expected)
    with pytest.raises(ValueError, match="arm holds 'a'"):
        build_columns("~ age + arm", LUNG.assign(arm="a"))
