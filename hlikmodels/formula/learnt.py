"""What a formula learnt from the data of a fit, as plain data that holds none of its rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from hlikmodels.formula.design import Design
from hlikmodels.formula.outside import FunctionCall
from hlikmodels.formula.rows import RandomTerm, Survival
from hlikmodels.formula.syntax import pieces


def plain_form(design: Design, *, with_rows: bool) -> dict[str, Any]:
    """Return the levels, contrasts, knots and codes, each under its text in the formula.

    Unless the rows are kept too, it adds what else only they could tell.
    """
    memory, reader = design.right.memory, design.left
    if not design.has_rows:
        return dict(memory.saved or {})
    form: dict[str, Any] = {key: {} for key in ("variables", "strata", "groups", "calls")}
    form["dates"] = [name for name, dated in memory.dates.items() if dated]
    form["outcome"] = reader.plain_form() if reader else None
    if isinstance(design.outcome, Survival):
        form["outcome"]["coding"] = design.outcome.coding
    functions, visits = {}, {}
    for part in (design, *design.predictors.values()):
        predictors = part.right
        partitions = [predictors.strata, predictors.groups]
        partitions += [each for term in predictors.random for each in (term.group, term.within)]
        for coding in (predictors.coding, *(term.slopes for term in predictors.random)):
            for variable in coding.variables.values():
                form["variables"][variable.node.text] = variable.plain_form()
                partitions.append(variable.strata)
        for partition in filter(None, partitions):
            form["strata" if partition.named else "groups"][partition.name] = partition.plain_form()
        for node in pieces(part.formula):
            if node.key in memory.learned and node.value not in memory.functions:
                form["calls"][node.text] = memory.learned[node.key]
            elif node.key in memory.learned and not with_rows:
                call: FunctionCall = memory.learned[node.key]
                functions[node.text] = call.plain_form(memory.functions[node.value], node)
        for term in part.random:
            if term.within is not None and not with_rows:
                visits[term.name] = np.unique([term.group.codes, term.within.codes], axis=1)
    return form if with_rows else form | {"functions": functions, "visits": visits}


def at_levels(design: Design, term: RandomTerm) -> RandomTerm:
    """Give a random term of a design without rows just enough of them to show all its effects.

    The values are orthonormal, and belong to no one.
    """
    width, count = len(term.columns), len(term.group.levels)
    if term.within is None:
        codes = np.arange(count).repeat(width)
        values = np.tile(np.eye(width) * width**0.5, (count, 1))
        return replace(term, group=replace(term.group, codes=codes), values=values)
    series, times = (design.right.memory.saved or {})["visits"][term.name]
    group, within = replace(term.group, codes=series), replace(term.within, codes=times)
    return replace(term, group=group, within=within, values=np.ones((len(times), 1)))
