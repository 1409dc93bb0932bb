"""A file holds the columns that were used, with their meaning, and nothing else."""

import datetime as dt
import zipfile
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal, assert_series_equal
from saving.kinds import DATA, RING
from scipy import sparse

import hlikmodels as hm

N = len(DATA)
CYCLE = np.arange(N) % 3
WORDS = np.array(["low", "Mid", "high"], object)[CYCLE]
DAYS = pd.Timestamp("2021-03-20 23:30") + pd.to_timedelta(DATA.visit.to_numpy(), "D")
pytestmark = pytest.mark.filterwarnings("ignore::hlikmodels.DataWarning")


def with_gap(values, dtype=object):
    return pd.array([None, *values[1:]], dtype)


def assert_round_trip(fit, path, new):
    fit.save(path)
    loaded = hm.load(path)
    assert str(loaded.summary()) == str(fit.summary())
    assert_series_equal(loaded.residuals(), fit.residuals(), check_freq=False)
    fit.save(path, data=False)
    if new is not None:
        assert_series_equal(hm.load(path).predict(new), fit.predict(new), check_freq=False)


COLUMNS = {
    "ordered": lambda: pd.Categorical(WORDS, ["unused", "low", "Mid", "high"], ordered=True),
    "partly labelled": lambda: pd.Categorical(np.array([1, 2, "many"], object)[CYCLE]),
    "intervals": lambda: pd.cut(DATA.z.to_numpy(), 3),
    "text with blanks": lambda: with_gap(np.where(np.arange(N) == 5, " ", WORDS)),
    "string": lambda: with_gap(WORDS, "string"),
    "bytes": lambda: [word.encode() for word in WORDS],
    "bool": lambda: CYCLE == 1,
    "boolean": lambda: with_gap(CYCLE == 1, "boolean"),
    "boxed bool": lambda: with_gap((CYCLE == 1).tolist()),
    "Int64": lambda: with_gap(DATA.visit.tolist(), "Int64"),
    "Float32": lambda: with_gap(DATA.z.tolist(), "Float32"),
    "float32": lambda: DATA.gappy.to_numpy(np.float32),
    "uint8": lambda: CYCLE.astype(np.uint8),
    "decimal": lambda: [Decimal(str(z)) for z in DATA.z],
    "sparse": lambda: pd.arrays.SparseArray(CYCLE),
    "dates": lambda: DAYS,
    "zoned": lambda: DAYS.tz_localize("America/New_York"),
    "date objects": lambda: with_gap([day.date() for day in DAYS]),
    "durations": lambda: DAYS - DAYS[0],
    "periods": lambda: DAYS.to_period("D"),
}


@pytest.mark.parametrize("kind", COLUMNS)
def test_a_column_keeps_its_meaning(kind, tmp_path):
    data = DATA.assign(v=COLUMNS[kind]())
    term = {"zoned": "as.Date(v)", "partly labelled": "factor(v)"}.get(kind, "v")
    assert_round_trip(hm.GLM(f"y ~ x + {term}", data).fit(), tmp_path / "fit", data)


@pytest.mark.parametrize("library", ["arrow dtypes", "pyarrow", "polars", "dict"])
def test_other_tables(library, tmp_path):
    pa = pytest.importorskip("pyarrow")
    columns = {
        "y": DATA.y.tolist(),
        "count": [None, *DATA["count"][1:]],
        "word": [*WORDS[:-1], None],
        "flag": (DATA.b == 1).tolist(),
        "day": [dt.date(2020, 1, 1 + k) for k in DATA.visit],
    }
    data = columns
    if library == "polars":
        pl = pytest.importorskip("polars")
        data = pl.DataFrame(columns, schema_overrides={"word": pl.Enum(["low", "Mid", "high"])})
    elif library != "dict":
        data = pa.table(columns | {"word": pa.array(columns["word"]).dictionary_encode()})
        data = data if library == "pyarrow" else data.to_pandas(types_mapper=pd.ArrowDtype)
    assert_round_trip(hm.GLM("y ~ .", data).fit(), tmp_path / "fit", data)


@pytest.mark.parametrize(
    "index", [DAYS, pd.MultiIndex.from_arrays([WORDS, DAYS]), pd.Index(CYCLE, name="again")]
)
def test_any_index_with_dropped_rows_and_weights_beside_it(index, tmp_path):
    data = DATA.set_axis(index)
    fit = hm.GLM("y ~ . - time", data[["y", "gappy", "time"]], weights=CYCLE).fit()
    assert fit.nobs < N * 0.7
    assert_round_trip(fit, tmp_path / "fit", data)


def test_values_in_the_context_are_saved(tmp_path):
    context = {"k": 0.5, "wanted": {"low", "high"}, "extra": DATA.z[::-1], "M": DATA[["x", "g"]]}
    data = DATA.assign(word=WORDS)
    formula = "y ~ I(x > k) + I(word %in% wanted) + extra"
    fit = hm.GLM(formula, data, context=context | {"unused": print}).fit()
    assert_round_trip(fit, tmp_path / "fit", data.assign(extra=DATA.z))
    assert_round_trip(hm.GLM("y ~ M", data, context=context).fit(), tmp_path / "fit", None)


def test_a_matrix_of_any_form_is_saved(tmp_path):
    W = np.roll(np.eye(8), 1, 0) + np.roll(np.eye(8), -1, 0)
    shuffled = pd.DataFrame(W).iloc[::-1, [3, 1, 2, 0, 4, 5, 7, 6]]
    for term, matrix in [
        ("car", RING),
        ("icar", shuffled),
        ("known", sparse.csr_array(W / 4) + sparse.eye_array(8)),
    ]:
        fit = hm.HGLM(f"y ~ x + {term}(g, W)", DATA, context={"W": matrix}).fit(inference="wald")
        assert_round_trip(fit, tmp_path / "fit", DATA)


def test_later_changes_to_the_data_reach_neither_a_fit_nor_its_file(tmp_path):
    arrays = {name: DATA[name].to_numpy(copy=True) for name in ("y", "x", "z", "g", "arm")}
    data = pd.DataFrame(arrays, copy=False).assign(level=pd.Categorical(WORDS))
    weights, extra, W = 1.0 + CYCLE, DATA.uneven.to_numpy(copy=True), 1 - np.eye(8)
    formula, context = "y ~ x + exp(z) + arm + level + extra + icar(g, W)", {"W": W, "extra": extra}
    fit = hm.HGLM(formula, data, weights=weights, context=context).fit(inference="wald")
    fit.save(tmp_path / "before")
    for array in (*arrays.values(), weights, extra, W):
        array[:5] = array[-1]
    data.loc[:10, ["x", "z", "level"]] = [0.0, 0.0, "low"]
    fit.save(tmp_path / "after")
    assert (tmp_path / "after").read_bytes() == (tmp_path / "before").read_bytes()


def test_a_file_is_no_larger_than_the_columns_used_plus_the_estimates(tmp_path):
    rng, n = np.random.default_rng(1), 5_000
    data = pd.DataFrame(rng.normal(size=(n, 4)), columns=["y", "x", "z", "unused"])
    data = data.assign(secret="name", centre=rng.integers(40, size=n))
    fit = hm.GLM("y ~ ns(x, 8) * z + factor(centre)", data).fit()
    fit.save(tmp_path / "fit")
    used = data[["y", "x", "z", "centre"]].memory_usage(index=False).sum()
    assert (tmp_path / "fit").stat().st_size <= used + fit.cov_params().to_numpy().nbytes
    text = zipfile.ZipFile(tmp_path / "fit").read("result.json")
    assert b"unused" not in text and b"secret" not in text


def test_a_multivariate_fit_imputes_the_columns_that_it_used(tmp_path):
    fit = hm.MultivariateNormal("~ y + gappy", DATA).fit()
    fit.save(tmp_path / "fit")
    imputed = hm.load(tmp_path / "fit").impute("conditional")
    assert_frame_equal(imputed, fit.impute("conditional")[["y", "gappy"]])
