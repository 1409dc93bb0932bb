import shutil
import subprocess
from collections import Counter
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from hlikmodels.reporting.document import Facts, Note, Summary, Table, Verbatim, for_console
from hlikmodels.reporting.formatting import column, count, interval, number, p_value

SPANNED = pd.DataFrame(
    [["-0.53", "10.1", "0.0015"], ["1.20", "3.0", "0.0833"]],
    pd.MultiIndex.from_tuples([("death", "sex"), ("death", "age")], names=["cause", None]),
    pd.MultiIndex.from_tuples([("", "coef"), ("Wald", "chi2"), ("Wald", "p")]),
)


def everywhere(text):
    table = pd.DataFrame([[text]], [text], pd.MultiIndex.from_tuples([(text, text)]))
    blocks = [Facts([(text, text)], text), Table(table, text), Note(text, True), Verbatim(text)]
    return Summary(text, blocks)


def test_text_layout():
    summary = Summary("Title", [Table(SPANNED), Note("Take care.", warning=True)])
    assert str(summary).splitlines() == [
        "Title",
        "===============================",
        "                       Wald",
        "                   ------------",
        "cause        coef  chi2       p",
        "-------------------------------",
        "death  sex  -0.53  10.1  0.0015",
        "       age   1.20   3.0  0.0833",
        "-------------------------------",
        "",
        "! Warning: Take care.",
    ]
    pd.testing.assert_frame_equal(summary.tables[0], SPANNED)


@pytest.mark.parametrize("seed", range(25))
def test_text_fits_100_columns_and_drops_nothing(seed):
    rng = np.random.default_rng(seed)

    def words(letter, number):
        return [letter * rng.choice([1, 6, 12, 30, 140]) + str(k) for k in range(number)]

    width, levels = rng.integers(1, 12), rng.integers(1, 4)
    cells = np.reshape(words("x", 3 * width), (3, width))
    index = pd.MultiIndex.from_arrays([words("r", 3) for _ in range(levels)])
    columns = pd.MultiIndex.from_arrays(
        [rng.choice(["", *words("s", 2)], width), words("h", width)]
    )
    pairs = list(zip(words("y", 6), words("y", 6), strict=True))
    blocks = [Facts(pairs), Table(pd.DataFrame(cells, index, columns)), Verbatim("z" * 250)]
    text = Summary("t" * 130, blocks).as_text()
    assert max(map(len, text.splitlines())) <= 100
    given, printed = Counter("".join([*cells.flat, *np.ravel(pairs)])), Counter(text)
    assert [printed[letter] for letter in "xyzt"] == [given["x"], given["y"], 250, 130]


def test_wide_characters_count_twice():
    lines = str(everywhere("漢" * 80)).splitlines()
    assert max(len(line) + line.count("漢") for line in lines) <= 100


def test_text_stays_text_in_html():
    text = "<b>a_b</b> & 50% $é$"
    root = ElementTree.fromstring(everywhere(text).as_html())
    assert "".join(root.itertext()).count(text) == 11
    assert root.find(".//b") is None


def test_text_stays_text_in_latex():
    latex = everywhere(r"[a_b]50%&\x<λ").as_latex()
    assert latex.count(r"{[}a\_b{]}50\%\&\textbackslash{}x$<$$\lambda$") == 11
    assert r"\cmidrule(lr){4-5}" in Summary("", [Table(SPANNED)]).as_latex()


@pytest.mark.parametrize(
    ("name", "escaped"),
    [
        ("HbA₁c", r"HbA\textsubscript{1}c"),
        ("CD4⁺", r"CD4\textsuperscript{+}"),
        ("10⁻¹²", r"10\textsuperscript{$-$12}"),
        ("age ≥ 65", r"age $\ge$ 65"),
        ("cafe\u0301", "café"),
    ],
)
def test_latex_escapes_what_pdflatex_lacks(name, escaped):
    latex = everywhere(name).as_latex()
    assert latex.count(escaped) >= 10
    assert latex.startswith(r"\begingroup")


@pytest.mark.parametrize(("name", "unset"), [("пол", "лоп"), ("年齢", "年齢"), ("płeć żądań", "ą")])
def test_latex_names_the_engine_for_other_scripts(name, unset):
    first = everywhere(name).as_latex().splitlines()[0]
    assert first.startswith("% Compile with XeLaTeX or LuaLaTeX")
    assert first.endswith(f": {unset}")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdfLaTeX")
def test_whatever_latex_does_not_name_compiles(tmp_path):
    characters = [c for c in map(chr, range(32, 0x2B00)) if c.isprintable()]
    plain = [c for c in characters if Summary(c, []).as_latex()[0] != "%"]
    assert len(plain) > 400
    body = "".join(everywhere(" ".join(plain[k::40])).as_latex() for k in range(40))
    source = (
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    )
    (tmp_path / "a.tex").write_text(source, "utf-8")
    command = ["pdflatex", "-halt-on-error", "-draftmode", "a.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stdout[-500:]


def test_a_console_gets_only_what_it_can_print():
    summary = everywhere("é≥HbA₁cβж")
    text = for_console(summary, "cp1252")
    assert text == everywhere(r"é>=HbA1cbeta\u0436").as_text()
    assert for_console(summary, "utf-8") == summary.as_text()
    blocks = [Table(SPANNED), Table(pd.DataFrame({"≥": ["1"]}))]
    expected = Summary("", [blocks[0], Table(pd.DataFrame({">=": ["1"]}))]).as_text()
    assert for_console(Summary("", blocks), "ascii") == expected


def test_numbers():
    values = [0, 9.99996, -0.05, 123456.7, 1.5e-7, 2e12, -np.inf, np.nan]
    expected = ["0", "10.00", "-0.05000", "123457", "1.500e-07", "2.000e+12", "-inf", "NaN"]
    assert list(map(number, values)) == expected
    assert column([-0.531, 0.0111, 1.7]) == ["-0.5310", "0.0111", "1.7000"]
    assert column([3, 12, np.nan]) == ["3", "12", "NaN"]
    assert column([1e-7, 0.5, np.inf]) == ["1.0e-07", "0.5000", "inf"]
    assert list(map(p_value, [1, 0.0013, 3.86e-8, 0])) == ["1.0000", "0.0013", "3.9e-08", "<1e-300"]
    assert interval(0.5, np.inf) == "(0.5000, inf)"
    assert [count(1, "event"), count(1200, "event")] == ["1 event", "1,200 events"]
