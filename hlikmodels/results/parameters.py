"""The names of all of a model's parameters.

After the coefficients come those of each further predictor. A constant one is named by its link and
its quantity, ``log(scale)``; any other adds its column, ``log(dispersion, x)``.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from hlikmodels._typing import Bools, Floats
from hlikmodels.engine.fit import Fit
from hlikmodels.formula import Design
from hlikmodels.inference.hypotheses import variance_span
from hlikmodels.results.contrasts import parse_hypothesis
from hlikmodels.results.effects.layout import Layout

_LINKS = {"scale": "log", "dispersion": "log", "tail": "log"}
_SYNONYMS = {"tail": {"df": -1}}  # those of any other predictor are the model's


@dataclass(frozen=True)
class Parameter:
    """What a name stands for: `sign` times entry `j` of the parameters, or its exponential."""

    name: str
    j: int
    sign: int = 1
    is_exponential: bool = False

    def of(self, entries: Floats | float) -> Floats:
        """Take values of the entry to those of what is named."""
        signed = np.multiply(self.sign, entries)
        with np.errstate(over="ignore"):
            return np.exp(signed) if self.is_exponential else signed

    def entries(self, values: Floats | float) -> Floats:
        """Invert `of`."""
        if self.is_exponential and not np.all(np.greater(values, 0)):
            raise ValueError(f"{self.name} must be positive.")
        return np.multiply(self.sign, np.log(values) if self.is_exponential else values)


class ParameterNames:
    """What users may call the parameters of a `fit`, whose `coefficients` have these names.

    Attributes
    ----------
    entries : list of Parameter
        Those of `Fit.parameters`.
    functions : list of Parameter
        Other quantities that have names, such as a Weibull's scale and shape.
    variances : list of Parameter
        The variance components as they are profiled: a covariance as its correlation.
    """

    def __init__(self, model: Any, fit: Fit, coefficients: list[str]) -> None:
        self.fit, self._taken, self.functions = fit, set(coefficients), list[Parameter]()
        self.entries = [Parameter(name, j) for j, name in enumerate(coefficients)]
        for predictor in further_predictors(fit):
            if predictor == "covariance":
                own = map(self._free, model.covariance_names)
                self.entries += map(Parameter, own, count(len(self.entries)))
            elif predictor in model.further_names:
                own = map(self._free, model.further_names[predictor])
                self.entries += map(Parameter, own, count(len(self.entries)))
            else:
                synonyms = _SYNONYMS.get(predictor, model.scale_names)
                self._add_predictor(predictor, model.design, {predictor: 1, **synonyms})
        names = component_names(model.layouts, fit) if fit.is_mixed else []
        self.variances = [
            Parameter(re.sub(r"^cov", "corr", name), j)
            for j, name in enumerate(names, len(self.entries))
        ]
        if fit.spread is not None:
            spread = component_names(model.dispersion_layouts, fit.spread)
            names += [f"{name} of log(dispersion)" for name in spread]
        self.entries += [Parameter(name, j) for j, name in enumerate(names, len(self.entries))]

    def _add_predictor(self, predictor: str, design: Design, synonyms: Mapping[str, int]) -> None:
        link, formula, columns = _LINKS.get(predictor), design.predictors.get(predictor), [""]
        if formula and (
            [*formula.names] != ["Intercept"] or formula.random or formula.offset is not None
        ):
            columns, synonyms = list(formula.names), {}
        elif design.strata is not None:
            columns = list(design.strata.levels)
        for j, column in enumerate(columns, len(self.entries)):
            place = f", {column}" if column else ""
            name = f"{link}({predictor}{place})" if link else predictor + place
            self.entries.append(Parameter(self._free(name), j))
            for name, sign in synonyms.items() if link == "log" else ():
                self.functions.append(Parameter(self._free(name + place), j, sign, True))
                if name != predictor:
                    self.functions.append(Parameter(self._free(f"log({name}{place})"), j, sign))

    def _free(self, name: str) -> str:
        """Make way for a term of the same name, such as ``log(scale)``."""
        return name + "_" * (name in self._taken)

    @property
    def profiled(self) -> dict[str, Parameter]:
        """All that has a profile, besides the coefficients."""
        further = self.entries[len(self.fit.coefficients) : variance_span(self.fit).start]
        basis = self.fit.smoothing.in_basis(len(self.entries))
        further = [each for each in further if not basis[each.j]]
        return {each.name: each for each in (*further, *self.functions, *self.variances)}

    def parse(
        self, hypothesis: Any, aliased: Bools, shown: int
    ) -> tuple[Floats, Floats, list[str]]:
        """Read a hypothesis: L, with a column for each parameter, the values, and the labels.

        Weights without labels may be for just the `shown` coefficients of ``params``.
        """
        places = np.flatnonzero(~self.fit.smoothing.in_basis(len(self.entries)))
        size, aliased = len(places), aliased[places[places < len(aliased)]]
        known = [self.entries[j] for j in places]
        known += [each for each in self.functions if not each.is_exponential]
        names, widths = [each.name for each in known], {shown, len(aliased), size}
        given, values, labels = parse_hypothesis(hypothesis, names, aliased, widths)
        L = np.zeros((len(given), len(self.entries)))
        L[:, places] = given[:, :size]
        for each, weights in zip(known[size:], given.T[size:], strict=True):
            L[:, each.j] += each.sign * weights
        variances = np.array([each.name.startswith("var(") for each in self.entries])
        for row, value, label in zip(L, values, labels, strict=True):
            signs = set(np.sign(row[row != 0]))
            if len(signs) == 1 and variances[row != 0].all() and signs.pop() * value <= 0:
                raise ValueError(
                    f"The hypothesis {label} is not inside the range of the variances, where these "
                    "tests hold. To test a variance against 0, use test_variances()."
                )
        return L, values, labels


def further_predictors(fit: Fit) -> list[str]:
    """Name the predictors, after the mean, that have parameters."""
    return [name for name in list(fit.parameters.blocks)[1:] if not name.endswith("variances")]


def component_names(layouts: Sequence[Layout], fit: Fit) -> list[str]:
    """Name the variance components of a mixed fit."""
    parts = zip(layouts, fit.random.components, strict=True)
    return [layout.label(*label) for layout, part in parts for label in part.labels]


def pearson_advice(fit: Fit) -> str:
    """Return a sentence for those who ask about a dispersion that is not among the parameters."""
    return bool(np.isfinite(fit.residual_df)) * (
        " Pearson's dispersion is a moment estimate. To test or profile a dispersion, estimate "
        "it by likelihood with dispersion='~ 1'."
    )
