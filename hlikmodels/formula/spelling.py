"""Notice text that hides a mistake: numbers read as text, and labels spelt in two ways."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd

from hlikmodels.formula.values import Factor, first_few, label, parse_levels

MOST_CODES = 10  # text with more distinct numbers than this is a measurement, not a set of codes

_MISSING_MARK = re.compile(r"\s*(\.[A-Z_]?|[-?*]*|#?n/?a|nan|<na>|null|#\w+(/0)?[!?])\s*", re.I)
_DECORATED_NUMBER = re.compile(r"\W{0,3}\d[\d\s.,'’/:-]*+(%|[^\W\d]{1,4}|\W)?\s*")
_INVISIBLE = re.compile(r"[\s\x00-\x1f\u200b\ufeff]")
_LOCAL_NUMBER = re.compile(r"\s*[-−+]?\d+([,'’\s]\d+)+(\.\d+)?\s*")
_PADDING = re.compile(r"(?<![\d.])0+(?=\d)|(?<=\d)\.0+$")
_NO_VALUE = (".", "?", "na", "n/a", "#n/a", "nan", "<na>", "null")


def plain(level: Any) -> str:
    """Spell a label without its case, its blanks and a final full stop."""
    text = _INVISIBLE.sub("", unicodedata.normalize("NFKC", label(level))).casefold()
    return text.rstrip(".") or text


def unpadded(level: Any) -> str:
    """Spell an identifier plainly, and without the zeros that reading it as a number loses."""
    return _PADDING.sub("", plain(level))


def respellings(
    levels: Iterable[Any], known: Iterable[Any], spell: Callable[[Any], str] = plain
) -> Iterator[tuple[Any, Any]]:
    """Pair each of the `levels` with one of `known` that is the same but for its spelling."""
    spelt = {spell(each): each for each in known}
    return ((level, spelt[key]) for level in levels if (key := spell(level)) in spelt)


def refuse_twins(x: Factor, wanted: Iterable[Any], named: Collection[Any] = ()) -> None:
    """Raise if a row has a near twin of a `wanted` label, unless that is `named` on purpose."""
    if x.levels.dtype.kind != "O":
        return
    wanted = list(wanted)
    exempt = set(map(label, [*wanted, *named]))
    others = [level for level in x.take().levels if label(level) not in exempt]
    for twin, level in respellings(others, wanted):
        raise ValueError(
            f"{x.name} holds {twin!r}, which differs from {level!r} only by case or blanks. If they"
            f" are the same, spell them alike, as by tolower(trimws({x.name})). If not, name both,"
            f" as in factor({x.name}, levels=c({level!r}, {twin!r}, ...))."
        )


def marks_of_no_value(levels: Iterable[Any]) -> list[str]:
    """List the labels that commonly stand for a missing value."""
    return [level for level in levels if isinstance(level, str) and plain(level) in _NO_VALUE]


def refuse_numbers_as_text(text: Factor) -> None:
    """Stop a column of measurements that was read as text from becoming a factor."""
    parsed = parse_levels(text)
    clean, odd = parsed[~np.isnan(parsed)], text.levels[np.isnan(parsed)].tolist()
    odd += text.blanks
    marks = [level for level in odd if _MISSING_MARK.fullmatch(level)]
    local = [level for level in odd if _LOCAL_NUMBER.fullmatch(level)]
    decorated = [level for level in odd if _DECORATED_NUMBER.fullmatch(level)]
    limits = [level for level in decorated if level.lstrip()[0] in "<>≤≥"] if len(clean) > 2 else []
    count = len(clean) + len(decorated)
    if 2 * count < len(clean) + len(odd) - len(marks) or not count:
        return
    only_numbers = len({*marks, *local, *limits}) == len(odd) and len(clean) + len(local) > 0
    # Classes such as '3+' or '2b' belong among numbers; a word does not.
    stray = len(clean) > max(1, len(decorated)) and len({*decorated, *local, *marks}) < len(odd)
    if count > MOST_CODES or (only_numbers and odd) or stray or np.any(clean != clean.round()):
        remedy = (
            "Convert it with pd.to_numeric, or read the file with na_values=, decimal= or"
            " thousands=."
            if odd
            else f"To use the numbers, write as.numeric({text.name})."
        )
        shown = sorted(odd, key=set(decorated).__contains__) or text.levels
        raise ValueError(
            f"Column {text.name!r} looks like numbers or dates, but is text, with values such as"
            f" {first_few(shown, 3)}. {remedy} To use its {len(parsed):,} values as"
            f" levels, write factor({text.name})."
        )


def doubts(name: str, levels: pd.Index) -> Iterator[str]:
    """Describe the levels that are probably not meant to be groups of their own."""
    if levels.dtype.kind != "O":
        return
    alike = defaultdict(list)
    for text in map(label, levels.tolist()):
        alike[plain(text)].append(text)
    if twins := [first_few(texts) for texts in alike.values() if len(texts) > 1]:
        yield (
            f"{name} has levels that differ only by case or blanks, or look the same:"
            f" {'; '.join(twins[:5])}. They are kept apart; if they are one level, tidy them, as"
            " with .str.strip().str.lower()."
        )
    if marks := [alike[mark][0] for mark in _NO_VALUE if mark in alike]:
        yield (
            f"{name} has the level {first_few(marks)}, which is kept as a group. If it stands for a"
            " missing value, replace it with NaN."
        )


def nearest(name: str, known: Iterable[str], likeness: float = 0.82) -> str | None:
    """Find the name that `name` is probably a slip for. By default, it must be very like it."""
    spellings = {plain(each): each for each in known}
    typed = plain(name[:100])
    shuffled = (each for each in spellings if len(each) > 2 and sorted(each) == sorted(typed))
    found = [*get_close_matches(typed, spellings, 1, likeness), *shuffled]
    return spellings[found[0]] if found else None
