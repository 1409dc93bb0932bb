"""The table and the curves of a fit's smooth terms."""

from typing import Any

import numpy as np
import pandas as pd

from hlikmodels._arguments import check_level
from hlikmodels._typing import Axes, Floats
from hlikmodels.engine.smoothing.record import FittedSmooth
from hlikmodels.formula.scope import Scope
from hlikmodels.formula.smooths import Spline
from hlikmodels.inference.hypotheses import Hypothesis, combination, wald_limits
from hlikmodels.inference.reported import Inference
from hlikmodels.reporting import smooth_plots
from hlikmodels.reporting.formatting import level, listing
from hlikmodels.reporting.labels import GivenLabels, Labels
from hlikmodels.reporting.ratio_plots import plot_ratios_over_time
from hlikmodels.results.labelled import LabelledFit
from hlikmodels.results.prediction.answers import Predictions
from hlikmodels.results.smooth_terms import PlacedSmooth

_FULL = 0.85  # of the columns; a larger edf suggests that more would be used
_LINE_POINTS, _SURFACE_POINTS = 200, 40


def _hypotheses(labelled: LabelledFit, term: FittedSmooth) -> tuple[Inference, list[Hypothesis]]:
    """Return that a term is 0, and that it is linear or, if it changes an effect, constant."""
    inference = labelled.inference.covering(
        np.empty((0, max(len(labelled.names), term.columns[-1] + 1)))
    )
    parts = [term.columns, term.penalised]
    if term.level is not None:
        parts = [np.r_[term.level, term.columns], term.columns]
    elif not len(term.penalised):  # it has no penalty, but its basis still begins with a line
        parts[1] = term.columns[_spline(labelled, _placed(labelled, term.name)).linear_size :]
    return inference, [Hypothesis.zero(inference.fit, each.tolist()) for each in parts]


def smooth_table(labelled: LabelledFit) -> pd.DataFrame:
    """Label each curve's edf and the p-values that the fit reports."""
    rows = {}
    for term in labelled.fit.smoothing.curves:
        inference, tested = _hypotheses(labelled, term)
        whole, part = map(inference.reported_test, tested)
        rows[term.name] = term.edf + len(() if term.level is None else term.level), *whole, *part
    columns = ["edf", "statistic", "p", "statistic_nonlinear", "p_nonlinear"]
    return pd.DataFrame.from_dict(rows, "index", float, columns)


def smooth_tests(labelled: LabelledFit, refits: bool) -> pd.DataFrame:
    """Add to that, if `refits` are to be made, the three tests of each whole curve."""
    table, curves = (
        smooth_table(labelled if refits else labelled.plain),
        labelled.fit.smoothing.curves,
    )
    table["is_change"] = [x.level is not None for x in curves]
    table["near_limit"] = [x.is_estimated and x.edf > _FULL * len(x.columns) for x in curves]
    if not refits:
        return table.assign(wald=table["statistic"], wald_p=table["p"])
    tests = [labelled.test_table(_hypotheses(labelled, x)[1][:1], [x.name]) for x in curves]
    return table.join(pd.concat(tests).drop(columns="df"))


def _placed(labelled: LabelledFit, name: Any) -> PlacedSmooth:
    """Find a curve by its name or its variable; None stands for the only one."""
    curves = [x for x in labelled.smooths if x.smooth.is_curve and not x.smooth.level]
    found = [x for x in curves if name in (None, x.name)] or [
        x for x in curves if [name] == [node.text for node in _spline(labelled, x).axes]
    ]
    if len(found) != 1:
        if not found and any(x.smooth.level for x in labelled.smooths if name in (None, x.name)):
            raise ValueError("For an effect that changes with time, use hazard_ratios_over_time().")
        problem = "Name one smooth term" if found else f"There is no smooth term {name!r}"
        known = listing([x.name for x in curves], 12) or "none, such as s(age)"
        raise ValueError(f"{problem if curves else 'No curve to show'}; the model has {known}.")
    return found[0]


def _spline(labelled: LabelledFit, placed: PlacedSmooth) -> Spline:
    design = labelled.model.design
    codings = (each.right.coding for each in (design, *design.predictors.values()))
    terms = (x.penalised for coding in codings for x in coding.variables.values() if x.penalised)
    return next(x for x in terms if any(each is placed.smooth for each in x.smooths))


def _points(spline: Spline, values: Any) -> list[Floats]:
    if values is None:
        count = _LINE_POINTS if len(spline.axes) == 1 else _SURFACE_POINTS
        grids = np.meshgrid(*(np.linspace(a, b, count) for a, b in spline.ranges), indexing="ij")
        return [grid.ravel() for grid in grids]
    try:
        points: Floats = np.array(values, float).reshape(-1, len(spline.axes))
    except (TypeError, ValueError):
        points = np.empty(0)
    if not (points.size and np.isfinite(points).all()):
        kind = "numbers" if len(spline.axes) == 1 else "pairs of numbers"
        raise ValueError(f"values= must be finite {kind}, for {spline.node.text}.")
    spline.warn_if_far(list(points.T))
    return list(points.T)


def smooth_curve(labelled: LabelledFit, name: Any, values: Any, alpha: float) -> pd.DataFrame:
    """Label one curve's contribution to its linear predictor, with errors and limits."""
    check_level(alpha)
    spline = _spline(labelled, placed := _placed(labelled, name))
    xs, fit, columns = _points(spline, values), labelled.fit, placed.places(placed.smooth.columns)
    rows, is_mean = spline.curve(*xs), columns[-1] < len(labelled.names)
    estimates = rows @ fit.parameters.estimates[columns]
    errors = np.linalg.norm(rows @ (fit.root if is_mean else fit.parameters.root)[columns], axis=1)
    inflation, df = np.ones(len(rows)), np.full(len(rows), np.inf)
    if is_mean:
        L = np.zeros((len(rows), len(labelled.names)))
        L[:, columns] = rows
        inflation, df = labelled.inference.few_clusters(L)
        if fit.separation[columns].any():
            estimates, errors = combination(fit, L), np.full(len(L), np.inf)
    lower, upper = wald_limits(estimates, errors * np.sqrt(inflation), alpha, df).T
    names = [node.text for node in spline.axes]
    index = pd.MultiIndex.from_arrays(xs, names=names) if xs[1:] else pd.Index(xs[0], name=names[0])
    return pd.DataFrame(
        {"estimate": estimates, "se": errors, "lower": lower, "upper": upper}, index
    )


def plot_smooths(
    labelled: LabelledFit,
    ratio: str | None,
    names: Any,
    labels: GivenLabels | None,
    alpha: float,
    ax: Any,
) -> list[Axes]:
    """Draw each curve that is named, or all; as a `ratio` if it is in the main predictor."""
    every = [x.name for x in labelled.smooths if x.smooth.is_curve]
    changes = {x.name: x for x in labelled.smooths if x.smooth.level}
    asked: Any = every or [None] if names is None else [names] if isinstance(names, str) else names
    chosen = [changes.get(name) or _placed(labelled, name) for name in asked]
    edfs, words = {x.name: x.edf for x in labelled.fit.smoothing.curves}, Labels(labels)
    axes = smooth_plots.panels(len(chosen), ax)
    for placed, own in zip(chosen, axes, strict=True):
        if level_of := placed.smooth.level:
            plot_ratios_over_time(_change(labelled, placed, alpha), ax=own)
            title = f"{words.name(placed.name)}, edf {edfs[placed.name] + len(level_of):.1f}"
            own.set_title(title, parse_math=False, fontsize="medium")
            continue
        spline, measure = _spline(labelled, placed), None if placed.predictor else ratio
        table = smooth_curve(labelled, placed.name, None, alpha)
        table.index = table.index.set_names([words.name(x) for x in table.index.names])
        against = (
            "per unit of " + words.name(spline.by.text)
            if spline.has_constant and spline.by
            else "against the average"
        )
        title = f"{words.name(placed.name)}, edf {edfs[placed.name]:.1f}"
        band = f" ({level(alpha)} CI)" * (len(spline.axes) == 1)
        axis = f"{measure or 'Effect'} {against}{band}"
        smooth_plots.draw(table, _seen(labelled, spline), bool(measure), title, axis, own)
    return axes


def _change(labelled: LabelledFit, placed: PlacedSmooth, alpha: float) -> pd.DataFrame:
    """Return the hazard ratios over time of one ``tv()``, for the cause that owns it."""
    term = _spline(labelled, placed).node.text
    table = Predictions(labelled).ratios_over_time(term, None, alpha)
    if labelled.causes is None:
        return table
    own = table.iloc[:, 0] == labelled.names[placed.places([0])[0]][0]
    return table[own] if own.any() else table  # which several causes share


def _seen(labelled: LabelledFit, spline: Spline) -> list[Floats]:
    """Return the values in the rows of the fit, if it has them."""
    design = labelled.model.design
    if not design.has_rows:
        return []
    source = design.source
    frame = pd.DataFrame({name: source.column(name) for name in source.names})
    scope = Scope(frame, memory=design.right.memory)
    return [scope.numbers(node) for node in spline.axes]
