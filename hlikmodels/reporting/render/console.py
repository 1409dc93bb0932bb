"""Summaries for a console whose encoding lacks some characters, as cp1252 lacks ≥."""

import unicodedata
from collections.abc import Sequence
from dataclasses import replace

from hlikmodels.reporting.render import text
from hlikmodels.reporting.render.blocks import Block, Facts, Renderer, Table
from hlikmodels.reporting.render.latex import GREEK

_SPELLINGS = GREEK | {"≤": "<=", "≥": ">=", "≠": "!=", "≈": "~", "−": "-", "∞": "inf", "→": "->"}
_SPELLINGS |= {"×": "x", "±": "+/-", "–": "-", "—": "-", "⁻": "-", "₋": "-", "μ": "u"}


def render(title: str, blocks: Sequence[Block], encoding: str) -> str:
    """Lay out a summary as text, and spell out whatever `encoding` cannot hold."""
    exact = text.render(title, blocks)
    spellings = {ord(c): _spelling(c, encoding) for c in set(exact) if not _fits(c, encoding)}
    if not spellings:
        return exact

    def respell(cell: object) -> str:
        return "" if cell is None else str(cell).translate(spellings)

    def table(block: Table) -> Table:
        cells = block.cells.map(respell).rename(columns=respell)
        if block.labels():
            cells = cells.rename(index=respell).rename_axis(list(map(respell, cells.index.names)))
        return Table(cells, respell(block.title))

    respelt = Renderer[Block](
        lambda facts: Facts(
            [(respell(a), respell(b)) for a, b in facts.pairs], respell(facts.title)
        ),
        table,
        lambda note: replace(note, text=respell(note.text)),
        lambda lines: replace(lines, text=respell(lines.text)),
    )
    return text.render(respell(title), [block.render(respelt) for block in blocks])


def _fits(characters: str, encoding: str) -> bool:
    return characters.encode(encoding, "ignore").decode(encoding) == characters


def _spelling(character: str, encoding: str) -> str:
    """Give a name or a plain form, such as 1 for ₁, and failing those the code point."""
    plain = _SPELLINGS.get(character) or unicodedata.normalize("NFKC", character)
    return _SPELLINGS.get(plain, plain).encode(encoding, "backslashreplace").decode(encoding)
