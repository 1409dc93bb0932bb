"""A model in a file: its kind, its formula and options, and the data that it used."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from hlikmodels.formula.columns import InMatrix, Source, as_series, unbox
from hlikmodels.saving.learnt import plain_form
from hlikmodels.saving.values import Tagged

# What files call our models. These never change, whatever the classes come to be called.
KINDS = {
    "CoxPH": "cox",
    "CompetingRisks": "competing risks",
    "MultiState": "multi-state",
    "SurvReg": "parametric survival",
    "GLM": "glm",
    "HGLM": "hglm",
    "GEE": "gee",
    "MMRM": "mmrm",
    "Nonlinear": "nonlinear",
    "RestrictedMean": "restricted mean",
    "SurvFit": "curves",
    "MultivariateNormal": "multivariate",
    "Likelihood": "likelihood",
    "HLikelihood": "h-likelihood",
}
# The arguments that build each kind again. A model keeps them, with defaults resolved.
_COX = ("ties", "frailty", "variance", "robust", "convention", "timefix")
_CAUSES = ("hazard", "cause", "censored", "unknown", "auxiliary", "censoring_by")
_COURSES = ("id", "initial", "state", "absorbing", "transitions", "censored")
_STACKED = ("formulas", "shared", "frailty_cov", *_COX)
_CURVES = ("estimator", "start_time", "pool_strata", "conf_type", "variance")
_FORMULAS = ("dispersion", "zero_inflation", "hurdle", "nominal")
_GLM = ("family", "link", *_FORMULAS, "convention")
_SPLINE = ("knots", "boundary_knots", "reference_time")
_SURVREG = ("dist", "df", *_SPLINE, "metric", "frailty", "variance", "entry", "scale")
_OPTIONS = {
    "regression": ("robust",),
    "cox": _COX,
    "competing risks": (*_CAUSES, *_STACKED),
    "multi-state": (*_COURSES, "shared_baselines", "proportional", "clock", *_STACKED),
    "parametric survival": (*_SURVREG, "robust", "convention"),
    "glm": (*_GLM, "robust"),
    "hglm": (*_GLM, "random", "variance", "df", "robust"),
    "gee": ("family", "link", "correlation", "time", "dropout", "convention"),
    "restricted mean": ("horizon", "link", "censoring_by", "timefix"),
    "mmrm": ("df", "robust", "convention"),
    "nonlinear": ("parameters", "start", "correlated", "dispersion"),
    "curves": (*_CURVES, "censored", "convention", "timefix"),
    "multivariate": ("dist", "df", "convention"),
}
USER_FUNCTIONS = ("loglike", "gradient", "hessian")


def kind_of(model: Any) -> str:
    """Name the kind of a model; one from outside the package has that of the class it extends."""
    ours = (each for each in type(model).__mro__ if each.__module__.startswith("hlikmodels."))
    return KINDS.get(next(ours).__name__, "regression")


def refuse_if(without_data: bool) -> None:
    """Refuse to save the data of a fit that was loaded without them."""
    if without_data:
        raise ValueError("This fit was saved without its data, so save it again with data=False.")


def saved_model(model: Any, data: bool) -> Tagged:
    """Describe what it takes to build `model` again."""
    kind = kind_of(model)
    outside = not type(model).__module__.startswith("hlikmodels.")
    members: dict[str, Any] = {"kind": kind, "custom": type(model).__name__ if outside else None}
    if kind in ("likelihood", "h-likelihood"):
        options = dict(model.options)
        if "groups" in options:
            options["groups"] = _groups(options["groups"], data)
        given = [name for name in USER_FUNCTIONS if getattr(model.function, name) is not None]
        return Tagged("model", **members, options=options, functions=given if data else [])
    if kind == "multivariate":
        members |= {"formula": model.formula, "learnt": {"dates": ()}} | _inputs(model.source, data)
    else:
        design = model.design
        refuse_if(data and not design.has_rows)
        members |= {"formula": design.formula, "learnt": plain_form(design, with_rows=data)}
        members |= _inputs(design.source, data)
        if kind == "competing risks" and data:
            members["imputed"] = model.imputed
    options = {name: _option(model, name) for name in _OPTIONS[kind]}
    return Tagged("model", **members, options=options)


def _option(model: Any, name: str) -> Any:
    if name in ("censored", "unknown", "timefix"):
        return getattr(model.design.reader, name)
    if name in _FORMULAS:
        return model.formulas.get(name)
    if name == "auxiliary":
        further = model.design.predictors.get(name)
        return None if further is None else further.formula
    if name == "variance" and kind_of(model) != "curves":
        return model.design.term_options.variance
    if name in ("frailty", "frailty_cov") and not model.design.random:
        return None
    return getattr(model, name)


def _groups(groups: Any, data: bool) -> Any:
    labels = as_series(groups).rename(getattr(groups, "name", None))
    labels = unbox(labels).rename(labels.name) if labels.dtype == object else labels
    return (labels if data else labels.drop_duplicates().sort_values()).reset_index(drop=True)


def _inputs(source: Source, data: bool) -> dict[str, Any]:
    source = source if data else _without_rows(source)
    return {
        "data": table_of(source),
        "weights": source.weights,
        "context": source.context,
        "matrices": {name: vars(each) for name, each in source.matrices.items()},
        "functions": source.functions,
    }


def _without_rows(source: Source) -> Source:
    """Keep the names of the columns, and the values that belong to no row."""
    none, rowwise = np.empty(0), pd.Series | np.ndarray
    return replace(
        source,
        index=pd.RangeIndex(0),
        dropped=np.empty(0, np.intp),
        columns=dict.fromkeys(source.columns, none),
        context={k: none if isinstance(x, rowwise) else x for k, x in source.context.items()},
        weights=source.weights if isinstance(source.weights, str) else None,
    )


def table_of(source: Source) -> pd.DataFrame:
    """Return the columns, in the order of the data and with all their rows."""
    size = len(source.index)
    kept, columns = np.delete(np.arange(size), source.dropped), {}
    for name, values in source.columns.items():
        if isinstance(values, InMatrix):
            held, dropped = values
            values = np.empty(size, dropped.dtype)
            values[kept], values[source.dropped] = held, dropped
        column = pd.Series(values, dtype=values.dtype)
        columns[name] = unbox(column) if column.dtype == object else column
    return pd.DataFrame(columns, pd.RangeIndex(size)).set_axis(source.index)


def mentions_of(model: Any) -> Mapping[str, str]:
    """Return the phrases by which the warnings of a model's formula name rows."""
    kind = kind_of(model)
    if kind in ("likelihood", "h-likelihood"):
        return {}
    return (model if kind == "multivariate" else model.design).source.mentions
