"""A save is atomic, and a file that is not a whole saved result is refused with a plain message."""

import io
import json
import os
import pickle
import tracemalloc
import zipfile

import numpy as np
import pytest

import hlikmodels as hm

LUNG = hm.datasets.load("lung")


@pytest.fixture(scope="module")
def fit():
    return hm.CoxPH("Surv(time, status) ~ age + factor(sex)", LUNG).fit()


@pytest.fixture
def path(fit, tmp_path):
    fit.save(tmp_path / "fit.hlik")
    return tmp_path / "fit.hlik"


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def rewrite(path, changes, method=zipfile.ZIP_DEFLATED):
    contents = members(path) | changes
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in contents.items():
            if content is not None:
                archive.writestr(name, content)


def edit(path, change):
    document = json.loads(members(path)["result.json"])
    change(document)
    rewrite(path, {"result.json": json.dumps(document)})


def npy(array, **header):
    buffer = io.BytesIO()
    if header:
        np.lib.format.write_array_header_1_0(buffer, {"fortran_order": False} | header)
        buffer.write(array.tobytes())
    else:
        np.save(buffer, array)
    return buffer.getvalue()


def test_a_file_is_strict_json_and_plain_arrays(path):
    contents = members(path)
    document = json.loads(contents.pop("result.json"), parse_constant=pytest.fail)
    assert (document["format"], document["version"]) == ("hlikmodels", 1)
    assert {np.load(io.BytesIO(each)).dtype.kind for each in contents.values()} <= set("if")


@pytest.mark.parametrize(
    "failing", ["os.fsync", "zipfile.ZipFile.writestr", "pathlib.Path.replace"]
)
@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_a_failed_save_leaves_the_old_file_and_nothing_else(fit, path, monkeypatch, failing, error):
    def fail(*_):
        raise error

    before = path.read_bytes()
    monkeypatch.setattr(failing, fail)
    with pytest.raises(error):
        fit.save(path, data=False)
    assert list(path.parent.iterdir()) == [path] and path.read_bytes() == before


@pytest.mark.skipif(os.name != "posix", reason="needs modes and links")
def test_saving_again_keeps_the_mode_and_a_link(fit, path):
    link, before = path.with_name("latest"), path.read_bytes()
    link.symlink_to(path)
    path.chmod(0o600)
    fit.save(link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600
    assert path.read_bytes() == before


def test_a_path_that_cannot_be_used_is_named(fit, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"no folder .*absent"):
        fit.save(tmp_path / "absent" / "fit.hlik")
    with pytest.raises(FileNotFoundError, match=r"fit.hlik"):
        hm.load(tmp_path / "fit.hlik")
    with pytest.raises(ValueError, match="True or False"):
        fit.save(tmp_path / "fit.hlik", LUNG)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("content", "words"),
    [(b"", "not a result"), (b"a,b\n1,2\n", "not a result"), (pickle.dumps({}), "pickle")],
)
def test_a_foreign_file(path, content, words):
    path.write_bytes(content)
    with pytest.raises(ValueError, match=words):
        hm.load(path)


@pytest.mark.parametrize("document", [None, "[]", '{"format": "other"}'])
def test_a_foreign_zip(path, document):
    rewrite(path, {"result.json": document})
    with pytest.raises(ValueError, match="a zip file, but not a saved result"):
        hm.load(path)


def test_a_newer_format(path):
    edit(path, lambda document: document.update(version=2, release="9.1", result=None))
    with pytest.raises(ValueError, match=r"format 2, from hlikmodels 9.1.*Upgrade"):
        hm.load(path)


def test_a_file_that_is_cut_short(path):
    whole = path.read_bytes()
    for length in np.linspace(2, len(whole) - 1, 40, dtype=int):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match=r"fit.hlik is damaged or cut short"):
            hm.load(path)


def test_a_changed_byte_is_noticed_or_changes_nothing(fit, path):
    whole, refused = path.read_bytes(), 0
    for at in range(0, len(whole), 23):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :])
        try:
            assert hm.load(path).fittedvalues.equals(fit.fittedvalues)
        except ValueError as error:
            refused += "fit.hlik" in str(error)
    assert refused > len(whole) // 23 * 0.7


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"0.npy": None}, "0.npy"),
        ({"0.npy": npy(np.array([{}], object))}, "holds object"),
        ({"0.npy": npy(np.ones(3), descr="<f8", shape=(10**12,))}, "shape .* that it claims"),
        ({"0.npy": npy(np.ones(3))}, "damaged"),
        ({"0.npy": b"\x93NUMPY\x01\x00\x08\x00{'a': (\n"}, "damaged"),
        ({"result.json": "[" * 100_000}, "damaged"),
        ({"result.json": b"\xff{"}, "damaged"),
    ],
    ids=range(7),
)
def test_a_damaged_member(path, changes, words):
    rewrite(path, changes)
    with pytest.raises(ValueError, match=words):
        hm.load(path)


@pytest.mark.parametrize(
    ("result", "words"),
    [
        (3, "holds no result"),
        ({"$": "builtins.print"}, "unknown kind"),
        ({"$": "fit"}, "damaged"),
        ({"$": "array", "dtype": "O", "shape": [], "values": []}, "not numbers"),
        ({"$": "array", "dtype": "int8", "shape": [10**10, 0], "values": []}, "max_size"),
        ({"$": "range", "start": 0, "stop": 10**12, "step": 1, "name": None}, "max_size"),
    ],
)
def test_a_document_that_makes_no_sense(path, result, words):
    edit(path, lambda document: document.update(result=result))
    with pytest.raises(ValueError, match=words):
        hm.load(path)


def test_a_formula_in_a_file_can_call_only_the_functions_of_any_formula(path):
    formula = "Surv(time, status) ~ age + print('hello')"
    edit(path, lambda document: document["result"]["model"].update(formula=formula))
    with pytest.raises(ValueError, match="not a function that a formula can call"):
        hm.load(path)


@pytest.mark.parametrize("name", ["0.npy", "result.json"])
def test_a_member_that_inflates_hugely_is_refused_unread(path, name):
    rewrite(path, {name: bytes(20_000_000)})
    tracemalloc.start()
    with pytest.raises(ValueError, match=r"limit of 10,000,000 bytes.*max_size"):
        hm.load(path, max_size=10_000_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1_000_000


def test_the_limit_is_on_all_members_together(path):
    rewrite(path, {"big.npy": npy(np.zeros(100_000))})
    edit(path, lambda document: document.update(result=[{"$": "array", "file": "big.npy"}] * 20))
    with pytest.raises(ValueError, match="max_size"):
        hm.load(path, max_size=10_000_000)


def test_only_deflate_is_unpacked(path):
    rewrite(path, {}, zipfile.ZIP_BZIP2)
    with pytest.raises(ValueError, match="another method than deflate"):
        hm.load(path)
