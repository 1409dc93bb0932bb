"""Any function of the parameters, by the delta method."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from hlikmodels._typing import Floats
from hlikmodels.exceptions import DataWarning
from hlikmodels.formula.scope import Scope
from hlikmodels.formula.syntax import parse
from hlikmodels.inference.estimates.joint import JointEstimates
from hlikmodels.reporting.estimates import EstimatesDescription
from hlikmodels.reporting.formatting import listing
from hlikmodels.results.estimates.estimates import Computation, Estimates
from hlikmodels.results.estimates.fits import Fits
from hlikmodels.results.estimates.row_labels import RowLabels
from hlikmodels.results.labelled import LabelledFit
from hlikmodels.results.parameters import Parameter

_STEP = 1e-4  # in standard errors
_LEAST_STEP = 1e-8  # of the estimate


def delta(fits: Fits, expression: Any, alpha: float) -> Estimates:
    """Estimate one expression in the parameters, or several."""
    given = [expression] if isinstance(expression, str) else expression
    if isinstance(given, list | tuple):
        given = {str(text): text for text in given}
    if not (
        isinstance(given, Mapping) and given and all(isinstance(x, str) for x in given.values())
    ):
        raise ValueError(
            "Give an expression in the parameters, such as 'exp(a) / b'; a list of them; or a dict "
            "from labels to expressions."
        )
    named = fits.labelled.named
    basis = named.fit.smoothing.in_basis(len(named.entries))
    known = {each.name: each for each in (*named.functions, *named.entries) if not basis[each.j]}
    functions = [_Function(text, known) for text in given.values()]
    rule = fits.estimate(lambda labelled: _linearised(labelled, functions), penalise=False)
    labels, reasons = pd.Index(list(map(str, given))), []
    if (lost := ~np.isfinite(rule.estimates + rule.errors[0])).any():
        reasons.append(
            f"{listing(labels[lost])} has no finite estimate or error: it is undefined at the "
            "estimates, or involves one that is aliased, infinite or on a bound."
        )
    description = EstimatesDescription(
        title="Functions of the parameters, by the delta method",
        quantity="Estimate",
        compared=("expression",),
        warnings=tuple(map(DataWarning, reasons)),
    )
    found = Computation(rule, RowLabels.of({"expression": labels}), alpha=alpha)
    return fits.report(found, description)


class _Function:
    """An expression, in the language of formulas, whose names are the `known` parameters."""

    def __init__(self, text: str, known: Mapping[str, Parameter]) -> None:
        # Such names as rx[T.Lev+5FU] and a:b are taken whole, the longest first.
        names = "|".join(
            map(re.escape, sorted((x for x in known if x in text), key=len, reverse=True))
        )
        pattern = rf"`[^`]*`|(?<![\w.])({names or '(?!)'})(?![\w.\[]|\s*\()"
        quoted = re.sub(pattern, lambda found: f"`{found[1]}`" if found[1] else found[0], text)
        for unknown in re.findall(r"[\w.]+\[[^]]*\]", re.sub("`[^`]*`", "", quoted)):
            raise ValueError(
                f"There is no parameter {unknown}; the model has {listing(known, 30)}."
            )
        self.node = parse(f"~ {quoted}")[1]
        self.parameters = {x.value: known[x.value] for x in self.node.names if x.value in known}
        for name in self.node.names:
            if name.value not in known and name.value not in ("pi", "np.pi", "np.e"):
                raise name.error(
                    f"There is no parameter {name.value}; the model has {listing(known, 30)}."
                )
        if not self.parameters:
            raise ValueError(f"{text!r} names no parameter; the model has {listing(known, 30)}.")

    def __call__(self, points: Floats) -> Floats:
        """Evaluate at each row of `points`."""
        columns = {name: each.of(points[:, each.j]) for name, each in self.parameters.items()}
        return Scope(pd.DataFrame(columns)).numbers(self.node)


def _linearised(labelled: LabelledFit, functions: list[_Function]) -> JointEstimates:
    """Differentiate by central differences, with steps that the errors of the estimates set."""
    used = np.unique([each.j for function in functions for each in function.parameters.values()])
    inference = labelled.inference.covering(np.empty((0, max(used[-1] + 1, len(labelled.names)))))
    fit, estimates = inference.fit, inference.estimates
    errors = np.sqrt(fit.covariance.diagonal())
    steps = np.maximum(_STEP * errors, _LEAST_STEP * np.abs(fit.coefficients))[used] + 1e-300
    moves = np.eye(len(estimates))[used] * steps[:, None]
    points = estimates + np.vstack([0 * moves[:1], moves, -moves])
    found = np.array([function(points) for function in functions])
    slopes = np.zeros((len(functions), len(estimates)))
    with np.errstate(invalid="ignore"):
        slopes[:, used] = np.subtract(*np.split(found[:, 1:], 2, axis=1)) / (2 * steps)
    root = np.nan_to_num(slopes) @ fit.root
    for row, function, own in zip(root, functions, slopes, strict=True):
        columns = [each.j for each in function.parameters.values()]
        if not np.isfinite(inference.errors[columns] + own[columns]).all():
            row[:] = np.inf
    return JointEstimates(found[:, 0], root, inference=inference, slopes=np.nan_to_num(slopes))
