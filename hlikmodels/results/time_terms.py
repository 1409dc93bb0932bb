"""Where the terms that change with time lie among a model's coefficients."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from hlikmodels._typing import Floats, Ints
from hlikmodels.formula import Design, Rows
from hlikmodels.formula.time_terms import TimeTerm, distinct_values
from hlikmodels.formula.values import composed
from hlikmodels.responses.time_covariates import TimeCovariates, TimeFunction


@dataclass(frozen=True, eq=False)
class PlacedTerm:
    """The coefficients at some `places`, whose columns take these `outputs` of a `term`."""

    term: TimeTerm
    places: Ints
    outputs: Ints


def _design_columns(design: Design) -> Iterator[tuple[TimeTerm, range, Ints]]:
    for columns, parts in design.right.coding.placed:
        for k, part in enumerate(parts):
            if part.key in design.right.varying.terms:
                faster = prod(len(each.names) for each in parts[:k])
                own = np.arange(len(columns)) // faster % len(part.names)
                term = cast(Any, part.penalised)
                yield term, columns, term.outputs[own]


def placed_terms(model: Any) -> list[PlacedTerm]:
    """List the terms of a Cox `model`. Each has the coefficients of all the causes."""
    sources, found = model.column_sources, []
    for term, columns, outputs in _design_columns(model.design):
        places = np.flatnonzero((sources >= columns.start) & (sources < columns.stop))
        if len(places):
            found.append(PlacedTerm(term, places, outputs[sources[places] - columns.start]))
    return found


def time_covariates(model: Any, X: Floats, rows: Rows | None) -> TimeCovariates:
    """Describe the `rows` that have the model matrix X; without them, x is at its reference."""
    placed, functions, end = placed_terms(model), [], 0
    order = [term.node.key for term in model.design.right.varying.transforms]
    for each in placed:
        term, columns = each.term, np.arange(end, end := end + len(each.places))
        values: NDArray[Any] | None = None
        codes = None
        if term.node.key in order and rows is None:
            values, codes = np.asarray(term.form["reference"]), np.zeros(len(X), np.intp)
        elif term.node.key in order and rows is not None:
            values, codes = distinct_values(rows.timed[order.index(term.node.key)][rows.kept])
        given = columns, each.outputs, values, codes, term.needs_risk_sets
        functions.append(TimeFunction(term.node.text, term, *given))
    places = np.concatenate([each.places for each in placed])
    return TimeCovariates(X[:, places], tuple(functions), places)


def changing_terms(design: Design) -> list[TimeTerm]:
    """List the terms whose columns are multiplied by functions of time."""
    variables = design.right.coding.variables
    return [variables[key].penalised for key in design.right.varying.terms]  # type: ignore[misc]


def refuse_changing(design: Design, what: str, advice: str, variable: str | None = None) -> None:
    """Raise if an effect changes with time: that of a `variable`, or by default any."""
    for nodes in design.right.fixed.products if design.right.varying.terms else ():
        timed = [node for node in nodes if node.key in design.right.varying.terms]
        names = {composed(name.value) for node in nodes for name in node.names}
        if timed and (variable is None or variable in names):
            raise ValueError(f"With {timed[0].text}, {what} changes with time. {advice}")


def comparable_columns(model: Any, design: Design) -> Floats:
    """Return the model matrix, with each row at some event time if effects change with time.

    Two models of one outcome have the same times, so the columns of nested ones are nested.
    """
    if not design.right.varying.terms:
        return design.X
    X, outcome = design.X.copy(), design.survival
    times = np.sort(outcome.stop[outcome.status > 0])
    times = np.random.default_rng(0).choice(times, len(X))
    covariates = time_covariates(model, X, design)
    for each in covariates.functions:
        given = [times] if each.values is None else [each.values[each.codes], times]
        given += [np.zeros(len(X), np.intp), np.ones(len(X))] * each.needs_risk_sets
        found = each.function(*given)[:, each.outputs]
        X[:, covariates.places[each.columns]] *= np.where(np.isfinite(found), found, 0)
    return X
