"""How one variable becomes columns: as numbers, indicators or contrasts."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hlikmodels._typing import Floats, Ints
from hlikmodels.formula.grouping import Partition, kept_factor, known_codes
from hlikmodels.formula.scope import Scope, located
from hlikmodels.formula.spelling import refuse_numbers_as_text
from hlikmodels.formula.syntax import Node
from hlikmodels.formula.terms import role
from hlikmodels.formula.values import Basis, Factor, first_few, is_plain, label

_RECODING = ("factor", "as.factor", "C", "relevel")


@dataclass(frozen=True)
class Variable:
    """A numeric variable of `width` columns, or a categorical one with `levels`."""

    node: Node
    width: int | None = None  # None for a plain number
    levels: pd.Index | None = None
    contrast: str = "Treatment"  # or "logical", or the name of one of formulaic's codings
    strata: Partition | None = None

    @property
    def subject(self) -> Node:
        """What is left without the calls that only declare a factor or choose its coding."""
        node = self.node
        while node.calls(*_RECODING) and node.keywords[:1] == (None,):
            node = node.args[0]
        return node

    @property
    def has_options(self) -> bool:
        return self.node.calls(*_RECODING) and len(self.node.args) > 1

    def plain_form(self) -> dict[str, Any]:
        if self.levels is None:
            return {"width": self.width}
        return {"levels": self.levels, "contrast": self.contrast}

    def size(self, full: bool) -> int:
        """Count the columns; `full` gives a factor one for every level."""
        if self.levels is None:
            return self.width or 1
        return len(self.levels) if full else len(self.levels) - 1


@dataclass(frozen=True)
class VariablePart:
    """How one variable enters one term."""

    key: str
    names: tuple[str, ...]
    conditions: tuple[str | None, ...]  # what a 1 in each column means, if it is an indicator
    indicates: Ints | None = None  # the level that each column indicates, or else
    contrasts: Floats | None = None  # (columns, levels)

    def block(self, data: Any, rows: slice, kept: slice | Ints) -> Any:
        if self.indicates is not None:
            return data[rows] == self.indicates[:, None]
        return data[:, kept] if self.contrasts is None else self.contrasts[:, data[rows]]

    def mark(self, zeros: Floats, codes: Ints) -> None:
        """Set the one indicator of each row, and leave the others unwritten."""
        assert self.indicates is not None
        column = codes - self.indicates[0]  # the levels that are shown are consecutive
        rows = np.flatnonzero((column >= 0) & (column < len(self.indicates)))
        zeros[rows, column[rows]] = 1


def _numeric(scope: Scope, node: Node, kept: Ints) -> Any:
    """Return the columns of a variable, for all rows, without a copy where that is possible."""
    value = scope.variable(node)
    if isinstance(value, Basis):
        values = value.values
    elif is_plain(value):
        values = value.to_numpy()[None]
    else:
        values = scope.numbers(node)[None]
    scope.finite(node, values, kept)
    return values


def learn_variable(scope: Scope, node: Node, kept: Ints) -> tuple[Variable, Any]:
    """Describe a variable, with its data: codes of the kept rows, or numbers of all rows."""
    default = "SAS" if scope.memory.sas else "Treatment"
    if role(node) == "strata":
        strata, grouping = Partition.learn(scope, node.args, kept, named=True)
        return Variable(node, None, grouping.levels, default, strata), grouping.codes
    if saved := scope.saved("variables", node.text):
        variable = Variable(node, **saved)
        if not scope.size:
            return variable, None
        return variable, replay_variable(scope, variable, kept)
    value = scope.variable(node)
    if not isinstance(value, Factor):
        width = len(value.values) if isinstance(value, Basis) else None
        return Variable(node, width), _numeric(scope, node, kept)
    if value.kind == "logical":
        return Variable(node, None, value.levels, "logical"), value.codes[kept]
    if value.kind == "text":
        with located(node):
            refuse_numbers_as_text(value)
    factor = kept_factor(scope, node, kept)
    if scope.memory.sas:
        factor = factor.by_code_point()
    if len(factor.levels) == 1:
        raise node.error(
            f"{node.text} has only the level {first_few(factor.levels)} in the {len(kept):,} rows"
            " that are used, so it has no effect to estimate. Remove it from the formula."
            + f" If blank is a level, write I({node.text} != '')."
            * bool(factor.blanks)
        )
    return Variable(node, None, factor.levels, factor.contrast or default), factor.codes


def replay_variable(scope: Scope, variable: Variable, kept: Ints) -> Any:
    """Return the data of a variable for new rows, coded as in the fit."""
    node = variable.node
    if variable.strata is not None:
        return variable.strata.replay(scope, kept, strict=True).codes
    if variable.levels is not None:
        return known_codes(node, kept_factor(scope, node, kept), variable.levels)
    values = _numeric(scope, node, kept)
    if len(values) != variable.size(True):
        raise node.error(f"{node.text} has another number of columns than it had in the fit.")
    return values


def part_of(key: str, variable: Variable, full: bool) -> VariablePart:
    """Name and code the columns that a variable brings to a term."""
    name, levels = variable.node.text, variable.levels
    if levels is None:
        if variable.width is None:
            return VariablePart(key, (name,), (None,))
        names = tuple(f"{name}[{number + 1}]" for number in range(variable.width))
        return VariablePart(key, names, (None,) * len(names))
    labels = [label(level) for level in levels]
    if not full and variable.contrast in ("Sum", "Helmert", "Poly"):
        from formulaic.transforms.contrasts import HelmertContrasts, PolyContrasts, SumContrasts

        coders = {"Sum": SumContrasts, "Helmert": HelmertContrasts, "Poly": PolyContrasts}
        coder = coders[variable.contrast]()
        with located(variable.node):
            coding = coder.get_coding_matrix(labels)
        template = coder.get_factor_format(labels)
        names = tuple(template.format(name=name, field=field) for field in coding.columns)
        return VariablePart(key, names, (None,) * len(names), contrasts=coding.to_numpy(float).T)
    shown = np.arange(len(levels))
    if not full:
        shown = shown[:-1] if variable.contrast == "SAS" else shown[1:]
    mark = "" if full else "T."
    names = tuple(f"{name}[{mark}{labels[at]}]" for at in shown)
    if variable.contrast == "logical" and not full:
        names = (name,)
    prefix = "" if variable.strata else f"{variable.subject.text} = "
    return VariablePart(key, names, tuple(prefix + labels[at] for at in shown), shown)
