"""A model's terms in words: headings, levels, reference rows, interactions and splines."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import permutations, product

import numpy as np

from hlikmodels._typing import Floats
from hlikmodels.formula import Design, Term
from hlikmodels.formula.matrix import Variable, VariablePart
from hlikmodels.formula.syntax import Node
from hlikmodels.formula.values import label
from hlikmodels.reporting.formatting import listing
from hlikmodels.reporting.labels import Labels

_BASES = {"ns": "spline", "nsk": "spline", "bs": "spline", "poly": "polynomial"}
# Calls that leave a variable its name, since its rows show what became of it.
_FACTORS = ("factor", "as.factor", "C", "relevel", "ordered", "as.ordered", "droplevels", "cut")
_SILENT = ("I", "as.character", *_FACTORS, *_BASES)
_TRENDS = ("Linear trend", "Quadratic trend", "Cubic trend")
_MOST_PERMUTED = 4


@dataclass(frozen=True)
class TermWords:
    """How a term is shown.

    Attributes
    ----------
    names : tuple of str
        By which it can be chosen.
    rows : list of str
        A label for each column under the `heading`; "" if the heading is the one column's row.
    reference : str or None
        The label of the level that the rows are compared with.
    basis : str
        "spline", say, if the columns mean nothing one by one.
    """

    heading: str
    names: tuple[str, ...]
    rows: list[str]
    reference: str | None = None
    basis: str = ""
    held: str = ""  # where the variables that it interacts with are held
    order: int = 0  # how many variables it has
    is_baseline: bool = False  # whether the columns are levels of the outcome, and not effects


class _Part:
    """One variable as it enters one term, with its `values` if it is a plain column of numbers.

    Its title is `terse` unless that would name two variables alike.
    """

    def __init__(
        self, variable: Variable, part: VariablePart, labels: Labels, terse: bool, values: Floats
    ) -> None:
        self.variable, self.labels, self.size = variable, labels, len(part.names)
        self.indicates, self.values, node = part.indicates, values, variable.node
        core = _core(node)
        self.names = tuple(dict.fromkeys([node.text, variable.subject.text, core.text]))
        shown = core if terse else node
        self.title = labels.name(node.text, shown.text, default=_in_words(shown, labels))
        self.is_full = variable.levels is not None and self.size == len(variable.levels)
        self.basis = ""
        if (term := variable.penalised) is not None:
            self.title = labels.name(
                node.text, default=term.in_words(partial(_in_words, labels=labels))
            )
        elif variable.width is not None and not node.calls("cbind"):
            kinds = (_BASES[each.value] for each in node.walk() if each.calls(*_BASES))
            self.basis = next(kinds, "basis" if variable.width > 1 else "")

    @cached_property
    def levels(self) -> list[str]:
        """The labels of the levels. A number has two if its only codes have labels, 1 apart."""
        if (levels := self.variable.levels) is not None:
            if self.variable.strata:
                return list(map(self.labels.group, levels))
            return [self.labels.level(level, *self.names) for level in levels]
        codes = self.labels.levels(*self.names)
        if len(codes) == 2 and all(re.fullmatch(r"-?\d+", code) for code in codes):
            low, high = sorted(codes, key=int)
            is_code = self.variable.node.kind == "name" and int(high) - int(low) == 1
            if is_code and np.isin(self.values, [int(low), int(high)]).all():
                return [codes[low], codes[high]]
        return []

    @property
    def reference(self) -> str | None:
        variable = self.variable
        if variable.levels is None:
            return self.levels[0] if self.levels else None
        if self.indicates is None or self.is_full:
            return None
        if variable.contrast == "logical" and not self.labels.levels(*self.names):
            return None
        return self.levels[-1 if variable.contrast == "SAS" else 0]

    @property
    def columns(self) -> list[str]:
        """A label for each column; "" for a single one that the title describes."""
        numbers, levels, coding = range(1, self.size + 1), self.levels, self.variable.contrast
        if (term := self.variable.penalised) is not None:
            return [word and self.labels.name(word) for word in term.column_words]
        if self.variable.width is not None:
            return [f"Column {k}" for k in numbers]
        if coding == "logical" and self.is_full and not self.labels.levels(*self.names):
            return [f"{self.title} = {level}" for level in levels]
        if self.indicates is not None and (self.is_full or self.reference is not None):
            return [levels[k] for k in self.indicates]
        if coding == "Sum":
            return [f"{level} vs mean of levels" for level in levels[:-1]]
        if coding == "Helmert":
            return [f"({levels[k]} vs earlier levels) / {k + 1}" for k in numbers]
        if coding == "Poly":
            return [_TRENDS[k - 1] if k <= len(_TRENDS) else f"Degree {k}" for k in numbers]
        return [levels[1] if self.reference is not None else ""]

    @property
    def origin(self) -> str:
        """Say where this variable's columns are all 0."""
        if self.variable.levels is None:
            if self.variable.width is not None:
                return f"the columns of {self.title} are 0"
            low = min(self.labels.levels(*self.names), key=int) if self.levels else ""
            return f"{self.title} is {self.levels[0] if low == '0' else 0}"
        if self.variable.contrast in ("Sum", "Helmert", "Poly"):
            return f"{self.title} is averaged over its levels"
        return f"{self.title} is {self.levels[-1 if self.variable.contrast == 'SAS' else 0]}"


def terms_in_words(design: Design, labels: Labels) -> Iterator[TermWords]:
    """Describe each of the `design`'s terms."""
    coding = design.right.coding
    cores = Counter(_core(x.node).key for x in coding.variables.values() if x.width is None)
    plain = coding.unchanged(design.X)

    def part_of(coded: VariablePart) -> _Part:
        variable = coding.variables[coded.key]
        terse = variable.width is not None or cores[_core(variable.node).key] == 1
        return _Part(variable, coded, labels, terse, plain.get(variable.node.text, np.empty(0)))

    terms = [term for term in design.terms if term.factors]
    parts = [list(map(part_of, placed.parts)) for placed in coding.placed]
    interactions = [pair for pair in zip(terms, parts, strict=True) if len(pair[1]) > 1]
    if coding.intercept:
        yield TermWords(labels.name("Intercept"), ("Intercept",), [""], is_baseline=True)
    for term, own in zip(terms, parts, strict=True):
        origins = [
            part.origin
            for other, theirs in interactions
            if other.factors > term.factors
            for part in theirs
            if part.names[0] not in term.factors
        ]
        yield _term(term, own, labels, listing(dict.fromkeys(origins)))


def cause_in_words(design: Design, cause: object, labels: Labels, noun: str = "Cause") -> str:
    """Label a cause of failure, as a level of the status column or of "cause"."""
    plain = f"{noun} {text}" if (text := label(cause)).isdigit() else text
    return labels.level(cause, design.reader.status_name, "cause", default=plain)


def _term(term: Term, parts: Sequence[_Part], labels: Labels, held: str) -> TermWords:
    first, *others = parts
    orders = permutations(parts) if len(parts) <= _MOST_PERMUTED else [parts]
    names = [term.name, *(":".join(x.names[k] for x in each) for each in orders for k in (0, -1))]
    heading = " × ".join(part.title for part in parts)
    if others:
        heading = labels.name(*names, default=heading)
        # The first variable varies fastest.
        cells = (cell[::-1] for cell in product(*(part.columns for part in parts[::-1])))
        rows = [_interaction(parts, cell) for cell in cells]
    else:
        names += [*first.names, *(node.text for node in first.variable.node.names[:1])]
        rows = first.columns
    return TermWords(
        heading,
        tuple(dict.fromkeys(names)),
        rows,
        None if others else first.reference,
        next((part.basis for part in parts if part.basis), ""),
        held,
        len(parts),
        all(part.is_full for part in parts),
    )


def _interaction(parts: Sequence[_Part], cell: Sequence[str]) -> str:
    """Name a column by the effects that it multiplies, and by the levels within which it does."""
    if not any(cell):
        return ""
    pairs = list(zip(parts, cell, strict=True))
    effects = " × ".join(text or part.title for part, text in pairs if not part.is_full)
    within = ", ".join(text for part, text in pairs if part.is_full)
    return ", within ".join(filter(None, [effects, within]))


def _core(node: Node) -> Node:
    """Take off the calls that leave a variable its name."""
    while node.kind == "group" or (node.calls(*_SILENT) and node.keywords[:1] == (None,)):
        node = node.args[0]
    return node


def _in_words(node: Node, labels: Labels) -> str:
    """Write an expression with the labels of its columns, as in "log(Bilirubin)"."""
    pieces, end = [], node.start
    for name in node.names:
        pieces += [" ".join(node.source[end : name.start].splitlines()), labels.name(name.text)]
        end = name.end
    return "".join([*pieces, node.source[end : node.end]])
