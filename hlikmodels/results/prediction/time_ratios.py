"""The combinations of coefficients that are a variable's log hazard ratio at each time."""

from typing import Any

import numpy as np

from hlikmodels._typing import Floats
from hlikmodels.formula import Design, Term
from hlikmodels.formula.syntax import Node
from hlikmodels.formula.values import composed
from hlikmodels.reporting.formatting import listing
from hlikmodels.results.time_terms import changing_terms

_SPANNED = 0.97  # of the event times; the last few are far apart, and say next to nothing
_POINTS = 50  # evenly spaced, and as many again at quantiles of the event times


def usual_times(design: Design, events: Floats) -> Floats:
    """Span the distinct times of the `events`, with both sides of any cut between periods."""
    cuts = np.concatenate([[], *(term.bounds for term in changing_terms(design))])
    shares, last = np.linspace(0, 1, _POINTS), np.quantile(events, _SPANNED, method="higher")
    events = events if (cuts >= last).any() else events[events <= last]
    times = [np.quantile(events, shares), events[0] + shares[1:-1] * np.ptp(events)]
    return np.unique(np.concatenate([*times, cuts, np.nextafter(cuts, np.inf)]))


def ratio_rows(design: Design, name: Any, times: Floats) -> dict[str, Floats]:
    """Return for each effect of a term a matrix of times × the design's columns.

    By default the terms are those that change with time, or if there are none all.
    """
    alone = {parts[0].key: term for (_, parts), term in _placed(design) if len(parts) == 1}
    changing = [term for term in changing_terms(design) if term.node.key in alone]
    variables = {term.variables[0].key: term.variables[0] for term in changing}
    constant = {
        design.names[j]: np.tile(np.arange(len(design.names)) == j, (len(times), 1)) * 1.0
        for (columns, parts), term in _placed(design)
        if not term.has_curves and not any(x.key in design.right.varying.terms for x in parts)
        for j in columns
    }
    owners = {design.names[j]: {term.name} for term in design.terms for j in term.columns}
    found: dict[str, Floats] = {}
    for term in changing:
        [variable] = term.variables
        main = alone.get(variable.key)
        for effect, rows in term.unit_changes(times, _main_effects(design, main)).items():
            own = found.setdefault(
                effect, constant.get(effect, np.zeros((len(times), len(design.names))))
            )
            own[:, alone[term.node.key].columns] += rows
            owners.setdefault(effect, set()).update([term.node.text, variable.text])
    if name is not None or not design.right.varying.terms:
        every = constant | found
        found = {x: rows for x, rows in every.items() if name in (None, x, *owners[x])}
    if not found:
        known = listing([x.text for x in variables.values()]) or "none"
        problem = "no effect" if name is None else f"no term or coefficient {name!r}"
        raise ValueError(
            f"There is {problem} with one hazard ratio at each time. The variables whose own "
            f"effects change are: {known}."
        )
    for nodes in design.right.fixed.products:  # such as trt:tt(age), through which trt's changes
        timed = [node for node in nodes if node.key in design.right.varying.terms]
        for node in (x for x in nodes if timed and x not in timed):
            if any(node.text in owners[effect] for effect in found):
                raise ValueError(
                    f"The hazard ratio of {node.text} depends on {timed[0].text}, so it is not a "
                    "function of time alone. Compare survival curves, or use standardize()."
                )
    for variable in variables.values():
        if any(variable.text in owners[effect] for effect in found):
            _refuse_elsewhere(design, variable)
    return found


def _placed(design: Design) -> list[tuple[Any, Term]]:
    return list(zip(design.right.coding.placed, design.terms, strict=True))


def _main_effects(design: Design, term: Term | None) -> dict[str, tuple[Any, Any]] | None:
    """Name a factor's own columns, each with its level and the reference level."""
    if term is None or not term.levels:
        return None
    [(reference, *others)] = term.levels.values()
    names = [design.names[j] for j in term.columns]
    if any(design.conditions[j] is None for j in term.columns):
        return {}  # as under sum-to-zero contrasts
    return {x: (level, reference) for x, level in zip(names, others, strict=True)}


def _refuse_elsewhere(design: Design, variable: Node) -> None:
    """Raise if the variable's columns also have a main effect in some other form."""
    columns = {composed(name.value) for name in variable.names}
    for node, *others in design.right.fixed.products:
        inner = node.args[0].bare if node.key in design.right.varying.terms else node
        shares = columns & {composed(name.value) for name in node.names}
        if shares and not others and inner.key != variable.key:
            raise ValueError(
                f"{variable.text} has no one hazard ratio for a unit, as the model also has "
                f"{node.text}. Write both terms in the same form, or compare survival curves."
            )
