"""Every kind of value that a file can hold comes back as it was."""

import datetime as dt
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal, assert_index_equal
from scipy import sparse

import hlikmodels as hm
from hlikmodels.saving.archive import MOST_BYTES, Writer, reading
from hlikmodels.saving.values import decode, encode


@pytest.fixture
def again(tmp_path):
    def round_trip(value):
        writer = Writer()
        writer.write(tmp_path / "value", encode(value, writer, lambda _: None))
        with reading(tmp_path / "value", MOST_BYTES) as reader:
            return decode(reader.result(), reader, {})

    return round_trip


def indexes(n):
    days = pd.date_range("2021-03-27", periods=n)
    words = [f"é\0\U0001f600{k}" for k in range(n)]
    return [
        pd.RangeIndex(3, 3 + 2 * n, 2, name="row"),
        pd.Index(2**63 + np.arange(n, dtype=np.uint64)),
        pd.Index(np.r_[np.nan, np.inf, -np.inf, np.arange(n - 3) / 3]),
        pd.Index(np.arange(n, dtype=np.float32) / 7),
        pd.Index(np.arange(n) % 2 == 0),
        pd.Index(words, name=("a", 1)),
        pd.Index([*words[1:], np.nan], dtype=object),
        pd.Index(["a", 1, 2.5, (1, "b"), Decimal("1.10"), dt.date(2020, 1, 2), b"\xff"][:n]),
        pd.Index([*range(n - 1), None], dtype="Int64"),
        days,
        days.as_unit("s").tz_localize("Europe/Berlin"),
        days.tz_localize(dt.timezone(dt.timedelta(hours=-3.5))),
        days - days[0],
        days.to_period("W"),
        pd.interval_range(0, periods=n, closed="left"),
        pd.CategoricalIndex(["b", "a"] * n, ["c", "b", "a"], ordered=True),
        pd.MultiIndex.from_arrays([words, days], names=["id", None]),
        pd.MultiIndex.from_arrays([words, days]).to_flat_index(),
    ]


@pytest.mark.parametrize("n", [7, 150])
def test_any_index_keeps_its_labels_and_its_type(again, n):
    for given, found in zip(indexes(n), again(indexes(n)), strict=True):
        assert type(found) is type(given) and found.names == given.names
        assert found.dtype == given.dtype and found.equals(given)


def test_a_label_of_a_foreign_type_becomes_its_text(again):
    key = uuid.UUID(int=5)
    assert_index_equal(again(pd.Index([key])), pd.Index([str(key)], dtype=object))


@pytest.mark.parametrize("n", [0, 7, 150])
def test_a_table_keeps_each_dtype(again, n):
    columns = [each for each in indexes(150) if len(each) == 150 and each.nlevels == 1]
    table = pd.DataFrame(dict(enumerate(columns))).iloc[:n].set_axis(np.zeros(n, int))
    assert_frame_equal(again(table), table, check_exact=True)


def test_plain_values_are_exact(again):
    value = {"$": 0.1 + 0.2, 2: (None, True, 10**30, -np.inf), "when": pd.Timestamp("2020-01-02")}
    assert again(value) == value
    assert np.isnan(again(np.nan))
    matrix = np.asfortranarray(np.random.default_rng(0).normal(size=(30, 9)))
    assert_array_equal(again(matrix), matrix, strict=True)
    assert_array_equal(again(matrix[:2]), matrix[:2], strict=True)
    assert_array_equal(again(sparse.csr_array(matrix[:9])).toarray(), matrix[:9])
    warning = again(hm.SeparationWarning("text"))
    assert (type(warning), str(warning)) == (hm.SeparationWarning, "text")


def test_what_the_format_lacks_is_refused(again):
    with pytest.raises(ValueError, match="A function cannot be saved"):
        again({"f": lambda: 0})
