"""Checks of the arguments of penalised fits."""

from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from hlikmodels._arguments import choice
from hlikmodels._typing import Bools, Floats, Ints
from hlikmodels.formula import Design, Term
from hlikmodels.inference import tuning
from hlikmodels.reporting.formatting import flat_names, listing

Alphas = int | ArrayLike | None
Folds = int | ArrayLike | None
PenaltyWeights = Mapping[Any, float] | ArrayLike | None

MOST_ALPHAS = 10_000
_ALPHAS = 100
_FOLDS = 10


def checked_number(name: str, value: Any, most: float = np.inf) -> float:
    """Return `value` if it is a finite number from 0 to `most`."""
    if isinstance(value, Real) and 0 <= float(value) <= most and np.isfinite(float(value)):
        return float(value)
    limits = f"from 0 to {most}" if np.isfinite(most) else "of 0 or more"
    message = f"{name} must be a finite number {limits}, not {value!r:.40}."
    if np.ndim(value):
        message += " For a path use alphas=, and for unequal penalties penalty_weights=."
    raise ValueError(message)


def checked_alphas(alphas: Alphas) -> int | Floats:
    """Return how many values of alpha to try, or the values themselves in falling order."""
    if alphas is None:
        return _ALPHAS
    if isinstance(alphas, Integral):
        if not 2 <= int(alphas) <= MOST_ALPHAS:
            raise ValueError(f"alphas={alphas} must be from 2 to {MOST_ALPHAS:,}.")
        return int(alphas)
    values = [checked_number("each of alphas", x) for x in np.ravel(alphas)[: MOST_ALPHAS + 1]]
    if not 0 < len(values) <= MOST_ALPHAS or not all(values):
        raise ValueError(f"alphas must hold from 1 to {MOST_ALPHAS:,} numbers, all above 0.")
    return np.unique(values)[::-1]


def checked_folds(folds: Folds, design: Design, rng: Any) -> Ints:
    """Number the fold of each row of the fit."""
    units = np.arange(len(design.kept)) if design.cluster is None else design.cluster.codes
    most = int(units.max()) + 1
    if folds is None or isinstance(folds, Integral):
        count = min(_FOLDS, most) if folds is None else int(folds)
        if not 2 <= count <= most:
            noun = "rows" if design.cluster is None else "clusters"
            raise ValueError(f"folds={count} must be from 2 to the number of {noun}, {most:,}.")
        assert design.outcome is not None
        return tuning.deal_folds(units, design.outcome.events, count, rng)
    if isinstance(folds, pd.Series) and not folds.index.equals(design.index):
        raise ValueError("folds must have the index of the data.")
    if np.shape(folds) != (len(design.index),):
        raise ValueError(
            f"folds must be an integer, or label each of the {len(design.index):,} rows."
        )
    codes = pd.factorize(np.asarray(folds)[design.kept])[0]
    if codes.min() < 0 or not codes.any():
        raise ValueError("folds must have at least two labels, and none missing.")
    if design.cluster is not None and len(np.unique(codes * most + units)) > most:
        raise ValueError(f"folds must keep together the rows of each {design.cluster.name}.")
    return codes


def checked_flag(standardize: object) -> bool:
    """Return `standardize` if it is True or False."""
    if not isinstance(standardize, bool | np.bool_):
        raise ValueError(f"standardize={standardize!r} must be True or False.")
    return bool(standardize)


def checked_penalty_name(penalty: str) -> str:
    """Return the usual spelling of a penalty for selection."""
    name = str(penalty).lower().replace("_", " ").replace("-", " ")
    name = "adaptive lasso" if name in ("adaptive", "alasso") else name
    return choice("penalty", name, ("lasso", "adaptive lasso", "scad"))


def checked_weights(
    given: PenaltyWeights, names: pd.Index, terms: Sequence[Term], intercepts: Bools
) -> Floats:
    """Return the weight of each coefficient's penalty."""
    usual = np.where(intercepts, 0.0, 1.0)
    if given is None:
        return usual
    if isinstance(given, Mapping | pd.Series):
        given = _by_name(dict(given.items()), list(usual), names, terms)
    weights = np.asarray(given)
    if weights.shape != usual.shape or weights.dtype.kind not in "biuf" or not (weights >= 0).all():
        raise ValueError(
            f"penalty_weights must give numbers of 0 or more, by name or for each of the "
            f"{len(usual):,} coefficients."
        )
    if weights[intercepts].any():
        raise ValueError("An intercept has no penalty, so its entry in penalty_weights must be 0.")
    return weights.astype(float)


def _by_name(
    given: Mapping[Any, float], weights: list[float], names: pd.Index, terms: Sequence[Term]
) -> list[float]:
    """Put into `weights` those that are given for coefficients or for terms."""
    columns: dict[Any, list[int]] = {}
    for j, (label, flat) in enumerate(zip(names, flat_names(names), strict=True)):
        for key in {label, flat, label[-1] if isinstance(label, tuple) else label}:
            columns.setdefault(key, []).append(j)
    columns = {term.name: list(term.columns) for term in terms} | columns
    for key, value in given.items():
        if key not in columns:
            raise ValueError(
                f"penalty_weights names {key!r}, which is no coefficient or term. They are "
                f"{listing(flat_names(names))}."
            )
        for j in columns[key]:
            weights[j] = value
    return weights
